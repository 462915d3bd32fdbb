// RUN: kiln-opt --order-memory --split-input-file %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>

// CHECK-LABEL: "an elementwise kernel may work in place"
//  CHECK-SAME: in_place = [{input = 0 : i64, output = 1 : i64}]
//   CHECK-NOT: sched.fence
tile.kernel "an elementwise kernel may work in place" ["x", "y"] axes [#tile.axis<"m" parallel 0>] {
^entry(%x: !x, %y: !y):
  %zero = arith.constant 0.0 : f32
  %x_size = tile.size %x[0] : !x
  %y_size = tile.size %y[0] : !y
  tile.tiles ["m"](%y_size) {
  ^tile(%first: i32):
    %m = tile.range %first : !m
    %loaded = tile.load %x[%m] below [%x_size] else %zero : !x[!m], f32 -> !row
    tile.store %loaded to %y[%m] below [%y_size] : !row, !y[!m]
  }
}

// -----

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>

// CHECK-LABEL: "two accesses to one tensor are ordered"
//       CHECK: tile.load
//  CHECK-NEXT: sched.fence team
//  CHECK-NEXT: tile.store
tile.kernel "two accesses to one tensor are ordered" ["x", "y"] axes [#tile.axis<"m" parallel 0>] {
^entry(%x: !x, %y: !y):
  %zero = arith.constant 0.0 : f32
  %x_size = tile.size %x[0] : !x
  %y_size = tile.size %y[0] : !y
  tile.tiles ["m"](%y_size) {
  ^tile(%first: i32):
    %m = tile.range %first : !m
    %loaded = tile.load %y[%m] below [%y_size] else %zero : !y[!m], f32 -> !row
    tile.store %loaded to %y[%m] below [%y_size] : !row, !y[!m]
  }
}
