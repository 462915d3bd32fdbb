// RUN: kiln-opt --place-accumulators %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t32/1.t4/32">
!n = !tile.of<[n], i32, "n:r128">
!acc = !tile.of<[m, n], f32, "m:t32/1.t4/32 n:r128">
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>

// CHECK-LABEL: "a sum stays in tensor memory for its whole loop"
//       CHECK: %[[SUMS:.*]] = sched.channel {{.*}}!sched.buffer<tensor, "m" 128, "n" 128, f32>] from tcgen05 to threads
//       CHECK: %[[TO:.*]] = sched.acquire %[[SUMS]]
//       CHECK: scf.for
//       CHECK: sched.mma_into %{{.*}}#0, %{{.*}}#1, %[[TO]] along "k"
//       CHECK: } {axis = "k"}
//       CHECK: sched.commit %[[SUMS]]
//       CHECK: %[[FROM:.*]] = sched.wait %[[SUMS]]
//       CHECK: sched.read %[[FROM]]
//       CHECK: sched.release %[[SUMS]]
tile.kernel "a sum stays in tensor memory for its whole loop" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_100a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 4, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %size = tile.size %c[1] : !c
  %ring = sched.channel "a_b" 3 x [!left, !right] from tma to tcgen05
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
    %from:2 = sched.wait %ring : !left, !right
    %next = tile.mma tcgen05 %from#0, %from#1, %sum ["m", "n", "k"] : !left, !right, !acc
    sched.release %ring
    scf.yield %next : !acc
  } {axis = "k"}
  %m = tile.range %0 : !m
  %n = tile.range %0 : !n
  tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
}
