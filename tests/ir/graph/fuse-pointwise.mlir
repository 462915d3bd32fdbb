// RUN: kiln-opt --split-input-file --graph-fuse-pointwise %s | FileCheck %s

// A diamond becomes one chain.
// CHECK: fuse-pointwise: 2
// CHECK: graph.pointwise %0, %1 [<add(0, 1) : f32>, <sigmoid(2) : f32>, <multiply(2, 3) : f32>]
// CHECK-NEXT: graph.output
%x = graph.input 0 : tensor<2x4xf32>
%bias = graph.weight "bias" : tensor<4xf32>
%a = graph.pointwise %bias, %x [<add(0, 1) : f32>] : (tensor<4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
%s = graph.pointwise %a [<sigmoid(0) : f32>] : (tensor<2x4xf32>) -> tensor<2x4xf32>
%y = graph.pointwise %a, %s [<multiply(0, 1) : f32>] : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
graph.output %y : tensor<2x4xf32>

// -----

// A cast there and back keeps both steps, and a reshape between them moves behind.
// CHECK: %1 = graph.pointwise %0 [<cast(0) : bf16>, <cast(1) : f32>]
// CHECK-NEXT: graph.reshape %1
%x = graph.input 0 : tensor<4xf32>
%h = graph.pointwise %x [<cast(0) : bf16>] : (tensor<4xf32>) -> tensor<4xbf16>
%r = graph.reshape %h : (tensor<4xbf16>) -> tensor<2x2xbf16>
%y = graph.pointwise %r [<cast(0) : f32>] : (tensor<2x2xbf16>) -> tensor<2x2xf32>
graph.output %y : tensor<2x2xf32>

// -----

// An intermediate that is an output stays.
// CHECK: fuse-pointwise: 'a' stays apart from 'y': it is an output
// CHECK: %1 = graph.pointwise %0 [<exp(0) : f32>]
// CHECK: %2 = graph.pointwise %1 [<tanh(0) : f32>]
%x = graph.input 0 : tensor<4xf32>
%a = graph.pointwise %x [<exp(0) : f32>] : (tensor<4xf32>) -> tensor<4xf32> loc("a")
%y = graph.pointwise %a [<tanh(0) : f32>] : (tensor<4xf32>) -> tensor<4xf32> loc("y")
graph.output %a, %y : tensor<4xf32>, tensor<4xf32>
