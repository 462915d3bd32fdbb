// RUN: kiln-opt --split-input-file --graph-fuse-epilogues %s | FileCheck %s

// The product is still rounded to its type before the bias is added.
// CHECK: graph.dot %0, %1, %2 then [<cast(0) : f16>, <add(2, 1) : f16>, <sigmoid(3) : f16>, <multiply(3, 4) : f16>]
// CHECK-NEXT: graph.output
%x = graph.input 0 : tensor<1x2112xf16>
%w = graph.weight "w" : tensor<2112x8xf16>
%b = graph.weight "b" : tensor<8xf16>
%p = graph.dot %x, %w : (tensor<1x2112xf16>, tensor<2112x8xf16>) -> tensor<1x8xf16> loc("p")
%y = graph.pointwise %p, %b [<add(0, 1) : f16>, <sigmoid(2) : f16>, <multiply(2, 3) : f16>] : (tensor<1x8xf16>, tensor<8xf16>) -> tensor<1x8xf16> loc("y")
graph.output %y : tensor<1x8xf16>

// -----

// A batched one.
// CHECK: graph.dot %0, %1, %2 then [<add(0, 1) : f32>]
// CHECK-NEXT: graph.output
%x = graph.input 0 : tensor<2x1x5536xf32>
%w = graph.weight "w" : tensor<2x5536x8xf32>
%b = graph.weight "b" : tensor<2x1x8xf32>
%p = graph.dot %x, %w : (tensor<2x1x5536xf32>, tensor<2x5536x8xf32>) -> tensor<2x1x8xf32>
%y = graph.pointwise %p, %b [<add(0, 1) : f32>] : (tensor<2x1x8xf32>, tensor<2x1x8xf32>) -> tensor<2x1x8xf32> loc("y")
graph.output %y : tensor<2x1x8xf32>

// -----

// Only one slice has a bias.
// CHECK: dense<[false, false, true, true]>
// CHECK: graph.dot {{.*}} then [<add(0, 2) : f32>, <where(1, 3, 0) : f32>]
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<3x32xf32>
%w = graph.weight "w" : tensor<32x4xf32>
%u = graph.constant dense<[2.0, 3.0]> : tensor<2xf32>
%d = graph.dot %x, %w : (tensor<3x32xf32>, tensor<32x4xf32>) -> tensor<3x4xf32> loc("d")
%a = graph.slice %d axis 1 from 0 : (tensor<3x4xf32>) -> tensor<3x2xf32>
%b = graph.slice %d axis 1 from 2 : (tensor<3x4xf32>) -> tensor<3x2xf32>
%q = graph.pointwise %b, %u [<add(0, 1) : f32>] : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32> loc("q")
graph.output %a, %q : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not if the product is wanted as it is.
// CHECK: 'p' stays apart from 'y': it is an output
// CHECK: graph.dot %0, %1 :
// CHECK-NEXT: graph.pointwise
%x = graph.input 0 : tensor<3x32xf32>
%w = graph.weight "w" : tensor<32x2xf32>
%p = graph.dot %x, %w : (tensor<3x32xf32>, tensor<32x2xf32>) -> tensor<3x2xf32> loc("p")
%y = graph.pointwise %p [<exp(0) : f32>] : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("y")
graph.output %p, %y : tensor<3x2xf32>, tensor<3x2xf32>

// -----

// Not if it would be computed several times.
// CHECK: 'y' stays apart from 'p': it broadcasts the product
// CHECK: graph.pointwise
%x = graph.input 0 : tensor<3x32xf32>
%z = graph.input 1 : tensor<3x2xf32>
%w = graph.weight "w" : tensor<32x1xf32>
%p = graph.dot %x, %w : (tensor<3x32xf32>, tensor<32x1xf32>) -> tensor<3x1xf32> loc("p")
%y = graph.pointwise %p, %z [<add(0, 1) : f32>] : (tensor<3x1xf32>, tensor<3x2xf32>) -> tensor<3x2xf32> loc("y")
graph.output %y : tensor<3x2xf32>

// -----

// A convolution takes its bias, a residual and the activation. A take has an epilogue too.
// CHECK-NOT: graph.pointwise
// CHECK: graph.conv {{.*}} size [3] stride [1] dilation [1] padding [1] then [<add(0, 1) : f32>, <add(3, 2) : f32>, <tanh(4) : f32>]
// CHECK: graph.take {{.*}} along [2] then [<exp(0) : f32>]
// CHECK-NOT: graph.pointwise
%x = graph.input 0 : tensor<2x8x5xf32>
%i = graph.input 1 : tensor<3xi64>
%w = graph.weight "w" : tensor<8x8x3xf32>
%b = graph.weight "b" : tensor<8x1xf32>
%c = graph.conv %x, %w size [3] stride [1] dilation [1] padding [1] : (tensor<2x8x5xf32>, tensor<8x8x3xf32>) -> tensor<2x8x5xf32>
%s = graph.pointwise %c, %b [<add(0, 1) : f32>] : (tensor<2x8x5xf32>, tensor<8x1xf32>) -> tensor<2x8x5xf32>
%r = graph.pointwise %s, %x [<add(0, 1) : f32>, <tanh(2) : f32>] : (tensor<2x8x5xf32>, tensor<2x8x5xf32>) -> tensor<2x8x5xf32>
%t = graph.take %r, %i along [2] : (tensor<2x8x5xf32>, tensor<3xi64>) -> tensor<2x8x3xf32>
%y = graph.pointwise %t [<exp(0) : f32>] : (tensor<2x8x3xf32>) -> tensor<2x8x3xf32>
graph.output %y : tensor<2x8x3xf32>
