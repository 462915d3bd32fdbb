// RUN: kiln-opt --split-input-file --graph-fold-norms %s | FileCheck %s

// CHECK-DAG: %[[FILTER:.*]] = graph.constant dense<{{.*}}6.0{{.*}}-8.0{{.*}}> : tensor<2x1x1xf32>
// CHECK-DAG: %[[BIAS:.*]] = graph.constant dense<{{.*}}-3.0{{.*}}1.0{{.*}}e+01{{.*}}> : tensor<2x1xf32>
// CHECK-DAG: %[[SUM:.*]] = graph.conv %{{.*}}, %[[FILTER]]
// CHECK: graph.pointwise %[[SUM]], %[[BIAS]] [<add(0, 1) : f32>]
// CHECK-NEXT: graph.output
%x = graph.input 0 : tensor<1x1x5xf32>
%w = graph.constant dense<[[[2.0]], [[4.0]]]> : tensor<2x1x1xf32>
%mean = graph.constant dense<[[1.0], [5.0]]> : tensor<2x1xf32>
%scale = graph.constant dense<[[3.0], [-2.0]]> : tensor<2x1xf32>
%c = graph.conv %x, %w size [1] stride [1] dilation [1] padding [0] : (tensor<1x1x5xf32>, tensor<2x1x1xf32>) -> tensor<1x2x5xf32>
%d = graph.pointwise %c, %mean [<subtract(0, 1) : f32>] : (tensor<1x2x5xf32>, tensor<2x1xf32>) -> tensor<1x2x5xf32>
%y = graph.pointwise %d, %scale [<multiply(0, 1) : f32>] : (tensor<1x2x5xf32>, tensor<2x1xf32>) -> tensor<1x2x5xf32>
graph.output %y : tensor<1x2x5xf32>

// -----

// A factor by itself stays.
// CHECK: graph.conv
// CHECK-NEXT: <multiply(0, 1) : f32>
%x = graph.input 0 : tensor<1x1x5xf32>
%w = graph.constant dense<[[[2.0]], [[4.0]]]> : tensor<2x1x1xf32>
%scale = graph.constant dense<[[3.0], [-2.0]]> : tensor<2x1xf32>
%c = graph.conv %x, %w size [1] stride [1] dilation [1] padding [0] : (tensor<1x1x5xf32>, tensor<2x1x1xf32>) -> tensor<1x2x5xf32>
%y = graph.pointwise %c, %scale [<multiply(0, 1) : f32>] : (tensor<1x2x5xf32>, tensor<2x1xf32>) -> tensor<1x2x5xf32>
graph.output %y : tensor<1x2x5xf32>
