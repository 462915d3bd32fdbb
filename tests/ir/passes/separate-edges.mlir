// RUN: kiln-opt --separate-edges %s | FileCheck %s

!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t8/4.r2.t8/32">
!n = !tile.of<[n], i32, "n:r2.t4/1.r16">
!keep = !tile.of<[n], i1, "n:r2.t4/1.r16">
!acc = !tile.of<[m, n], f32, "m:t8/4.r2.t8/32 n:r2.t4/1.r16">
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>

// CHECK-LABEL: "only the trips from the edge on keep their mask"
//       CHECK: %[[INNER:.*]] = scf.for %{{.*}} = %c0_i32 to %[[EDGE:.*]] step
//   CHECK-NOT: tile.mask
//       CHECK: scf.for %{{.*}} = %[[EDGE]] to %{{.*}} iter_args(%{{.*}} = %[[INNER]])
//       CHECK: tile.mask
tile.kernel "only the trips from the edge on keep their mask" ["c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" sequential 128>, #tile.axis<"k" fixed 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%c: !c):
  %0 = arith.constant 0 : i32
  %127 = arith.constant 127 : i32
  %128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %size = tile.size %c[1] : !c
  %ring = sched.channel "a_b" 3 x [!left, !right] from tma to wgmma
  sched.role "compute" first 0 warps 8 registers 232 {
    %start = tile.map broadcast(%zero) : (f32) -> !acc
    %acc = scf.for %n0 = %0 to %size step %128 iter_args(%sum = %start) -> !acc : i32 {
      %from:2 = sched.wait %ring : !left, !right
      %part = tile.mma wgmma %from#0, %from#1, %sum ["m", "n", "k"] : !left, !right, !acc
      sched.release %ring
      %at = tile.range %n0 : !n
      %keep = tile.map less(%at, %size) : (!n, i32) -> !keep
      %last = arith.addi %n0, %127 : i32
      %inside = arith.cmpi slt, %last, %size : i32
      %kept = tile.mask %part keep %keep else %zero unless %inside : !acc, !keep, f32
      scf.yield %kept : !acc
    } {axis = "n"}
    %m = tile.range %0 : !m
    %n = tile.range %0 : !n
    tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
  }
  sched.role "load" first 8 warps 1 registers 40 {
  ^entry:
  }
}
