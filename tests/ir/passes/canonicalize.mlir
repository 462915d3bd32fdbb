// RUN: kiln-opt --canonicalize %s | FileCheck %s

!y = !tile.view<f32, rank = 1, dense = 0, alignment = 16, writable = true>
!m = !tile.of<[m], i32>
!row = !tile.of<[m], f32>

// CHECK-LABEL: "a shifted range stays a range, and dead code goes"
//       CHECK: %[[START:.*]] = arith.addi %arg1, %c3_i32
//  CHECK-NEXT: %[[RANGE:.*]] = tile.range %[[START]]
//   CHECK-NOT: tile.map exp
//       CHECK: tile.store {{.*}} to %arg0[%[[RANGE]]]
tile.kernel "a shifted range stays a range, and dead code goes" ["y", "first"] axes [#tile.axis<"m" parallel 0>] {
^entry(%y: !y, %first: i32):
  %1 = arith.constant 1 : i32
  %2 = arith.constant 2 : i32
  %3 = arith.addi %1, %2 : i32
  %m = tile.range %first : !m
  %shifted = tile.map add(%m, %3) : (!m, i32) -> !m
  %value = tile.map cast(%shifted) : (!m) -> !row
  %dead = tile.map exp(%value) : (!row) -> !row
  tile.store %value to %y[%shifted] below [%first] : !row, !y[!m]
}
