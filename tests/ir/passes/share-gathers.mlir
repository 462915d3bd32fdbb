// RUN: kiln-opt --share-gathers --split-input-file %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!mask = !tile.of<[n], i1>
!values = !tile.of<[n], f32>

// CHECK-LABEL: "a gather whose lanes a mask hides later is the masked gather"
//       CHECK: %[[KEPT:.*]] = tile.map where
//       CHECK: tile.load %arg0[%[[KEPT]]]
//   CHECK-NOT: tile.load
tile.kernel "a gather whose lanes a mask hides later is the masked gather" ["x", "y"] axes [#tile.axis<"n" fixed 32>] {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %none = arith.constant -1 : i32
  %length = arith.constant 20 : i32
  %zero = arith.constant 0.0 : f32
  %n = tile.range %0 : !n
  %at = tile.map multiply(%n, %n) : (!n, !n) -> !n
  %whole = tile.load %x[%at] below [%length] else %zero : !x[!n], f32 -> !values
  %squares = tile.map multiply(%whole, %whole) : (!values, !values) -> !values
  %in = tile.map less(%n, %length) : (!n, i32) -> !mask
  %hidden = tile.map where(%in, %squares, %zero) : (!mask, !values, f32) -> !values
  %kept = tile.map where(%in, %at, %none) : (!mask, !n, i32) -> !n
  %masked = tile.load %x[%kept] below [%length] else %zero : !x[!n], f32 -> !values
  %sum = tile.map add(%hidden, %masked) : (!values, !values) -> !values
  tile.store %sum to %y[%n] below [%length] : !values, !y[!n]
}

// -----

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!mask = !tile.of<[n], i1>
!values = !tile.of<[n], f32>

// CHECK-LABEL: "a gather whose lanes are all seen stays"
// CHECK-COUNT-2: tile.load
tile.kernel "a gather whose lanes are all seen stays" ["x", "y"] axes [#tile.axis<"n" fixed 32>] {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %none = arith.constant -1 : i32
  %length = arith.constant 20 : i32
  %zero = arith.constant 0.0 : f32
  %n = tile.range %0 : !n
  %at = tile.map multiply(%n, %n) : (!n, !n) -> !n
  %whole = tile.load %x[%at] below [%length] else %zero : !x[!n], f32 -> !values
  %in = tile.map less(%n, %length) : (!n, i32) -> !mask
  %kept = tile.map where(%in, %at, %none) : (!mask, !n, i32) -> !n
  %masked = tile.load %x[%kept] below [%length] else %zero : !x[!n], f32 -> !values
  %sum = tile.map add(%whole, %masked) : (!values, !values) -> !values
  tile.store %sum to %y[%n] below [%length] : !values, !y[!n]
}
