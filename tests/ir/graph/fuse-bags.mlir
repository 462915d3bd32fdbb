// RUN: kiln-opt --split-input-file --graph-fuse-bags %s | FileCheck %s

// The five rows of each bag are its entries, and come first in the indices.
// CHECK: fuse-bags: 1
// CHECK-NOT: graph.gather
// CHECK: %[[IDS:.*]] = graph.transpose %{{.*}} [1, 0, 2, 3] : (tensor<3x5x1x1xi32>) -> tensor<5x3x1x1xi32>
// CHECK: %[[Y:.*]] = graph.bag %{{.*}}, %[[IDS]], {{.*}} along [1] by <sum> : (tensor<1x50x4xf32>, {{.*}} -> tensor<3x1x4xf32>
// CHECK-NEXT: graph.output %[[Y]]
%table = graph.input 0 : tensor<50x4xf32>
%ids = graph.input 1 : tensor<3x5xi32>
%r = graph.gather %table, %ids axis 0 : (tensor<50x4xf32>, tensor<3x5xi32>) -> tensor<3x5x4xf32> loc("r")
%y = graph.reduce %r along [1] [<sum(0) : f32>] : (tensor<3x5x4xf32>) -> tensor<3x1x4xf32> loc("y")
graph.output %y : tensor<3x1x4xf32>

// -----

// Not a sum within each row.
// CHECK: graph.gather
// CHECK-NEXT: graph.reduce %2 along [2]
%table = graph.input 0 : tensor<50x4xf32>
%ids = graph.input 1 : tensor<3x5xi32>
%r = graph.gather %table, %ids axis 0 : (tensor<50x4xf32>, tensor<3x5xi32>) -> tensor<3x5x4xf32>
%y = graph.reduce %r along [2] [<sum(0) : f32>] : (tensor<3x5x4xf32>) -> tensor<3x5x1xf32>
graph.output %y : tensor<3x5x1xf32>

// -----

// Not if the rows are an output too.
// CHECK: graph.gather
// CHECK-NEXT: graph.reduce %2 along [1]
%table = graph.input 0 : tensor<50x4xf32>
%ids = graph.input 1 : tensor<3x5xi32>
%r = graph.gather %table, %ids axis 0 : (tensor<50x4xf32>, tensor<3x5xi32>) -> tensor<3x5x4xf32>
%y = graph.reduce %r along [1] [<sum(0) : f32>] : (tensor<3x5x4xf32>) -> tensor<3x1x4xf32>
graph.output %y, %r : tensor<3x1x4xf32>, tensor<3x5x4xf32>
