# The layout algebra and the target table include no MLIR, so their test builds them on its own.
file(GLOB algebra CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/compiler/layout/*.cpp ${PROJECT_SOURCE_DIR}/compiler/target/*.cpp)
kiln_test(layout_test
  SOURCES register_layout_test.cpp shared_layout_test.cpp target_test.cpp ${algebra}
  LIBRARIES kiln_compiler_headers kiln_nvrtc)
