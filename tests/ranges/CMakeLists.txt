kiln_test(ranges_test SOURCES c_interface_test.cpp engine_test.cpp LIBRARIES kiln kiln_engine kiln_mocks)
target_compile_definitions(ranges_test PRIVATE KILN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/compatibility")

if(TARGET kiln_python)
  add_test(NAME ranges_formula_test
    COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/formula_test.py $<TARGET_FILE:kiln_command>)
  set_tests_properties(ranges_formula_test PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR})
endif()
