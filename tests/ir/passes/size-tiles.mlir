// RUN: kiln-opt --size-tiles --split-input-file --verify-diagnostics %s | FileCheck %s

!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>

// CHECK-LABEL: "the schedule sizes the axes that have no size"
//  CHECK-SAME: <"m" parallel 80>, #tile.axis<"d" fixed 16>, #tile.axis<"k" sequential 32>
//       CHECK: %[[STEP:.*]] = arith.constant 32
//       CHECK: below[%[[STEP]]]
tile.kernel "the schedule sizes the axes that have no size" ["y", "x"]
    axes [#tile.axis<"m" parallel 0>, #tile.axis<"d" fixed 16>, #tile.axis<"k" sequential 0>]
    for "sm_90a" with "tile=80x32" {
^entry(%y: !y, %x: f32):
  %step = tile.step "k"
  tile.store %x to %y[%step] below [%step] : f32, !y[i32]
}

// -----

// expected-error @+1 {{tile needs 1 sizes, one for each axis}}
tile.kernel "too many sizes" [] axes [#tile.axis<"m" parallel 0>] for "sm_90a" with "tile=80x32" {
^entry:
}
