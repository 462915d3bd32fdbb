// RUN: kiln-opt --print-cuda %s | FileCheck --match-full-lines %s

//      CHECK: // Kernel scale, compiled by Kiln.
// CHECK-NEXT: // tile=128
//      CHECK: #if defined(__CUDA_ARCH__) && !(__CUDA_ARCH_SPECIFIC__ == 900)
// CHECK-NEXT: #error "This kernel uses wgmma, which needs sm_90a."
//  CHECK-NOT: using {{.*}}
//      CHECK: using bf16 = unsigned short;
//  CHECK-NOT: using {{.*}}
//      CHECK: struct TensorMap {};
//      CHECK: extern "C" __global__ void __launch_bounds__(128, 2) __cluster_dims__(2, 1, 1)
// CHECK-NEXT: scale(const __grid_constant__ TensorMap map, const bf16* int_, int max_) {
thread.kernel "scale" {
  %map = thread.parameter "map" {} : !thread.c<"TensorMap"> loc(unknown)
  %x = thread.parameter "int" {} : !thread.c<"const bf16*"> loc(unknown)
  %n = thread.parameter "max" {} : i32 loc(unknown)
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %32 = arith.constant 32 : i32
  %minus = arith.constant -5 : i32
  %zero = arith.constant 0.0 : f32
  %tenth = arith.constant 0.1 : f32
  %thread = thread.expression "threadIdx.x"() : () -> i32

  // CHECK-NEXT: // scale.cpp:3
  // CHECK-NEXT: const int warp = threadIdx.x / 32;
  // CHECK-NEXT: float acc[2][4] = {};
  %warp = arith.divsi %thread, %32 : i32 loc("warp"("src/scale.cpp":3:0))
  %acc = thread.variable = %zero : f32 -> memref<2x4xf32> loc("acc"("src/scale.cpp":3:0))

  // CHECK-NEXT: // scale.cpp:4
  // CHECK-NEXT: #pragma unroll
  // CHECK-NEXT: for (int i = 0; i < (max_ - 5) * 32; ++i) acc[1][i] *= 0.1f;
  %less = arith.addi %n, %minus : i32
  %end = arith.muli %less, %32 : i32
  scf.for %i = %0 to %end step %1 : i32 {
    %old = thread.get %acc[%1, %i] : memref<2x4xf32> -> f32
    %new = arith.mulf %old, %tenth : f32
    thread.set %acc[%1, %i] = %new : memref<2x4xf32>, f32 loc("scale.cpp":4:0)
  } {unroll = 0 : i32} loc("scale.cpp":4:0)

  // CHECK-NEXT: if (warp == 0) {
  // CHECK-NEXT:   // role: producer
  // CHECK-NEXT:   const int slot = acquire<3>(acc[0], int_ + (max_ + 1));
  // CHECK-NEXT:   fill(slot);
  // CHECK-NEXT: } else if ((unsigned)warp < 32u) {
  // CHECK-NEXT:   const int slot = (int)(threadIdx.x - 5) % 32;
  // CHECK-NEXT:   drain(slot);
  // CHECK-NEXT: }
  %first = arith.cmpi eq, %warp, %0 : i32
  scf.if %first {
    thread.comment "role: producer"
    %row = thread.get %acc[%0] {reference} : memref<2x4xf32> -> f32
    %next = arith.addi %n, %1 : i32
    %at = thread.expression "$0 + $1"(%x, %next) : (!thread.c<"const bf16*">, i32) -> !thread.c<"const bf16*">
    %slot = thread.call "acquire<3>"(%row, %at) : (f32, !thread.c<"const bf16*">) -> i32 loc("slot")
    thread.call "fill"(%slot) : (i32) -> () loc(unknown)
  } else {
    %inside = arith.cmpi ult, %warp, %32 : i32
    scf.if %inside {
      %shifted = arith.addi %thread, %minus : i32
      %slot = arith.remsi %shifted, %32 : i32 loc("slot")
      thread.call "drain"(%slot) : (i32) -> () loc(unknown)
    } else {
    }
  } loc(unknown)
  // CHECK-NEXT: }
} {summary = "tile=128", threads = 128 : i32, ctas = 2 : i32, cluster = 2 : i32, sharedBytes = 0 : i32,
   features = array<i32: 6>, launch = {}, prelude = ["struct TensorMap {};"]}
