// RUN: kiln-opt --skew-loops %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t8/4.r2.t8/32">
!n = !tile.of<[n], i32, "n:r2.t4/1.r16">
!k = !tile.of<[k], i32, "k:r8.t8/1">
!mk = !tile.of<[m, k], bf16, "m:t4/8.t8/32.r4 k:r8.t8/1">
!nk = !tile.of<[n, k], bf16, "n:t4/8.t8/32.r4 k:r8.t8/1">
!acc = !tile.of<[m, n], f32, "m:t8/4.r2.t8/32 n:r2.t4/1.r16">
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>
!rows = !tile.of<[m], i32, "m:t4/8.t8/32.r4">
!columns = !tile.of<[n], i32, "n:t4/8.t8/32.r4">

// CHECK-LABEL: "loads run ahead of the mma"
//       CHECK: scf.for %{{.*}} = %c0_i32 to %c2_i32 step %c1_i32
//       CHECK: sched.acquire
//       CHECK: sched.commit
//       CHECK: sched.skip
//   CHECK-NOT: tile.mma
//       CHECK: scf.for %[[K:.*]] = %c0_i32 to
//  CHECK-NEXT: sched.wait
//  CHECK-NEXT: %[[AHEAD:.*]] = arith.addi %[[K]], %c128_i32
//       CHECK: sched.acquire
//       CHECK: tile.range %[[AHEAD]]
//       CHECK: sched.commit
//       CHECK: tile.mma
//  CHECK-NEXT: sched.release
tile.kernel "loads run ahead of the mma" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8>,
        loops = [#tile.loop<axis = "k", stages = 3>]} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : bf16
  %size = tile.size %c[1] : !c
  %ring = sched.channel "a_b" 3 x [!left, !right] from tma to wgmma
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
    %k = tile.range %k0 : !k
    %rows = tile.range %0 : !rows
    %columns = tile.range %0 : !columns
    %to:2 = sched.acquire %ring : !left, !right
    sched.copy %a[%rows, %k] below [%size, %size] else %fill to %to#0 as !mk : !a[!rows, !k], bf16, !left
    sched.copy %b[%columns, %k] below [%size, %size] else %fill to %to#1 as !nk : !a[!columns, !k], bf16, !right
    sched.commit %ring
    %from:2 = sched.wait %ring : !left, !right
    %next = tile.mma wgmma %from#0, %from#1, %sum ["m", "n", "k"] : !left, !right, !acc
    sched.release %ring
    scf.yield %next : !acc
  } {axis = "k"}
  %m = tile.range %0 : !m
  %n = tile.range %0 : !n
  tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
}
