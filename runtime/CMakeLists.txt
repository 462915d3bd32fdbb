add_library(kiln_runtime_headers INTERFACE)
target_include_directories(kiln_runtime_headers INTERFACE include ${PROJECT_SOURCE_DIR})

add_library(kiln_runtime STATIC
  all_arguments.cpp
  array.cpp
  compare.cpp
  cuda/cublas.cpp
  cuda/driver.cpp
  cuda/event.cpp
  cuda/function.cpp
  cuda/gpu.cpp
  cuda/recording.cpp
  cuda/share.cpp
  engine/blueprint.cpp
  engine/engine.cpp
  engine/file.cpp
  files.cpp
  formula.cpp
  interface.cpp
  lanes.cpp
  launcher.cpp
  loaded_kernel.cpp
  notice.cpp
  npy.cpp
  numbers.cpp
  overlap.cpp
  parallel.cpp
  process.cpp
  recent_writes.cpp
  replayer.cpp
  shared_library.cpp
  tensor.cpp
  text.cpp
  workspace.cpp)
target_link_libraries(kiln_runtime
  PUBLIC kiln_runtime_headers Threads::Threads
  PRIVATE kiln_cuda_headers fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# After the toolchain's own headers, which matters when cross-compiling.
set_source_files_properties(engine/file.cpp PROPERTIES COMPILE_OPTIONS "-idirafter${KILN_XXHASH_INCLUDE_DIR}")

# What a program needs to run an engine: <kiln/engine.h> and this.
add_library(kiln_engine SHARED engine/c_interface.cpp)
add_library(Kiln::engine ALIAS kiln_engine)
target_include_directories(kiln_engine INTERFACE include)
target_link_libraries(kiln_engine PRIVATE kiln_runtime)
target_link_options(kiln_engine PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/engine/exports.map)
set_target_properties(kiln_engine PROPERTIES INSTALL_RPATH "$ORIGIN/kiln")
install(TARGETS kiln_engine LIBRARY DESTINATION lib)

add_subdirectory(sim)
