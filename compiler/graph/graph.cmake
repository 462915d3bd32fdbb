# Whole graphs. kiln_graph_ir is the dialect and its rewrites, the one part of them that includes MLIR.
include(${PROJECT_SOURCE_DIR}/third_party/onnx.cmake)

set(graph_generated)
foreach(part "dialect;dialect" "attrs;attrdef" "ops;op")
  list(GET part 0 name)
  list(GET part 1 generator)
  foreach(side "h;decls" "cpp;defs")
    list(GET side 0 extension)
    list(GET side 1 kind)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/generated/graph_${name}.${extension}.inc)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen -gen-${generator}-${kind} --write-if-changed -I ${LLVM_INCLUDE_DIR}
              ${CMAKE_CURRENT_LIST_DIR}/ir/graph.td -o ${output}
      DEPENDS ${CMAKE_CURRENT_LIST_DIR}/ir/graph.td)
    list(APPEND graph_generated ${output})
  endforeach()
endforeach()
add_custom_target(kiln_graph_generated DEPENDS ${graph_generated})

set(graph_data graph/constant.cpp graph/evaluate.cpp graph/evaluate_indexed.cpp graph/faults.cpp
               graph/levels.cpp graph/listing.cpp graph/view.cpp)
file(GLOB graph_rewrites CONFIGURE_DEPENDS graph/ir/*.cpp)
add_library(kiln_graph_ir OBJECT ${graph_data} ${graph_rewrites})
add_dependencies(kiln_graph_ir kiln_graph_generated)
target_include_directories(kiln_graph_ir SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS} ${CMAKE_CURRENT_BINARY_DIR}
                                                PRIVATE ${KILN_XXHASH_INCLUDE_DIR})
target_link_libraries(kiln_graph_ir PUBLIC kiln_compiler_headers fmt::fmt MLIRTransforms)
target_compile_options(kiln_graph_ir PRIVATE -O1 -Wno-deprecated-declarations)
target_precompile_headers(kiln_graph_ir PRIVATE graph/ir/dialect.h)
set_source_files_properties(${graph_data} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

file(GLOB graph_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} graph/*.cpp graph/onnx/*.cpp
  graph/ranges/*.cpp)
list(REMOVE_ITEM graph_sources ${graph_data})
add_library(kiln_graph OBJECT ${graph_sources})
target_link_libraries(kiln_graph PUBLIC kiln_compiler_headers fmt::fmt kiln_onnx)
target_compile_options(kiln_graph PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
