// `repack=on`: inputs that no tensor map can describe are first copied to ones that it can.
#pragma once

#include <array>
#include <span>

#include "kiln/kernel.h"
#include "runtime/launcher.h"

namespace kiln::detail {

/// In elements, for rows that Kiln lays out itself.
std::int64_t aligned_pitch(std::int64_t length, DType dtype);

/// The arguments of the kernel that runs after the copies. Allocates nothing.
class Repacking {
 public:
  /// Until `copy` runs, each copy has a pointer that is aligned but not valid.
  Repacking(const Declaration& declaration, std::span<const Argument> originals);

  [[nodiscard]] std::span<const Argument> arguments() const {
    return std::span(repacked_).first(originals_.size());
  }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// -1 for an argument that stays.
  [[nodiscard]] int dense_of_copy(int argument) const { return dense_.at(argument); }

  /// Launches the copies.
  void copy(const std::shared_ptr<Device>& device, Workspace& workspace);

 private:
  std::span<const Argument> originals_;
  std::array<Argument, max_arguments> repacked_;
  std::array<int, max_arguments>
      dense_;  ///< The dense dimension of each copy; -1 for an argument that stays.
  std::size_t bytes_ = 0;
};

/// `to = from`, for tensors of one shape and of this rank, 2 or more, whose last dimension is the fastest.
const Kernel& copy_kernel(int rank);
void launch_copy(const std::shared_ptr<Device>& device, Stream stream, const Tensor& from, const Tensor& to);

}  // namespace kiln::detail
