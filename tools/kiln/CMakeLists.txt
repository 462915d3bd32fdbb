add_executable(kiln_command main.cpp)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln)
target_link_libraries(kiln_command PRIVATE CLI11::CLI11 fmt::fmt)
target_compile_options(kiln_command PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/sim_command.cpp)
  target_sources(kiln_command PRIVATE sim_command.cpp)
  target_compile_definitions(kiln_command PRIVATE KILN_HAS_SIM_COMMAND)
endif()

if(TARGET kiln)
  target_sources(kiln_command PRIVATE
    bench_command.cpp
    bench_latency.cpp
    bench_suites.cpp
    emit_command.cpp
    kernel_options.cpp
    list_command.cpp
    problem.cpp
    run_command.cpp
    tune_command.cpp)
  target_compile_definitions(kiln_command PRIVATE KILN_HAS_COMPILER)
  target_link_libraries(kiln_command PRIVATE kiln)
else()
  target_link_libraries(kiln_command PRIVATE kiln_nvrtc $<TARGET_NAME_IF_EXISTS:kiln_sim>)
endif()
