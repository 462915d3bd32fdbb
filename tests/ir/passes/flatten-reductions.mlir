// RUN: kiln-opt --flatten-reductions %s | FileCheck %s

!x = !tile.view<f32, rank = 2, dense = 1, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!k = !tile.of<[k], i32>
!f = !tile.of<[k], f32>

// CHECK-LABEL: "a sum over images and their pixels becomes one loop"
//       CHECK: scf.for %[[J:.*]] = %c0_i32 to %{{.*}} step %c1_i32
//   CHECK-NOT: scf.for
//       CHECK: %[[IMAGE:.*]] = arith.divsi %[[J]], %{{.*}} :
//       CHECK: tile.load %arg0[%[[IMAGE]],
//       CHECK: } {axis = "k", extent = "size(0,1)", reduction, rounds = "9"}
tile.kernel "a sum over images and their pixels becomes one loop" ["x", "y"]
    axes [#tile.axis<"n" parallel 1>, #tile.axis<"i" sequential 1>, #tile.axis<"k" sequential 0>] {
^entry(%x: !x, %y: !y):
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c9 = arith.constant 9 : i32
  %zero = arith.constant 0.0 : f32
  %pixels = tile.size %x[1] : !x
  tile.tiles ["n"](%c1) {
  ^tile(%n: i32):
    %step = tile.step "k"
    %all = scf.for %image = %c0 to %c9 step %c1 iter_args(%outer = %zero) -> (f32) : i32 {
      %one = scf.for %first = %c0 to %pixels step %step iter_args(%total = %outer) -> (f32) : i32 {
        %k = tile.range %first : !k
        %values = tile.load %x[%image, %k] below [%c9, %pixels] else %zero : !x[i32, !k], f32 -> !f
        %part = tile.reduce add %values along "k" : !f -> f32
        %sum = tile.map add(%total, %part) : (f32, f32) -> f32
        scf.yield %sum : f32
      } {axis = "k", reduction}
      scf.yield %one : f32
    } {axis = "i"}
    tile.store %all to %y[%n] below [%c1] : f32, !y[i32]
  }
}
