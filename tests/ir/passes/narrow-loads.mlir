// RUN: kiln-opt --narrow-loads %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!w = !tile.view<bf16, rank = 2, dense = 0, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!k = !tile.of<[k], i32>
!left = !tile.of<[m, k], bf16>
!right = !tile.of<[n, k], bf16>
!sums = !tile.of<[m, n], f32>

// CHECK-LABEL: "each element is loaded once"
//  CHECK-SAME: #tile.axis<"k_by2" fixed 32>
//       CHECK: scf.for %[[K:[^ ]*]] =
//       CHECK: %[[HALF:.*]] = arith.divsi %[[K]], %c2_i32
//       CHECK: tile.range %[[HALF]] : !tile.of<[k_by2], i32>
//       CHECK: %[[NARROW:.*]] = tile.load {{.*}} -> !tile.of<[n, k_by2], bf16>
//       CHECK: sched.fetch %[[NARROW]]["n", "k"] {{.*}} -> !tile.of<[n, k], bf16>
//       CHECK: %[[GROUP:.*]] = arith.divsi %[[K]], %c128_i32
//       CHECK: %[[ROW:.*]] = tile.load %arg1[%[[GROUP]], {{.*}} -> !tile.of<[n], bf16>
//       CHECK: tile.map broadcast(%[[ROW]])
tile.kernel "each element is loaded once" ["a", "w", "c"]
    axes [#tile.axis<"m" parallel 64>, #tile.axis<"n" parallel 64>, #tile.axis<"k" sequential 64>] {
^entry(%a: !a, %w: !w, %c: !c):
  %0 = arith.constant 0 : i32
  %2 = arith.constant 2 : i32
  %64 = arith.constant 64 : i32
  %128 = arith.constant 128 : i32
  %none = arith.constant 0.0 : bf16
  %zero = arith.constant 0.0 : f32
  %size = tile.size %a[1] : !a
  %m = tile.range %0 : !m
  %n = tile.range %0 : !n
  %start = tile.map broadcast(%zero) : (f32) -> !sums
  %sums = scf.for %first = %0 to %size step %64 iter_args(%acc = %start) -> !sums : i32 {
    %k = tile.range %first : !k
    %x = tile.load %a[%m, %k] below [%size, %size] else %none : !a[!m, !k], bf16 -> !left
    %half = tile.map divide(%k, %2) : (!k, i32) -> !k
    %shared = tile.load %w[%half, %n] below [%size, %size] else %none {plan = #tile.transfer<path = tma, fetched = true>}
        : !w[!k, !n], bf16 -> !right
    %group = tile.map divide(%k, %128) : (!k, i32) -> !k
    %scale = tile.load %w[%group, %n] below [%size, %size] else %none : !w[!k, !n], bf16 -> !right
    %y = tile.map multiply(%shared, %scale) : (!right, !right) -> !right
    %next = tile.mma %x, %y, %acc ["m", "n", "k"] : !left, !right, !sums
    scf.yield %next : !sums
  } {axis = "k"}
  tile.store %sums to %c[%m, %n] below [%size, %size] : !sums, !c[!m, !n]
}
