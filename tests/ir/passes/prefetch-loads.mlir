// RUN: kiln-opt --prefetch-loads %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!part = !tile.of<[n], f32>

// CHECK-LABEL: "tiles that share a load take turns to ask for it"
//       CHECK: %[[WORKER:.*]] = sched.worker
//       CHECK: %[[TURN:.*]] = arith.minsi %[[WORKER]], %c4_i32
//       CHECK: %[[FROM:.*]] = arith.muli %[[TURN]], %c128_i32
//       CHECK: scf.for %{{.*}} = %[[FROM]] to %c512_i32 step %c384_i32
//  CHECK-NEXT: tile.range
//  CHECK-NEXT: sched.prefetch
//       CHECK: sched.fence previous_kernel
//   CHECK-NOT: sched.place
//       CHECK: tile.load
tile.kernel "tiles that share a load take turns to ask for it" ["x", "y"]
    axes [#tile.axis<"n" sequential 128>] for "sm_90a" attributes {phase = #tile.phase<prefetch = 4, dependent = true>} {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %3 = arith.constant 3 : i32
  %128 = arith.constant 128 : i32
  %length = arith.constant 1000 : i32
  %zero = arith.constant 0.0 : f32
  %worker = sched.worker
  %m = sched.place %worker of %3
  sched.fence previous_kernel
  %sum = scf.for %n0 = %0 to %length step %128 iter_args(%total = %zero) -> f32 : i32 {
    %n = tile.range %n0 : !n
    %part = tile.load %x[%n] below [%length] else %zero : !x[!n], f32 -> !part
    %more = tile.reduce add %part along "n" : !part -> f32
    %next = tile.map add(%total, %more) : (f32, f32) -> f32
    scf.yield %next : f32
  } {axis = "n"}
  tile.store %sum to %y[%m] below [%3] : f32, !y[i32]
}
