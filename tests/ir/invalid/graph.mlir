// RUN: kiln-opt --split-input-file --verify-diagnostics %s

%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<2x8xf32>
// expected-error @below {{the operands do not broadcast}}
%y = graph.pointwise %x, %z [<add(0, 1) : f32>] : (tensor<3x8xf32>, tensor<2x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{a step may use only inputs and earlier steps}}
%y = graph.pointwise %x [<exp(1) : f32>] : (tensor<3x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{add takes 2 arguments}}
%y = graph.pointwise %x [<add(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{only graph.reduce may reduce}}
%y = graph.pointwise %x [<sum(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{the last step must have the result's type}}
%y = graph.pointwise %x [<cast(0) : f16>] : (tensor<3x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{an axis is out of range}}
%y = graph.reduce %x along [2] [<sum(0) : f32>] : (tensor<3x8xf32>) -> tensor<3x1xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{the inner sizes differ}}
%y = graph.dot %x, %x : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{shape does not follow}}
%y = graph.slice %x axis 1 from 7 : (tensor<3x8xf32>) -> tensor<3x2xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<2x8xf32>
// expected-error @below {{shape does not follow}}
%y = graph.concat %x, %z axis 1 : (tensor<3x8xf32>, tensor<2x8xf32>) -> tensor<3x16xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{shape does not follow}}
%y = graph.transpose %x [1, 1] : (tensor<3x8xf32>) -> tensor<8x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{shape does not follow}}
%y = graph.broadcast %x : (tensor<3x8xf32>) -> tensor<6x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
%z = graph.input 1 : tensor<2x8xf32>
// expected-error @below {{shape does not follow}}
%y = graph.gather %x, %z axis 0 : (tensor<3x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{it cannot change the element type}}
%y = graph.reshape %x : (tensor<3x8xf32>) -> tensor<24xf16>

// -----

// expected-error @below {{cannot hold this element type}}
%y = graph.input 2 : tensor<4xi16>

// -----

%x = graph.input 0 : tensor<2x8x5xf32>
%w = graph.input 1 : tensor<4x3x3xf32>
// expected-error @below {{the filter does not fit}}
%y = graph.conv %x, %w size [3] stride [1] dilation [1] padding [0] : (tensor<2x8x5xf32>, tensor<4x3x3xf32>) -> tensor<2x4x3xf32>

// -----

%x = graph.input 0 : tensor<2x8x5xf32>
// expected-error @below {{it needs a reduction}}
%y = graph.pool %x size [3] stride [1] dilation [1] padding [0] by <exp> : (tensor<2x8x5xf32>) -> tensor<2x8x3xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{an index is no integer}}
%y = graph.take %x, %x along [1] : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
%i = graph.input 1 : tensor<4x3x1xi32>
// expected-error @below {{it lacks an operand}}
%y = graph.bag %x, %i along [0] by <sum> : (tensor<3x8xf32>, tensor<4x3x1xi32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
%i = graph.input 1 : tensor<5xi32>
// expected-error @below {{an index or a weight does not broadcast}}
%y = graph.scatter %x, %x, %i along [1] : (tensor<3x8xf32>, tensor<3x8xf32>, tensor<5xi32>) -> tensor<3x8xf32>

// -----

%x = graph.input 0 : tensor<3x8xf32>
// expected-error @below {{the result's shape does not follow}}
%y = graph.sort %x along [1] by <largest> : (tensor<3x8xf32>) -> tensor<3x9xi64>
