// RUN: kiln-opt --fold-masks --split-input-file %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>
!keep = !tile.of<[m], i1>

// CHECK-LABEL: "a mask becomes the load's limit"
//       CHECK: %[[LEAST:.*]] = arith.minsi %{{.*}}, %arg3
//  CHECK-NEXT: %[[LIMIT:.*]] = arith.maxsi %[[LEAST]], %c0_i32
//       CHECK: %[[X:.*]] = tile.load %arg0[%{{.*}}] below[%[[LIMIT]]]
//  CHECK-NEXT: tile.store %[[X]] to
tile.kernel "a mask becomes the load's limit" ["x", "y", "first", "extent"] axes [#tile.axis<"m" parallel 0>] {
^entry(%x: !x, %y: !y, %first: i32, %extent: i32):
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %size = tile.size %x[0] : !x
  %m = tile.range %first : !m
  %inside = tile.map less(%m, %extent) : (!m, i32) -> !keep
  %loaded = tile.load %x[%m] below [%size] else %zero : !x[!m], f32 -> !row
  %masked = tile.map where(%inside, %loaded, %zero) : (!keep, !row, f32) -> !row
  tile.store %masked to %y[%m] below [%size] : !row, !y[!m]
}

// -----

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>
!keep = !tile.of<[m], i1>

// CHECK-LABEL: "a mask with another fill stays"
//   CHECK-NOT: arith.minsi
//       CHECK: tile.map where
tile.kernel "a mask with another fill stays" ["x", "y", "first", "extent"] axes [#tile.axis<"m" parallel 0>] {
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
