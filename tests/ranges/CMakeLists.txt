kiln_test(ranges_test SOURCES c_interface_test.cpp engine_test.cpp LIBRARIES kiln kiln_engine kiln_mocks)
target_compile_definitions(ranges_test PRIVATE KILN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/compatibility")
