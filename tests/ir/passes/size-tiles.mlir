// RUN: kiln-opt --size-tiles %s | FileCheck %s

!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>

// CHECK-LABEL: "a step is the size of its axis"
//       CHECK: %[[STEP:.*]] = arith.constant 32
//       CHECK: below[%[[STEP]]]
tile.kernel "a step is the size of its axis" ["y", "x"]
    axes [#tile.axis<"m" parallel 80>, #tile.axis<"d" fixed 16>, #tile.axis<"k" sequential 32>]
    for "sm_90a" {
^entry(%y: !y, %x: f32):
  %step = tile.step "k"
  tile.store %x to %y[%step] below [%step] : f32, !y[i32]
}
