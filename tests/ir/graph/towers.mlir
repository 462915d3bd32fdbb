// RUN: kiln-opt --split-input-file --graph-all %s | FileCheck %s

// Two towers: widening, batching and hoisting leave two products and views.
// CHECK: widen-dots: 1
// CHECK: batch-dots: 1
// CHECK: hoist: 2
// CHECK-NOT: graph.{{pointwise|concat}}
// CHECK: graph.dot {{.*}} then [<add(0, 1) : f32>, <sigmoid(2) : f32>, <multiply(2, 3) : f32>] {{.*}} -> tensor<3x32xf32>
// CHECK-NOT: graph.{{pointwise|concat}}
// CHECK: graph.dot {{.*}} then [<add(0, 1) : f32>] {{.*}} -> tensor<2x3x8xf32>
// CHECK-NOT: graph.{{pointwise|concat|dot}}
%x = graph.input 0 : tensor<3x32xf32>
%va = graph.weight "va" : tensor<32x16xf32>
%ca = graph.weight "ca" : tensor<16xf32>
%wa = graph.weight "wa" : tensor<16x8xf32>
%da = graph.weight "da" : tensor<8xf32>
%pa = graph.dot %x, %va : (tensor<3x32xf32>, tensor<32x16xf32>) -> tensor<3x16xf32> loc("pa")
%qa = graph.pointwise %pa, %ca [<add(0, 1) : f32>] : (tensor<3x16xf32>, tensor<16xf32>) -> tensor<3x16xf32> loc("qa")
%sa = graph.pointwise %qa [<sigmoid(0) : f32>] : (tensor<3x16xf32>) -> tensor<3x16xf32> loc("sa")
%ha = graph.pointwise %qa, %sa [<multiply(0, 1) : f32>] : (tensor<3x16xf32>, tensor<3x16xf32>) -> tensor<3x16xf32> loc("ha")
%ra = graph.dot %ha, %wa : (tensor<3x16xf32>, tensor<16x8xf32>) -> tensor<3x8xf32> loc("ra")
%ya = graph.pointwise %ra, %da [<add(0, 1) : f32>] : (tensor<3x8xf32>, tensor<8xf32>) -> tensor<3x8xf32> loc("ya")
%vb = graph.weight "vb" : tensor<32x16xf32>
%cb = graph.weight "cb" : tensor<16xf32>
%wb = graph.weight "wb" : tensor<16x8xf32>
%db = graph.weight "db" : tensor<8xf32>
%pb = graph.dot %x, %vb : (tensor<3x32xf32>, tensor<32x16xf32>) -> tensor<3x16xf32> loc("pb")
%qb = graph.pointwise %pb, %cb [<add(0, 1) : f32>] : (tensor<3x16xf32>, tensor<16xf32>) -> tensor<3x16xf32> loc("qb")
%sb = graph.pointwise %qb [<sigmoid(0) : f32>] : (tensor<3x16xf32>) -> tensor<3x16xf32> loc("sb")
%hb = graph.pointwise %qb, %sb [<multiply(0, 1) : f32>] : (tensor<3x16xf32>, tensor<3x16xf32>) -> tensor<3x16xf32> loc("hb")
%rb = graph.dot %hb, %wb : (tensor<3x16xf32>, tensor<16x8xf32>) -> tensor<3x8xf32> loc("rb")
%yb = graph.pointwise %rb, %db [<add(0, 1) : f32>] : (tensor<3x8xf32>, tensor<8xf32>) -> tensor<3x8xf32> loc("yb")
%y = graph.concat %ya, %yb axis 1 : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x16xf32>
graph.output %y : tensor<3x16xf32>
