// RUN: kiln-opt --lift-loads %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], f32>
!i = !tile.of<[n], i32>

// CHECK-LABEL: "only a smaller load that no store precedes passes a reduction"
//       CHECK: tile.load %arg0
//  CHECK-NEXT: arith.addi
//  CHECK-NEXT: tile.load %arg1
//  CHECK-NEXT: tile.reduce
//  CHECK-NEXT: tile.load %arg1
//       CHECK: tile.store
//  CHECK-NEXT: tile.load %arg2
tile.kernel "only a smaller load that no store precedes passes a reduction" ["x", "w", "y"]
    axes [#tile.axis<"n" parallel 32>] {
^entry(%x: !x, %w: !x, %y: !y):
  %0 = arith.constant 0.0 : f32
  %1 = arith.constant 1 : i32
  %60 = arith.constant 60 : i32
  tile.tiles ["n"](%60) {
  ^tile(%first: i32):
    %n = tile.range %first : !i
    %values = tile.load %x[%n] below [%60] else %0 : !x[!i], f32 -> !n
    %total = tile.reduce add %values along "n" : !n -> f32
    %next = arith.addi %first, %1 : i32
    %weight = tile.load %w[%next] below [%60] else %0 : !x[i32], f32 -> f32
    %as_large = tile.load %w[%n] below [%60] else %0 : !x[!i], f32 -> !n
    %result = tile.map multiply_add(%as_large, %total, %weight) : (!n, f32, f32) -> !n
    tile.store %result to %y[%n] below [%60] : !n, !y[!i]
    %written = tile.load %y[%first] below [%60] else %0 : !y[i32], f32 -> f32
    tile.store %written to %y[%next] below [%60] : f32, !y[i32]
  }
}
