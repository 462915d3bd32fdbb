// The options that `run`, `emit`, `tune` and `build` share.
#pragma once

#include "tools/kiln/command.h"
#include "tools/kiln/destinations.h"
#include "tools/kiln/problem.h"

namespace kiln::cli {

struct KernelOptions {
  std::string name;
  std::vector<std::string> settings;
  std::vector<std::string> inputs;
  std::vector<std::string> schedules;
  std::string target;
  std::string device_kind = "auto";
  std::string records;
  std::uint64_t seed = 0;

  void declare(Command& command);
  void declare_kernel(Command& command);
  /// The target, the device and the seed.
  void declare_device(Command& command);

  [[nodiscard]] Problem problem() const;

  /// Throws `UserError` if an output would replace the kernel's file, a header of it, or the records.
  void protect_from(const Paths& outputs) const;

  [[nodiscard]] Schedule schedule() const;

  /// The problem's kernel with the schedule and the records that were asked for.
  [[nodiscard]] Kernel kernel(const Problem& problem) const;

  /// The GPU, if it is allowed and is of the target; otherwise a simulator of the target. If `announce` is
  /// set, an unasked-for simulator is mentioned on standard error.
  [[nodiscard]] std::shared_ptr<Device> device(bool announce) const;
};

}  // namespace kiln::cli
