// RUN: kiln-opt --spread-tiles --canonicalize %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!n = !tile.of<[n], i32>
!part = !tile.of<[n], f32>

// CHECK-LABEL: "only the first CTA gets the sum"
//       CHECK: %[[RANK:.*]] = sched.rank 1
//       CHECK: %[[OWN:.*]] = scf.for
//       CHECK: %[[FIRST:.*]] = arith.cmpi eq, %[[RANK]], %c0_i32
//  CHECK-NEXT: scf.if %[[FIRST]]
//  CHECK-NEXT: %[[SUM:.*]] = scf.for %{{.*}} = %c1_i32 to %c4_i32 step %c1_i32 iter_args(%{{.*}} = %[[OWN]])
//       CHECK: sched.receive 0
//       CHECK: tile.store %[[SUM]]
//  CHECK-NEXT: else
//       CHECK: sched.send %[[OWN]] to 0[%{{.*}} of 3] in 1
tile.kernel "only the first CTA gets the sum" ["x", "y"]
    axes [#tile.axis<"m" parallel 1>, #tile.axis<"n" sequential 128>] for "sm_90a" attributes {phase = #tile.phase<work = grid, spread = 4>} {
^entry(%x: !x, %y: !y):
  %0 = arith.constant 0 : i32
  %128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %length = tile.size %x[0] : !x
  %rows = tile.size %y[0] : !y
  tile.tiles ["m"] (%rows) {
  ^tile(%m: i32):
    %sum = scf.for %n0 = %0 to %length step %128 iter_args(%total = %zero) -> f32 : i32 {
      %n = tile.range %n0 : !n
      %part = tile.load %x[%n] below [%length] else %zero : !x[!n], f32 -> !part
      %more = tile.reduce add %part along "n" : !part -> f32
      %next = tile.map add(%total, %more) : (f32, f32) -> f32
      scf.yield %next : f32
    } {axis = "n", reduction}
    tile.store %sum to %y[%m] below [%rows] : f32, !y[i32]
  }
}
