add_library(kiln_test_main STATIC main.cpp)
target_link_libraries(kiln_test_main PUBLIC Catch2::Catch2 kiln_runtime_headers fmt::fmt)
# Test code gains nothing from optimization, and compiles several times faster without it.
target_compile_options(kiln_test_main PUBLIC -O0)
target_compile_definitions(kiln_test_main PUBLIC KILN_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# kiln_test(NAME SOURCES ... LIBRARIES ...) builds one Catch2 program. Exit status 77 reports it skipped.
function(kiln_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${TEST_SOURCES})
  target_link_libraries(${name} PRIVATE kiln_test_main ${TEST_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_subdirectory(sim)
add_subdirectory(runtime)
if(KILN_BUILD_COMPILER)
  add_subdirectory(jit)
endif()
if(TARGET kiln)
  add_subdirectory(command)
  add_subdirectory(kernels)
endif()
