// RUN: kiln-opt --split-input-file --graph-narrow-dots --graph-absorb-casts %s | FileCheck %s

// The operands are rounded, the weight once.
// CHECK: [<cast(0) : f16>]
// CHECK: graph.weight {{.*}} : tensor<32x4xf16>
// CHECK: graph.dot {{.*}} : (tensor<8x32xf16>, tensor<32x4xf16>) -> tensor<8x4xf32>
%x = graph.input 0 : tensor<8x32xf32>
%w = graph.weight "w" : tensor<32x4xf32>
%y = graph.dot %x, %w : (tensor<8x32xf32>, tensor<32x4xf32>) -> tensor<8x4xf32> loc("y")
graph.output %y : tensor<8x4xf32>

// -----

// One row is not worth a launch.
// CHECK: absorb-casts: 1
// CHECK-NOT: graph.pointwise
// CHECK: graph.dot {{.*}} : (tensor<1x32xf32>, tensor<32x4xf16>) -> tensor<1x4xf32>
%x = graph.input 0 : tensor<1x32xf32>
%w = graph.weight "w" : tensor<32x4xf32>
%y = graph.dot %x, %w : (tensor<1x32xf32>, tensor<32x4xf32>) -> tensor<1x4xf32> loc("y")
graph.output %y : tensor<1x4xf32>
