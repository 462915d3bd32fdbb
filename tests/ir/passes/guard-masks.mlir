// RUN: kiln-opt --guard-masks %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>
!keep = !tile.of<[m], i1>

// CHECK-LABEL: "one scalar test skips a mask inside the domain"
//       CHECK: %[[LAST:.*]] = arith.addi %arg2, %c127_i32
//       CHECK: %[[INSIDE:.*]] = arith.cmpi slt, %[[LAST]], %arg3
//       CHECK: tile.mask {{.*}} unless %[[INSIDE]]
tile.kernel "one scalar test skips a mask inside the domain" ["x", "y", "first", "extent"] axes [#tile.axis<"m" parallel 128>] {
^entry(%x: !x, %y: !y, %first: i32, %extent: i32):
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %size = tile.size %x[0] : !x
  %m = tile.range %first : !m
  %inside = tile.map less(%m, %extent) : (!m, i32) -> !keep
  %loaded = tile.load %x[%m] below [%size] else %zero : !x[!m], f32 -> !row
  %masked = tile.map where(%inside, %loaded, %one) : (!keep, !row, f32) -> !row
  tile.store %masked to %y[%m] below [%size] : !row, !y[!m]
}
