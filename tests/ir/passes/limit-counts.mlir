// RUN: kiln-opt --limit-counts --split-input-file --verify-diagnostics %s | FileCheck %s

!y = !tile.view<i32, rank = 1, dense = 0, alignment = 16, writable = true>

// CHECK-LABEL: "a launch is refused if its tiles overflow"
//  CHECK-SAME: left = "integer(1) 0 max integer(2) 0 max * 2147418112 max"
//  CHECK-SAME: right = "2147418112"
tile.kernel "a launch is refused if its tiles overflow" ["y", "a", "b"]
    axes [#tile.axis<"i" parallel 1>, #tile.axis<"j" parallel 1>] for "sm_90a" {
^entry(%y: !y, %a: i32, %b: i32):
  tile.tiles ["i", "j"] (%a, %b) {
  ^bb(%i: i32, %j: i32):
    tile.store %j to %y[%i] below [%a] : i32, !y[i32]
  }
}

// -----

// expected-error @+1 {{there are 2500000000 of these tiles, but 32 bits leave room for 2147483647}}
tile.kernel "constants are checked at once" []
    axes [#tile.axis<"i" parallel 1>, #tile.axis<"j" parallel 1>] for "sm_90a" attributes {phase = #tile.phase<work = grid>} {
^entry:
  %side = arith.constant 50000 : i32
  tile.tiles ["i", "j"] (%side, %side) {
  ^bb(%i: i32, %j: i32):
  }
}
