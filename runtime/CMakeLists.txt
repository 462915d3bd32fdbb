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
  shared_library.cpp
  tensor.cpp
  text.cpp
  workspace.cpp)
target_link_libraries(kiln_runtime
  PUBLIC kiln_runtime_headers Threads::Threads
  PRIVATE kiln_cuda_headers fmt::fmt ${CMAKE_DL_LIBS})

add_subdirectory(sim)
