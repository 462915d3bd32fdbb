// RUN: kiln-opt --stage-operands %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t8/4.r2.t8/32">
!n = !tile.of<[n], i32, "n:r2.t4/1.r16">
!k = !tile.of<[k], i32, "k:r8.t8/1">
!mk = !tile.of<[m, k], bf16, "m:t4/8.t8/32.r4 k:r8.t8/1">
!nk = !tile.of<[n, k], bf16, "n:t4/8.t8/32.r4 k:r8.t8/1">
!acc = !tile.of<[m, n], f32, "m:t8/4.r2.t8/32 n:r2.t4/1.r16">
!rows = !tile.of<[m], i32, "m:t4/8.t8/32.r4">
!columns = !tile.of<[n], i32, "n:t4/8.t8/32.r4">

// CHECK-LABEL: "both operands share one ring"
//       CHECK: %[[RING:.*]] = sched.channel "a_b" 3 x {{.*}} from tma to wgmma
//       CHECK: scf.for
//       CHECK: %[[TO:.*]]:2 = sched.acquire %[[RING]]
//  CHECK-NEXT: sched.copy %arg0{{.*}} to %[[TO]]#0
//  CHECK-NEXT: sched.copy %arg1{{.*}} to %[[TO]]#1
//  CHECK-NEXT: sched.commit %[[RING]]
//  CHECK-NEXT: %[[FROM:.*]]:2 = sched.wait %[[RING]]
//  CHECK-NEXT: tile.mma wgmma %[[FROM]]#0, %[[FROM]]#1
//  CHECK-NEXT: sched.release %[[RING]]
tile.kernel "both operands share one ring" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>,
        loops = [#tile.loop<axis = "k", stages = 3>]} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : bf16
  %size = tile.size %c[1] : !c
  %m0 = sched.worker
  %n0 = sched.workers
  %m = tile.range %m0 : !m
  %n = tile.range %n0 : !n
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
    %k = tile.range %k0 : !k
    %rows = tile.range %m0 : !rows
    %columns = tile.range %n0 : !columns
    %left = tile.load %a[%rows, %k] below [%size, %size] else %fill {plan = #tile.transfer<path = tma>}
        : !a[!rows, !k], bf16 -> !mk
    %right = tile.load %b[%columns, %k] below [%size, %size] else %fill {plan = #tile.transfer<path = tma>}
        : !a[!columns, !k], bf16 -> !nk
    %next = tile.mma wgmma %left, %right, %sum ["m", "n", "k"] : !mk, !nk, !acc
    scf.yield %next : !acc
  } {axis = "k", reduction}
  tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
}
