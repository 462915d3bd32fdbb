// RUN: kiln-opt --mark-activities %s | FileCheck %s

!slot = !sched.buffer<shared, "m" 64, "k" 64, bf16>

// CHECK-LABEL: "each wait is marked" ["timeline"]
//  CHECK-SAME: activities = ["end", "start", "wait: ring to drain", "wait: ring to fill"]
//       CHECK: sched.mark 1
//  CHECK-NEXT: sched.mark 2
//  CHECK-NEXT: sched.acquire
//  CHECK-NEXT: sched.commit
//  CHECK-NEXT: sched.mark 3
//  CHECK-NEXT: sched.wait
//  CHECK-NEXT: sched.release
//  CHECK-NEXT: sched.mark 0
tile.kernel "each wait is marked" [] axes [] {
  %ring = sched.channel "ring" 2 x [!slot] from threads to threads
  sched.role "compute" first 0 warps 4 registers 0 {
    %to = sched.acquire %ring : !slot
    sched.commit %ring
    %from = sched.wait %ring : !slot
    sched.release %ring
  }
}
