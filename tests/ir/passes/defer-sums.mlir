// RUN: kiln-opt --assign-layouts --defer-sums %s | FileCheck %s

!x = !tile.view<f32, rank = 2, dense = 1, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!part = !tile.of<[m, n], f32>
!row = !tile.of<[m], f32>

// CHECK-LABEL: "only a total that nothing reads on the way is left in parts"
//       CHECK: %[[TOTALS:.*]]:2 = scf.for
//       CHECK: tile.reduce add %{{.*}} along "n" {within_thread}
//       CHECK: tile.reduce add %{{.*}} along "n" :
//       CHECK: %[[PARTS:.*]] = tile.map broadcast(%[[TOTALS]]#0)
//  CHECK-NEXT: tile.reduce add %[[PARTS]] along "n" {across_threads}
//   CHECK-NOT: across_threads
tile.kernel "only a total that nothing reads on the way is left in parts" ["x", "y"]
    axes [#tile.axis<"m" parallel 4>, #tile.axis<"n" sequential 128>] for "sm_90a" attributes {team = #tile.team<warps = 4>} {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %128 = arith.constant 128 : i32
  %length = arith.constant 1000 : i32
  %zero = arith.constant 0.0 : f32
  %m = tile.range %0 : !m
  %zeros = tile.map broadcast(%zero) : (f32) -> !row
  %hidden, %seen = scf.for %n0 = %0 to %length step %128 iter_args(%a = %zeros, %b = %zeros) -> (!row, !row) : i32 {
    %n = tile.range %n0 : !n
    %part = tile.load %x[%m, %n] below [%length, %length] else %zero : !x[!m, !n], f32 -> !part
    %sum = tile.reduce add %part along "n" : !part -> !row
    %scaled = tile.map multiply(%a, %b) : (!row, !row) -> !row
    %next_a = tile.map add(%scaled, %sum) : (!row, !row) -> !row
    %square = tile.map multiply(%part, %part) : (!part, !part) -> !part
    %squares = tile.reduce add %square along "n" : !part -> !row
    %next_b = tile.map add(%b, %squares) : (!row, !row) -> !row
    scf.yield %next_a, %next_b : !row, !row
  } {axis = "n"}
  %both = tile.map add(%hidden, %seen) : (!row, !row) -> !row
  tile.store %both to %y[%m] below [%length] : !row, !y[!m]
}
