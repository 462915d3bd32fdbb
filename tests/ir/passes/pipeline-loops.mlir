// RUN: kiln-opt --pipeline-loops --split-input-file %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t8/4.r2.t8/32">
!n = !tile.of<[n], i32, "n:r2.t4/1.r16">
!k = !tile.of<[k], i32, "k:r8.t8/1">
!mk = !tile.of<[m, k], bf16, "m:t4/8.t8/32.r4 k:r8.t8/1">
!nk = !tile.of<[n, k], bf16, "n:t4/8.t8/32.r4 k:r8.t8/1">
!acc = !tile.of<[m, n], f32, "m:t8/4.r2.t8/32 n:r2.t4/1.r16">
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>
!rows = !tile.of<[m], i32, "m:t4/8.t8/32.r4">
!columns = !tile.of<[n], i32, "n:t4/8.t8/32.r4">

// CHECK-LABEL: "loads run ahead of the mma"
//       CHECK: scf.for %{{.*}} = %c0_i32 to %c2_i32 step %c1_i32
//       CHECK: sched.acquire
//       CHECK: sched.commit
//       CHECK: sched.skip
//   CHECK-NOT: tile.mma
//       CHECK: scf.for %[[K:.*]] = %c0_i32 to
//  CHECK-NEXT: sched.wait
//  CHECK-NEXT: %[[AHEAD:.*]] = arith.addi %[[K]], %c128_i32
//       CHECK: sched.acquire
//       CHECK: tile.range %[[AHEAD]]
//       CHECK: sched.commit
//       CHECK: tile.mma
//  CHECK-NEXT: sched.release
tile.kernel "loads run ahead of the mma" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8>,
        loops = [#tile.loop<axis = "k", stages = 3>]} {
^entry(%a: !a, %b: !a, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : bf16
  %size = tile.size %c[1] : !c
  %ring = sched.channel "a_b" 3 x [!left, !right] from tma to wgmma
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
    %k = tile.range %k0 : !k
    %rows = tile.range %0 : !rows
    %columns = tile.range %0 : !columns
    %to:2 = sched.acquire %ring : !left, !right
    sched.copy %a[%rows, %k] below [%size, %size] else %fill to %to#0 as !mk : !a[!rows, !k], bf16, !left
    sched.copy %b[%columns, %k] below [%size, %size] else %fill to %to#1 as !nk : !a[!columns, !k], bf16, !right
    sched.commit %ring
    %from:2 = sched.wait %ring : !left, !right
    %next = tile.mma wgmma %from#0, %from#1, %sum ["m", "n", "k"] : !left, !right, !acc
    sched.release %ring
    scf.yield %next : !acc
  } {axis = "k"}
  %m = tile.range %0 : !m
  %n = tile.range %0 : !n
  tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
}

// -----

!o = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!e = !tile.of<[e], i32>
!scores = !tile.of<[m, n], f32>
!weights = !tile.of<[m, n], bf16>
!acc = !tile.of<[m, e], f32>
!q = !sched.buffer<shared, "m" 128, "d" 64, bf16>
!k = !sched.buffer<shared, "n" 64, "d" 64, bf16>
!v = !sched.buffer<shared, "n" 64, "e" 64, bf16>

// CHECK-LABEL: "the second mma runs an iteration late"
//       CHECK: scf.if
//       CHECK: tile.mma wgmma {{.*}}["m", "n", "d"]
//       CHECK: %[[FIRST:.*]] = sched.pack
//       CHECK: scf.for {{.*}} %[[PACKED:[a-z0-9]*]] = %[[FIRST]])
//       CHECK: sched.fence take_turn
//  CHECK-NEXT: tile.mma wgmma {{.*}}["m", "n", "d"]
//       CHECK: tile.mma wgmma %[[PACKED]]
//  CHECK-NEXT: sched.release
//  CHECK-NEXT: sched.fence pass_turn
//  CHECK-NEXT: tile.map exp2
//  CHECK-NEXT: tile.map cast
//  CHECK-NEXT: sched.pack
//  CHECK-NEXT: scf.yield
//       CHECK: tile.mma wgmma {{.*}}["m", "e", "n"]
//       CHECK: else
tile.kernel "the second mma runs an iteration late" ["o"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" sequential 64>, #tile.axis<"d" fixed 64>,
          #tile.axis<"e" fixed 64>]
    for "sm_90a" attributes {team = #tile.team<warps = 8, specialize = true>,
        loops = [#tile.loop<axis = "n", overlap = true, turns = true>]} {
^entry(%o: !o):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %size = tile.size %o[0] : !o
  %queries = sched.channel "q" 1 x [!q] from tma to wgmma
  %keys = sched.channel "k" 2 x [!k] from tma to wgmma
  %values = sched.channel "v" 2 x [!v] from tma to wgmma
  %none = tile.map broadcast(%zero) : (f32) -> !scores
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %q = sched.wait %queries : !q
  %acc = scf.for %n = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
    %k = sched.wait %keys : !k
    %scores = tile.mma wgmma %q, %k, %none ["m", "n", "d"] : !q, !k, !scores
    sched.release %keys
    %wide = tile.map exp2(%scores) : (!scores) -> !scores
    %weights = tile.map cast(%wide) : (!scores) -> !weights
    %v = sched.wait %values : !v
    %next = tile.mma wgmma %weights, %v, %sum ["m", "e", "n"] : !weights, !v, !acc
    sched.release %values
    scf.yield %next : !acc
  } {axis = "n"}
  %m = tile.range %0 : !m
  %e = tile.range %0 : !e
  tile.store %acc to %o[%m, %e] below [%size, %size] : !acc, !o[!m, !e]
}

// -----

!acc = !tile.of<[m, n], f32>
!a = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!b = !sched.buffer<shared, "n" 64, "k" 64, bf16>
!m = !tile.of<[m], i32>
!n = !tile.of<[n], i32>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>

// CHECK-LABEL: "a turn is the last three of ten trips"
//   CHECK-DAG: %[[FIRST:.*]] = arith.constant 448
//   CHECK-DAG: %[[LAST:.*]] = arith.constant 576
//       CHECK: scf.for %[[K:[a-z0-9]*]] =
//  CHECK-NEXT: arith.cmpi eq, %[[K]], %[[FIRST]]
//  CHECK-NEXT: scf.if
//  CHECK-NEXT: sched.fence take_turn
//       CHECK: sched.wait
//  CHECK-NEXT: arith.cmpi eq, %[[K]], %[[LAST]]
//  CHECK-NEXT: scf.if
//  CHECK-NEXT: sched.fence pass_turn
//       CHECK: tile.mma
tile.kernel "a turn is the last three of ten trips" ["c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 64>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {team = #tile.team<warps = 8, specialize = true>,
        loops = [#tile.loop<axis = "k", stages = 4, turns = true>]} {
^entry(%c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %600 = arith.constant 600 : i32
  %zero = arith.constant 0.0 : f32
  %ring = sched.channel "a_b" 4 x [!a, !b] from tma to wgmma
  %start = tile.map broadcast(%zero) : (f32) -> !acc
  %acc = scf.for %k = %0 to %600 step %64 iter_args(%sum = %start) -> !acc : i32 {
    %a, %b = sched.wait %ring : !a, !b
    %next = tile.mma wgmma %a, %b, %sum ["m", "n", "k"] : !a, !b, !acc
    sched.release %ring
    scf.yield %next : !acc
  } {axis = "k"}
  %m = tile.range %0 : !m
  %n = tile.range %0 : !n
  tile.store %acc to %c[%m, %n] below [%600, %600] : !acc, !c[!m, !n]
}
