// RUN: kiln-opt --split-input-file --graph-fuse-attention %s | FileCheck %s

// The first product's epilogue becomes the scores, and the second's stays an epilogue.
// CHECK: graph.attention %0, %1, %2, %3 own 4 undefined 0 scores [<add(0, 1) : f32>] then [<tanh(0) : f32>]
// CHECK-NEXT: graph.output
%q = graph.input 0 : tensor<5x4xf32>
%k = graph.input 1 : tensor<4x8xf32>
%v = graph.input 2 : tensor<8x6xf32>
%mask = graph.input 3 : tensor<8xf32>
%s = graph.dot %q, %k, %mask then [<add(0, 1) : f32>] : (tensor<5x4xf32>, tensor<4x8xf32>, tensor<8xf32>) -> tensor<5x8xf32>
%p = graph.reduce %s along [1] [<largest(0) : f32>, <subtract(0, 1) : f32>, <exp(2) : f32>, <sum(3) : f32>, <divide(3, 4) : f32>] : (tensor<5x8xf32>) -> tensor<5x8xf32>
%y = graph.dot %p, %v then [<tanh(0) : f32>] : (tensor<5x8xf32>, tensor<8x6xf32>) -> tensor<5x6xf32>
graph.output %y : tensor<5x6xf32>

// -----

// Weights that are divided by the sum of something else are no softmax.
// CHECK-NOT: graph.attention
// CHECK: graph.reduce
%q = graph.input 0 : tensor<5x4xf32>
%k = graph.input 1 : tensor<4x8xf32>
%v = graph.input 2 : tensor<8x6xf32>
%s = graph.dot %q, %k : (tensor<5x4xf32>, tensor<4x8xf32>) -> tensor<5x8xf32>
%p = graph.reduce %s along [1] [<largest(0) : f32>, <subtract(0, 1) : f32>, <exp(2) : f32>, <sum(2) : f32>, <divide(3, 4) : f32>] : (tensor<5x8xf32>) -> tensor<5x8xf32>
%y = graph.dot %p, %v : (tensor<5x8xf32>, tensor<8x6xf32>) -> tensor<5x6xf32>
graph.output %y : tensor<5x6xf32>
