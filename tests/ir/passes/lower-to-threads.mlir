// RUN: kiln-opt --lower-to-threads %s | FileCheck %s

!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32, "m:t32/1.r4">
!row = !tile.of<[m], f32, "m:t32/1.r4">

// CHECK-LABEL: "a tile becomes the registers of one thread"
//       CHECK: thread.parameter "y" {index = 0 : i64, kind = "pointer"} : !thread.c<"float*">
//       CHECK: thread.parameter "y_size0" {formula = "size(0,0)", kind = "int32"}
//       CHECK: thread.comment "role: compute"
//   CHECK-NOT: tile.
//       CHECK: threads = 32
tile.kernel "a tile becomes the registers of one thread" ["y"] axes [#tile.axis<"m" parallel 128>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 1>} {
^entry(%y: !y):
  sched.role "compute" first 0 warps 1 registers 0 {
    %size = tile.size %y[0] : !y
    %first = sched.worker
    %m = tile.range %first : !m
    %value = tile.map cast(%m) : (!m) -> !row
    tile.store %value to %y[%m] below [%size] : !row, !y[!m]
  }
}
