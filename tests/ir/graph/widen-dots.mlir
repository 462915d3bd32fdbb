// RUN: kiln-opt --split-input-file --graph-widen-dots %s | FileCheck %s

// Products of one input become one, whatever their widths.
// CHECK: %[[W:.*]] = graph.weight {{.*}} : tensor<16x24xf32>
// CHECK: %[[Y:.*]] = graph.dot %0, %[[W]]
// CHECK-NEXT: graph.slice %[[Y]] axis 1 from 0 : (tensor<3x24xf32>) -> tensor<3x16xf32>
// CHECK-NEXT: graph.slice %[[Y]] axis 1 from 16 : (tensor<3x24xf32>) -> tensor<3x8xf32>
// CHECK-NEXT: graph.output
%x = graph.input 0 : tensor<3x16xf32>
%v = graph.weight "v" : tensor<16x16xf32>
%w = graph.weight "w" : tensor<16x8xf32>
%p = graph.dot %x, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %x, %w : (tensor<3x16xf32>, tensor<16x8xf32>) -> tensor<3x8xf32> loc("q")
graph.output %p, %q : tensor<3x16xf32>, tensor<3x8xf32>

// -----

// Not with a weight that is no constant.
// CHECK: rewrites that fired:
// CHECK-NEXT: none
// CHECK-COUNT-2: graph.dot
%x = graph.input 0 : tensor<3x16xf32>
%v = graph.weight "v" : tensor<16x16xf32>
%w = graph.input 1 : tensor<16x16xf32>
%p = graph.dot %x, %v : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("p")
%q = graph.dot %x, %w : (tensor<3x16xf32>, tensor<16x16xf32>) -> tensor<3x16xf32> loc("q")
graph.output %p, %q : tensor<3x16xf32>, tensor<3x16xf32>
