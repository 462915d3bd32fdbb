// RUN: kiln-opt --split-input-file --graph-repeat-casts %s | FileCheck %s

// Both users read the fp16 tensor.
// CHECK: repeat-casts: 2
// CHECK: %1 = graph.reduce %0 along [1] [<cast(0) : f32>, <sum(1) : f32>]
// CHECK-NEXT: %2 = graph.pointwise %0, %1 [<cast(0) : f32>, <divide(2, 1) : f32>]
// CHECK-NEXT: graph.output %2
%x = graph.input 0 : tensor<3x8xf16>
%w = graph.pointwise %x [<cast(0) : f32>] : (tensor<3x8xf16>) -> tensor<3x8xf32>
%s = graph.reduce %w along [1] [<sum(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x1xf32>
%y = graph.pointwise %w, %s [<divide(0, 1) : f32>] : (tensor<3x8xf32>, tensor<3x1xf32>) -> tensor<3x8xf32>
graph.output %y : tensor<3x8xf32>

// -----

// It passes through a view.
// CHECK: %1 = graph.transpose %0 [1, 0] : (tensor<3x8xbf16>) -> tensor<8x3xbf16>
// CHECK-NEXT: %2 = graph.pointwise %1 [<cast(0) : f32>, <exp(1) : f32>]
%x = graph.input 0 : tensor<3x8xbf16>
%w = graph.pointwise %x [<cast(0) : f32>] : (tensor<3x8xbf16>) -> tensor<3x8xf32>
%t = graph.transpose %w [1, 0] : (tensor<3x8xf32>) -> tensor<8x3xf32>
%y = graph.pointwise %t [<exp(0) : f32>] : (tensor<8x3xf32>) -> tensor<8x3xf32>
graph.output %y : tensor<8x3xf32>

// -----

// Not a cast that is stored anyway.
// CHECK: %1 = graph.pointwise %0 [<cast(0) : f32>]
// CHECK-NEXT: graph.pointwise %1 [<exp(0) : f32>]
%x = graph.input 0 : tensor<3x8xf16>
%w = graph.pointwise %x [<cast(0) : f32>] : (tensor<3x8xf16>) -> tensor<3x8xf32>
%y = graph.pointwise %w [<exp(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x8xf32>
graph.output %y, %w : tensor<3x8xf32>, tensor<3x8xf32>

// -----

// Not a cast that rounds.
// CHECK: %1 = graph.pointwise %0 [<cast(0) : f16>]
// CHECK-NEXT: graph.pointwise %1 [<exp(0) : f16>]
%x = graph.input 0 : tensor<3x8xf32>
%w = graph.pointwise %x [<cast(0) : f16>] : (tensor<3x8xf32>) -> tensor<3x8xf16>
%y = graph.pointwise %w [<exp(0) : f16>] : (tensor<3x8xf16>) -> tensor<3x8xf16>
graph.output %y : tensor<3x8xf16>
