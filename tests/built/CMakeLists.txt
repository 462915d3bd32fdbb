set(fixtures ${PROJECT_SOURCE_DIR}/tests/compatibility)
kiln_add_kernel(built_linear KERNEL ${fixtures}/program.cpp TARGETS sm_80 sm_90a sm_110a
  SETTINGS 256x256x1024 RECORDS ${fixtures}/records.json)
kiln_add_kernel(built_scale KERNEL ${fixtures}/scale.cpp TARGETS sm_90a)
kiln_add_kernel(built_counts KERNEL counts.cpp TARGETS sm_90a SCHEDULE work=persistent)
kiln_add_kernel(built_pairs KERNEL gemm TARGETS sm_90a SETTINGS out_dtype=fp32
  SCHEDULE "tile=128x128x64 cluster=2x1 store=tma")
kiln_add_kernel(built_attention KERNEL attention TARGETS sm_90a SETTINGS d=64 causal=on)
kiln_add_kernel(built_conv KERNEL conv2d TARGETS sm_90a SETTINGS stride=2 padding=1)
kiln_add_kernel(built_weighted KERNEL weighted.cpp TARGETS sm_90a)
kiln_add_kernel(built_deep KERNEL gemm TARGETS sm_86 sm_87 sm_89 sm_90a SETTINGS 16x64x4096)
kiln_add_kernel(built_steps KERNEL smooth.cpp TARGETS sm_90a SCHEDULE "tile=128 launches=several")
kiln_add_kernel(built_joined KERNEL smooth.cpp TARGETS sm_90a SCHEDULE "tile=128 launches=one")
kiln_add_kernel(built_repacked KERNEL gemm TARGETS sm_90a SETTINGS 64x64x67 out_dtype=fp32 SCHEDULE repack=on)

add_library(old_scale STATIC ${fixtures}/built/old_scale.c)
target_include_directories(old_scale SYSTEM INTERFACE ${fixtures}/built)

set(kernels built_linear built_scale built_counts built_pairs built_attention built_conv built_weighted built_deep
  built_steps built_joined built_repacked old_scale)
foreach(kernel IN LISTS kernels)
  target_compile_options(${kernel} PRIVATE -O0 -Wpedantic -Wshadow)
endforeach()
kiln_test(built_test SOURCES built_test.cpp driver_test.cpp LIBRARIES kiln kiln_mocks ${kernels})
target_compile_definitions(built_test PRIVATE
  KILN_BUILT_FOLDER="${CMAKE_CURRENT_BINARY_DIR}" KILN_FIXTURES="${fixtures}")
add_test(NAME built_test.start COMMAND built_test [first])
