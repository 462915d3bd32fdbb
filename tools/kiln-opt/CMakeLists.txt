include(${PROJECT_SOURCE_DIR}/third_party/mlir.cmake)

add_executable(kiln-opt main.cpp)
target_link_libraries(kiln-opt PRIVATE kiln_compiler kiln_graph_ir kiln_schedule kiln_runtime MLIROptLib LLVMRemarks)
target_compile_options(kiln-opt PRIVATE -O0)
