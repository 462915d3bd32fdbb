// The caller's arguments, followed by the kernel's own: its scratch tensors, and the counts of the loops
// around its phases.
#pragma once

#include <array>
#include <span>

#include "kiln/launch_description.h"
#include "runtime/interface.h"

namespace kiln {

/// A scratch tensor for the arguments before it, with a pointer that is aligned but not valid. Throws
/// `UserError` for a bad size.
Tensor scratch_tensor(const LaunchDescription::Scratch& scratch, std::span<const Argument> arguments);

/// Allocates nothing.
class AllArguments {
 public:
  /// Each count starts at its loop's first value.
  AllArguments(const LaunchDescription& description, std::span<const Argument> given);

  [[nodiscard]] std::span<const Argument> view() const { return std::span(all_).first(size_); }
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// Gives the scratch tensors their pointers, into `scratch_bytes()` of memory.
  void place_scratch(void* memory);
  void set_count(const LaunchDescription::Loop& loop, std::int64_t count) {
    all_.at(loop.argument) = {.kind = Argument::Kind::integer, .integer = count};
  }

 private:
  std::array<Argument, max_arguments> all_;
  std::size_t given_;
  std::size_t size_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace kiln
