// RUN: kiln-opt --allocate-memory --split-input-file --verify-diagnostics %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>

// CHECK-LABEL: "buffers come first, then two barriers for each slot"
//  CHECK-SAME: sharedBytes = 82000
//       CHECK: sched.channel "a" {{.*}} barriers = 81920 : i32, offset = 0 : i32
//       CHECK: sched.channel "b" {{.*}} barriers = 81968 : i32, offset = 49152 : i32
tile.kernel "buffers come first, then two barriers for each slot" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %ring = sched.channel "a" 3 x [!left] from tma to wgmma {arrivals = array<i32: 1, 8>}
  %other = sched.channel "b" 2 x [!right] from tma to wgmma {arrivals = array<i32: 1, 8>}
}

// -----

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>

// expected-error @+1 {{bytes of shared memory, but sm_90a has 232448}}
tile.kernel "too many slots" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %ring = sched.channel "a" 3 x [!left] from tma to wgmma {arrivals = array<i32: 1, 8>}
  %other = sched.channel "b" 12 x [!right] from tma to wgmma {arrivals = array<i32: 1, 8>}
}
