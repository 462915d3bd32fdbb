// RUN: kiln-opt --cut-chains %s | FileCheck %s

!y = !tile.view<i32, rank = 1, dense = 0, alignment = 16, writable = true>

//   CHECK-LABEL: "the tree doubles with each square, and is cut at the tenth"
// CHECK-COUNT-9: arith.muli %{{[a-z0-9]+}}, %{{[a-z0-9]+}} : i32
//    CHECK-NEXT: arith.muli {{.*}} {opaque}
//     CHECK-NOT: opaque
tile.kernel "the tree doubles with each square, and is cut at the tenth" ["y", "h"] axes [] {
^entry(%y: !y, %h0: i32):
  %h1 = arith.muli %h0, %h0 : i32
  %h2 = arith.muli %h1, %h1 : i32
  %h3 = arith.muli %h2, %h2 : i32
  %h4 = arith.muli %h3, %h3 : i32
  %h5 = arith.muli %h4, %h4 : i32
  %h6 = arith.muli %h5, %h5 : i32
  %h7 = arith.muli %h6, %h6 : i32
  %h8 = arith.muli %h7, %h7 : i32
  %h9 = arith.muli %h8, %h8 : i32
  %h10 = arith.muli %h9, %h9 : i32
  %h11 = arith.muli %h10, %h10 : i32
  tile.store %h11 to %y[%h0] below [%h0] : i32, !y[i32]
}
