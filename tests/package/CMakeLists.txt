if(KILN_SANITIZE OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

add_test(NAME package_test
  COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/package_test.py ${PROJECT_BINARY_DIR} PackageTest)
