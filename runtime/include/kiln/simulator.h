#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kiln/device.h"

namespace kiln {

/// What the loads or the stores of one line cost in one kind of memory.
struct Traffic {
  std::string line;  ///< The user's FILE:LINE, or else the line of the CUDA or the PTX.
  std::string instruction;
  bool shared = false;
  std::uint64_t requests = 0;  ///< One for each warp that ran the instruction.
  std::uint64_t cost = 0;   ///< Passes over the banks of shared memory, or 32-byte sectors of global memory.
  std::uint64_t least = 0;  ///< What the same bytes would cost if they lay ideally.

  /// A sentence, which names a bank conflict or an uncoalesced access if there is one.
  [[nodiscard]] std::string str() const;
};

struct SimulatorOptions {
  DeviceInfo device{
      .name = "simulated H100", .major = 9, .minor = 0, .sms = 132, .shared_bytes_per_cta = 232448};
  /// 0 completes asynchronous work as late as the rules allow; any other value draws an interleaving.
  std::uint64_t seed = 0;
  /// Warp instructions that one cluster may execute. `KILN_SIM_MAX_STEPS` overrides it.
  std::uint64_t max_steps = 100'000'000;
  /// Threads in one launch. `KILN_SIM_MAX_THREADS` overrides it.
  std::uint64_t max_threads = std::uint64_t{1} << 26;
  /// False skips the checks that track ordering. Bad addresses, bad descriptors and deadlocks still throw.
  bool checks = true;
  /// For PTX from other compilers: fences that published kernels are known to omit draw only a warning.
  bool foreign = false;
  /// Receives each warning once per launch. Empty sends them to standard error.
  std::function<void(const std::string&)> warn;
  /// Receives what the kernel prints. Empty sends it to standard output.
  std::function<void(const std::string&)> print;
  /// If set, receives each launch's traffic, with the most wasteful first.
  std::function<void(const std::vector<Traffic>&)> traffic;
  /// If not 0, at most this many clusters are resident at once, as beside other work. Grids are still sized
  /// for the whole device.
  int resident = 0;
};

/// A device that interprets PTX on the host. Loading throws `UserError` for PTX that it cannot run, and a
/// launch throws `HazardError` at the first fault it finds.
std::shared_ptr<Device> make_simulator(const SimulatorOptions& options = {});

}  // namespace kiln
