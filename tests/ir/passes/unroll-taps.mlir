// RUN: kiln-opt --unroll-taps --split-input-file %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!values = !tile.of<[n], f32>

//   CHECK-LABEL: "three taps are written out, and sixty are not"
// CHECK-COUNT-3: tile.load
//         CHECK: scf.for
//    CHECK-NEXT: tile.range
tile.kernel "three taps are written out, and sixty are not" ["x", "y"]
    axes [#tile.axis<"n" fixed 32>, #tile.axis<"i" sequential 1>, #tile.axis<"j" sequential 1>] {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %3 = arith.constant 3 : i32
  %60 = arith.constant 60 : i32
  %zero = arith.constant 0.0 : f32
  %zeros = tile.map broadcast(%zero) : (f32) -> !values
  %few = scf.for %i = %0 to %3 step %1 iter_args(%sum = %zeros) -> (!values) : i32 {
    %at = tile.range %i : !n
    %tap = tile.load %x[%at] below [%60] else %zero : !x[!n], f32 -> !values
    %next = tile.map add(%sum, %tap) : (!values, !values) -> !values
    scf.yield %next : !values
  } {axis = "i"}
  %many = scf.for %j = %0 to %60 step %1 iter_args(%sum = %few) -> (!values) : i32 {
    %at = tile.range %j : !n
    %tap = tile.load %x[%at] below [%60] else %zero : !x[!n], f32 -> !values
    %next = tile.map add(%sum, %tap) : (!values, !values) -> !values
    scf.yield %next : !values
  } {axis = "j"}
  %n = tile.range %0 : !n
  tile.store %many to %y[%n] below [%60] : !values, !y[!n]
}
