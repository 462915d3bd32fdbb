// RUN: kiln-opt --split-input-file --graph-simplify %s | FileCheck %s

// Constants fold.
// CHECK: graph.constant dense<{{.*}}[2, 6], [4, 8]]>
// CHECK-NEXT: graph.output
%c = graph.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi64>
%t = graph.transpose %c [1, 0] : (tensor<2x2xi64>) -> tensor<2x2xi64>
%y = graph.pointwise %t, %t [<add(0, 1) : i64>] : (tensor<2x2xi64>, tensor<2x2xi64>) -> tensor<2x2xi64> loc("y")
graph.output %y : tensor<2x2xi64>

// -----

// Adjacent slices that are joined again are a view.
// CHECK: %1 = graph.slice %0 axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
// CHECK-NEXT: graph.output %1
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%y = graph.concat %a, %b axis 1 : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
graph.output %y : tensor<3x4xf32>

// -----

// Not in another order.
// CHECK: graph.concat
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%y = graph.concat %b, %a axis 1 : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
graph.output %y : tensor<3x4xf32>

// -----

// Views that undo each other go.
// CHECK: graph.input
// CHECK-NEXT: graph.output %0
%x = graph.input 0 : tensor<3x8xf32>
%t = graph.transpose %x [1, 0] : (tensor<3x8xf32>) -> tensor<8x3xf32>
%r = graph.reshape %t : (tensor<8x3xf32>) -> tensor<24xf32>
%s = graph.reshape %r : (tensor<24xf32>) -> tensor<8x3xf32>
%y = graph.transpose %s [1, 0] : (tensor<8x3xf32>) -> tensor<3x8xf32>
graph.output %y : tensor<3x8xf32>
