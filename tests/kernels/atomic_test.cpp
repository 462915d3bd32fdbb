// Atomic adds of whole tiles, which go out in vectors where the target has them.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

const Kernel& scatter_add() {
  static const Kernel kernel = jit([](In a, In b, In rows, InOut y) {
    for (auto [m, n] : tiles(a.size(0), b.size(1)))
      y.fill(0)(rows(m), n).atomic_add(a(m, 0) * b(0, n) + a(m, 1) * b(1, n));
  });
  return kernel;
}

const Kernel& scatter_product() {
  static const Kernel kernel = jit([](In a, In b, In rows, InOut y) {
    for (auto [m, n] : tiles(a.size(0), b.size(1))) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
      y.fill(0)(rows(m), n).atomic_add(acc);
    }
  });
  return kernel;
}

TEST_CASE("atomic adds are exact on aligned, ragged and unaligned rows that repeat") {
  struct Output {
    int columns;
    Placement placement;
  };
  on_each(generations(), [](Rig& rig) {
    constexpr int count = 40;
    std::vector<double> indices;
    for (int i = 0; i < count; ++i) indices.push_back((i * 5 % 7) - 1);
    const Array rows = Array::from(int32, {count}, indices, rig.device);
    const Guarded a = rig.input(bf16, {count, 2});
    const Guarded b = rig.input(bf16, {2, 72});
    const Expected product = product_of(a, b);
    const Expected expected = [&](const Coordinates& at) {
      double sum = 3;
      for (int i = 0; i < count; ++i) sum += indices[i] == at[0] ? product({i, at[1]}) : 0;
      return sum;
    };
    for (const Output& output : {Output{64}, Output{67}, Output{70, {.shift = 2}}, Output{69, {.skew = 1}}}) {
      const Guarded y = rig.output(fp32, {5, output.columns}, output.placement);
      for (const Kernel& kernel : {scatter_add(), scatter_product()}) {
        CAPTURE(output.columns);
        const auto launch = [&] {
          y.upload([](const Coordinates&) { return 3; });
          kernel(a, b, rows, y);
        };
        CHECK(fault_of(launch, y, expected) == "");
      }
    }
  });
}

TEST_CASE("atomic adds go out in vectors where the target, the type and the alignment allow") {
  Rig rig(Target::sm_90a);
  const Guarded a = rig.input(bf16, {256, 16});
  const Guarded b = rig.input(bf16, {16, 256});
  const Guarded rows = rig.input(int32, {256});
  const auto spells = [&](const Kernel& kernel, Target target, const Guarded& y, std::string_view text) {
    return kernel.source(target, a, b, rows, y).find(text) != std::string::npos;
  };
  const Guarded aligned = rig.output(fp32, {8, 256});
  const Kernel product = scatter_product().with("swap=off");
  CHECK(spells(scatter_add().with("tile=8x256"), Target::sm_90a, aligned, "red.global.add.v4.f32"));
  CHECK(spells(product, Target::sm_90a, aligned, "red.global.add.v2.f32"));
  CHECK_FALSE(spells(product, Target::sm_80, aligned, "red.global.add"));
  CHECK_FALSE(spells(product, Target::sm_90a, rig.output(fp32, {8, 256}, {.shift = 1}), "red.global.add"));
  CHECK_FALSE(spells(product, Target::sm_90a, rig.output(int32, {8, 256}), "red.global.add"));
}

}  // namespace
}  // namespace kiln::test
