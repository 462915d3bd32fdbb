// RUN: kiln-opt --select-instructions %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!k = !tile.of<[k], i32>
!mk = !tile.of<[m, k], bf16>
!nk = !tile.of<[n, k], bf16>
!acc = !tile.of<[m, n], f32>

// CHECK-LABEL: "the plan gives the order of operands and the way of the store"
//       CHECK: %[[A:.*]] = tile.load %arg0
//       CHECK: %[[B:.*]] = tile.load %arg1
//       CHECK: tile.mma wgmma %[[B]], %[[A]], %{{.*}}["n", "m", "k"]
//       CHECK: tile.store {{.*}}<path = tma>
tile.kernel "the plan gives the order of operands and the way of the store" ["a", "b", "c"]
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
  tile.tiles ["m", "n"](%size, %size) {
  ^tile(%m0: i32, %n0: i32):
    %m = tile.range %m0 : !m
    %n = tile.range %n0 : !n
    %start = tile.map broadcast(%zero) : (f32) -> !acc
    %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
      %k = tile.range %k0 : !k
      %left = tile.load %a[%m, %k] below [%size, %size] else %fill : !a[!m, !k], bf16 -> !mk
      %right = tile.load %b[%n, %k] below [%size, %size] else %fill : !a[!n, !k], bf16 -> !nk
      %next = tile.mma wgmma %left, %right, %sum ["m", "n", "k"] {plan = #tile.mma<rows = 8, swap = true>} : !mk, !nk, !acc
      scf.yield %next : !acc
    } {axis = "k", reduction}
    tile.store %acc to %c[%m, %n] below [%size, %size] {plan = #tile.transfer<path = tma>} : !acc, !c[!m, !n]
  }
}
