// RUN: kiln-opt --flatten-loops --split-input-file %s | FileCheck %s

!w = !tile.view<bf16, rank = 3, dense = 2, alignment = 16>
!y = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!k = !tile.of<[k], i32>
!a = !tile.of<[m, k], bf16>
!b = !tile.of<[n, k], bf16>
!c = !tile.of<[m, n], f32>

// CHECK-LABEL: "taps and blocks become one loop"
//       CHECK: scf.for %[[J:.*]] = %c0_i32 to %{{.*}} step %c1_i32
//   CHECK-NOT: scf.for
//       CHECK: %[[TAP:.*]] = arith.divsi %[[J]], %[[BLOCKS:.*]] :
//       CHECK: arith.remsi %[[J]], %[[BLOCKS]]
//       CHECK: tile.load %arg0[%[[TAP]],
//       CHECK: } {axis = "k", extent = "size(0,2)", reduction, rounds = "9"}
tile.kernel "taps and blocks become one loop" ["w", "y"]
    axes [#tile.axis<"m" fixed 64>, #tile.axis<"n" fixed 64>, #tile.axis<"i" sequential 1>, #tile.axis<"k" sequential 0>] {
^entry(%w: !w, %y: !y):
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c9 = arith.constant 9 : i32
  %c64 = arith.constant 64 : i32
  %fill = arith.constant 0.0 : bf16
  %zero = arith.constant 0.0 : f32
  %m = tile.range %c0 : !m
  %n = tile.range %c0 : !n
  %zeros = tile.map broadcast(%zero) : (f32) -> !c
  %all = scf.for %tap = %c0 to %c9 step %c1 iter_args(%outer = %zeros) -> (!c) : i32 {
    %depth = tile.size %w[2] : !w
    %step = tile.step "k"
    %one = scf.for %first = %c0 to %depth step %step iter_args(%acc = %outer) -> (!c) : i32 {
      %k = tile.range %first : !k
      %a = tile.load %w[%tap, %m, %k] below [%c9, %c64, %depth] else %fill : !w[i32, !m, !k], bf16 -> !a
      %b = tile.load %w[%tap, %n, %k] below [%c9, %c64, %depth] else %fill : !w[i32, !n, !k], bf16 -> !b
      %sum = tile.mma %a, %b, %acc ["m", "n", "k"] : !a, !b, !c
      scf.yield %sum : !c
    } {axis = "k", reduction}
    scf.yield %one : !c
  } {axis = "i"}
  tile.store %all to %y[%m, %n] below [%c64, %c64] : !c, !y[!m, !n]
}
