#include "tests/sim/gemms.h"

namespace kiln::test {
namespace {

std::uint32_t tiles(int size, std::uint32_t tile) { return (size + tile - 1) / tile; }

}  // namespace

const Binary& compile_gemm(Gemm gemm, const std::string& broken) {
  const std::string step = "BREAK=" + broken;
  if (gemm == Gemm::ampere) return kernel_file("ampere_gemm.cu", "sm_80", {step});
  if (gemm == Gemm::hopper) return kernel_file("hopper_gemm.cu", "sm_90a", {step});
  return kernel_file("blackwell_gemm.cu", "sm_100a", {step, gemm == Gemm::blackwell ? "CTAS=1" : "CTAS=2"});
}

void launch_gemm(Device& device, Gemm gemm, const GemmProblem& problem, const std::string& broken) {
  Arguments arguments = problem.arguments();
  LaunchShape shape;
  if (gemm == Gemm::ampere) {
    arguments.add(problem.a.data()).add(problem.b.data()).add(problem.c.data());
    shape = {.grid = {tiles(problem.n, 64), tiles(problem.m, 64), 1}, .block = {128, 1, 1}};
  } else if (gemm == Gemm::hopper) {
    arguments.add(problem.map('a', 128, 64, 128))
        .add(problem.map('b', 32, 64, 128))
        .add(problem.map('c', 16, 64, 0));
    const auto sms = static_cast<std::uint32_t>(device.info().sms);
    shape = {
        .grid = {sms / 2 * 2, 1, 1}, .block = {384, 1, 1}, .cluster = {2, 1, 1}, .shared_bytes = 105 * 1024};
  } else {
    const std::uint32_t ctas = gemm == Gemm::blackwell ? 1 : 2;
    arguments.add(problem.map('a', 128, 64, 128))
        .add(problem.map('b', ctas == 1 ? 128 : 64, 64, 128))
        .add(problem.c.data());
    shape = {.grid = {tiles(problem.m, 128 * ctas) * tiles(problem.n, 128) * ctas, 1, 1},
             .block = {192, 1, 1},
             .cluster = {ctas, 1, 1},
             .shared_bytes = 96 * 1024};
  }
  arguments.add(problem.m).add(problem.n).add(problem.k).launch(device, compile_gemm(gemm, broken), shape);
}

}  // namespace kiln::test
