add_executable(compatibility_test program.cpp)
target_link_libraries(compatibility_test PRIVATE Kiln::kiln)
target_compile_options(compatibility_test PRIVATE -O0)
add_test(NAME compatibility_test COMMAND compatibility_test ${CMAKE_CURRENT_SOURCE_DIR}/records.json)

kiln_test(stock_records_test SOURCES stock_records_test.cpp LIBRARIES kiln kiln_mocks)
