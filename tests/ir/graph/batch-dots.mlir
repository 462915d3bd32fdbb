// RUN: kiln-opt --split-input-file --graph-batch-dots %s | FileCheck %s

// Independent products of one shape. What follows them stays where it is.
// CHECK: graph.dot {{.*}} : (tensor<2x3x16xf32>, tensor<2x16x16xf32>) -> tensor<2x3x16xf32>
// CHECK-NOT: graph.dot
// CHECK-COUNT-2: graph.pointwise {{.*}} -> tensor<3x16xf32>
%x = graph.input 0 : tensor<3x16xf32>
%z = graph.input 1 : tensor<3x16xf32>
%v = graph.weight "v" : tensor<16x16xf32>
%w = graph.weight "w" : tensor<16x16xf32>
%p = graph.dot %x, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%r = graph.pointwise %p [<exp(0) : f32>] : (tensor<3x16xf32>) -> tensor<3x16xf32> loc("r")
%q = graph.dot %z, %w : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("q")
%s = graph.pointwise %q [<exp(0) : f32>] : (tensor<3x16xf32>) -> tensor<3x16xf32> loc("s")
graph.output %r, %s : tensor<3x16xf32>, tensor<3x16xf32>

// -----

// The third is fed by the first.
// CHECK: 2 products became one fp32[2,3,16]: 'p', 'q'
// CHECK: 'r' stays apart from 'p': it depends on it
// CHECK: graph.dot {{.*}} -> tensor<2x3x16xf32>
// CHECK: graph.dot {{.*}} -> tensor<3x16xf32>
%x = graph.input 0 : tensor<3x16xf32>
%z = graph.input 1 : tensor<3x16xf32>
%u = graph.weight "u" : tensor<16x16xf32>
%v = graph.weight "v" : tensor<16x16xf32>
%w = graph.weight "w" : tensor<16x16xf32>
%p = graph.dot %x, %u : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %z, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("q")
%r = graph.dot %p, %w : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("r")
graph.output %q, %r : tensor<3x16xf32>, tensor<3x16xf32>

// -----

// One waits for its partner, which another product comes before.
// CHECK: 2 products became one fp32[2,3,16]: 'p', 'r'
%x = graph.input 0 : tensor<3x16xf32>
%z = graph.input 1 : tensor<3x8xf32>
%u = graph.weight "u" : tensor<16x16xf32>
%v = graph.weight "v" : tensor<8x16xf32>
%w = graph.weight "w" : tensor<16x16xf32>
%p = graph.dot %x, %u : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %z, %v : (tensor<3x8xf32>, tensor<8x16xf32>) -> tensor<3x16xf32> loc("q")
%r = graph.dot %q, %w : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("r")
graph.output %p, %r : tensor<3x16xf32>, tensor<3x16xf32>

// -----

// Not with weights that are no constants.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: batch-dots: 'p', 'q' stay apart: their weights are not constant
// CHECK-COUNT-2: graph.dot
%x = graph.input 0 : tensor<3x16xf32>
%z = graph.input 1 : tensor<3x16xf32>
%v = graph.input 2 : tensor<16x16xf32>
%w = graph.input 3 : tensor<16x16xf32>
%p = graph.dot %x, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %z, %w : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("q")
graph.output %p, %q : tensor<3x16xf32>, tensor<3x16xf32>

// -----

// Not with different shapes.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: batch-dots: 'p' stays apart from 'q': their shapes or types differ
// CHECK-COUNT-2: graph.dot
%x = graph.input 0 : tensor<3x16xf32>
%z = graph.input 1 : tensor<3x16xf32>
%v = graph.weight "v" : tensor<16x16xf32>
%w = graph.weight "w" : tensor<16x8xf32>
%p = graph.dot %x, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %z, %w : (tensor<3x16xf32>, tensor<16x8xf32>) -> tensor<3x8xf32> loc("q")
graph.output %p, %q : tensor<3x16xf32>, tensor<3x8xf32>

// -----

// Not with different types.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK: batch-dots: 'p' stays apart from 'q': their shapes or types differ
// CHECK-COUNT-2: graph.dot
%x = graph.input 0 : tensor<3x16xf32>
%z = graph.input 1 : tensor<3x16xf16>
%v = graph.weight "v" : tensor<16x16xf32>
%w = graph.weight "w" : tensor<16x16xf16>
%p = graph.dot %x, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %z, %w : (tensor<3x16xf16>, tensor<16x16xf16>) -> tensor<3x16xf16> loc("q")
graph.output %p, %q : tensor<3x16xf32>, tensor<3x16xf16>
