// RUN: kiln-opt --count-arrivals %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!left = !sched.buffer<shared, "m" 128, "k" 64, bf16>

// CHECK-LABEL: "every warp of each CTA frees a clustered slot"
//       CHECK: sched.channel {{.*}} {arrivals = array<i32: 1, 16>, clustered}
tile.kernel "every warp of each CTA frees a clustered slot" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid, clusterRows = 2>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %ring = sched.channel "a" 3 x [!left] from tma to wgmma {clustered}
  sched.role "compute" first 0 warps 8 registers 232 {
    %from = sched.wait %ring : !left
    sched.release %ring
  }
  sched.role "load" first 8 warps 1 registers 40 attributes {elected} {
    %to = sched.acquire %ring : !left
    sched.commit %ring
  }
}
