# The compiler proper, from tracing to CUDA text: the one part of Kiln that includes MLIR.
include(${PROJECT_SOURCE_DIR}/third_party/mlir.cmake)

set(generated_files)
file(GLOB dialect_definitions ${CMAKE_CURRENT_LIST_DIR}/dialect/*.td)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated)
# kiln_tablegen(DIALECT PART GENERATOR [FLAGS...]) writes generated/DIALECT_PART.{h,cpp}.inc.
function(kiln_tablegen dialect part generator)
  foreach(side "h;decls" "cpp;defs")
    list(GET side 0 extension)
    list(GET side 1 kind)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/generated/${dialect}_${part}.${extension}.inc)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen -gen-${generator}-${kind} ${ARGN} --write-if-changed
              -I ${LLVM_INCLUDE_DIR} -I ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_LIST_DIR}/dialect/${dialect}.td
              -o ${output}
      DEPENDS ${dialect_definitions})
    list(APPEND generated_files ${output})
  endforeach()
  set(generated_files ${generated_files} PARENT_SCOPE)
endfunction()
foreach(dialect tile sched thread)
  kiln_tablegen(${dialect} dialect dialect -dialect=${dialect})
  kiln_tablegen(${dialect} types typedef -typedefs-dialect=${dialect})
  kiln_tablegen(${dialect} ops op "-op-include-regex=^${dialect}[.]")
endforeach()
kiln_tablegen(tile attrs attrdef -attrdefs-dialect=tile)
kiln_tablegen(sched enums enum)
kiln_tablegen(interfaces ops op-interface)
add_custom_target(kiln_generated DEPENDS ${generated_files})

file(GLOB algebra_sources CONFIGURE_DEPENDS layout/*.cpp target/*.cpp plan/*.cpp)
file(GLOB lowering_sources CONFIGURE_DEPENDS compiler.cpp dialect/*.cpp trace/*.cpp analysis/*.cpp passes/*.cpp
     lower/*.cpp emit/*.cpp phases/*.cpp)
add_library(kiln_compiler OBJECT ${algebra_sources} ${lowering_sources})
add_dependencies(kiln_compiler kiln_generated)
target_include_directories(kiln_compiler SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kiln_compiler PUBLIC kiln_compiler_headers fmt::fmt MLIRArithDialect MLIRSCFDialect MLIRParser
                                           MLIRTransforms)
# Lowering a kernel takes milliseconds either way, and MLIR's headers take seconds to parse and to optimize.
target_compile_options(kiln_compiler PRIVATE -O1 -Wno-deprecated-declarations)
target_precompile_headers(kiln_compiler PRIVATE dialect/dialects.h <fmt/format.h>)
set_source_files_properties(${algebra_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O2)
