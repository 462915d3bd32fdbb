// What Kiln costs the host.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "compiler/jit/cache.h"
#include "compiler/jit/host_compiler.h"
#include "kiln/source_file.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/stopwatch.h"
#include "runtime/text.h"
#include "tools/kiln/bench.h"
#include "tools/kiln/problem.h"

namespace kiln::cli {
namespace {

constexpr const char* large_gemm = "4096x4096x4096";

/// The most memory that this process has held. Unlike `getrusage`, this does not count its parent's.
double peak_megabytes() {
  const std::string status = read_file("/proc/self/status");
  const std::vector<std::string_view> all = words(status);
  const auto label = std::ranges::find(all, "VmHWM:");
  return all.end() - label < 2 ? 0 : parse_real(label[1]).value_or(0) * 1024 / 1e6;
}

/// Points this process and its children at an empty cache, for as long as it lives.
class EmptyCache {
 public:
  EmptyCache() {
    if (!mkdtemp(folder_.data())) throw UserError(fmt::format("cannot make the folder {}", folder_));
    setenv("KILN_CACHE_DIR", folder_.c_str(), 1);
    cache::forget();
  }
  ~EmptyCache() {
    setenv("KILN_CACHE_DIR", before_.c_str(), 1);
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }
  EmptyCache(const EmptyCache&) = delete;
  EmptyCache& operator=(const EmptyCache&) = delete;

 private:
  std::string before_ = environment("KILN_CACHE_DIR");
  std::string folder_ = std::filesystem::temp_directory_path() / "kiln-latency-XXXXXX";
};

std::string startup_of_new_process() {
  // The path goes through the environment, so that the shell takes it as it is.
  setenv("KILN_PROGRAM", std::filesystem::read_symlink("/proc/self/exe").c_str(), 1);
  std::FILE* pipe = popen("\"$KILN_PROGRAM\" bench startup", "r");  // NOLINT(bugprone-command-processor)
  if (!pipe) throw UserError("cannot start another process");
  std::string line(1024, '\0');
  line.resize(std::fread(line.data(), 1, line.size(), pipe));
  if (pclose(pipe) != 0) throw UserError("'kiln bench startup' failed");
  return std::string(trimmed(line));
}

/// Batches are short enough that the driver's queue never fills.
std::string measure_launch(const std::shared_ptr<Device>& device) {
  constexpr int batches = 21;
  constexpr int launches = 200;
  const Problem problem("gemm", "256x256x256");
  const Operands operands = problem.allocate(device, 0);
  const Kernel kernel = problem.kernel().with_records("");
  std::vector<double> samples;
  for (int batch = 0; batch < batches; ++batch) {
    const Stopwatch watch;
    for (int i = 0; i < launches; ++i) kernel(operands.arguments);
    samples.push_back(watch.seconds() * 1e6 / launches);
    device->synchronize(nullptr);
  }
  std::ranges::sort(samples);
  return fmt::format("host time of a launch with {} tensor maps: {:.2f} us",
                     kernel.compile(target_of(device->info()), operands.arguments).launch.tensor_maps.size(),
                     samples[batches / 2]);
}

std::string measure_tuning(const std::shared_ptr<Device>& device) {
  const EmptyCache empty;
  const Problem problem("gemm", large_gemm);
  const Operands operands = problem.allocate(device, 0);
  const Tuning tuning = problem.kernel().with_records("").tune(operands.arguments);
  return fmt::format("tuning gemm {} from an empty cache: {:.2f} s for {} rows", large_gemm, tuning.seconds,
                     tuning.rows.size());
}

std::string measure_source_file() {
  const EmptyCache empty;
  const std::string path = cache::directory() / "linear.cpp";
  write_file(path, R"(#include <kiln/kiln.h>
using namespace kiln;
void linear(In a, In b, In bias, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = silu(acc + bias(n));
  }
})");
  std::array<double, 2> seconds{};
  try {
    for (double& time : seconds) {
      const Stopwatch watch;
      load_source_file(path);
      time = watch.seconds();
    }
  } catch (const UserError& error) {
    return fmt::format("a user's .cpp file was not measured: {}", split(error.what(), "\n").front());
  }
  return fmt::format(
      "a user's .cpp file with {}: {:.2f} s to compile and load, and {:.2f} s once it is known",
      detail::host_compiler(), seconds[0], seconds[1]);
}

}  // namespace

std::string measure_startup() {
  const std::shared_ptr<Device>& device = default_device();  // Starting the driver is not Kiln's cost.
  const double memory_before = peak_megabytes();
  const Stopwatch watch;
  const Problem problem("gemm", large_gemm);
  problem.kernel().on(device).schedule(problem.layout());
  const double total = watch.seconds();
  const Statistics s = problem.kernel().statistics();
  return fmt::format(
      "{:.1f} ms to load (trace {:.1f}, plan {:.1f}, passes {:.1f}, NVRTC {:.1f}, cache {:.1f}, {} {:.1f}); "
      "peak memory {:.0f} MB, of which {:.0f} before",
      total * 1e3, s.traces.seconds * 1e3, s.plans.seconds * 1e3, s.lowerings.seconds * 1e3,
      s.compiles.seconds * 1e3, s.cache_hits.seconds * 1e3, device->info().simulated ? "simulator" : "driver",
      s.loads.seconds * 1e3, peak_megabytes(), memory_before);
}

std::vector<std::string> measure_latency() {
  std::vector<std::string> lines;
  {
    const EmptyCache empty;
    for (const char* state : {"empty", "warm"})
      lines.push_back(fmt::format("gemm {}, {} cache: {}", large_gemm, state, startup_of_new_process()));
  }
  lines.push_back(measure_source_file());
  const std::shared_ptr<Device>& device = default_device();
  if (device->info().simulated) {
    lines.emplace_back("launching and tuning need a GPU, and were not measured");
  } else {
    lines.push_back(measure_launch(device));
    lines.push_back(measure_tuning(device));
  }
  return lines;
}

}  // namespace kiln::cli
