// Instructions against answers worked out from the manual, and ordinary CUDA against the host.
#include <cmath>
#include <numeric>

#include "runtime/sim/number_format.h"
#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::test {
namespace {

using sim::u32;

/// What each of 32 threads leaves in `%r0`.
std::vector<u32> results_of(const std::string& code) {
  const auto device = make_simulator();
  const Buffer out(*device, std::vector<u32>(32));
  const Binary binary = ptx_kernel(code + "; mad.wide.u32 %out, %t, 4, %out; st.global.b32 [%out], %r0;");
  Arguments().add(out.range("out", true)).launch(*device, binary, {.block = {32, 1, 1}});
  return out.read<u32>();
}

TEST_CASE("integer instructions follow the manual at their edges") {
  const std::vector<std::pair<std::string, u32>> cases = {
      {"div.s32 %r0, -7, 2", -3},
      {"rem.s32 %r0, -7, 2", -1},
      {"div.s32 %r0, 0x80000000, -1", 0x80000000},
      {"mul.hi.s32 %r0, -2, 0x40000000", -1},
      {"mul.hi.u32 %r0, -2, 0x40000000", 0x3FFFFFFF},
      {"mad.wide.s32 %d0, -3, 0x7FFFFFFF, 1; mov.b64 {_, %r0}, %d0", -2},
      {"add.sat.s32 %r0, 0x7FFFFFFF, 5", 0x7FFFFFFF},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 4, 5", 10},
      {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 9, 5", 3},
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, -8, 99", -1},
      {"add.u32 %r1, -1, 3; shr.u32 %r0, %r1, 1", 1},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 1, 7, 40", 7},
      {"bfe.s32 %r0, 0xF00, 8, 4", -1},
      {"bfe.u32 %r0, 0x80000000, 28, 8", 8},
      {"bfi.b32 %r0, 0xFF, 0x10001, 4, 4", 0x100F1},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xFF774411},
      {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A},
      {"bfind.s32 %r0, -5", 2},
      {"clz.b32 %r0, 0", 32},
      {"fns.b32 %r0, 0xAAAAAAAA, 2, 2", 5},
      {"fns.b32 %r0, 0xAAAAAAAA, 2, -2", -1},
      {"add.s16x2 %r0, 0x1FFFF, 0x20001", 0x30000},
      {"max.s16x2 %r0, 0x1FFFF, 0x80000001", 0x10001},
      {"vabsdiff4.u32.u32.u32.add %r0, 0x01FF0500, 0x02000300, 1", 259},
      {"vadd2.s32.s32.s32.sat %r0, 0x7FFFFFFF, 0x0001FFFF, 0", 0x7FFFFFFE},
      {"vset4.u32.u32.gt %r0, 0x01FF0500, 0x02000300, 0", 0x00010100},
      {"cvt.pack.sat.u8.s32.b32 %r0, 300, -1, 0x1234", 0x1234FF00},
      {"slct.b32.s32 %r0, 1, 2, -1", 2},
      {"brev.b32 %r0, 6", 0x60000000},
      {"dp4a.s32.u32 %r0, 0xFF02, 0xFF03, 1", -248},
      {"min.u32 %r0, -1, 2", 2},
      {"cvt.s32.s8 %r0, 0x180", -128},
      {"cvt.sat.u8.s32 %r0, -4", 0},
      {"setp.lt.or.s32 %p0|%p1, -1, 0, 0; selp.b32 %r0, 5, 6, %p1", 6}};
  for (const auto& [code, expected] : cases) {
    CAPTURE(code);
    CHECK(results_of(code)[0] == expected);
  }
}

TEST_CASE("floating-point instructions round, saturate and treat NaN as PTX says") {
  const std::vector<std::pair<std::string, u32>> cases = {
      {"add.rp.f32 %r0, 1.0, 0f00000001", 0x3F800001},
      {"add.rz.f32 %r0, 1.0, 0f80000001", 0x3F7FFFFF},
      {"add.rm.f32 %r0, 1.0, -1.0", 0x80000000},
      {"mul.rz.f32 %r0, 0f7F7FFFFF, 2.0", 0x7F7FFFFF},
      {"mul.ftz.f32 %r0, 0f00800000, -0.5", 0x80000000},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F7FFFFE, -1.0", 0xA8800000},
      {"div.rz.f32 %r0, 1.0, 3.0", 0x3EAAAAAA},
      {"div.rp.f64 %d0, 1.0, 3.0; cvt.u32.u64 %r0, %d0", 0x55555556},
      {"add.sat.f32 %r0, 0f7FC00000, 1.0", 0},
      {"max.f32 %r0, 0f7FC00000, 1.0", 0x3F800000},
      {"max.NaN.f32 %r0, 1.0, 0f7FC00000", 0x7FFFFFFF},
      {"min.f32 %r0, 0.0, -0.0", 0x80000000},
      {"ex2.approx.ftz.f32 %r0, -127.0", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 0, %p0", 1},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 0, %p0", 0},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rzi.s32.f32 %r0, -3.0e9", 0x80000000},
      {"cvt.rzi.u32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5F000001},
      {"cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000", 0x3F803F82},
      {"cvt.rn.f16x2.f32 %r0, 65520.0, 0f33000001", 0x7C000001},
      {"cvt.rn.relu.satfinite.f16x2.f32 %r0, 1.0e9, -1.0", 0x7BFF0000},
      {"cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000},
      {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, 0f7FC00000; cvt.u32.u16 %r0, %h0", 0x7E7F},
      {"cvt.rn.satfinite.e5m2x2.f32 %h0, 0fFF800000, 1.0; cvt.u32.u16 %r0, %h0", 0xFB3C},
      {"cvt.rn.f16x2.e4m3x2 %r0, 0x7E01", 0x5F001800},
      {"fma.rn.bf16x2 %r0, 0x40004040, 0x40804080, 0x3F80BF80", 0x41104130},
      {"sub.f16x2 %r0, 0x3C007C00, 0x40007C00", 0xBC007FFF},
      {"set.gt.f16x2.f16x2 %r0, 0x40003C00, 0x3C004000", 0x3C000000}};
  for (const auto& [code, expected] : cases) {
    CAPTURE(code);
    CHECK(results_of(code)[0] == expected);
  }
}

TEST_CASE("every value of a narrow format survives a round trip, and each midpoint goes to the even side") {
  namespace formats = sim::formats;
  for (const sim::FloatFormat format :
       {formats::f16, formats::bf16, formats::e4m3, formats::e5m2, formats::e2m1}) {
    int wrong = 0;
    for (sim::u64 bits = 0; bits < format.nan() && std::isfinite(decode(bits + 1, format)); ++bits) {
      const double middle = (decode(bits, format) + decode(bits + 1, format)) / 2;
      const bool right = encode(-decode(bits, format), format) == (bits | format.sign()) &&
                         encode(middle, format) == bits + bits % 2 &&
                         encode(middle, format, sim::Rounding::zero) == bits &&
                         encode(std::nextafter(middle, INFINITY), format) == bits + 1;
      wrong += right ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("lanes exchange values within their segments and member masks") {
  const std::vector<std::pair<std::string, u32 (*)(u32)>> cases = {
      {"shfl.sync.bfly.b32 %r0, %t, 5, 31, -1", [](u32 t) { return t ^ 5; }},
      {"shfl.sync.down.b32 %r0, %t, 3, 0x181F, -1", [](u32 t) { return t % 8 < 5 ? t + 3 : t; }},
      {"shfl.sync.up.b32 %r0, %t, 3, 0x1000, -1", [](u32 t) { return t % 16 < 3 ? t : t - 3; }},
      {"shfl.sync.idx.b32 %r0, %t, 2, 0x1C1F, -1", [](u32 t) { return t / 4 * 4 + 2; }},
      {"setp.lt.u32 %p0, %t, 3; vote.sync.ballot.b32 %r0, !%p0, -1", [](u32) { return ~7U; }},
      {"and.b32 %r1, %t, 16; shl.b32 %r1, 0xFFFF, %r1; redux.sync.max.u32 %r0, %t, %r1",
       [](u32 t) { return t | 15; }},
      {"shr.u32 %r1, %t, 2; match.any.sync.b32 %r0, %r1, -1", [](u32 t) { return 15U << (t & ~3U); }},
      {".shared .align 16 .b8 s[512]; mad.lo.u32 %r1, %t, 16, s; mad.lo.u32 %r2, %t, 0x20002, 0x10000;"
       "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%r1], {%t, %r2}; bar.warp.sync -1;"
       "mad.lo.u32 %r1, %t, 2, s; ld.shared.u16 %r0, [%r1+128]",
       [](u32 t) { return t % 8 * 8 + t / 8; }},
      {"elect.sync _|%p0, -1; selp.b32 %r0, 1, 0, %p0", [](u32 t) { return t == 0 ? 1U : 0U; }},
      {"setp.lt.u32 %p0, %t, 9; bar.red.popc.u32 %r0, 3, %p0", [](u32) { return 9U; }},
      {"mov.b32 %r1, 0; up: add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra up;"
       "shfl.sync.bfly.b32 %r0, %r1, 31, 31, -1",
       [](u32 t) { return 32 - t; }}};
  for (const auto& [code, expected] : cases) {
    std::vector<u32> wanted(32);
    for (u32 t = 0; t < 32; ++t) wanted[t] = expected(t);
    CAPTURE(code);
    CHECK(results_of(code) == wanted);
  }
}

int collatz_steps(long value) {
  return value == 1 ? 0 : 1 + collatz_steps(value % 2 == 0 ? value / 2 : 3 * value + 1);
}

TEST_CASE("ordinary CUDA runs: calls, local arrays, the math library, a lock within a warp and printf") {
  std::string printed;
  const auto device =
      make_simulator({.seed = GENERATE(0U, 1U), .print = [&](const std::string& text) { printed += text; }});
  const Buffer out(*device, std::vector<double>(160));
  const Buffer total(*device, std::vector<int>(1));
  Arguments()
      .add(out.range("out", true))
      .add(total.range("total", true))
      .launch(*device, kernel_file("language.cu", "sm_80"), {.block = {40, 1, 1}});
  const std::vector<double> values = out.read<double>();
  for (int t = 0; t < 40; ++t) {
    CAPTURE(t);
    const double* row = &values[std::size_t{4} * t];
    const double single = std::exp(0.25 * t) + std::log(t + 1.0) + std::cos(65536.0 * t);
    CHECK(row[0] == collatz_steps(t / 2 + 1) * std::array{2, 3, 5, 7}[t % 4]);
    CHECK(std::abs(row[1] - std::sin(1e9 * t) - std::erf(0.1 * t)) < 1e-14);
    CHECK(std::abs(row[2] / single - 1) < 1e-6);
    CHECK(static_cast<long long>(row[3]) == (-7000000000LL - t) / (t + 2) % 1000);
  }
  CHECK(total.read<int>()[0] == 780);
  CHECK(printed == "thread -39 19.50 8000000000 k%\n");
}

/// Copies the box at (x, y, z) of `from` into shared memory, and from there to the origin of `to`.
std::string copy_box(const TensorMapFields& from, const TensorMapFields& to, std::array<int, 3> start,
                     Arguments arguments,
                     const std::string& store = "cp.async.bulk.tensor.3d.global.shared::cta") {
  const auto device = make_simulator();
  std::array<TensorMap, 2> maps{};
  device->encode(from, maps[0]);
  device->encode(to, maps[1]);
  const Binary binary = ptx_kernel(
      "mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 128;"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [box], [%out, {" +
          std::to_string(start[0]) + "," + std::to_string(start[1]) + "," + std::to_string(start[2]) +
          "}], [bar]; spin: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0; @!%p0 bra spin;" + store +
          ".bulk_group [%out+128, {0, 0, 0}], [box]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
      ".shared .align 1024 .b8 box[128]; .shared .b64 bar;");
  return thrown<HazardError>(
      [&] { arguments.add(MemoryRange{"maps", maps.data(), sizeof maps}).launch(*device, binary, {}); });
}

TEST_CASE("TMA fills with zero, starts only at multiples of 16 bytes, and stores on to the next 16") {
  alignas(16) std::array<int, 32> source{};
  alignas(16) std::array<int, 32> target{};
  std::iota(source.begin(), source.end(), 1);
  target.fill(-1);
  const TensorMapFields from{source.data(), int32, 3, {7, 2, 2}, {0, 32, 64}, {8, 2, 2}, 32};
  TensorMapFields to = from;
  to.base = target.data();
  const Arguments memory = Arguments()
                               .allow({"source", source.data(), sizeof source})
                               .allow({"target", target.data(), sizeof target, true});
  const auto first_row = [&] { return std::vector(target.begin(), target.begin() + 8); };
  SECTION("fill") {
    CHECK(copy_box(from, to, {4, 1, 1}, memory) == "");
    CHECK(first_row() == std::vector{29, 30, 31, 0, 0, 0, 0, 0});
    CHECK(std::accumulate(target.begin(), target.end(), 0) == 90);
    CHECK(copy_box(from, to, {-4, 0, 0}, memory) == "");
    CHECK(first_row() == std::vector{0, 0, 0, 0, 1, 2, 3, 4});
  }
  SECTION("start") { CHECK(contains(copy_box(from, to, {2, 0, 0}, memory), "not a multiple of 16 bytes")); }
  SECTION("overrun") {
    to.sizes[0] = 2;
    CHECK(copy_box(from, to, {}, memory) == "");
    CHECK(first_row() == std::vector{1, 2, 3, 4, -1, -1, -1, -1});
  }
  SECTION("reduction") {
    CHECK(copy_box(from, to, {}, memory, "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add") == "");
    CHECK(first_row() == std::vector{0, 1, 2, 3, 4, 5, 6, -1});
  }
}

TEST_CASE("an access gigabytes into an allocation costs only the pages that it touches") {
  const auto device = make_simulator();
  constexpr std::size_t bytes = std::size_t{5} << 30;
  auto* memory = static_cast<char*>(device->allocate(bytes));
  Arguments()
      .add(MemoryRange{"out", memory, bytes, true})
      .launch(*device, ptx_kernel("st.global.u8 [%out+0x130000000], 7;"), {});
  CHECK(memory[0x130000000] == 7);
  device->release(memory);
}

}  // namespace
}  // namespace kiln::test
