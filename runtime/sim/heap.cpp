#include "runtime/sim/heap.h"

#include <new>

namespace kiln::sim {
namespace {

constexpr u64 max_in_use = u64{8} << 20;
constexpr u64 max_ever_used = u64{1} << 30;
/// Lies after each block, so that a small overrun reaches no other.
constexpr u64 guard_bytes = 32;

}  // namespace

u64 Heap::allocate(u64 bytes) {
  if (bytes > max_in_use - in_use_) return 0;
  ever_used_ += bytes + guard_bytes;
  if (ever_used_ > max_ever_used) throw std::bad_alloc();
  in_use_ += bytes;
  const auto address =
      std::bit_cast<u64>(storage_.emplace_back(std::make_unique<std::byte[]>(bytes + guard_bytes)).get());
  blocks_[address] = bytes;
  return address;
}

bool Heap::release(u64 address) {
  const auto block = blocks_.extract(address);
  if (block) in_use_ -= block.mapped();
  return !block.empty();
}

bool Heap::holds(u64 address, u64 bytes) const {
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return false;
  const auto [begin, size] = *std::prev(after);
  return bytes <= size && address - begin <= size - bytes;
}

}  // namespace kiln::sim
