// Whole pipelines of three generations: each is exact, and each way of breaking it is reported.
#include <algorithm>

#include "tests/catch.h"
#include "tests/sim/gemms.h"

namespace kiln::test {
namespace {

SimulatorOptions small_device(std::uint64_t seed, int sms = 2) {
  SimulatorOptions options{.seed = seed};
  options.device.sms = sms;
  return options;
}

std::string report_of(Gemm gemm, const std::string& broken, const SimulatorOptions& options) {
  const auto device = make_simulator(options);
  const GemmProblem problem(*device, bf16, 200, 520, 264);
  return thrown<HazardError>([&] { launch_gemm(*device, gemm, problem, broken); });
}

struct Breakage {
  Gemm gemm;
  std::string step;
  std::vector<std::string> symptoms;  ///< Which shows first depends on the interleaving.
};

TEST_CASE("a correct pipeline is exact and draws no report, under any seed") {
  const Gemm gemm = GENERATE(Gemm::ampere, Gemm::hopper, Gemm::blackwell, Gemm::blackwell_pair);
  const std::uint64_t seed = GENERATE(0, 1, 2, 3);
  CAPTURE(gemm, seed);
  const auto device = make_simulator(small_device(seed, seed < 2 ? 2 : 4));
  const GemmProblem problem(*device, bf16, 300, 396, 264);
  launch_gemm(*device, gemm, problem);
  CHECK(problem.wrong_elements() == 0);
}

TEST_CASE("each broken step of a pipeline is reported as what it is") {
  const std::string shared_race = "race in shared memory";
  const std::string unfinished_read = "does not wait for an asynchronous read";
  const std::string unfinished_write = "does not wait for an asynchronous write";
  const std::string unwritten = "read of unwritten shared memory";
  const std::vector<Breakage> breakages = {
      {Gemm::ampere, "copy_wait", {unfinished_write, unwritten}},
      {Gemm::ampere, "barrier", {unfinished_write, unwritten}},
      {Gemm::ampere, "reuse_barrier", {shared_race}},
      {Gemm::hopper, "cluster_start", {"after its initialization", "no mbarrier has been initialized"}},
      {Gemm::hopper, "empty_wait", {shared_race, "mbarrier misuse"}},
      {Gemm::hopper, "expected_bytes", {"too few bytes were expected", "deadlock"}},
      {Gemm::hopper, "full_wait", {unfinished_write, unwritten}},
      {Gemm::hopper, "phase", {unfinished_write, unwritten}},
      {Gemm::hopper, "wgmma_fence", {"missing wgmma fence"}},
      {Gemm::hopper, "early_release", {unfinished_read}},
      {Gemm::hopper, "last_wait", {"accumulator in flight"}},
      {Gemm::hopper, "store_wait", {unfinished_read}},
      {Gemm::hopper, "proxy_fence", {"missing proxy fence"}},
      {Gemm::hopper, "warp_sync", {"is not ordered after another thread's write"}},
      {Gemm::hopper, "last_store_wait", {"early exit"}},
      {Gemm::hopper, "cluster_end", {"early exit"}},
      {Gemm::hopper, "registers", {"oversubscribed register pool"}},
      {Gemm::hopper, "reserved_bit", {"reserved bit 46"}},
      {Gemm::blackwell, "empty_wait", {shared_race, "mbarrier misuse"}},
      {Gemm::blackwell, "drained_wait", {"race in tensor memory", "missing tcgen05 fence"}},
      {Gemm::blackwell, "mma_fence", {"no `tcgen05.fence::after_thread_sync`"}},
      {Gemm::blackwell, "commit_wait", {"race in tensor memory", "read of unwritten tensor memory"}},
      {Gemm::blackwell, "epilogue_fence", {"no `tcgen05.fence::after_thread_sync`"}},
      {Gemm::blackwell, "load_wait", {unfinished_read}},
      {Gemm::blackwell, "release_fence", {"no `tcgen05.fence::before_thread_sync`"}},
      {Gemm::blackwell, "lanes", {"may touch only lanes"}},
      {Gemm::blackwell, "first_step", {"read of unwritten tensor memory"}},
      {Gemm::blackwell, "columns", {"has not allocated all of columns 128 to 255"}},
      {Gemm::blackwell, "response_fence", {"missing proxy fence"}},
      {Gemm::blackwell, "stop", {"after it has seen a request fail"}},
      {Gemm::blackwell, "deallocation", {"tensor-memory leak"}},
      {Gemm::blackwell, "version", {"its version in bits 46-48 is 0"}},
      {Gemm::blackwell_pair, "shape", {"M is 96"}},
      {Gemm::blackwell_pair, "drained_wait", {"race in tensor memory", "missing tcgen05 fence"}},
      {Gemm::blackwell_pair, "last_sync", {"race in tensor memory", "early exit", "has not allocated"}}};
  for (const Breakage& breakage : breakages) {
    for (const std::uint64_t seed : {0, 5}) {
      const std::string report = report_of(breakage.gemm, breakage.step, small_device(seed));
      CAPTURE(breakage.step, seed, report);
      CHECK(
          std::ranges::any_of(breakage.symptoms, [&](const std::string& s) { return contains(report, s); }));
    }
  }
}

TEST_CASE("a report gives the role, the CUDA line and the user's line of both accesses") {
  const std::string report = report_of(Gemm::hopper, "early_release", small_device(0));
  CAPTURE(report);
  CHECK(report.starts_with("gemm.cpp:8: race in shared memory"));
  const std::size_t second = report.find("earlier read");
  for (const char* part : {"role producer", ": PTX(TMA_LOAD"}) CHECK(report.find(part) < second);
  for (const char* part : {"role consumer", "gemm.cpp:9", "CUDA line"})
    CHECK(contains(report.substr(second), part));
}

TEST_CASE("a deadlock's report names the line in the kernel, not in an inlined function") {
  const std::string report = report_of(Gemm::hopper, "registers", small_device(0));
  CAPTURE(report);
  CHECK(contains(report, "role producer: waiting for phase 0 of the mbarrier"));
  CHECK(contains(report, "wait(empty + 8 * slot"));
}

TEST_CASE("a seed gives the same interleaving each time, and other seeds give others") {
  const auto report = [](std::uint64_t seed) {
    const std::string text = report_of(Gemm::ampere, "reuse_barrier", small_device(seed));
    return text.substr(0, text.find("seed:"));
  };
  CHECK(report(7) == report(7));
  CHECK((report(7) != report(8) || report(7) != report(9)));
}

TEST_CASE("foreign PTX draws one warning for a missing tcgen05 fence, and still an error for a race") {
  std::vector<std::string> warnings;
  SimulatorOptions options = small_device(0);
  options.foreign = true;
  options.warn = [&](const std::string& text) { warnings.push_back(text); };
  CHECK(report_of(Gemm::blackwell, "epilogue_fence", options).empty());
  REQUIRE(warnings.size() == 1);
  CHECK(contains(warnings[0], "warning: missing tcgen05 fence"));
  CHECK(contains(report_of(Gemm::blackwell, "load_wait", options), "race in tensor memory"));
}

TEST_CASE("without checks a pipeline still computes its result, and a missing fence goes unreported") {
  SimulatorOptions options = small_device(0);
  options.checks = false;
  const auto device = make_simulator(options);
  const GemmProblem problem(*device, bf16, 200, 136, 264);
  launch_gemm(*device, Gemm::hopper, problem, "proxy_fence");
  CHECK(problem.wrong_elements() == 0);
}

}  // namespace
}  // namespace kiln::test
