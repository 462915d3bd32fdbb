// RUN: kiln-opt --split-input-file --graph-hoist %s | FileCheck %s

// A unary chain, on only part of the tensor.
// CHECK: %1 = graph.slice %0 axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x5xf32>
// CHECK-NEXT: %2 = graph.pointwise %1 [<exp(0) : f32>]
// CHECK-NEXT: %3 = graph.slice %2 axis 1 from 0 : (tensor<3x5xf32>) -> tensor<3x2xf32>
// CHECK-NEXT: %4 = graph.slice %2 axis 1 from 2 : (tensor<3x5xf32>) -> tensor<3x3xf32>
// CHECK-NEXT: graph.output %3, %4
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x3xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<exp(0) : f32>] : (tensor<3x3xf32>) -> tensor<3x3xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x3xf32>

// -----

// A bias for each slice.
// CHECK: %[[BIAS:.*]] = graph.constant dense<{{.*}}1.0{{.*}}, 2.0{{.*}}, 3.0{{.*}}, 4.0{{.*}}> : tensor<1x4xf32>
// CHECK: graph.pointwise %{{.*}}, %[[BIAS]] [<add(0, 1) : f32>]
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%u = graph.constant dense<[1.0, 2.0]> : tensor<2xf32>
%v = graph.constant dense<[3.0, 4.0]> : tensor<2xf32>
%p = graph.pointwise %a, %u [<add(0, 1) : f32>] : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b, %v [<add(0, 1) : f32>] : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Different scalars: each slice keeps its own.
// CHECK: graph.constant dense<{{.*}}5.0{{.*}}, 5.0{{.*}}, 7.0{{.*}}, 7.0{{.*}}> : tensor<1x4xf32>
// CHECK-COUNT-1: graph.pointwise
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%u = graph.constant dense<5.0> : tensor<f32>
%v = graph.constant dense<7.0> : tensor<f32>
%p = graph.pointwise %a, %u [<multiply(0, 1) : f32>] : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b, %v [<multiply(0, 1) : f32>] : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// So it does with a bias that is broadcast along the sliced axis.
// CHECK: graph.constant dense<{{.*}}[1, 1, 4, 4], [2, 2, 5, 5], [3, 3, 6, 6]]>
// CHECK-COUNT-1: graph.pointwise
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<3x8xi32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xi32>) -> tensor<3x2xi32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xi32>) -> tensor<3x2xi32>
%u = graph.constant dense<[[1], [2], [3]]> : tensor<3x1xi32>
%v = graph.constant dense<[[4], [5], [6]]> : tensor<3x1xi32>
%p = graph.pointwise %a, %u [<add(0, 1) : i32>] : (tensor<3x2xi32>, tensor<3x1xi32>) -> tensor<3x2xi32> loc("p")
%q = graph.pointwise %b, %v [<add(0, 1) : i32>] : (tensor<3x2xi32>, tensor<3x1xi32>) -> tensor<3x2xi32> loc("q")
graph.output %p, %q : tensor<3x2xi32>, tensor<3x2xi32>

// -----

// Matching slices of two tensors.
// CHECK: %[[X:.*]] = graph.slice %0 axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x4xf32>
// CHECK: %[[Z:.*]] = graph.slice %1 axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x4xf32>
// CHECK: graph.pointwise %[[X]], %[[Z]]
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%c = graph.slice %z axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%d = graph.slice %z axis 1 from 6 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a, %c [<multiply(0, 1) : f32>] : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b, %d [<multiply(0, 1) : f32>] : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Of four siblings, the first three share a chain.
// CHECK: 3 siblings became one on 0:6 of axis 1: 'p', 'q', 'r'
// CHECK-DAG: [<exp(0) : f32>] : (tensor<3x6xf32>)
// CHECK-DAG: [<tanh(0) : f32>] : (tensor<3x2xf32>)
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%c = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%d = graph.slice %x axis 1 from 6 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
%r = graph.pointwise %c [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("r")
%s = graph.pointwise %d [<tanh(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("s")
graph.output %p, %q, %r, %s : tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Each longest run is hoisted.
// CHECK: hoist: 2
// CHECK: [<exp(0) : f32>] : (tensor<3x4xf32>)
// CHECK: [<tanh(0) : f32>] : (tensor<3x4xf32>)
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%c = graph.slice %x axis 1 from 4 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%d = graph.slice %x axis 1 from 6 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
%r = graph.pointwise %c [<tanh(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("r")
%s = graph.pointwise %d [<tanh(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("s")
graph.output %p, %q, %r, %s : tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not across a gap.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: hoist: 'p' and 'q' stay apart: there is a gap between their slices
// CHECK-COUNT-2: graph.pointwise {{.*}} -> tensor<3x2xf32>
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 3 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not over an overlap.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: hoist: 'p' and 'q' stay apart: their slices overlap
// CHECK-COUNT-2: graph.pointwise {{.*}} -> tensor<3x2xf32>
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 1 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not with a step.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: hoist: 'p' and 'q' stay apart: a slice has a step
// CHECK-COUNT-2: graph.pointwise {{.*}} -> tensor<3x2xf32>
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 step 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not different chains.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: hoist: 'p' and 'q' stay apart: their chains differ
// CHECK-COUNT-2: graph.pointwise {{.*}} -> tensor<3x2xf32>
%x = graph.input 0 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b [<tanh(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not if the other tensor's slices are in another order.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: hoist: 'p' and 'q' stay apart: operand 1 is neither
// CHECK-COUNT-2: graph.pointwise {{.*}} -> tensor<3x2xf32>
%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<3x8xf32>
%a = graph.slice %x axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%b = graph.slice %x axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%c = graph.slice %z axis 1 from 2 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%d = graph.slice %z axis 1 from 0 : (tensor<3x8xf32>) -> tensor<3x2xf32>
%p = graph.pointwise %a, %c [<multiply(0, 1) : f32>] : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32> loc("p")
%q = graph.pointwise %b, %d [<multiply(0, 1) : f32>] : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %p, %q : tensor<3x2xf32>, tensor<3x2xf32>
