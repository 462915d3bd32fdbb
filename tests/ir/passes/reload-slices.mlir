// RUN: kiln-opt --reload-slices %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!d = !tile.of<[d], i32>
!c = !tile.of<[c], i32>
!whole = !tile.of<[d], f32>
!part = !tile.of<[c], f32>

// CHECK-LABEL: "a run inside a load is loaded again, and one that reaches past it is not"
//   CHECK-DAG: %[[START:.*]] = arith.constant 24
//   CHECK-DAG: %[[RUN:.*]] = tile.range %[[START]]
//       CHECK: %[[INSIDE:.*]] = tile.load %arg0[%[[RUN]]]
//       CHECK: %[[PAST:.*]] = tile.slice
//  CHECK-NEXT: tile.map add(%[[INSIDE]], %[[PAST]])
tile.kernel "a run inside a load is loaded again, and one that reaches past it is not" ["x", "y"]
    axes [#tile.axis<"d" fixed 32>, #tile.axis<"c" fixed 16>] {
^entry(%x: !x, %y: !y):
  %8 = arith.constant 8 : i32
  %16 = arith.constant 16 : i32
  %17 = arith.constant 17 : i32
  %length = arith.constant 100 : i32
  %zero = arith.constant 0.0 : f32
  %d = tile.range %8 : !d
  %loaded = tile.load %x[%d] below [%length] else %zero : !x[!d], f32 -> !whole
  %upper = tile.range %16 : !c
  %later = tile.range %17 : !c
  %inside = tile.slice %loaded along ["d"] at [%upper] : !whole[!c] -> !part
  %past = tile.slice %loaded along ["d"] at [%later] : !whole[!c] -> !part
  %sum = tile.map add(%inside, %past) : (!part, !part) -> !part
  tile.store %sum to %y[%upper] below [%length] : !part, !y[!c]
}
