// RUN: kiln-opt --split-input-file --graph-fuse-halves %s | FileCheck %s

// CHECK-NOT: graph.concat
// CHECK: [<negate({{.}}) : f32>, <where({{.*}}) : f32>, <multiply({{.*}}) : f32>] {{.*}} -> tensor<3x2x4xf32>
%x = graph.input 0 : tensor<3x8xf32>
%sin = graph.input 1 : tensor<8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%b = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%n = graph.pointwise %b [<negate(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x4xf32>
%c = graph.concat %n, %a axis 1 : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x8xf32>
%y = graph.pointwise %c, %sin [<multiply(0, 1) : f32>] : (tensor<3x8xf32>, tensor<8xf32>) -> tensor<3x8xf32>
graph.output %y : tensor<3x8xf32>

// -----

// Not parts of different lengths.
// CHECK: graph.concat
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x3xf32>
%b = graph.slice %x axis 1 from 3 : (tensor<3x8xf32>) -> tensor<3x5xf32>
%c = graph.concat %b, %a axis 1 : (tensor<3x5xf32>, tensor<3x3xf32>) -> tensor<3x8xf32>
%y = graph.pointwise %c [<exp(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x8xf32>
graph.output %y : tensor<3x8xf32>
