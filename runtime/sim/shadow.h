// Remembers, for each byte of a memory, the last write and the accesses since.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

class Access;

/// Who made an access, and when.
struct Stamp {
  enum Flag : std::uint8_t {
    write = 1,
    strong = 2,       ///< Atomic or volatile: two such accesses never race.
    async_proxy = 4,  ///< Made by TMA or a tensor core.
    queued = 8,       ///< Its slot is a queue of asynchronous work, not a thread.
    mma = 16,         ///< Made by a tcgen05 MMA.
    observes = 32,    ///< A strong read: what follows it also follows the strong writes that it saw.
  };
  u32 cluster = 0;
  u32 time = 0;  ///< 0 where there has been no access.
  u32 slot = 0;
  u32 lanes = 0;  ///< Bit i stands for `slot + i`, so one stamp serves a warp's broadcast read.
  u32 pc = 0;
  std::uint16_t thread =
      0;  ///< Within the cluster, for reports. Where lanes share the stamp, one of their warp.
  std::uint8_t flags = 0;

  [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
};

/// Sparse, and coarse where it can be: one cell covers 16 bytes until a narrower access splits it in four.
class Shadow {
 public:
  /// Has `access` check itself against each earlier access that conflicts with it, then records it.
  void record(u64 address, u64 bytes, Access& access);
  /// Makes these whole cells unwritten again.
  void forget(u64 address, u64 bytes);

 private:
  static constexpr u64 cell_bytes = 16;
  static constexpr u64 page_cells = 64;
  static constexpr u32 none = 0;

  struct Cell {
    Stamp write;
    u32 since = none;     ///< A list of the reads and strong writes after `write`, latest first.
    u32 quarters = none;  ///< Where the cell has been split.
  };
  struct Node {
    Stamp stamp;
    u32 next = none;
  };
  using Page = std::array<Cell, page_cells>;

  Cell& cell_at(u64 address);
  void visit(Cell& cell, u64 begin, u64 size, u64 from, u64 to, Access& access);
  void overwrite(Cell& cell, u64 address, Access& access);
  void append(Cell& cell, u64 address, Access& access);
  void split(Cell& cell);
  void clear(Cell& cell);
  u32 new_node(const Stamp& stamp, u32 next);

  std::unordered_map<u64, std::unique_ptr<Page>> pages_;
  std::array<std::pair<u64, Page*>, 64> recent_{};
  std::vector<Node> nodes_;  ///< Numbered from 1, like `quarters_`.
  u32 free_node_ = none;
  std::vector<std::unique_ptr<std::array<Cell, 4>>> quarters_;
  std::vector<u32> free_quarters_;
};

}  // namespace kiln::sim
