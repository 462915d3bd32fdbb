// RUN: kiln-opt --hoist-indices %s | FileCheck %s

!ids = !tile.view<i32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<i32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>

// CHECK-LABEL: "only the indices that no trip can change leave the loop"
//       CHECK: tile.load %arg0
//  CHECK-NEXT: scf.for
//  CHECK-NEXT: tile.load %arg1
//  CHECK-NEXT: tile.load %arg2
//  CHECK-NEXT: tile.load %arg1
tile.kernel "only the indices that no trip can change leave the loop" ["ids", "x", "y"]
    axes [#tile.axis<"n" parallel 32>, #tile.axis<"i" sequential 1>] {
^entry(%ids: !ids, %x: !ids, %y: !y):
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %60 = arith.constant 60 : i32
  tile.tiles ["n"](%60) {
  ^tile(%first: i32):
    scf.for %i = %0 to %60 step %1 : i32 {
      %n = tile.range %first : !n
      %fixed = tile.load %ids[%n] below [%60] else %0 : !ids[!n], i32 -> !n
      %one = tile.load %x[%fixed] below [%i] else %0 : !ids[!n], i32 -> !n
      %written = tile.load %y[%n] below [%60] else %0 : !y[!n], i32 -> !n
      %other = tile.load %x[%written] below [%60] else %0 : !ids[!n], i32 -> !n
      %sum = tile.map add(%one, %other) : (!n, !n) -> !n
      tile.store %sum to %y[%n] below [%60] : !n, !y[!n]
    } {axis = "i"}
  }
}
