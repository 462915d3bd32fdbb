add_library(kiln_compiler_headers INTERFACE)
target_include_directories(kiln_compiler_headers INTERFACE include)
target_link_libraries(kiln_compiler_headers INTERFACE kiln_runtime_headers)

add_library(kiln_nvrtc STATIC jit/nvrtc.cpp)
target_link_libraries(kiln_nvrtc PUBLIC kiln_runtime PRIVATE kiln_cuda_headers fmt::fmt)

if(NOT KILN_BUILD_COMPILER)
  return()
endif()

include(lowering.cmake OPTIONAL)
