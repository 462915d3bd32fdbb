// RUN: kiln-opt --synchronize-channels %s | FileCheck %s

!a = !tile.view<bf16, rank = 2, dense = 1, alignment = 16>
!c = !tile.view<f32, rank = 2, dense = 1, alignment = 16, writable = true>
!mk = !tile.of<[m, k], bf16, "m:t4/8.t8/32.r4 k:r8.t8/1">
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

// CHECK-LABEL: "what threads write is fenced before a wgmma reads it"
//       CHECK: sched.write
//  CHECK-NEXT: sched.fence async_proxy
//  CHECK-NEXT: sched.commit
tile.kernel "what threads write is fenced before a wgmma reads it" ["a", "b", "c"]
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"n" parallel 128>, #tile.axis<"k" sequential 64>]
    for "sm_90a" attributes {phase = #tile.phase<work = grid>,
        team = #tile.team<warps = 8, specialize = true>} {
^entry(%a: !a, %b: !a, %c: !c):
  %fill = arith.constant 0.0 : bf16
  %ring = sched.channel "p" 1 x [!left] from threads to wgmma
  sched.role "compute" first 0 warps 8 registers 0 {
    %value = tile.map broadcast(%fill) : (bf16) -> !mk
    %to = sched.acquire %ring : !left
    sched.write %value to %to : !mk, !left
    sched.commit %ring
  }
}

// CHECK-LABEL: "what threads read is fenced before TMA may overwrite it"
//       CHECK: sched.wait
//  CHECK-NEXT: sched.fence async_proxy
//  CHECK-NEXT: sched.release
//  CHECK-NEXT: sched.wait
//  CHECK-NEXT: sched.release
tile.kernel "what threads read is fenced before TMA may overwrite it" []
    axes [#tile.axis<"m" parallel 128>, #tile.axis<"k" sequential 64>] for "sm_90a" attributes {team = #tile.team<warps = 8>} {
  %read = sched.channel "read" 2 x [!left] from tma to threads
  %multiplied = sched.channel "multiplied" 2 x [!left] from tma to wgmma
  sched.role "compute" first 0 warps 8 registers 0 {
    %first = sched.wait %read : !left
    sched.release %read
    %second = sched.wait %multiplied : !left
    sched.release %multiplied
  }
}
