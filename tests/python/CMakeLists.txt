if(NOT TARGET kiln_python)
  return()
endif()

foreach(name backend_test builder_test operators_test python_test real_weights_test torch_test)
  add_test(NAME ${name} COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python SKIP_RETURN_CODE 77)
endforeach()
