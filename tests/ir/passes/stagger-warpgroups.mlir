// RUN: kiln-opt --stagger-warpgroups %s | FileCheck %s

!acc = !tile.of<[m, n], f32>
!a = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!b = !sched.buffer<shared, "n" 64, "k" 64, bf16>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>

// CHECK-LABEL: "a turn is the last three of ten trips"
//   CHECK-DAG: %[[FIRST:.*]] = arith.constant 448
//   CHECK-DAG: %[[LAST:.*]] = arith.constant 576
//       CHECK: scf.for %[[K:[a-z0-9]*]] =
//  CHECK-NEXT: arith.cmpi eq, %[[K]], %[[FIRST]]
//  CHECK-NEXT: scf.if
//  CHECK-NEXT: sched.fence take_turn
//       CHECK: sched.wait
//  CHECK-NEXT: arith.cmpi eq, %[[K]], %[[LAST]]
//  CHECK-NEXT: scf.if
//  CHECK-NEXT: sched.fence pass_turn
//       CHECK: tile.mma
tile.kernel "a turn is the last three of ten trips" ["c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 64>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {team = #tile.team<warps = 8, specialize = true>,
        loops = [#tile.loop<axis = "k", stages = 4, turns = true>]} {
^entry(%c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %600 = arith.constant 600 : i32
  %zero = arith.constant 0.0 : f32
  %ring = sched.channel "a_b" 4 x [!a, !b] from tma to wgmma
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %acc = scf.for %k = %0 to %600 step %64 iter_args(%sum = %start) -> !acc : i32 {
    %a, %b = sched.wait %ring : !a, !b
    %next = tile.mma wgmma %a, %b, %sum ["m", "n", "k"] : !a, !b, !acc
    sched.release %ring
    scf.yield %next : !acc
  } {axis = "k"}
  %m = tile.range %0 : !m
  %n = tile.range %0 : !n
  tile.store %acc to %c[%m, %n] below [%600, %600] : !acc, !c[!m, !n]
}
