// The simulator against a GPU. Skipped without one.
#include <cstdio>

#include "tests/kernels/variants.h"

namespace kiln::test {
namespace {

std::vector<double> result_on(Rig rig, const std::string& schedule, bool random) {
  Array a = rig.input(bf16, {600, 840});
  Array b = rig.input(bf16, {840, 296}, {.dense = 0});
  if (random) {
    a = Array::random(bf16, {600, 840}, 1, rig.device);
    b = Array::random(bf16, {296, 840}, 2, rig.device).transposed();
  }
  const Guarded c = rig.output(fp32, {600, 296});
  plain_gemm().with(schedule + " sms=4")(a, b, c);
  return c.download().values();
}

TEST_CASE("the simulator and the GPU agree: in every bit on integers, and within 1e-3 on sums near 30") {
  if (!on_gpu()) {
    std::puts("skipped: there is no GPU");
    std::exit(77);
  }
  const Rig real(default_device());
  std::vector<std::string> schedules;
  for (const std::string& variant : variants(real)) {
    const std::vector<std::string> sized = sized_schedules(real, variant);
    for (std::size_t i = schedules.size() % 3; i < sized.size(); i += 3) schedules.push_back(sized[i]);
  }
  check_in_parallel(2 * schedules.size(), [&](std::size_t index) -> std::string {
    const std::string& schedule = schedules[index / 2];
    const bool random = index % 2 == 1;
    const std::vector<double> measured = result_on(real, schedule, random);
    const std::vector<double> simulated = result_on(Rig(real.target), schedule, random);
    for (std::size_t i = 0; i < measured.size(); ++i) {
      if (std::abs(measured[i] - simulated[i]) <= (random ? 1e-3 : 0)) continue;
      return fmt::format("{}: element {} is {} on the GPU and {} in the simulator", schedule, i, measured[i],
                         simulated[i]);
    }
    return "";
  });
}

}  // namespace
}  // namespace kiln::test
