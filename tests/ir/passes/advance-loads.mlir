// RUN: kiln-opt --advance-loads %s | FileCheck %s

!s = !tile.view<f32, rank = 1, dense = 0, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t8/4.r2.t8/32">
!n = !tile.of<[n], i32, "n:r2.t4/1.r16">
!row = !tile.of<[m], f32, "m:t8/4.r2.t8/32">
!acc = !tile.of<[m, n], f32, "m:t8/4.r2.t8/32 n:r2.t4/1.r16">
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>
!right = !sched.buffer<shared, "n" 128, "k" 64, bf16>

// CHECK-LABEL: "a scale is loaded a trip ahead, but not what the kernel may write"
//       CHECK: %[[FIRST:.*]] = tile.load %arg0
//       CHECK: scf.for %[[K:.*]] = {{.*}} iter_args({{.*}}, %[[SCALE:[^ ]*]] = %[[FIRST]])
//       CHECK: %[[AHEAD:.*]] = arith.addi %[[K]], %c64_i32
//       CHECK: %[[AT:.*]] = tile.range %[[AHEAD]]
//       CHECK: %[[NEXT:.*]] = tile.load %arg0[%[[AT]]]
//       CHECK: tile.load %arg1[%{{.*}}, %[[K]]]
//       CHECK: tile.map multiply_add(%{{.*}}, %[[SCALE]],
//       CHECK: scf.yield %{{.*}}, %[[NEXT]]
tile.kernel "a scale is loaded a trip ahead, but not what the kernel may write" ["s", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%s: !s, %c: !c):
  %0 = arith.constant 0 : i32
  %64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  %size = tile.size %c[1] : !c
  %ring = sched.channel "a_b" 3 x [!left, !right] from tma to wgmma
  sched.role "compute" first 0 warps 8 registers 232 {
    %start = tile.map broadcast(%zero) : (f32) -> !acc
    %m = tile.range %0 : !m
    %acc = scf.for %k0 = %0 to %size step %64 iter_args(%sum = %start) -> !acc : i32 {
      %at = tile.range %k0 : !m
      %scale = tile.load %s[%at] below [%size] else %zero : !s[!m], f32 -> !row
      %old = tile.load %c[%m, %k0] below [%size, %size] else %zero : !c[!m, i32], f32 -> !row
      %from:2 = sched.wait %ring : !left, !right
      %part = tile.mma wgmma %from#0, %from#1, %sum ["m", "n", "k"] : !left, !right, !acc
      sched.release %ring
      %next = tile.map multiply_add(%part, %scale, %old) : (!acc, !row, !row) -> !acc
      scf.yield %next : !acc
    } {axis = "k"}
    %n = tile.range %0 : !n
    tile.store %acc to %c[%m, %n] below [%size, %size] : !acc, !c[!m, !n]
  }
  sched.role "load" first 8 warps 1 registers 40 {
  ^entry:
  }
}
