#include <fmt/core.h>

#include <algorithm>

#include "tools/kiln/kernel_options.h"

namespace kiln::cli {
namespace {

struct TuneCommandOptions : KernelOptions {
  TuneOptions tuner;
  std::uint64_t candidates = tuner.candidates;
};

Status tune(TuneCommandOptions& options) {
  const Problem problem = options.problem();
  const std::shared_ptr<Device> device = options.device(false);
  const Kernel kernel = options.kernel(problem).on(device);
  options.tuner.candidates = options.candidates;
  // Without a GPU nothing runs, so even a large problem needs no memory.
  const Operands operands = device->info().simulated ? Operands{.arguments = problem.layout()}
                                                     : problem.allocate(device, options.seed);
  const Tuning tuning = kernel.tune(options.tuner, operands.arguments);
  fmt::print("{}\n{}", problem.str(), tuning.str());
  return std::ranges::any_of(tuning.rows, &Tuning::Row::wrong) ? Status::failed : Status::success;
}

}  // namespace

void define_tune(Command& command) {
  const auto options = std::make_shared<TuneCommandOptions>();
  options->declare(command);
  command.option("--space", options->tuner.space,
                 "Schedules to try instead of the model's, such as \"stages=3|4\"");
  command.option("--candidates", options->candidates, "How many of the model's schedules to try");
  command.flag("--exhaustive", options->tuner.exhaustive, "Try every legal schedule");
  command.flag("--allow-cublas", options->tuner.allow_cublas, "Let cuBLAS be chosen where it is the fastest");
  command.action([options] { return tune(*options); });
}

}  // namespace kiln::cli
