// RUN: kiln-opt --allow-shifts %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!values = !tile.of<[n], f32>

// CHECK-LABEL: "only the tensor that is also shifted is marked"
//       CHECK: tile.load %arg0{{.*}}shifted = array<i32: 0>
//   CHECK-NOT: shifted
tile.kernel "only the tensor that is also shifted is marked" ["x", "y"] axes [#tile.axis<"n" parallel 0>] {
^entry(%x: !x, %y: !y):
  %zero = arith.constant 0.0 : f32
  %width = tile.size %x[0] : !x
  %size = tile.size %y[0] : !y
  tile.tiles ["n"](%size) {
  ^tile(%first: i32):
    %n = tile.range %first : !n
    %left = tile.load %x[%n] below [%width] else %zero : !x[!n], f32 -> !values
    %later = arith.addi %first, %size : i32
    %far = tile.range %later : !n
    %right = tile.load %x[%far] below [%width] else %zero : !x[!n], f32 -> !values
    %product = tile.map multiply(%left, %right) : (!values, !values) -> !values
    tile.store %product to %y[%n] below [%size] : !values, !y[!n]
  }
}
