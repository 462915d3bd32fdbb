// Says what Kiln finds on this machine, and what to do about anything that it lacks.
#include <fmt/core.h>

#include "compiler/jit/cache.h"
#include "compiler/jit/host_compiler.h"
#include "compiler/jit/records.h"
#include "kiln/kiln.h"
#include "runtime/cuda/driver.h"
#include "runtime/shared_library.h"
#include "tools/kiln/command.h"

namespace kiln::cli {
namespace {

/// Prints what `examine` returns, or else its error and the advice.
bool report(std::string_view subject, std::string_view advice, const std::function<std::string()>& examine) {
  try {
    fmt::print("{:<10}{}\n", subject, examine());
    return true;
  } catch (const Error& error) {
    fmt::print("{:<10}PROBLEM: {}\n{:<10}{}\n", subject, error.what(), "", advice);
    return false;
  }
}

void report_gpus() {
  const bool has_driver = report(
      "driver",
      "Kernels run in the simulator. A GPU needs driver 580 or later; a container also needs --gpus.", [] {
        const int version = cuda::driver().version;
        return fmt::format("for CUDA {}.{}", version / 1000, version % 1000 / 10);
      });
  int count = 0;
  if (has_driver) cuda::driver().cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    report(fmt::format("GPU {}", ordinal),
           "Choose another GPU with CUDA_VISIBLE_DEVICES, or set KILN_DEVICE=sim.", [&] {
             const DeviceInfo& info = gpu(ordinal)->info();
             return fmt::format("{}, {} SMs, target {}", info.name, info.sms, name_of(target_of(info)));
           });
  }
}

std::string describe_cache() {
  const cache::Usage usage = cache::usage();
  if (!usage.fault.empty()) throw UserError(usage.fault);
  return fmt::format("{}: {} entries, {} of {} MiB", cache::directory().string(), usage.entries,
                     usage.bytes >> 20, usage.limit >> 20);
}

std::string describe_records() {
  const std::string path = detail::default_records_path();
  return path.empty() ? "none" : fmt::format("{}: {} records", path, detail::read_records(path).size());
}

std::string try_a_kernel() {
  const Array a = Array::integers(bf16, {64, 64}, 3, 1);
  const Array c(bf16, {64, 64});
  const Comparison result = stock("gemm").check(a, a.transposed(), c);
  if (!result) throw HazardError("a small GEMM is " + result.str());
  return "a small GEMM is right on " + c.device()->info().name;
}

Status examine() {
  fmt::print("{:<10}{}, from {}\n", "Kiln", KILN_VERSION, own_path().string());
  report_gpus();
  const bool has_nvrtc =
      report("NVRTC", "Run: pip install nvidia-cuda-nvrtc. Only kernels from 'kiln build' run without it.",
             nvrtc::describe);
  report("C++", "Only .cpp kernels on the command line and in Python need it.", detail::host_compiler);
  report("cache", "Each process will compile anew. Name a folder of your own in KILN_CACHE_DIR.",
         describe_cache);
  report("records", "Launches use the cost model. Mend the file, or name another in KILN_RECORDS.",
         describe_records);
  const bool works = has_nvrtc && report("test", "KILN_LOG=1 says more.", try_a_kernel);
  return works ? Status::success : Status::refused;
}

}  // namespace

void define_doctor(Command& command) { command.action(examine); }

}  // namespace kiln::cli
