// Checks a call's arguments, gives it its workspace, and makes its launches.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/loaded_kernel.h"

namespace kiln {

/// One program, loaded on one device. May be called from several threads at once.
class Launcher {
 public:
  /// The first steps may have binaries of their own.
  Launcher(std::shared_ptr<Device> device, const Binary& binary, LaunchDescription description,
           Interface interface, std::span<const Binary> first_steps = {});
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  /// Throws `UserError` if `arguments`, which have passed `Interface::check`, break a requirement or overlap.
  void check(std::span<const Argument> arguments) const;
  /// The part of `check` that needs no pointers.
  void check_sizes(std::span<const Argument> arguments) const;

  /// `arguments` have passed `check`, or are copies of such. Allocates nothing unless the workspace must
  /// grow. The launch is not dependent if one that may still be running writes an `unchanging` argument.
  void launch(std::span<const Argument> arguments, Workspace& workspace) const;

  /// What `launch` takes from a supplied workspace.
  [[nodiscard]] std::size_t workspace_bytes(std::span<const Argument> arguments) const;

  [[nodiscard]] WorkspacePool& pool() const { return *pool_; }

 private:
  /// Whether it is one launch on the caller's arguments alone.
  [[nodiscard]] bool is_plain() const { return description_.steps.empty() && description_.scratch.empty(); }
  void check_overlap(std::span<const Argument> arguments) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<WorkspacePool> pool_;
  LaunchDescription description_;
  Interface interface_;                ///< With the scratch tensors and the loops' counts.
  std::vector<LoadedKernel> kernels_;  ///< One for each step, or else one.
};

}  // namespace kiln
