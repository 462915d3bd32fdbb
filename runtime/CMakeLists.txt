add_library(kiln_runtime_headers INTERFACE)
target_include_directories(kiln_runtime_headers INTERFACE include ${PROJECT_SOURCE_DIR})

add_library(kiln_runtime STATIC
  files.cpp
  npy.cpp
  numbers.cpp
  shared_library.cpp)
target_link_libraries(kiln_runtime
  PUBLIC kiln_runtime_headers Threads::Threads
  PRIVATE kiln_cuda_headers fmt::fmt ${CMAKE_DL_LIBS})

add_subdirectory(sim)
