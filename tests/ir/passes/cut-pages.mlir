// RUN: kiln-opt --cut-pages %s | FileCheck %s

!table = !tile.view<i32, rank = 1, dense = 0, alignment = 16>
!kv = !tile.view<bf16, rank = 3, dense = 2, alignment = 16>
!n = !tile.of<[n], i32>
!d = !tile.of<[d], i32>
!nd = !tile.of<[n, d], bf16>
!slot = !sched.buffer<shared, "n" 32, "d" 64, bf16>

// CHECK-LABEL: "32 rows are two pages of 16"
//       CHECK: %[[FIRST:.*]] = tile.load %arg0{{.*}} -> i32
//       CHECK: %[[SECOND:.*]] = tile.load %arg0{{.*}} -> i32
//       CHECK: sched.acquire
//  CHECK-NEXT: sched.copy %arg1[%[[FIRST]],
//  CHECK-NEXT: sched.copy %arg1[%[[SECOND]], {{.*}}first = 16
//  CHECK-NEXT: sched.commit
tile.kernel "32 rows are two pages of 16" ["table", "kv"]
    axes [#tile.axis<"n" sequential 32>, #tile.axis<"d" fixed 64>] for "sm_90a" {
^entry(%table: !table, %kv: !kv):
  %0 = arith.constant 0 : i32
  %16 = arith.constant 16 : i32
  %32 = arith.constant 32 : i32
  %64 = arith.constant 64 : i32
  %fill = arith.constant 0.0 : bf16
  %entries = tile.size %table[0] : !table
  %pool = tile.size %kv[0] : !kv
  %ring = sched.channel "kv" 2 x [!slot] from tma to wgmma
  scf.for %first = %0 to %pool step %32 : i32 {
    %n = tile.range %first : !n
    %d = tile.range %0 : !d
    %entry = tile.map divide(%n, %16) : (!n, i32) -> !n
    %row = tile.map remainder(%n, %16) : (!n, i32) -> !n
    %page = tile.load %table[%entry] below [%entries] else %0 : !table[!n], i32 -> !n
    %to = sched.acquire %ring : !slot
    sched.copy %kv[%page, %row, %d] below [%pool, %16, %64] else %fill to %to as !nd {rows = 16 : i32}
        : !kv[!n, !n, !d], bf16, !slot
    sched.commit %ring
  } {axis = "n"}
}
