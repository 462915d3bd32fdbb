// RUN: kiln-opt --split-input-file --graph-batch-siblings %s | FileCheck %s

// Reductions of adjacent slices. The reduced axis moves behind the one that counts the siblings.
// CHECK: 2 of the kind reduce became one: 'p', 'q'
// CHECK: %1 = graph.reshape %0 : (tensor<3x8xf32>) -> tensor<3x2x4xf32>
// CHECK-NEXT: %2 = graph.transpose %1 [1, 0, 2]
// CHECK-NEXT: %3 = graph.reduce %2 along [2] [<sum(0) : f32>]
// CHECK-NEXT: %4 = graph.slice %3 axis 0 from 0
// CHECK-NEXT: %5 = graph.slice %3 axis 0 from 1
// CHECK-NEXT: graph.output %4, %5
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%b = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%p = graph.reduce %a along [1] [<sum(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x1xf32> loc("p")
%q = graph.reduce %b along [1] [<sum(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x1xf32> loc("q")
graph.output %p, %q : tensor<3x1xf32>, tensor<3x1xf32>

// -----

// Constants of their own are stacked, and a shared operand is broadcast.
// CHECK: %[[OWN:.*]] = graph.constant dense<{{.*}}1.0{{.*}}, 2.0{{.*}}, {{.*}}3.0{{.*}}, 4.0{{.*}}> : tensor<2x1x2xf32>
// CHECK-NEXT: %[[SHARED:.*]] = graph.reshape %1 : (tensor<3x2xf32>) -> tensor<1x3x2xf32>
// CHECK-NEXT: graph.reduce %{{.*}}, %[[OWN]], %[[SHARED]] along [2]
// CHECK-NOT: graph.reduce
%x = graph.input 0 : tensor<3x4xf32>
%z = graph.input 1 : tensor<3x2xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x4xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x4xf32>) -> tensor<3x2xf32>
%u = graph.constant dense<[1.0, 2.0]> : tensor<2xf32>
%v = graph.constant dense<[3.0, 4.0]> : tensor<2xf32>
%p = graph.reduce %a, %u, %z along [1] [<multiply(0, 1) : f32>, <add(3, 2) : f32>, <sum(4) : f32>] : (tensor<3x2xf32>, tensor<2xf32>, tensor<3x2xf32>) -> tensor<3x1xf32> loc("p")
%q = graph.reduce %b, %v, %z along [1] [<multiply(0, 1) : f32>, <add(3, 2) : f32>, <sum(4) : f32>] : (tensor<3x2xf32>, tensor<2xf32>, tensor<3x2xf32>) -> tensor<3x1xf32> loc("q")
graph.output %p, %q : tensor<3x1xf32>, tensor<3x1xf32>

// -----

// Gathers from a table each become one take from the stacked tables.
// CHECK: 2 of the kind gather became one
// CHECK: graph.take {{.*}} along [1] : (tensor<2x50x4xf32>, tensor<2x3x1xi32>) -> tensor<2x3x4xf32>
// CHECK-NOT: graph.gather
%ids = graph.input 0 : tensor<3x2xi32>
%i = graph.slice %ids axis 1 from 0 : (tensor<3x2xi32>) -> tensor<3xi32>
%j = graph.slice %ids axis 1 from 1 : (tensor<3x2xi32>) -> tensor<3xi32>
%s = graph.weight "s" : tensor<50x4xf32>
%t = graph.weight "t" : tensor<50x4xf32>
%p = graph.gather %s, %i axis 0 : (tensor<50x4xf32>, tensor<3xi32>) -> tensor<3x4xf32> loc("p")
%q = graph.gather %t, %j axis 0 : (tensor<50x4xf32>, tensor<3xi32>) -> tensor<3x4xf32> loc("q")
graph.output %p, %q : tensor<3x4xf32>, tensor<3x4xf32>

// -----

// Products of matching slices of two tensors, as heads that are written one by one.
// CHECK: 2 of the kind dot became one
// CHECK: graph.dot {{.*}} : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
// CHECK-NOT: graph.dot
%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<8x5xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%b = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%c = graph.slice %z axis 0 from 0 : (tensor<8x5xf32>) -> tensor<4x5xf32>
%d = graph.slice %z axis 0 from 4 : (tensor<8x5xf32>) -> tensor<4x5xf32>
%p = graph.dot %a, %c : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32> loc("p")
%q = graph.dot %b, %d : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32> loc("q")
graph.output %p, %q : tensor<3x5xf32>, tensor<3x5xf32>

// -----

// Not across a gap.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK-COUNT-2: graph.reduce {{.*}} -> tensor<3x1xf32>
%x = graph.input 0 : tensor<3x9xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x9xf32>) -> tensor<3x4xf32>
%b = graph.slice %x axis 1 from 5 : (tensor<3x9xf32>) -> tensor<3x4xf32>
%p = graph.reduce %a along [1] [<sum(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x1xf32> loc("p")
%q = graph.reduce %b along [1] [<sum(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x1xf32> loc("q")
graph.output %p, %q : tensor<3x1xf32>, tensor<3x1xf32>

// -----

// Not different reductions.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK-COUNT-2: graph.reduce {{.*}} -> tensor<3x1xf32>
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%b = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%p = graph.reduce %a along [1] [<sum(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x1xf32> loc("p")
%q = graph.reduce %b along [1] [<largest(0) : f32>] : (tensor<3x4xf32>) -> tensor<3x1xf32> loc("q")
graph.output %p, %q : tensor<3x1xf32>, tensor<3x1xf32>

// -----

// Not if one takes the other's result.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK-COUNT-2: graph.reduce {{.*}} -> tensor<3x1xf32>
%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<3x1xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%b = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x4xf32>
%p = graph.reduce %a, %z along [1] [<add(0, 1) : f32>, <sum(2) : f32>] : (tensor<3x4xf32>, tensor<3x1xf32>) -> tensor<3x1xf32> loc("p")
%q = graph.reduce %b, %p along [1] [<add(0, 1) : f32>, <sum(2) : f32>] : (tensor<3x4xf32>, tensor<3x1xf32>) -> tensor<3x1xf32> loc("q")
graph.output %q : tensor<3x1xf32>
