// What the plans of one model share: its kernels and its packed weights.
#pragma once

#include <mutex>

#include "compiler/graph/draft.h"
#include "compiler/graph/evaluate.h"

namespace kiln::graph {

class Library {
 public:
  explicit Library(Options given) : options(std::move(given)) {}

  /// The kernel of one launch, with its number among this library's.
  std::pair<Kernel, int> kernel(const Draft& draft, std::size_t launch);
  /// A constant's packed copy on the device, which lives as long as a plan holds it.
  std::shared_ptr<void> weight(const Buffer& buffer);

  const Options options;

 private:
  [[nodiscard]] Kernel adopted(const Kernel& kernel) const;

  std::mutex mutex_;
  std::map<std::string, std::pair<Kernel, int>> kernels_;
  std::map<std::string, std::weak_ptr<void>> weights_;
};

/// Buffers with one key have the same bytes.
std::string key_of(const Buffer& constant);
HostTensor packed(const Buffer& constant);

/// `bases` has each buffer's start.
std::vector<Argument> arguments_of(const Binding& binding, std::span<void* const> bases);
/// Starts that are aligned as the real ones, but not valid.
std::vector<void*> pretended_bases(const Layout& layout);

/// Calls `compile` for each number below `kernel_numbers.size()`, on all cores. Those of one kernel take
/// turns, so that a later one can keep the schedule of an earlier.
void compile_all(std::span<const int> kernel_numbers, const std::function<void(std::size_t)>& compile);

}  // namespace kiln::graph
