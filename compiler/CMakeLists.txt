add_library(kiln_compiler_headers INTERFACE)
target_include_directories(kiln_compiler_headers INTERFACE include)
target_compile_features(kiln_compiler_headers INTERFACE cxx_std_20)
target_link_libraries(kiln_compiler_headers INTERFACE kiln_runtime_headers)

add_library(kiln_nvrtc STATIC jit/nvrtc.cpp)
target_link_libraries(kiln_nvrtc PUBLIC kiln_runtime PRIVATE kiln_cuda_headers fmt::fmt)

if(NOT KILN_BUILD_COMPILER)
  return()
endif()

add_library(kiln_schedule STATIC jit/schedule.cpp)
target_link_libraries(kiln_schedule PUBLIC kiln_compiler_headers PRIVATE kiln_runtime fmt::fmt)

# Everything between compiler.h and the public API. It includes no MLIR.
add_library(kiln_jit STATIC
  jit/cache.cpp
  jit/declaration.cpp
  jit/default_device.cpp
  jit/definition.cpp
  jit/retreat.cpp
  jit/kernel.cpp
  jit/profiler_lines.cpp
  jit/records.cpp
  jit/reference.cpp
  jit/repack.cpp
  jit/specializer.cpp
  jit/stock.cpp
  tune/contest.cpp
  tune/shortlist.cpp
  tune/tuner.cpp)
target_link_libraries(kiln_jit PUBLIC kiln_schedule kiln_nvrtc PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(kiln_jit PRIVATE KILN_VERSION="${PROJECT_VERSION}")
# It runs once per shape, and builds in half the time at this level.
target_compile_options(kiln_jit PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)

include(lowering.cmake OPTIONAL)
if(NOT TARGET kiln_compiler)
  return()
endif()

add_library(kiln_source_files OBJECT jit/host_compiler.cpp jit/source_file.cpp jit/source_scan.cpp)
target_link_libraries(kiln_source_files PRIVATE kiln_compiler_headers fmt::fmt)
target_compile_options(kiln_source_files PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)

# A user's file is compiled with the headers beside the library's folder, in the build tree as in a package.
file(GLOB public_headers CONFIGURE_DEPENDS include/kiln/*.h ../runtime/include/kiln/*.h)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/kiln)
foreach(header IN LISTS public_headers)
  cmake_path(GET header FILENAME name)
  file(CREATE_LINK ${header} ${PROJECT_BINARY_DIR}/include/kiln/${name} SYMBOLIC)
endforeach()

include(graph/graph.cmake)

# The product. Each file in stock/ includes a kernel from kernels/ and registers it.
file(GLOB stock_kernels CONFIGURE_DEPENDS stock/*.cpp)
add_library(kiln SHARED jit/built_program.cpp jit/copy_kernel.cpp jit/former.cpp jit/timeline.cpp ${stock_kernels})
add_library(Kiln::kiln ALIAS kiln)
target_link_libraries(kiln PRIVATE kiln_source_files)
target_link_libraries(kiln PUBLIC kiln_compiler_headers PRIVATE kiln_compiler kiln_graph kiln_graph_ir
                                                                nlohmann_json::nlohmann_json)
foreach(part kiln_jit kiln_schedule kiln_nvrtc kiln_runtime kiln_sim)
  target_sources(kiln PRIVATE $<TARGET_OBJECTS:${part}>)
  target_link_libraries(kiln PRIVATE ${part})
endforeach()
target_link_options(kiln PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-Bsymbolic-functions)
set_target_properties(kiln PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
