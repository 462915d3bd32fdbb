// RUN: kiln-opt --place-mma-waits %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t8/4.r2.t8/32">
!n = !tile.of<[n], i32, "n:r2.t4/1.r16">
!acc = !tile.of<[m, n], f32, "m:t8/4.r2.t8/32 n:r2.t4/1.r16">
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>

// CHECK-LABEL: "one wgmma stays in flight, and its slot is released a step late"
//       CHECK: %[[ACC:.*]] = scf.for %[[K:.*]] = %c0_i32 to
//       CHECK: tile.mma wgmma
//  CHECK-NEXT: sched.mma_wait 1
//       CHECK: %[[LATER:.*]] = arith.cmpi sgt, %[[K]]
//  CHECK-NEXT: scf.if %[[LATER]]
//  CHECK-NEXT: sched.release
//       CHECK: %[[DONE:.*]] = sched.mma_wait 0(%[[ACC]])
//       CHECK: scf.if
//  CHECK-NEXT: sched.release
//       CHECK: tile.store %[[DONE]]
tile.kernel "one wgmma stays in flight, and its slot is released a step late" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %size = tile.size %c[1] : !c
  %ring = sched.channel "a_b" 3 x [!left, !right] from tma to wgmma
  sched.role "compute" first 0 warps 8 registers 232 {
    %start = tile.map broadcast(%zero) : (f32) -> !acc
    %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
      %from:2 = sched.wait %ring : !left, !right
      %next = tile.mma wgmma %from#0, %from#1, %sum ["m", "n", "k"] : !left, !right, !acc
      sched.release %ring
      scf.yield %next : !acc
    } {axis = "k"}
    %m = tile.range %0 : !m
    %n = tile.range %0 : !n
    tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
  }
  sched.role "load" first 8 warps 1 registers 40 {
  ^entry:
  }
}
