# The mocks have the real libraries' sonames, so they stay out of lib/, where every program would find them.
function(kiln_mock name library version)
  add_library(${name} SHARED ${ARGN})
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME ${library} SOVERSION ${version} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)
  target_link_libraries(${name} PUBLIC kiln_cuda_headers kiln_runtime_headers)
  target_link_options(${name} INTERFACE LINKER:--no-as-needed)
  target_compile_options(${name} PRIVATE -O0)
  if(KILN_SANITIZE MATCHES undefined AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # Callers that do without NVIDIA's headers pass handles as void* and enumerations as int.
    target_compile_options(${name} PRIVATE -fno-sanitize=function)
  endif()
endfunction()

kiln_mock(kiln_mock_driver cuda 1 mock_driver.cpp)
add_library(kiln_mocks INTERFACE)
target_link_libraries(kiln_mocks INTERFACE kiln_mock_driver)
if(EXISTS ${KILN_CUDA_INCLUDE_DIR}/cublasLt.h)
  kiln_mock(kiln_mock_cublas cublasLt 13 mock_cublas.cpp)
  target_link_libraries(kiln_mock_cublas PRIVATE kiln_mock_driver)
  target_link_libraries(kiln_mocks INTERFACE kiln_mock_cublas)
  target_compile_definitions(kiln_mocks INTERFACE KILN_MOCK_CUBLAS)
endif()

kiln_test(runtime_test SOURCES data_test.cpp gpu_test.cpp stream_test.cpp LIBRARIES kiln_runtime kiln_mocks)
add_test(NAME driver_start_test COMMAND runtime_test [first])

if(KILN_FUZZ)
  add_executable(npy_fuzzer npy_fuzzer.cpp)
  target_link_libraries(npy_fuzzer PRIVATE kiln_runtime)
  target_link_options(npy_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
