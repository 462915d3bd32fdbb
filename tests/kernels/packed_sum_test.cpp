// Sums over packed weights on the CUDA cores, as in decoding one or two rows. All values are small whole
// numbers, so results are exact.
#include <cmath>
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

struct Format {
  DType container;
  std::optional<Field> field;  ///< Without one, a weight is a whole byte.

  [[nodiscard]] int bits() const { return !field ? 8 : field == Field::uint2 ? 2 : 4; }
  [[nodiscard]] int fields() const { return 8 * size_of(container) / bits(); }

  [[nodiscard]] double level(double word, std::int64_t k) const {
    if (!field) return word;
    const auto own = static_cast<std::int64_t>(word) >> (k % fields() * bits()) & ((1 << bits()) - 1);
    return static_cast<double>(field == Field::int4 ? (own ^ 8) - 8 : own);
  }
};

constexpr std::array formats{Format{uint8, Field::uint4},
                             Format{int8, Field::int4},
                             Format{int32, Field::int4},
                             Format{int32, Field::uint2},
                             Format{uint8, Field::uint2},
                             Format{int8, {}},
                             Format{uint8, {}}};

/// With a `whole` row there is no loop, and the weights are loaded early.
Kernel quantized_sums(Format format, int group, int whole) {
  return jit([=](In x, In w, In zero, In scale, Out y) {
    for (auto [m, n] : tiles(y)) {
      const auto part = [&](const Axis& k) {
        const Tile word = unchanging(format.field ? w(n, k / format.fields()) : w.fill(0)(n, k));
        const Tile levels = format.field ? unpack(word, k, *format.field) : word;
        return sum(x(m, k) * ((levels - unchanging(zero(n, k / group))) * unchanging(scale(n, k / group))),
                   k);
      };
      Tile acc = zeros({m, n}, fp32);
      if (whole > 0) acc = part(axis(whole));
      if (whole == 0)
        for (auto k : reduction(x.size(1))) acc += part(k);
      y(m, n) = acc;
    }
  });
}

Guarded any_bits(Rig& rig, DType dtype, const Shape& sizes, Placement placement) {
  Guarded array(dtype, sizes, placement, rig.device);
  std::mt19937 bits(++rig.tensors);
  array.upload([&](const Coordinates&) -> double {
    const auto word = static_cast<std::int32_t>(bits());
    return dtype == int32 ? word : dtype == int8 ? word >> 24 : word & 255;
  });
  return array;
}

TEST_CASE("sums over packed weights are exact in every format, and NaN past the loop's end has no effect") {
  check_cases(2 * formats.size(), 400, [](std::size_t number) {
    std::mt19937 dice(number);
    const auto one_of = [&](std::initializer_list<int> choices) {
      return choices.begin()[dice() % choices.size()];
    };
    const Format format = formats.at(number % formats.size());
    const bool is_whole = number / formats.size() % 2 == 1;
    const int m = one_of({1, 2}), n = one_of({5, 19}), group = one_of({8, 32, 128});
    const int k = one_of({128, 384, 2048}) + (is_whole ? 0 : 128);
    Rig rig = rig_for(number % 3 == 0 ? Target::sm_80 : Target::sm_90a, number);
    const Guarded x = rig.input(dice() % 2 == 0 ? bf16 : fp16, {m, k});
    const Guarded w =
        any_bits(rig, format.container, {n, k / format.fields()}, {.shift = one_of({0, 0, 1, 4})});
    const Guarded zero = any_bits(rig, dice() % 2 == 0 ? int8 : uint8, {n, k / group}, {});
    const Guarded scale = rig.output(bf16, {n, (k / group) + 64});
    scale.upload([&](const Coordinates& at) { return at[1] < k / group ? (at[0] + at[1]) % 3 : NAN; });
    const Guarded y = rig.output(fp32, {m, n});
    const Expected expected = [&, xs = x.download(), ws = w.download(), zs = zero.download(),
                               scales = scale.download()](const Coordinates& at) {
      double total = 0;
      for (int i = 0; i < k; ++i) {
        total += xs(at[0], i) * (format.level(ws(at[1], i / format.fields()), i) - zs(at[1], i / group)) *
                 scales(at[1], i / group);
      }
      return total;
    };
    const Kernel kernel = quantized_sums(format, group, is_whole ? k : 0);
    const auto listed = kernel.on(rig.device).candidates(x, w, zero, scale, y);
    const Kernel pinned =
        kernel.with(listed.at(dice() % std::min<std::size_t>(listed.size(), 8)).schedule.str());
    return fault_of([&] { pinned(x, w, zero, scale, y); }, y, expected);
  });
}

TEST_CASE("packed weights become floats with no conversion, and all loads start before their sum") {
  Rig rig(Target::sm_90a);
  for (const Format format : {formats[0], formats[5]}) {
    const Guarded scale = rig.output(bf16, {8, 32});
    const Kernel kernel = quantized_sums(format, 128, 4096).with("tile=1x4 warps=4");
    const Compiled compiled = kernel.compile(Target::sm_90a, rig.output(bf16, {1, 4096}),
                                             rig.output(format.container, {8, 4096 / format.fields()}),
                                             rig.output(uint8, {8, 32}), scale, rig.output(fp32, {1, 8}));
    // Only the zero points are converted: a thread has 128 weights.
    const std::string& ptx = compiled.binary.ptx;
    int conversions = 0;
    for (std::size_t at = ptx.find("cvt.rn.f32."); at != std::string::npos;
         at = ptx.find("cvt.rn.f32.", at + 1))
      ++conversions;
    CHECK(conversions <= 8);
    CHECK(ptx.rfind("ld.global") < ptx.find("%nctaid.z"));
    CHECK(ptx.find("%nctaid.z") < ptx.find("fma.rn.f32"));
  }
}

}  // namespace
}  // namespace kiln::test
