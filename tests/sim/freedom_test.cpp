// Under a seed, the simulator contracts where ptxas may, and approximates within the bounds of the PTX ISA.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "runtime/sim/number_format.h"
#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::test {
namespace {

using sim::u64;
using Values = std::set<u64>;

/// Gives each thread its input in `%d1`, `%r1` and `%h1`, and returns what it leaves in `%d0`.
std::vector<u64> run(const std::string& code, u64 seed, const std::vector<u64>& inputs = {0}) {
  const auto device = make_simulator({.seed = seed});
  const Buffer out(*device, inputs);
  const Binary binary = ptx_kernel(
      "mad.wide.u32 %out, %t, 8, %out; ld.global.b64 %d1, [%out]; cvt.u32.u64 %r1, %d1; cvt.u16.u64 %h1, "
      "%d1;" +
      code + "; st.global.b64 [%out], %d0;");
  const auto threads = static_cast<std::uint32_t>(inputs.size());
  Arguments().add(out.range("out", true)).launch(*device, binary, {.block = {threads, 1, 1}});
  return out.read<u64>();
}

Values under_seeds(const std::string& code, u64 input) {
  Values seen;
  for (u64 seed = 1; seed <= 24; ++seed) seen.insert(run(code, seed, {input})[0]);
  return seen;
}

TEST_CASE("a seed contracts a product and a sum of every type") {
  struct Case {
    std::string type, registers;
    u64 input, dropped;  ///< 1 + 2^-n, and the 2^-2n that rounding takes from its square.
  };
  for (const Case& one : std::vector<Case>{{"f32", "%r", 0x3F800100, 0x30800000},
                                           {"ftz.f32", "%r", 0x3F800100, 0x30800000},
                                           {"f64", "%d", 0x3FF0000000400000, 0x3C30000000000000},
                                           {"f32x2", "%d", 0x3F8001003F800100, 0x3080000030800000},
                                           {"f16", "%h", 0x3C10, 0x0C00},
                                           {"f16x2", "%r", 0x3C103C10, 0x0C000C00},
                                           {"bf16", "%h", 0x3F84, 0x3A80},
                                           {"bf16x2", "%r", 0x3F843F84, 0x3A803A80}}) {
    const std::string widen = one.registers == "%h" ? "cvt.u64.u16 %d0, %h0" : "cvt.u64.u32 %d0, %r0";
    const std::string code =
        fmt::format("mul.rn.{0} {1}2, {1}1, {1}1; mul.{0} {1}3, {1}1, {1}1; sub.{0} {1}0, {1}3, {1}2; {2}",
                    one.type, one.registers, one.registers == "%d" ? "" : widen);
    CAPTURE(code);
    CHECK(run(code, 0, {one.input})[0] == 0);
    CHECK(under_seeds(code, one.input) == Values{0, one.dropped});
  }
}

TEST_CASE("contraction follows a product exactly as far as ptxas may") {
  constexpr u64 plus = 0x30800000;
  constexpr u64 minus = 0xB0800000;
  const std::string square = "mul.f32 %r3, %r1, %r1;";
  const std::vector<std::pair<std::string, Values>> cases = {
      {square + "sub.f32 %r0, %r2, %r3", {0, minus}},
      {square + "sub.f32 %r0, %r3, %r3", {0, plus, minus}},
      {square + "neg.f32 %r4, %r3; mov.b32 %r5, %r4; add.f32 %r0, %r2, %r5", {0, minus}},
      {square + "mov.b32 %r1, 0; bra on; on: sub.f32 %r0, %r3, %r2", {0, plus}},
      {"mul.f32 %r1, %r1, %r1; sub.f32 %r1, %r1, %r2; mov.b32 %r0, %r1", {0, plus}},
      {square + "sub.f32 %r4, %r3, %r2; xor.b32 %r0, %r3, %r2", {0}},
      {square + "sub.rn.f32 %r0, %r3, %r2", {0}},
      {square + "sub.ftz.f32 %r0, %r3, %r2", {0}},
      {square + "abs.f32 %r3, %r3; sub.f32 %r0, %r3, %r2", {0}},
      {square + "setp.eq.u32 %p0, %t, 0; @%p0 mov.b32 %r3, %r2; sub.f32 %r0, %r3, %r2", {0}},
      {"mul.rn.f32 %r3, %r1, %r1; sub.f32 %r0, %r3, %r2", {0}},
      {"mul.sat.f32 %r3, %r1, %r1; sub.f32 %r0, %r3, 1.0", {0}}};
  for (const auto& [code, expected] : cases) {
    CAPTURE(code);
    CHECK(under_seeds("mul.rn.f32 %r2, %r1, %r1;" + code + "; cvt.u64.u32 %d0, %r0", 0x3F800100) == expected);
  }
}

TEST_CASE("a seed perturbs each approximate instruction within its bound, and alike for equal inputs") {
  using sim::formats::bf16, sim::formats::f16, sim::formats::f32;
  struct Case {
    std::string instruction;
    sim::FloatFormat format;
    double (*exact)(double);
    double relative, absolute;
  };
  const auto exp2 = [](double x) { return std::exp2(x); };
  const auto tanh = [](double x) { return std::tanh(x); };
  const auto inverse = [](double x) { return 1 / x; };
  for (const Case& one : std::vector<Case>{
           {"ex2.approx.ftz.f32 %r0, %r1", f32, exp2, 0x1p-22, 0},
           {"rcp.approx.f32 %r0, %r1", f32, inverse, 0x1p-23, 0},
           {"div.approx.f32 %r0, 1.0, %r1", f32, inverse, 0x1p-22, 0},
           {"div.full.f32 %r0, 1.0, %r1", f32, inverse, 0x1p-22, 0},
           {"sqrt.approx.f32 %r0, %r1", f32, [](double x) { return std::sqrt(x); }, 0x1p-23, 0},
           {"rsqrt.approx.f32 %r0, %r1", f32, [](double x) { return 1 / std::sqrt(x); }, std::exp2(-22.9), 0},
           {"lg2.approx.f32 %r0, %r1", f32, [](double x) { return std::log2(x); }, 0x1p-22, 0x1p-22},
           {"sin.approx.f32 %r0, %r1", f32, [](double x) { return std::sin(x); }, 0, std::exp2(-20.5)},
           {"cos.approx.f32 %r0, %r1", f32, [](double x) { return std::cos(x); }, 0, std::exp2(-20.5)},
           {"tanh.approx.f32 %r0, %r1", f32, tanh, 0x1p-11, 0},
           {"ex2.approx.f16x2 %r0, %r1", f16, exp2, std::exp2(-9.9), 0},
           {"ex2.approx.ftz.bf16 %r0, %r1", bf16, exp2, 0x1p-7, 0},
           {"tanh.approx.f16 %r0, %r1", f16, tanh, 0, std::exp2(-10.987)},
           {"tanh.approx.bf16x2 %r0, %r1", bf16, tanh, 0, 0x1p-8}}) {
    std::vector<u64> inputs(512);
    for (int i = 0; i < 512; ++i) inputs[i] = sim::encode(0.01 + 0.023 * (i % 256), one.format);
    const std::string code = one.instruction + "; cvt.u64.u32 %d0, %r0";
    const std::vector<u64> plain = run(code, 0, inputs);
    const std::vector<u64> seeded = run(code, 5, inputs);
    CAPTURE(code);
    CHECK(seeded != plain);
    CHECK(seeded != run(code, 6, inputs));
    CHECK(seeded == run("mov.b32 %r0, 0;" + code, 5, inputs));
    for (int i = 0; i < 256; ++i) {
      const double exact = one.exact(sim::decode(inputs[i], one.format));
      REQUIRE((plain[i] & sim::low_bits(one.format.bits())) == sim::encode(exact, one.format));
      REQUIRE(std::abs(sim::decode(seeded[i], one.format) - exact) <=
              std::max(one.relative * std::abs(exact), one.absolute));
      REQUIRE(seeded[i] == seeded[i + 256]);
    }
  }
}

TEST_CASE("no seed changes a special value or a correctly rounded instruction") {
  const std::vector<std::pair<std::string, u64>> cases = {{"ex2.approx.f32 %r0, 0.0", 0x3F800000},
                                                          {"ex2.approx.ftz.f32 %r0, 0f00000001", 0x3F800000},
                                                          {"ex2.approx.f32 %r0, 0fFF800000", 0},
                                                          {"ex2.approx.f32 %r0, 200.0", 0x7F800000},
                                                          {"ex2.approx.f16x2 %r0, 0xFC000000", 0x3C00},
                                                          {"cos.approx.f32 %r0, 0.0", 0x3F800000},
                                                          {"sin.approx.f32 %r0, 0f80000000", 0x80000000},
                                                          {"tanh.approx.f32 %r0, 0fFF800000", 0xBF800000},
                                                          {"lg2.approx.f32 %r0, 1.0", 0},
                                                          {"rsqrt.approx.f32 %r0, -1.0", 0x7FFFFFFF},
                                                          {"ex2.approx.f32 %r0, -3.0", 0x3E000000},
                                                          {"div.rn.f32 %r0, 3.0, 3.0", 0x3F800000},
                                                          {"sqrt.rn.f32 %r0, 4.0", 0x40000000}};
  for (const auto& [code, expected] : cases) {
    CAPTURE(code);
    CHECK(under_seeds(code + "; cvt.u64.u32 %d0, %r0", 0) == Values{expected});
  }
}

}  // namespace
}  // namespace kiln::test
