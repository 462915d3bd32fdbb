// RUN: kiln-opt --split-input-file --verify-diagnostics %s

tile.kernel "k" [] axes [] {
  sched.role "r" first 0 warps 4 registers 0 {
  ^entry:
  }
  // expected-error @+1 {{shares warps with the role before it}}
  sched.role "r" first 2 warps 4 registers 0 {
  ^entry:
  }
}

// -----

// expected-error @+1 {{has more than 1024 threads}}
tile.kernel "k" [] axes [] {
  sched.role "r" first 0 warps 33 registers 0 {
  ^entry:
  }
}

// -----

// expected-error @+1 {{gives its warpgroups 552 registers, but they share 504}}
tile.kernel "k" [] axes [] {
  sched.role "r" first 0 warps 8 registers 256 {
  ^entry:
  }
  sched.role "r" first 8 warps 4 registers 40 {
  ^entry:
  }
}

// -----

tile.kernel "k" [] axes [] {
  // expected-error @+1 {{needs a multiple of 8 registers from 24 to 256}}
  sched.role "r" first 0 warps 4 registers 100 {
  ^entry:
  }
}

// -----

tile.kernel "k" [] axes [] {
  // expected-error @+1 {{must hold buffers}}
  %ring = sched.channel "a" 2 x [f32] from tma to wgmma
}

// -----

tile.kernel "k" [] axes [] {
  // expected-error @+1 {{needs two arrival counts from 1 to 2^20 - 1}}
  %ring = sched.channel "a" 2 x [!sched.buffer<shared, "m" 128, "k" 64, bf16>] from tma to wgmma {arrivals = array<i32: 0, 8>}
}

// -----

tile.kernel "k" [] axes [] {
  %ring = sched.channel "a" 2 x [!sched.buffer<shared, "m" 128, "k" 64, bf16>] from tma to wgmma
  // expected-error @+1 {{must give the buffers of its channel}}
  %slot = sched.acquire %ring : !sched.buffer<shared, "n" 128, "k" 64, bf16>
}

// -----

tile.kernel "k" [] axes [] {
  %ring = sched.channel "a" 2 x [!sched.buffer<shared, "m" 128, "k" 64, bf16>] from tma to wgmma
  // expected-error @+1 {{must give the buffers of its channel}}
  %slot = sched.wait %ring : !sched.buffer<shared, "n" 128, "k" 64, bf16>
}

// -----

tile.kernel "k" ["v", "i", "fill"] axes [] {
^entry(%v: !tile.view<bf16, rank = 2, dense = 1, alignment = 16>, %i: i32, %fill: bf16):
  %ring = sched.channel "a" 2 x [!sched.buffer<shared, "m" 128, "k" 64, bf16>] from tma to wgmma
  %slot = sched.wait %ring : !sched.buffer<shared, "m" 128, "k" 64, bf16>
  // expected-error @+1 {{must fill an acquired buffer}}
  sched.copy %v[%i, %i] below [%i, %i] else %fill to %slot as !tile.of<[m, k], bf16>
      : !tile.view<bf16, rank = 2, dense = 1, alignment = 16>[i32, i32], bf16, !sched.buffer<shared, "m" 128, "k" 64, bf16>
}

// -----

tile.kernel "k" ["a", "b", "add"] axes [] {
^entry(%a: !sched.buffer<shared, "m" 128, "k" 64, bf16>, %b: !sched.buffer<shared, "n" 128, "k" 64, bf16>, %add: i1):
  // expected-error @+1 {{needs a[m, k], b[k, n] and acc[m, n] in tensor memory}}
  sched.mma_into %a, %b, %a along "k" accumulate %add
      : !sched.buffer<shared, "m" 128, "k" 64, bf16>, !sched.buffer<shared, "n" 128, "k" 64, bf16>, !sched.buffer<shared, "m" 128, "k" 64, bf16>
}

// -----

tile.kernel "k" ["x"] axes [] {
^entry(%x: !tile.of<[m], f32>):
  // expected-error @+1 {{must pass on its operands}}
  %0 = sched.mma_wait 0 (%x) : (!tile.of<[m], f32>) -> !tile.of<[n], f32>
}

// -----

tile.kernel "k" ["x"] axes [#tile.axis<"m" parallel 8>] {
^entry(%x: f32):
  // expected-error @+1 {{names an axis that its result lacks}}
  %y = sched.fetch %x ["m", "n"] : f32 -> !tile.of<[m], f32>
}

// -----

!square = !tile.of<[m, n, k], f32>
tile.kernel "k" ["x"] axes [#tile.axis<"m" parallel 8>, #tile.axis<"n" parallel 8>, #tile.axis<"k" fixed 8>] {
^entry(%x: f32):
  %t = tile.map broadcast(%x) : (f32) -> !square
  // expected-error @+1 {{needs scales for both operands}}
  %y = tile.mma %t, %t, %t ["m", "n", "k"] : !square, !square, !square scaled %t : !square
}
