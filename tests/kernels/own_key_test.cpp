// The schedule keys that address one MMA or one loop, on a kernel whose keys are also its values.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

constexpr int width = 64;

void latent(In q, In table, In rows, In length, Out o) {
  const Axis d = axis(width, "d");
  for (auto m : tiles(q.size(0))) {
    Tile acc = zeros({m, d}, fp32);
    for (auto n : loop(length(0), "n")) {
      const Tile k = table(rows(n), d);
      acc = mma(cast(mma(q(m, d), transpose(k)), bf16), k, acc);
    }
    o(m, d) = acc;
  }
}

struct Latent {
  static constexpr int used = 70;

  Latent() {
    rows.upload([](const Coordinates& at) { return at[0] * 7 % 100; });
    length.upload([](const Coordinates&) { return used; });
  }

  [[nodiscard]] std::string source(const std::string& schedule) const {
    return kernel.with(schedule).source(Target::sm_90a, q, table, rows, length, o);
  }

  [[nodiscard]] std::string fault(const std::string& schedule) const {
    const auto expected = [scores = product_of(q, table.transposed()),
                           values = table.download()](const Coordinates& at) {
      double sum = 0;
      for (int n = 0; n < used; ++n) sum += scores({at[0], n * 7 % 100}) * values(n * 7 % 100, at[1]);
      return sum;
    };
    return fault_of([&] { kernel.with(schedule)(q, table, rows, length, o); }, o, expected);
  }

  Rig rig = rig_for(Target::sm_90a);
  Kernel kernel = jit(latent);
  Guarded q = rig.input(bf16, {100, width});
  Guarded table = rig.input(bf16, {100, width});
  Array rows{int32, {100}, rig.device};
  Array length{int32, {1}, rig.device};
  Guarded o = rig.output(fp32, {100, width});
};

TEST_CASE_METHOD(Latent, "each MMA and each loop obeys its own key, and the result stays exact") {
  const std::string plain = "tile=64x64 warps=4 mma=wgmma swap=off stages=2 ";
  const auto code = [&](const std::string& key) {
    const std::string text = source(plain + key);
    return text.substr(text.find("__device__"));
  };
  CHECK_THAT(code(""), !says("mma.sync"));
  CHECK_THAT(code("mma.2=sync"), says("mma.sync") && says("wgmma.mma_async"));
  CHECK_THAT(code("stages.n=3"), says("next_slot<3>") && !says("next_slot<2>"));
  CHECK(code("swap.1=on") != code(""));
  CHECK(code("swap.2=on") != code("swap.1=on"));
  CHECK_THAT(code("hoist=off"), says("unhoisted(thread)"));
  for (const char* key : {"", "mma.2=sync", "swap.1=on", "swap.2=on", "stages.n=3", "hoist=off"}) {
    INFO(key);
    if (!on_gpu() || rig.target == Target::sm_90a) CHECK(fault(plain + key).empty());
  }
}

TEST_CASE_METHOD(Latent, "a key that names no MMA or no loop is refused with those that there are") {
  const auto refusal = [&](const char* key) { return message_of([&] { static_cast<void>(source(key)); }); };
  CHECK_THAT(refusal("swap.3=on"), says("swap.3 names no mma; this kernel has 2"));
  CHECK_THAT(refusal("stages.k=2"), says("stages.k names no loop") && says("those are n"));
}

}  // namespace
}  // namespace kiln::test
