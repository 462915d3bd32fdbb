set(venv_python ${PROJECT_SOURCE_DIR}/build/venv/bin/python)

add_library(kiln_sim_harness STATIC gemms.cpp harness.cpp)
target_link_libraries(kiln_sim_harness PUBLIC kiln_sim kiln_runtime kiln_nvrtc fmt::fmt)
target_compile_definitions(kiln_sim_harness PRIVATE KILN_SIM_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/kernels")

kiln_test(sim_test
  SOURCES freedom_test.cpp hazard_test.cpp instruction_test.cpp layout_test.cpp pipeline_test.cpp refusal_test.cpp
          traffic_test.cpp
  LIBRARIES kiln_sim_harness)
kiln_test(sim_hardware_test SOURCES hardware_test.cpp LIBRARIES kiln_sim_harness)
add_test(NAME sim_command_test
  COMMAND ${venv_python} ${CMAKE_CURRENT_SOURCE_DIR}/command_test.py $<TARGET_FILE:kiln_command>)

# Triton keeps what it compiled under TRITON_HOME, so only the first run is slow.
kiln_test(sim_foreign_test SOURCES foreign_test.cpp LIBRARIES kiln_sim_harness)
target_compile_definitions(sim_foreign_test PRIVATE KILN_FOREIGN_PTX="${CMAKE_CURRENT_BINARY_DIR}/foreign")
add_test(NAME sim_foreign_ptx COMMAND ${venv_python} ${CMAKE_CURRENT_SOURCE_DIR}/foreign_kernels.py foreign)
set_tests_properties(sim_foreign_ptx PROPERTIES
  FIXTURES_SETUP foreign_ptx
  ENVIRONMENT "TRITON_HOME=${CMAKE_CURRENT_BINARY_DIR};TRITON_DEFAULT_FP_FUSION=1")
set_tests_properties(sim_foreign_test PROPERTIES FIXTURES_REQUIRED foreign_ptx)

add_executable(sim_benchmark benchmark.cpp)
target_link_libraries(sim_benchmark PRIVATE kiln_sim_harness)

if(KILN_FUZZ)
  add_executable(ptx_fuzzer ptx_fuzzer.cpp)
  target_link_libraries(ptx_fuzzer PRIVATE kiln_sim)
  target_link_options(ptx_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
