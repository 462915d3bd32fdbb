// The parts of `kiln check`, which holds what a device computes against what it should.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln::cli {

/// Gives what is wrong, or nothing. An `Error` that it throws counts as wrong too.
using Verdict = std::function<std::string()>;

struct Trial {
  std::string name;
  Verdict run;
  /// Compiles what `run` launches. All trials do this first, on all cores, since they run one at a time.
  std::vector<std::function<void()>> preparations;
};

struct Checkup {
  std::shared_ptr<Device> device;
  std::uint64_t seed = 0;
  std::uint64_t samples = 0;  ///< How many to draw wherever a part draws.

  /// The simulator gets small problems, and a GPU gets some that fill it.
  [[nodiscard]] bool is_small() const { return device->info().simulated; }
  [[nodiscard]] Kernel placed(const Kernel& kernel) const { return kernel.with_records("").on(device); }
};

/// Each stock kernel under a sample of its listed schedules.
std::vector<Trial> schedule_trials(const Checkup& checkup);
/// Each function against its documented error, and softmax and attention on extreme scores.
std::vector<Trial> number_trials(const Checkup& checkup);
/// Random kernels on extreme values, bit for bit.
std::vector<Trial> program_trials(const Checkup& checkup);
/// Streams that come and go, and launches that overlap. None in the simulator, which runs each launch at
/// once.
std::vector<Trial> stream_trials(const Checkup& checkup);

/// fp32 values of every magnitude and either sign, mixed with zeros, subnormals, the largest floats,
/// infinities, NaN and small whole numbers.
std::vector<double> extreme_values(std::size_t count, std::uint64_t seed);

}  // namespace kiln::cli
