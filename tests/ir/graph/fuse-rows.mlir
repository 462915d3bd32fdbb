// RUN: kiln-opt --split-input-file --graph-fuse-rows %s | FileCheck %s

// A softmax becomes one operation.
// CHECK: graph.reduce %0 along [1] [<largest(0) : f32>, <subtract(0, 1) : f32>, <exp(2) : f32>, <sum(3) : f32>, <divide(3, 4) : f32>]
// CHECK-NEXT: graph.output
%x = graph.input 0 : tensor<3x8xf32>
%top = graph.reduce %x along [1] [<largest(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x1xf32> loc("top")
%e = graph.pointwise %x, %top [<subtract(0, 1) : f32>, <exp(2) : f32>] : (tensor<3x8xf32>, tensor<3x1xf32>) -> tensor<3x8xf32> loc("e")
%total = graph.reduce %e along [1] [<sum(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x1xf32> loc("total")
%y = graph.pointwise %e, %total [<divide(0, 1) : f32>] : (tensor<3x8xf32>, tensor<3x1xf32>) -> tensor<3x8xf32> loc("y")
graph.output %y : tensor<3x8xf32>

// -----

// Not along different axes.
// CHECK: 'rows', 'y' stays apart from 'z': their rows differ
// CHECK: graph.reduce %0 along [1]
// CHECK: graph.reduce %1 along [0]
%x = graph.input 0 : tensor<3x8xf32>
%rows = graph.reduce %x along [1] [<sum(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x1xf32> loc("rows")
%y = graph.pointwise %x, %rows [<add(0, 1) : f32>] : (tensor<3x8xf32>, tensor<3x1xf32>) -> tensor<3x8xf32> loc("y")
%z = graph.reduce %y along [0] [<sum(0) : f32>] : (tensor<3x8xf32>) -> tensor<1x8xf32> loc("z")
graph.output %z : tensor<1x8xf32>
