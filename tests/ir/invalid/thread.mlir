// RUN: kiln-opt --split-input-file --verify-diagnostics %s

// expected-error @+1 {{needs 1 to 1024 threads}}
thread.kernel "k" {
^entry:
} {summary = "", threads = 2048 : i32, cluster = 1 : i32, sharedBytes = 0 : i32, features = array<i32>, launch = {},
   prelude = []}

// -----

// expected-error @+1 {{needs a cluster of 1 to 8 CTAs}}
thread.kernel "k" {
^entry:
} {summary = "", threads = 32 : i32, cluster = 9 : i32, sharedBytes = 0 : i32, features = array<i32>, launch = {},
   prelude = []}

// -----

thread.kernel "k" {
  %0 = arith.constant 0 : i32
  %v = thread.variable -> memref<2x2xf32>
  // expected-error @+1 {{needs an index for each dimension}}
  %x = thread.get %v[%0] : memref<2x2xf32> -> f32
} {summary = "", threads = 32 : i32, cluster = 1 : i32, sharedBytes = 0 : i32, features = array<i32>, launch = {},
   prelude = []}

// -----

thread.kernel "k" {
  %0 = arith.constant 0 : i32
  %v = thread.variable -> memref<2x2xf32>
  // expected-error @+1 {{a value of the variable's type}}
  thread.set %v[%0, %0] = %0 : memref<2x2xf32>, i32
} {summary = "", threads = 32 : i32, cluster = 1 : i32, sharedBytes = 0 : i32, features = array<i32>, launch = {},
   prelude = []}
