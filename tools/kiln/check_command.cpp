// Runs the trials of `kiln check`, and reports those that fail.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>

#include "runtime/files.h"
#include "runtime/parallel.h"
#include "runtime/stopwatch.h"
#include "runtime/text.h"
#include "tools/kiln/check.h"
#include "tools/kiln/command.h"
#include "tools/kiln/kernel_options.h"

namespace kiln::cli {
namespace {

struct Part {
  std::string_view name;
  std::vector<Trial> (*trials)(const Checkup&);
};

constexpr std::array parts{Part{"numbers", number_trials}, Part{"programs", program_trials},
                           Part{"streams", stream_trials}, Part{"schedules", schedule_trials}};

constexpr std::chrono::seconds longest_trial(60);

void say(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

std::string fault_of(const Verdict& verdict) {
  try {
    return verdict();
  } catch (const Error& error) {
    return error.what();
  }
}

/// A kernel that hangs on a GPU cannot be stopped, so the process ends. The simulator reports deadlocks
/// itself.
std::string watched(const Trial& trial, const Checkup& checkup) {
  std::future<std::string> fault = std::async(std::launch::async, fault_of, trial.run);
  if (!checkup.is_small() && fault.wait_for(longest_trial) == std::future_status::timeout) {
    say(fmt::format("FAILED {}: it did not end in {} s", trial.name, longest_trial.count()));
    std::_Exit(static_cast<int>(Status::failed));
  }
  return fault.get();
}

void prepare(const std::vector<Trial>& trials) {
  std::vector<const std::function<void()>*> jobs;
  for (const Trial& trial : trials)
    for (const std::function<void()>& job : trial.preparations) jobs.push_back(&job);
  // What fails here fails again in its trial.
  parallel_for(jobs.size(), [&](std::size_t i) { fault_of([&] { return (*jobs[i])(), std::string(); }); });
}

struct CheckOptions : KernelOptions {
  std::vector<std::string> parts;
  std::uint64_t samples = 12;
  bool verbose = false;
};

std::vector<Part> chosen_parts(const std::vector<std::string>& names) {
  std::vector<Part> chosen;
  for (const std::string& name : names) {
    const auto* const part = std::ranges::find(parts, lower_case(name), &Part::name);
    if (part == parts.end()) {
      throw UserError(fmt::format("{} is not a part; they are numbers, programs, streams and schedules",
                                  in_quotes(name)));
    }
    chosen.push_back(*part);
  }
  return names.empty() ? std::vector(parts.begin(), parts.end()) : chosen;
}

Status run_checks(const CheckOptions& options) {
  constexpr std::uint64_t most_samples = 1000;
  if (options.samples == 0 || options.samples > most_samples)
    throw UserError(fmt::format("--samples takes a number from 1 to {}", most_samples));
  const std::vector<Part> chosen = chosen_parts(options.parts);
  const Checkup checkup{options.device(true), options.seed, options.samples};
  say(fmt::format("{}, {} SMs, seed {}", checkup.device->info().name, checkup.device->info().sms,
                  options.seed));
  int passed = 0;
  int failed = 0;
  for (const Part& part : chosen) {
    const Stopwatch watch;
    const std::vector<Trial> trials = part.trials(checkup);
    prepare(trials);
    const int before = failed;
    for (const Trial& trial : trials) {
      const std::string fault = watched(trial, checkup);
      ++(fault.empty() ? passed : failed);
      if (fault.empty() && options.verbose) say("ok     " + trial.name);
      if (fault.empty()) continue;
      say(fmt::format("FAILED {}: {}", trial.name, fault));
      if (!fault_of([&] { return checkup.device->synchronize(nullptr), std::string(); }).empty())
        throw HazardError("that fault has spoiled the context, so no further trial can run");
    }
    say(trials.empty() ? fmt::format("{}: skipped, since it needs a GPU", part.name)
                       : fmt::format("{}: {} of {} trials failed, in {:.0f} s", part.name, failed - before,
                                     trials.size(), watch.seconds()));
  }
  say(fmt::format("{} passed, {} failed", passed, failed));
  return failed == 0 ? Status::success : Status::failed;
}

}  // namespace

void define_check(Command& command) {
  const auto options = std::make_shared<CheckOptions>();
  options->device_kind = "gpu";
  command.option("PART", options->parts, "numbers, programs, streams or schedules; by default all");
  command.option("--samples", options->samples,
                 "How many schedules of each kind, and tens of random kernels");
  command.flag("--verbose", options->verbose, "Also list the trials that pass");
  options->declare_device(command);
  command.action([options] { return run_checks(*options); });
}

}  // namespace kiln::cli
