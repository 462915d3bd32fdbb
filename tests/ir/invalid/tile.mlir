// RUN: kiln-opt --split-input-file --verify-diagnostics %s

// expected-error @+1 {{needs a name for each parameter}}
tile.kernel "k" ["a"] axes [] {
^entry:
}

// -----

tile.kernel "k" ["v"] axes [] {
^entry(%v: !tile.view<f32, rank = 1, dense = 0, alignment = 16>):
  // expected-error @+1 {{names a dimension that the view lacks}}
  %0 = tile.size %v[1] : !tile.view<f32, rank = 1, dense = 0, alignment = 16>
}

// -----

tile.kernel "k" ["i"] axes [] {
^entry(%i: i32):
  // expected-error @+1 {{needs an extent and a block argument for each axis}}
  tile.tiles ["m", "n"](%i) {
  ^body(%m: i32):
  }
}

// -----

tile.kernel "k" ["i"] axes [] {
^entry(%i: i32):
  // expected-error @+1 {{must give an i32 tile of one axis}}
  %0 = tile.range %i : !tile.of<[m], f32>
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], f32>):
  // expected-error @+1 {{has the wrong operands for its function}}
  %0 = tile.map add(%x) : (!tile.of<[m], f32>) -> !tile.of<[m], f32>
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[n], f32>):
  // expected-error @+1 {{has an operand along "n", but no result}}
  %0 = tile.map exp(%x) : (!tile.of<[n], f32>) -> !tile.of<[m], f32>
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], f32, "m:r32">):
  // expected-error @+1 {{has an operand in layout "m:r32", not "m:t32/1"}}
  %0 = tile.map exp(%x) : (!tile.of<[m], f32, "m:r32">) -> !tile.of<[m], f32, "m:t32/1">
}

// -----

tile.kernel "k" ["i"] axes [] {
^entry(%i: i32):
  // expected-error @+1 {{expected a layout of the tile's axes}}
  %0 = tile.range %i : !tile.of<[m], i32, "n:r4">
}

// -----

tile.kernel "k" ["x", "keep", "fill", "all"] axes [] {
^entry(%x: !tile.of<[m], f32>, %keep: !tile.of<[n], i1>, %fill: f32, %all: i1):
  // expected-error @+1 {{has an operand along "n", but no result}}
  %0 = tile.mask %x keep %keep else %fill unless %all : !tile.of<[m], f32>, !tile.of<[n], i1>, f32
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], f32>):
  // expected-error @+1 {{must add, or take a minimum or a maximum}}
  %0 = tile.reduce subtract %x along "m" : !tile.of<[m], f32> -> f32
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m, n], f32>):
  // expected-error @+1 {{must drop exactly the reduced axis}}
  %0 = tile.reduce add %x along "m" : !tile.of<[m, n], f32> -> !tile.of<[m], f32>
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m, n], f32>):
  // expected-error @+1 {{needs a[m, k], b[k, n] and acc[m, n]}}
  %0 = tile.mma %x, %x, %x ["m", "n", "k"] : !tile.of<[m, n], f32>, !tile.of<[m, n], f32>, !tile.of<[m, n], f32>
}

// -----

tile.kernel "k" ["v", "i", "fill"] axes [] {
^entry(%v: !tile.view<f32, rank = 1, dense = 0, alignment = 16>, %i: i32, %fill: f32):
  // expected-error @+1 {{needs 1 indices}}
  %0 = tile.load %v[%i, %i] below [%i, %i] else %fill : !tile.view<f32, rank = 1, dense = 0, alignment = 16>[i32, i32], f32 -> f32
}

// -----

tile.kernel "k" ["v", "x", "i", "fill"] axes [] {
^entry(%v: !tile.view<f32, rank = 1, dense = 0, alignment = 16>, %x: !tile.of<[m], f32>, %i: i32, %fill: f32):
  // expected-error @+1 {{needs i32 indices}}
  %0 = tile.load %v[%x] below [%i] else %fill : !tile.view<f32, rank = 1, dense = 0, alignment = 16>[!tile.of<[m], f32>], f32 -> !tile.of<[m], f32>
}

// -----

tile.kernel "k" ["v", "i"] axes [] {
^entry(%v: !tile.view<f32, rank = 1, dense = 0, alignment = 16>, %i: i32):
  // expected-error @+1 {{must move elements of the view's type}}
  %0 = tile.load %v[%i] below [%i] else %i : !tile.view<f32, rank = 1, dense = 0, alignment = 16>[i32], i32 -> i32
}

// -----

tile.kernel "k" ["v", "i", "x"] axes [] {
^entry(%v: !tile.view<f32, rank = 1, dense = 0, alignment = 16>, %i: i32, %x: f32):
  // expected-error @+1 {{writes to a read-only view}}
  tile.store %x to %v[%i] below [%i] : f32, !tile.view<f32, rank = 1, dense = 0, alignment = 16>[i32]
}

// -----

tile.kernel "k" ["v", "at", "i", "x"] axes [] {
^entry(%v: !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>, %at: !tile.of<[m], i32>, %i: i32, %x: f32):
  // expected-error @+1 {{has an operand along "m", but no result}}
  tile.store %x to %v[%at] below [%i] : f32, !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>[!tile.of<[m], i32>]
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], f32>):
  // expected-error @+1 {{may change nothing but the layout}}
  %0 = tile.convert %x : !tile.of<[m], f32> -> !tile.of<[n], f32>
}

// -----

tile.kernel "k" ["x", "i"] axes [] {
^entry(%x: !tile.of<[m, n], f32>, %i: i32):
  // expected-error @+1 {{must keep its tile's other axes}}
  %0 = tile.slice %x along ["n"] at [%i] : !tile.of<[m, n], f32>[i32] -> f32
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: f32):
  // expected-error @+1 {{must take its values twice and give them once}}
  %0 = tile.merge %x : (f32) -> f32 {
  ^body(%earlier: f32):
    tile.yield %earlier : f32
  }
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], f32>):
  // expected-error @+1 {{must take an element of each tile twice and give it once}}
  %0 = tile.combine %x along "m" : (!tile.of<[m], f32>) -> f32 {
  ^body(%earlier: f32):
    tile.yield %earlier : f32
  }
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], i32>):
  // expected-error @+1 {{needs an axis of its tile whose size is a power of two}}
  %0 = tile.sort %x along "n" : !tile.of<[m], i32> -> !tile.of<[m], i32>
}

// -----

tile.kernel "k" ["x", "w"] axes [] {
^entry(%x: !tile.of<[m], i32>, %w: i32):
  // expected-error @+1 {{must replace its axis by that of the bins}}
  %0 = tile.histogram %x times %w along "m" into "n" : !tile.of<[m], i32>, i32 -> !tile.of<[m], i32>
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: i1):
  // expected-error @+1 {{must stand directly in a loop}}
  tile.again %x
}
