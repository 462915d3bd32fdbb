add_executable(kiln_command main.cpp)
add_executable(Kiln::command ALIAS kiln_command)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln)
target_link_libraries(kiln_command PRIVATE CLI11::CLI11 fmt::fmt)
target_compile_options(kiln_command PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/sim_command.cpp)
  target_sources(kiln_command PRIVATE sim_arguments.cpp sim_command.cpp sim_source.cpp)
  target_compile_definitions(kiln_command PRIVATE KILN_HAS_SIM_COMMAND)
endif()

if(TARGET kiln)
  target_sources(kiln_command PRIVATE
    bench_command.cpp
    bench_everyday.cpp
    bench_floor.cpp
    bench_graph.cpp
    bench_latency.cpp
    bench_llama.cpp
    bench_phases.cpp
    bench_suites.cpp
    build_command.cpp
    build_options.cpp
    cache_command.cpp
    check_command.cpp
    check_numbers.cpp
    check_programs.cpp
    check_schedules.cpp
    check_streams.cpp
    destinations.cpp
    doctor_command.cpp
    emit_command.cpp
    engine_command.cpp
    graph_command.cpp
    graph_settings.cpp
    graph_timing.cpp
    kernel_options.cpp
    launcher_source.cpp
    list_command.cpp
    problem.cpp
    run_command.cpp
    tune_command.cpp)
  target_compile_definitions(kiln_command PRIVATE KILN_HAS_COMPILER)
  target_link_libraries(kiln_command PRIVATE kiln)
  set_source_files_properties(check_streams.cpp doctor_command.cpp launcher_source.cpp PROPERTIES
    COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}"
    COMPILE_OPTIONS "-I${CMAKE_CURRENT_BINARY_DIR};-isystem${KILN_CUDA_INCLUDE_DIR}")

  # The fixed parts of every C launcher, as strings.
  set(parts "#pragma once\n")
  foreach(file ../include/kiln/types.h driver.inc rules/numbers.inc rules/views.inc rules/maps.inc rules/history.inc
               arguments.inc call.inc writes.inc launch.inc)
    cmake_path(GET file STEM part)
    file(READ ${PROJECT_SOURCE_DIR}/runtime/c/${file} text)
    string(APPEND parts "inline constexpr const char* launcher_${part} = R\"part(${text})part\";\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/c/${file})
  endforeach()
  file(CONFIGURE OUTPUT launcher_parts.inc CONTENT "@parts@" @ONLY)
else()
  target_link_libraries(kiln_command PRIVATE kiln_nvrtc $<TARGET_NAME_IF_EXISTS:kiln_sim>)
endif()
