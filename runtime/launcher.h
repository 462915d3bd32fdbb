// Checks a launch's arguments and turns them into kernel parameters.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kiln/device.h"
#include "kiln/launch_description.h"
#include "runtime/workspace.h"

namespace kiln {

inline constexpr int max_arguments = 64;

/// Indices are 32 bits wide on the device, and a tile may reach this far past the end.
inline constexpr std::int64_t max_size = (std::int64_t{1} << 31) - (1 << 16);

/// What the checks need to know of a kernel's parameters.
struct Interface {
  struct Parameter {
    std::string name;
    bool is_tensor = true;
    bool written = false;
  };
  std::string kernel;
  std::vector<Parameter> parameters;

  /// Throws `UserError` for arguments that no program could take: the wrong count or kind, a null or
  /// misaligned pointer, a negative or huge size or stride, or an output whose elements coincide. Allocates
  /// nothing.
  void check(std::span<const Argument> arguments) const;
};

/// The device, or the context's part of it, has no place for a cluster of this kernel.
class ClusterError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// One program, loaded on one device. May be called from several threads at once.
class Launcher {
 public:
  Launcher(std::shared_ptr<Device> device, const Binary& binary, LaunchDescription description,
           Interface interface);

  /// Throws `UserError` if `arguments`, which have passed `Interface::check`, break a requirement or overlap.
  void check(std::span<const Argument> arguments) const;

  /// `arguments` have passed `check`, or are copies of such. Allocates nothing unless the workspace must
  /// grow. The launch is not dependent if one that may still be running writes an `unchanging` argument.
  void launch(std::span<const Argument> arguments, Workspace& workspace) const;

  /// What `launch` takes from a supplied workspace.
  [[nodiscard]] std::size_t workspace_bytes(std::span<const Argument> arguments) const;

  [[nodiscard]] WorkspacePool& pool() const { return *pool_; }

 private:
  void check_requirements(std::span<const Argument> arguments) const;
  void check_overlap(std::span<const Argument> arguments) const;
  void encode(const TensorMapDescription& description, std::span<const Argument> arguments,
              TensorMap& map) const;
  [[nodiscard]] std::int32_t narrow(std::int64_t value, const char* what) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<WorkspacePool> pool_;
  std::unique_ptr<Function> function_;
  LaunchDescription description_;
  Interface interface_;
  LaunchShape shape_;
  int resident_ = 0;
};

}  // namespace kiln
