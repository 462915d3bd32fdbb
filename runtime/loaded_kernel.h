// One entry of a binary on one device: turns arguments into its grid and its kernel parameters.
#pragma once

#include <memory>
#include <span>

#include "kiln/device.h"
#include "kiln/launch_description.h"
#include "runtime/interface.h"
#include "runtime/workspace.h"

namespace kiln {

/// The device, or the context's part of it, has no place for a cluster of this kernel.
class ClusterError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Throws `UserError` for the first that `arguments` break.
void check_requirements(std::span<const Requirement> requirements, std::span<const Argument> arguments,
                        int resident = 0);

class LoadedKernel {
 public:
  /// The parts of a workspace that a split's pieces, or the workers of several phases, share.
  struct Shared {
    std::size_t partial_bytes = 0;
    std::size_t counter_bytes = 0;
    void* partials = nullptr;
    void* counters = nullptr;
  };

  /// All but `binary` must outlive this.
  LoadedKernel(Device& device, WorkspacePool& pool, const Binary& binary,
               const LaunchDescription& description, const Interface& interface);

  /// Throws `UserError` if `arguments` break a requirement.
  void check(std::span<const Argument> arguments) const;
  /// Throws the `UserError` that `launch` would, for a number that does not fit 32 bits.
  void check_numbers(std::span<const Argument> arguments) const;

  /// Makes the sizes of `shared` large enough for this launch.
  void measure(std::span<const Argument> arguments, Shared& shared) const;

  void launch(std::span<const Argument> arguments, const Workspace& workspace, const Shared& shared) const;

 private:
  void encode(const TensorMapDescription& description, std::span<const Argument> arguments,
              TensorMap& map) const;
  [[nodiscard]] std::int32_t narrow(std::int64_t value, const char* what) const;
  [[nodiscard]] std::int32_t grid(std::span<const Argument> arguments) const;

  Device* device_;
  WorkspacePool* pool_;
  const LaunchDescription& description_;
  const Interface& interface_;
  std::unique_ptr<Function> function_;
  LaunchShape shape_;
  int resident_ = 0;
};

}  // namespace kiln
