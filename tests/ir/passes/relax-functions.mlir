// RUN: kiln-opt --relax-functions %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<bf16, rank = 1, dense = 0, alignment = 16, writable = true>
!i = !tile.of<[i], i32>
!f = !tile.of<[i], f32>
!b = !tile.of<[i], bf16>

// CHECK-LABEL: "only what is scaled, rounded and stored takes a fast form"
//       CHECK: tile.map exp(
//  CHECK-NEXT: tile.map subtract(
//  CHECK-NEXT: tile.map fast_sigmoid(
//  CHECK-NEXT: tile.map divide(
//  CHECK-NEXT: tile.map fast_divide(
tile.kernel "only what is scaled, rounded and stored takes a fast form" ["x", "y"] axes [#tile.axis<"i" parallel 128>] {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %length = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %i = tile.range %0 : !i
  %a = tile.load %x[%i] below [%length] else %zero : !x[!i], f32 -> !f
  %power = tile.map exp(%a) : (!f) -> !f
  %difference = tile.map subtract(%power, %a) : (!f, !f) -> !f
  %gate = tile.map sigmoid(%a) : (!f) -> !f
  %inner = tile.map divide(%gate, %a) : (!f, !f) -> !f
  %last = tile.map divide(%inner, %difference) : (!f, !f) -> !f
  %rounded = tile.map cast(%last) : (!f) -> !b
  tile.store %rounded to %y[%i] below [%length] : !b, !y[!i]
}
