// Runs the same instructions on the same inputs in the simulator and on a GPU of compute capability 9.0 or
// later.
#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "compiler/jit/nvrtc.h"
#include "runtime/sim/number_format.h"
#include "runtime/text.h"
#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::test {
namespace {

using sim::u64;

constexpr unsigned threads = 8192;

/// Instructions whose results have one type and one bound. Two NaNs count as equal.
///
/// Each leaves its result in `d16`, `d32` or `d64`, and reads the random and special values `a`, `b` and `c`
/// of each width. `n` and `m` are below 64, `odd` is odd, `angle` is within 4 of 0, and each half of `x` and
/// `y` has a magnitude of about 1.
struct Family {
  std::string_view type;
  std::string_view instructions;  ///< One a line.
  double relative = 0;
  double absolute = 0;
};

constexpr Family families[] = {
    {"b32", R"(mul.hi.s32 d32, a32, b32
               mul.hi.u32 d32, a32, b32
               mul24.lo.s32 d32, a32, b32
               add.sat.s32 d32, a32, b32
               div.s32 d32, a32, odd
               rem.u32 d32, a32, odd
               shl.b32 d32, a32, n
               shr.s32 d32, a32, n
               shf.l.wrap.b32 d32, a32, c32, n
               shf.r.clamp.b32 d32, a32, c32, n
               bfe.s32 d32, a32, n, m
               bfe.u32 d32, a32, n, m
               bfi.b32 d32, a32, b32, n, m
               bfind.s32 d32, a32
               brev.b32 d32, a32
               prmt.b32 d32, a32, b32, c32
               prmt.b32.b4e d32, a32, b32, c32
               lop3.b32 d32, a32, b32, c32, 0xCA
               dp4a.s32.u32 d32, a32, b32, c32
               add.cc.u32 d32, a32, b32; addc.u32 d32, d32, c32
               shfl.sync.down.b32 d32, a32, n, 0x101F, -1
               shfl.sync.up.b32 d32, a32, n, 0x1800, -1
               redux.sync.min.s32 d32, a32, -1
               movmatrix.sync.aligned.m8n8.trans.b16 d32, a32
               set.ltu.u32.f32 d32, a32, b32
               testp.normal.f32 p, a32; selp.b32 d32, 1, 0, p
               cvt.rni.s32.f32 d32, a32
               cvt.rzi.u32.f32 d32, a32
               cvt.rmi.s32.f64 d32, a64
               mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {t0,t1,d32,t2}, {a32,b32,c32,x}, {y,b32}, {n,m,n,m})"},
    {"b64", R"(mul.hi.s64 d64, a64, b64
               mad.wide.s32 d64, a32, b32, c64
               cvt.rpi.s64.f32 d64, a32)"},
    {"b16", R"(cvt.rn.satfinite.e4m3x2.f32 d16, a32, b32
               cvt.rn.satfinite.e5m2x2.f32 d16, a32, b32
               cvt.rn.satfinite.relu.e4m3x2.f16x2 d16, a32)"},
    {"f32", R"(add.rn.f32 d32, a32, b32
               add.rm.f32 d32, a32, b32
               sub.rn.ftz.sat.f32 d32, a32, b32
               mul.rp.f32 d32, a32, b32
               mul.rn.ftz.f32 d32, a32, b32
               fma.rn.f32 d32, a32, b32, c32
               fma.rz.f32 d32, a32, b32, c32
               div.rn.f32 d32, a32, b32
               sqrt.rn.f32 d32, a32
               rcp.rn.f32 d32, a32
               min.f32 d32, a32, b32
               max.NaN.f32 d32, a32, b32
               copysign.f32 d32, a32, b32
               cvt.rni.f32.f32 d32, a32
               cvt.rn.f32.s64 d32, a64
               cvt.rz.f32.f64 d32, a64
               cvt.f32.f16 d32, a16
               cvt.rna.tf32.f32 d32, angle
               cvt.rn.tf32.f32 d32, a32)"},
    {"f64", R"(fma.rm.f64 d64, a64, b64, c64
               div.rn.f64 d64, a64, b64
               cvt.rz.f64.u64 d64, a64)"},
    {"f16x2", R"(add.rn.f16x2 d32, a32, b32
                 mul.rn.ftz.f16x2 d32, a32, b32
                 fma.rn.relu.f16x2 d32, a32, b32, c32
                 max.f16x2 d32, a32, b32
                 cvt.rn.f16x2.f32 d32, a32, b32
                 cvt.rn.satfinite.f16x2.f32 d32, a32, b32
                 cvt.rn.f16x2.e4m3x2 d32, a16
                 cvt.rn.f16x2.e5m2x2 d32, a16)"},
    {"bf16x2", R"(add.rn.bf16x2 d32, a32, b32
                  mul.rn.bf16x2 d32, a32, b32
                  fma.rn.bf16x2 d32, a32, b32, c32
                  min.NaN.bf16x2 d32, a32, b32
                  cvt.rn.bf16x2.f32 d32, a32, b32
                  cvt.rz.relu.bf16x2.f32 d32, a32, b32)"},
    {"f32", R"(ex2.approx.ftz.f32 d32, a32
               rcp.approx.ftz.f32 d32, a32
               rsqrt.approx.ftz.f32 d32, a32
               sqrt.approx.f32 d32, a32
               div.full.f32 d32, a32, b32
               div.approx.ftz.f32 d32, a32, b32)",
     0x1p-21, 0x1p-126},
    {"f32", "lg2.approx.ftz.f32 d32, a32", 0x1p-21, 0x1p-21},
    {"f32", "sin.approx.f32 d32, angle \n cos.approx.f32 d32, angle", 0, 0x1p-20},
    {"f32", "tanh.approx.f32 d32, a32", 0x1p-11, 0x1p-126},
    {"f16x2", "ex2.approx.f16x2 d32, a32 \n tanh.approx.f16x2 d32, a32", 0x1p-9, 0x1p-10},
    {"bf16x2", "ex2.approx.ftz.bf16x2 d32, a32 \n tanh.approx.bf16x2 d32, a32", 0x1p-6, 0x1p-8},
    {"f32", R"(mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {t0,t1,t2,d32}, {x,y,y,x}, {y,x}, {x,y,x,y}
               mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {t0,d32,t1,t2}, {x,y,y,x}, {y,x}, {x,y,x,y}
               mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {d32,t0,t1,t2}, {x,y,y,x}, {y,x}, {x,y,x,y})",
     0, 0x1p-15}};

std::string kernel_source() {
  std::string source =
      R"(extern "C" __global__ void kernel(const unsigned long long* in, unsigned long long* out) {
    const unsigned t = blockIdx.x * blockDim.x + threadIdx.x;
    asm volatile(".reg .pred p; .reg .b16 a16, d16; .reg .b64 a64, b64, c64, d64;"
        ".reg .b32 a32, b32, c32, d32, n, m, odd, angle, x, y, t0, t1, t2;"
        "mov.b64 a64, %0; mov.b64 b64, %1; mov.b64 c64, %2; cvt.u16.u64 a16, a64;"
        "cvt.u32.u64 a32, a64; cvt.u32.u64 b32, b64; cvt.u32.u64 c32, c64;"
        "and.b32 n, b32, 63; and.b32 m, c32, 63; or.b32 odd, b32, 1;"
        "cvt.rn.f32.s32 angle, a32; mul.f32 angle, angle, 0f31000000;"
        "lop3.b32 x, a32, 0x80FF80FF, 0x3F003F00, 0xEA; lop3.b32 y, b32, 0x80FF80FF, 0x3F003F00, 0xEA;"
        :: "l"(in[3 * t]), "l"(in[3 * t + 1]), "l"(in[3 * t + 2]));)";
  unsigned first = 0;
  for (const Family& family : families) {
    const int bits = sim::type_named(family.type)->bytes() * 8;
    for (const std::string_view instruction : split(family.instructions, "\n")) {
      source += fmt::format("\nasm volatile(\"{}; cvt.u64.u{} %0, d{};\" : \"=l\"(out[{} + t]));",
                            trimmed(instruction), bits, bits, first);
      first += threads;
    }
  }
  return source + "}";
}

/// Every pair of special values, then values of moderate size, then any bits at all.
std::vector<u64> make_inputs() {
  const std::vector<u64> specials = {0,          1,          0x7FFFFF,   0x800000,   0x3F000000, 0x3F800000,
                                     0x3F808000, 0x40200000, 0x43E80000, 0x477FF000, 0x4F000000, 0x7C007E00,
                                     0x7F7FFFFF, 0x7F800000, 0x7FC00000, 0x7FFFFFFF};
  std::mt19937_64 random(1);
  std::vector<u64> inputs(std::size_t{3} * threads);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t thread = i / 3;
    const std::size_t special = std::array<std::size_t, 3>{thread, thread / 32, random()}[i % 3] % 32;
    const u64 moderate = (random() & 0x87FF'FFFF'87FF'FFFF) + 0x3C00'0000'3C00'0000;
    inputs[i] = thread < threads / 2 ? moderate : random();
    if (thread < 1024) inputs[i] = (specials[special / 2] | (special % 2) << 31) * 0x1'0000'0001;
  }
  return inputs;
}

std::vector<u64> run_on(Device& device, const std::string& architecture) {
  std::size_t count = 0;
  for (const Family& family : families) count += split(family.instructions, "\n").size();
  const Binary binary =
      nvrtc::compile({.source = kernel_source(), .architecture = architecture, .entry = "kernel"}).binary;
  const Buffer in(device, make_inputs());
  const Buffer out(device, std::vector<u64>(count * threads));
  Arguments()
      .add(in.range("in", false))
      .add(out.range("out", true))
      .launch(device, binary, {{threads / 128, 1, 1}, {128, 1, 1}});
  return out.read<u64>();
}

bool agree_within(const Family& family, u64 simulated, u64 measured) {
  const sim::Type type = *sim::type_named(family.type);
  if (!type.is_float()) return simulated == measured;
  for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
    const double x = decode(simulated >> shift, type.format);
    const double y = decode(measured >> shift, type.format);
    const bool same =
        ((simulated ^ measured) >> shift & sim::low_bits(type.bits)) == 0 || (std::isnan(x) && std::isnan(y));
    if (!same && !(std::isfinite(x) && std::abs(x - y) < family.relative * std::abs(x) + family.absolute))
      return false;
  }
  return true;
}

TEST_CASE(
    "the simulator agrees with the GPU: bit for bit, or within the bound of an approximate instruction") {
  // This half runs everywhere, so that the list stays runnable.
  const std::vector<u64> simulated = run_on(*make_simulator(), "sm_90a");
  if (const std::string absent = thrown<DeviceError>([] { gpu(); });
      !absent.empty() || gpu()->info().major < 9) {
    fmt::print("skipped: {}\n", absent.empty() ? "the GPU is older than Hopper" : absent);
    std::exit(77);
  }
  const std::vector<u64> measured =
      run_on(*gpu(), fmt::format("sm_{}{}", gpu()->info().major, gpu()->info().minor));
  const std::vector<u64> in = make_inputs();
  std::size_t at = 0;
  for (const Family& family : families) {
    for (const std::string_view instruction : split(family.instructions, "\n")) {
      std::string examples;
      int differing = 0;
      for (std::size_t t = 0; t < threads; ++t, ++at) {
        if (agree_within(family, simulated[at], measured[at]) || ++differing > 3) continue;
        examples += fmt::format("\n{:x} {:x} {:x}: simulator {:x}, GPU {:x}", in[3 * t], in[3 * t + 1],
                                in[3 * t + 2], simulated[at], measured[at]);
      }
      INFO(std::string(trimmed(instruction)) + examples);
      CHECK(differing == 0);
    }
  }
}

}  // namespace
}  // namespace kiln::test
