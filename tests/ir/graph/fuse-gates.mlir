// RUN: kiln-opt --split-input-file --graph-fuse-gates %s | FileCheck %s

// SwiGLU. The sums are numbered by their columns, whichever the chain takes first.
// CHECK: 'y' went into 'd'
// CHECK: %2 = graph.dot %0, %1 parts 2 then [<sigmoid(1) : f32>, <multiply(1, 2) : f32>, <multiply(3, 0) : f32>] {{.*}} -> tensor<3x8xf32>
// CHECK-NEXT: graph.output %2
%x = graph.input 0 : tensor<3x4xf32>
%w = graph.input 1 : tensor<4x16xf32>
%d = graph.dot %x, %w : (tensor<3x4xf32>, tensor<4x16xf32>) -> tensor<3x16xf32> loc("d")
%u = graph.slice %d axis 1 from 0 : (tensor<3x16xf32>) -> tensor<3x8xf32>
%g = graph.slice %d axis 1 from 8 : (tensor<3x16xf32>) -> tensor<3x8xf32>
%y = graph.pointwise %g, %u [<sigmoid(0) : f32>, <multiply(0, 2) : f32>, <multiply(3, 1) : f32>] : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32> loc("y")
graph.output %y : tensor<3x8xf32>

// -----

// Each part keeps its own columns of the bias.
// CHECK: %2 = graph.constant dense<[1.0{{.*}}, 2.0{{.*}}]>
// CHECK-NEXT: %3 = graph.constant dense<[3.0{{.*}}, 4.0{{.*}}]>
// CHECK-NEXT: graph.dot %0, %1, %2, %3 parts 2 then [<add(0, 2) : f32>, <add(1, 3) : f32>, <divide(4, 5) : f32>]
%x = graph.input 0 : tensor<3x4xf32>
%w = graph.input 1 : tensor<4x4xf32>
%bias = graph.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
%d = graph.dot %x, %w, %bias then [<add(0, 1) : f32>] : (tensor<3x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<3x4xf32>
%a = graph.slice %d axis 1 from 0 : (tensor<3x4xf32>) -> tensor<3x2xf32>
%b = graph.slice %d axis 1 from 2 : (tensor<3x4xf32>) -> tensor<3x2xf32>
%y = graph.pointwise %a, %b [<divide(0, 1) : f32>] : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
graph.output %y : tensor<3x2xf32>

// -----

// Not if a part is an output too.
// CHECK: graph.dot %0, %1 : {{.*}} -> tensor<3x16xf32>
// CHECK: graph.pointwise
%x = graph.input 0 : tensor<3x4xf32>
%w = graph.input 1 : tensor<4x16xf32>
%d = graph.dot %x, %w : (tensor<3x4xf32>, tensor<4x16xf32>) -> tensor<3x16xf32>
%a = graph.slice %d axis 1 from 0 : (tensor<3x16xf32>) -> tensor<3x8xf32>
%b = graph.slice %d axis 1 from 8 : (tensor<3x16xf32>) -> tensor<3x8xf32>
%y = graph.pointwise %a, %b [<multiply(0, 1) : f32>] : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>
graph.output %y, %b : tensor<3x8xf32>, tensor<3x8xf32>

// -----

// Not parts that overlap.
// CHECK: graph.dot %0, %1 : {{.*}} -> tensor<3x16xf32>
// CHECK: graph.pointwise
%x = graph.input 0 : tensor<3x4xf32>
%w = graph.input 1 : tensor<4x16xf32>
%d = graph.dot %x, %w : (tensor<3x4xf32>, tensor<4x16xf32>) -> tensor<3x16xf32>
%a = graph.slice %d axis 1 from 0 : (tensor<3x16xf32>) -> tensor<3x8xf32>
%b = graph.slice %d axis 1 from 4 : (tensor<3x16xf32>) -> tensor<3x8xf32>
%y = graph.pointwise %a, %b [<multiply(0, 1) : f32>] : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>
graph.output %y : tensor<3x8xf32>
