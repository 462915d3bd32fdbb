// What the cost model picks on chips that it was not fitted to. Nothing here runs NVRTC.
#include "kiln/simulator.h"
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

alignas(256) const std::byte nowhere{};

Kernel on_typical(const Kernel& kernel, Target target) {
  return kernel.on(make_simulator({.device = typical_device(target)}));
}

Estimate best_gemm(Target target, const Shape& mnk, const std::string& request = "") {
  return on_typical(plain_gemm(), target)
      .with(request)
      .candidates(Tensor::row_major(&nowhere, bf16, {mnk[0], mnk[2]}),
                  Tensor::column_major(&nowhere, bf16, {mnk[2], mnk[1]}),
                  Tensor::row_major(&nowhere, bf16, {mnk[0], mnk[1]}))
      .front();
}

TEST_CASE("on every chip, large GEMMs get large tiles, and small or skinny ones fill the SMs") {
  for (const Target target : all_targets()) {
    INFO(name_of(target));
    for (const std::int64_t size : {4096, 6144, 8192}) {
      const Schedule large = best_gemm(target, {size, size, size}).schedule;
      INFO(size << ": " << large.str());
      CHECK(std::min(large.tile[0], large.tile[1]) >= 128);
    }
    const std::vector<int> small = best_gemm(target, {256, 256, 256}).schedule.tile;
    CHECK(4 * (256 / small[0]) * (256 / small[1]) >= std::min(typical_device(target).sms, 128));
    CHECK(best_gemm(target, {16, 14336, 4096}).schedule.tile[0] == 16);
  }
}

TEST_CASE("on every chip, long attention takes at least 64 queries and 32 keys at a time") {
  for (const Target target : all_targets()) {
    for (const std::int64_t head : {64, 128}) {
      const Tensor x = Tensor::row_major(&nowhere, bf16, {4, 16, 4096, head});
      const Schedule best =
          on_typical(stock("attention", "causal=on"), target).candidates(x, x, x, x).front().schedule;
      INFO(name_of(target) << ", " << head << ": " << best.str());
      CHECK((best.tile[0] >= 64 && best.tile[1] >= 32));
    }
  }
}

TEST_CASE("where every read reaches L2, small tiles pay for their traffic") {
  const auto time = [](const std::string& tile) {
    return best_gemm(Target::sm_120, {4096, 4096, 4096}, tile).microseconds;
  };
  CHECK(time("tile=32x64x32") > 1.5 * time("tile=128x128x32"));
}

}  // namespace
}  // namespace kiln::test
