# The test compiles the examples' own kernels, so it takes their files with each `main` under another name.
set(sources code_test.cpp)
foreach(example 01_gemm 02_bias_silu 03_swiglu 04_softmax 06_explicit_roles)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/dsl_examples/${example}.cpp)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/dsl_examples/${example}.cpp
    PROPERTIES COMPILE_DEFINITIONS main=main_of_${example})
endforeach()
set_property(SOURCE ${PROJECT_SOURCE_DIR}/dsl_examples/06_explicit_roles.cpp
  APPEND PROPERTY COMPILE_DEFINITIONS gemm=explicit_gemm)
find_program(KILN_NVCC nvcc HINTS ${KILN_CUDA_LIBRARY_DIR}/../bin)
add_executable(code_test ${sources})
target_link_libraries(code_test PRIVATE kiln_test_main kiln)
target_compile_definitions(code_test PRIVATE KILN_NVCC="${KILN_NVCC}" KILN_NVDISASM="${KILN_NVDISASM}")

add_test(NAME code_test.ptxas COMMAND code_test [ptxas])
foreach(tool nvcc nvdisasm)
  string(TOUPPER KILN_${tool} path)
  if(${path})
    add_test(NAME code_test.${tool} COMMAND code_test [${tool}])
  else()
    add_test(NAME code_test.${tool} COMMAND sh -c "echo ${tool} is not installed; exit 77")
    set_tests_properties(code_test.${tool} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endforeach()

if(TARGET llama)
  add_test(NAME llama_test COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/llama_test.py $<TARGET_FILE:llama>)
endif()
