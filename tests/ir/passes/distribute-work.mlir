// RUN: kiln-opt --distribute-work --split-input-file %s | FileCheck %s

!x = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>

// CHECK-LABEL: "persistent workers stride over the tiles"
//  CHECK-SAME: clusters = "size(1,0) 127 + 128 / resident min"
//   CHECK-NOT: tile.tiles
//       CHECK: %[[WORKER:.*]] = sched.worker{{$}}
//       CHECK: %[[WORKERS:.*]] = sched.workers
//       CHECK: scf.for %{{.*}} = %[[WORKER]] to %{{.*}} step %[[WORKERS]]
//       CHECK: tile.store
tile.kernel "persistent workers stride over the tiles" ["x", "y"] axes [#tile.axis<"m" parallel 128>]
    for "sm_90a" attributes {team = #tile.team<warps = 8>} {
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

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!k = !tile.of<[k], i32>
!mk = !tile.of<[m, k], bf16>
!nk = !tile.of<[n, k], bf16>
!acc = !tile.of<[m, n], f32>

// CHECK-LABEL: "the last piece of a split tile merges and stores it"
//  CHECK-SAME: counter_count
//       CHECK: tile.mma
//       CHECK: sched.save_partial
//       CHECK: sched.arrive
//       CHECK: sched.load_partial
//       CHECK: tile.store
tile.kernel "the last piece of a split tile merges and stores it" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = splitk, splits = 2>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : bf16
  %size = tile.size %c[1] : !c
  tile.tiles ["m", "n"](%size, %size) {
  ^tile(%m0: i32, %n0: i32):
    %m = tile.range %m0 : !m
    %n = tile.range %n0 : !n
    %start = tile.map broadcast(%zero) : (f32) -> !acc
    %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
      %k = tile.range %k0 : !k
      %left = tile.load %a[%m, %k] below [%size, %size] else %fill : !a[!m, !k], bf16 -> !mk
      %right = tile.load %b[%n, %k] below [%size, %size] else %fill : !a[!n, !k], bf16 -> !nk
      %next = tile.mma wgmma %left, %right, %sum ["m", "n", "k"] : !mk, !nk, !acc
      scf.yield %next : !acc
    } {axis = "k", reduction}
    tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
  }
}

// -----

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!k = !tile.of<[k], i32>
!mk = !tile.of<[m, k], bf16>
!nk = !tile.of<[n, k], bf16>
!acc = !tile.of<[m, n], f32>

// CHECK-LABEL: "launch control is asked for the next tile before this one is computed"
//       CHECK: sched.channel {{.*}} from launch_control
//       CHECK: scf.while
//       CHECK: sched.request_tile
//       CHECK: tile.mma
//       CHECK: sched.next_tile
tile.kernel "launch control is asked for the next tile before this one is computed" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_100a" attributes {phase = #tile.phase<work = clc>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : bf16
  %size = tile.size %c[1] : !c
  tile.tiles ["m", "n"](%size, %size) {
  ^tile(%m0: i32, %n0: i32):
    %m = tile.range %m0 : !m
    %n = tile.range %n0 : !n
    %start = tile.map broadcast(%zero) : (f32) -> !acc
    %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
      %k = tile.range %k0 : !k
      %left = tile.load %a[%m, %k] below [%size, %size] else %fill : !a[!m, !k], bf16 -> !mk
      %right = tile.load %b[%n, %k] below [%size, %size] else %fill : !a[!n, !k], bf16 -> !nk
      %next = tile.mma tcgen05 %left, %right, %sum ["m", "n", "k"] : !mk, !nk, !acc
      scf.yield %next : !acc
    } {axis = "k", reduction}
    tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
  }
}
