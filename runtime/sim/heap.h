// The memory behind a kernel's `malloc` and `free`.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

/// No address is used twice, so a use after `free` is out of bounds.
class Heap {
 public:
  /// 0 once the blocks in use would pass CUDA's default of 8 MiB.
  u64 allocate(u64 bytes);
  /// False unless a block in use starts there.
  bool release(u64 address);
  [[nodiscard]] bool holds(u64 address, u64 bytes) const;

 private:
  std::vector<std::unique_ptr<std::byte[]>> storage_;
  std::map<u64, u64> blocks_;  ///< The size of each that is in use.
  u64 in_use_ = 0;
  u64 ever_used_ = 0;
};

}  // namespace kiln::sim
