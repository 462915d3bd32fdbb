add_library(kiln_sim_harness STATIC gemms.cpp harness.cpp)
target_link_libraries(kiln_sim_harness PUBLIC kiln_sim kiln_runtime kiln_nvrtc fmt::fmt)
target_compile_definitions(kiln_sim_harness PRIVATE KILN_SIM_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/kernels")

kiln_test(sim_test SOURCES pipeline_test.cpp LIBRARIES kiln_sim_harness)

add_executable(sim_benchmark benchmark.cpp)
target_link_libraries(sim_benchmark PRIVATE kiln_sim_harness)

kiln_test(sim_foreign_test SOURCES foreign_test.cpp LIBRARIES kiln_sim_harness)
target_compile_definitions(sim_foreign_test PRIVATE KILN_FOREIGN_PTX="${CMAKE_CURRENT_BINARY_DIR}/foreign")
add_test(NAME sim_foreign_ptx
  COMMAND ${PROJECT_SOURCE_DIR}/build/venv/bin/python ${CMAKE_CURRENT_SOURCE_DIR}/foreign_kernels.py foreign)
set_tests_properties(sim_foreign_ptx PROPERTIES
  FIXTURES_SETUP foreign_ptx
  ENVIRONMENT "TRITON_HOME=${CMAKE_CURRENT_BINARY_DIR};TRITON_DEFAULT_FP_FUSION=1")
set_tests_properties(sim_foreign_test PROPERTIES FIXTURES_REQUIRED foreign_ptx)
