// RUN: kiln-opt --unify-sizes --split-input-file %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>

// CHECK-LABEL: "sizes that one loop indexes must be equal"
//   CHECK-DAG: %[[X:.*]] = tile.size %arg0[0]
//   CHECK-DAG: %[[Y:.*]] = tile.size %arg1[0]
//       CHECK: tile.require %[[X]], %[[Y]], "{{.*}}size 0 of 'x' is {}, but its loop runs over size 0 of 'y'
tile.kernel "sizes that one loop indexes must be equal" ["x", "y"] axes [#tile.axis<"m" parallel 0>] {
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

// CHECK-LABEL: "a fill lets them differ"
//   CHECK-NOT: tile.require
tile.kernel "a fill lets them differ" ["x", "y"] axes [#tile.axis<"m" parallel 0>] {
^entry(%x: !x, %y: !y):
  %zero = arith.constant 0.0 : f32
  %x_size = tile.size %x[0] : !x
  %y_size = tile.size %y[0] : !y
  tile.tiles ["m"](%y_size) {
  ^tile(%first: i32):
    %m = tile.range %first : !m
    %loaded = tile.load %x[%m] below [%x_size] else %zero {padded} : !x[!m], f32 -> !row
    tile.store %loaded to %y[%m] below [%y_size] : !row, !y[!m]
  }
}
