add_library(kiln_sim STATIC
  access.cpp
  address.cpp
  approximation.cpp
  clock.cpp
  contraction.cpp
  cpp_names.cpp
  decoder.cpp
  heap.cpp
  instructions/async_copy.cpp
  instructions/barrier.cpp
  instructions/bulk_copy.cpp
  instructions/control.cpp
  instructions/conversion.cpp
  instructions/floating.cpp
  instructions/integer.cpp
  instructions/lane_exchange.cpp
  instructions/launch_control.cpp
  instructions/mbarrier.cpp
  instructions/memory.cpp
  instructions/tcgen05_mma.cpp
  instructions/tensor_core.cpp
  instructions/tensor_memory.cpp
  instructions/video.cpp
  instructions/warp_matrix.cpp
  instructions/wgmma.cpp
  instructions/wmma.cpp
  launch.cpp
  linker.cpp
  matrix_descriptor.cpp
  number_format.cpp
  ptx/lexer.cpp
  ptx/parser.cpp
  report.cpp
  shadow.cpp
  simulator.cpp
  special_registers.cpp
  tensor_map.cpp
  traffic.cpp
  warp.cpp)
target_link_libraries(kiln_sim PUBLIC kiln_runtime_headers PRIVATE fmt::fmt)
# A fused multiply-add where the source has none would make results depend on the host.
target_compile_options(kiln_sim PRIVATE -ffp-contract=off -fno-math-errno)
