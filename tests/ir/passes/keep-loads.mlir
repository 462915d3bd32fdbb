// RUN: kiln-opt --keep-loads %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!part = !tile.of<[n], f32>

// CHECK-LABEL: "the second pass recalls its first two trips"
//       CHECK: %[[X:.*]] = tile.load
//       CHECK: scf.if
//  CHECK-NEXT: sched.keep %[[X]] on 0[%{{.*}} of 2]
//       CHECK: scf.for %{{.*}} = %c0_i32 to %c256_i32
//   CHECK-NOT: tile.load
//       CHECK: sched.recall 0
//       CHECK: scf.for %{{.*}} = %c256_i32 to %c1000_i32
//       CHECK: tile.load
tile.kernel "the second pass recalls its first two trips" ["x", "y"]
    axes [#tile.axis<"n" sequential 128>] for "sm_90a" attributes {phase = #tile.phase<keep = 2>} {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %128 = arith.constant 128 : i32
  %length = arith.constant 1000 : i32
  %zero = arith.constant 0.0 : f32
  %sum = scf.for %n0 = %0 to %length step %128 iter_args(%total = %zero) -> f32 : i32 {
    %n = tile.range %n0 : !n
    %part = tile.load %x[%n] below [%length] else %zero : !x[!n], f32 -> !part
    %more = tile.reduce add %part along "n" : !part -> f32
    %next = tile.map add(%total, %more) : (f32, f32) -> f32
    scf.yield %next : f32
  } {axis = "n"}
  scf.for %n0 = %0 to %length step %128 : i32 {
    %n = tile.range %n0 : !n
    %part = tile.load %x[%n] below [%length] else %zero : !x[!n], f32 -> !part
    %share = tile.map divide(%part, %sum) : (!part, f32) -> !part
    tile.store %share to %y[%n] below [%length] : !part, !y[!n]
  } {axis = "n"}
}
