// RUN: kiln-opt --overlap-mmas %s | FileCheck %s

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
