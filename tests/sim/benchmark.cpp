// Times the simulator on square GEMMs, with every check on. Its arguments are the sizes.
#include <fmt/core.h>
#include <sys/resource.h>

#include <chrono>

#include "tests/sim/gemms.h"

namespace kiln::test {
namespace {

bool measure(Gemm gemm, std::string_view name, int size) {
  const auto device = make_simulator();
  const GemmProblem problem(*device, bf16, size, size, size);
  compile_gemm(gemm);
  const auto start = std::chrono::steady_clock::now();
  launch_gemm(*device, gemm, problem);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const bool exact = problem.wrong_elements() == 0;
  fmt::print("{:<14}{:>6}{:>10.3f}{:>10}  {}\n", name, size, elapsed.count(), usage.ru_maxrss / 1024,
             exact ? "exact" : "WRONG");
  return exact;
}

}  // namespace
}  // namespace kiln::test

int main(int argc, char** argv) try {
  using kiln::test::Gemm;
  std::vector<std::string> sizes(argv + 1, argv + argc);
  if (sizes.empty()) sizes = {"256", "512", "1024"};
  fmt::print("{:<14}{:>6}{:>10}{:>10}\n", "kernel", "size", "seconds", "peak MiB");
  bool exact = true;
  for (const std::string& size : sizes) {
    for (const auto& [gemm, name] : {std::pair{Gemm::hopper, "wgmma"},
                                     {Gemm::blackwell, "tcgen05"},
                                     {Gemm::blackwell_pair, "tcgen05 pair"},
                                     {Gemm::ampere, "mma.sync"}}) {
      exact &= kiln::test::measure(gemm, name, std::stoi(size));
    }
  }
  return exact ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
