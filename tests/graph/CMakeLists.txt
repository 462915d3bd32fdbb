kiln_test(graph_test SOURCES attention_test.cpp graph_test.cpp layers_test.cpp random_test.cpp siblings_test.cpp
  LIBRARIES kiln)
kiln_test(graph_launch_test SOURCES launch_test.cpp LIBRARIES kiln kiln_mocks)

foreach(name command corner exported layers node minilm promotion)
  add_test(NAME graph_${name}_test
    COMMAND ${PROJECT_SOURCE_DIR}/build/venv/bin/python ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py $<TARGET_FILE:kiln_command>)
  set_tests_properties(graph_${name}_test PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR})
endforeach()
