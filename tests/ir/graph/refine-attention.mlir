// RUN: kiln-opt --split-input-file --graph-fuse-attention %s | FileCheck %s

// The factors of the queries and of the keys become one factor of the scores, before the mask.
// CHECK: %4 = graph.constant dense<7.500000e-01> : tensor<f32>
// CHECK-NEXT: graph.attention %0, %1, %2, %4, %3 own 5 undefined 0 scores [<multiply(0, 1) : f32>, <add(3, 2) : f32>]
%q = graph.input 0 : tensor<5x4xf32>
%k = graph.input 1 : tensor<4x8xf32>
%v = graph.input 2 : tensor<8x6xf32>
%mask = graph.input 3 : tensor<8xf32>
%three = graph.constant dense<3.0> : tensor<f32>
%four = graph.constant dense<4.0> : tensor<f32>
%a = graph.pointwise %q, %three [<multiply(0, 1) : f32>] : (tensor<5x4xf32>, tensor<f32>) -> tensor<5x4xf32>
%b = graph.pointwise %k, %four [<divide(0, 1) : f32>] : (tensor<4x8xf32>, tensor<f32>) -> tensor<4x8xf32>
%y = graph.attention %a, %b, %v, %mask own 4 undefined 0 scores [<add(0, 1) : f32>] : (tensor<5x4xf32>, tensor<4x8xf32>, tensor<8x6xf32>, tensor<8xf32>) -> tensor<5x6xf32>
graph.output %y : tensor<5x6xf32>

// -----

// Not a factor that differs from element to element.
// CHECK: %[[SCALED:.*]] = graph.pointwise %0
// CHECK-NEXT: graph.attention %[[SCALED]], %1, %2 own 3
%q = graph.input 0 : tensor<5x2xf32>
%k = graph.input 1 : tensor<2x8xf32>
%v = graph.input 2 : tensor<8x6xf32>
%c = graph.constant dense<[3.0, 4.0]> : tensor<2xf32>
%a = graph.pointwise %q, %c [<multiply(0, 1) : f32>] : (tensor<5x2xf32>, tensor<2xf32>) -> tensor<5x2xf32>
%y = graph.attention %a, %k, %v own 3 undefined 0 : (tensor<5x2xf32>, tensor<2x8xf32>, tensor<8x6xf32>) -> tensor<5x6xf32>
graph.output %y : tensor<5x6xf32>

// -----

// Six heads share two keys and values, so they become two groups of three.
// CHECK: %[[KEYS:.*]] = graph.broadcast %1
// CHECK: %[[VALUES:.*]] = graph.broadcast %2
// CHECK: %[[TURNED:.*]] = graph.transpose %[[KEYS]] [0, 1, 3, 2]
// CHECK: graph.attention %{{.*}}, %[[TURNED]], %[[VALUES]] own 3 {{.*}} -> tensor<2x3x5x4xf32>
%q = graph.input 0 : tensor<6x5x4xf32>
%k = graph.input 1 : tensor<2x1x8x4xf32>
%v = graph.input 2 : tensor<2x1x8x4xf32>
%kb = graph.broadcast %k : (tensor<2x1x8x4xf32>) -> tensor<2x3x8x4xf32>
%vb = graph.broadcast %v : (tensor<2x1x8x4xf32>) -> tensor<2x3x8x4xf32>
%kr = graph.reshape %kb : (tensor<2x3x8x4xf32>) -> tensor<6x8x4xf32>
%vr = graph.reshape %vb : (tensor<2x3x8x4xf32>) -> tensor<6x8x4xf32>
%kt = graph.transpose %kr [0, 2, 1] : (tensor<6x8x4xf32>) -> tensor<6x4x8xf32>
%y = graph.attention %q, %kt, %vr own 3 undefined 0 : (tensor<6x5x4xf32>, tensor<6x4x8xf32>, tensor<6x8x4xf32>) -> tensor<6x5x4xf32>
graph.output %y : tensor<6x5x4xf32>
