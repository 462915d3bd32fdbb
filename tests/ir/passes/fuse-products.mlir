// RUN: kiln-opt --fuse-products %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!i = !tile.of<[i], i32>
!f = !tile.of<[i], f32>

// CHECK-LABEL: "only an addition takes a product of its own shape"
//       CHECK: %[[A:.*]] = tile.load
//  CHECK-NEXT: %[[SQUARE:.*]] = tile.map multiply(%[[A]], %[[A]])
//  CHECK-NEXT: %[[SUM:.*]] = tile.map multiply_add(%[[A]], %[[A]], %[[A]])
//  CHECK-NEXT: tile.map subtract(%[[SQUARE]], %[[SUM]])
//  CHECK-NEXT: tile.map multiply(
//  CHECK-NEXT: tile.map add(
tile.kernel "only an addition takes a product of its own shape" ["x", "y"] axes [#tile.axis<"i" parallel 128>] {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %length = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %i = tile.range %0 : !i
  %a = tile.load %x[%i] below [%length] else %zero : !x[!i], f32 -> !f
  %square = tile.map multiply(%a, %a) : (!f, !f) -> !f
  %sum = tile.map add(%square, %a) : (!f, !f) -> !f
  %difference = tile.map subtract(%square, %sum) : (!f, !f) -> !f
  %scalar = tile.map multiply(%zero, %zero) : (f32, f32) -> f32
  %result = tile.map add(%difference, %scalar) : (!f, f32) -> !f
  tile.store %result to %y[%i] below [%length] : !f, !y[!i]
}
