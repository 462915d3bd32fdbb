// What each thing takes of shared memory, tensor memory and registers. The planner adds these up, and the
// passes allocate by them.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "compiler/layout/layout.h"
#include "compiler/layout/store_box.h"

namespace kiln::compiler {

inline constexpr int tma_alignment = 16;
inline constexpr int tma_rank = 5;
/// The elements of a TMA box along one dimension, at most.
inline constexpr int largest_box = 256;

/// Whether a tile has a load for each of its `runs` of neighbours that share an element. Beside an MMA, the
/// choice between them mostly follows from the register alone.
inline bool loads_each_run(int length, int runs, bool is_vector, bool beside_mma) {
  return runs >= 2 && (beside_mma ? length >= 16 && runs <= 8 : is_vector && length >= 64 && runs == 2);
}

/// A row of a ring's buffer has 16 bytes at least. So long is a tile whose neighbours share their elements.
inline int shortest_fetch(int sharers, int element_bytes) {
  return sharers * std::max(16 / element_bytes, 1);
}
inline constexpr int deepest_fetch = 512;

/// A buffer starts at a whole period of the widest swizzle.
inline double buffer_bytes(double bytes) { return std::ceil(bytes / 1024) * 1024; }

/// Whether TMA can end a box at any row. It then loads single rows, each to a multiple of 128 bytes.
inline bool can_cut_rows(int row_bytes) { return row_bytes % 128 == 0; }

/// A full and an empty mbarrier for each slot.
inline int barrier_bytes(int slots) { return 16 * slots; }

/// A mailbox starts with its barrier.
inline constexpr int mailbox_header_bytes = 16;

/// For the stores of a team that go out by TMA, or else through shifted rows.
inline int staging_bytes(int warps, bool by_tma) {
  return warps * (by_tma ? StoreBox::buffers * StoreBox::max_bytes : StoreBox::staged_bytes);
}

/// The room of a row of `size` elements, when a tile passes through the scratch memory row-major. Rows are
/// padded, so that the eight which a warp's fragments cover start in different banks.
inline int scratch_pitch(int size, double tile_elements, int element_bytes) {
  return size + (size < tile_elements && size * element_bytes % 64 == 0 ? 16 / element_bytes : 0);
}

inline double scratch_bytes(double tile_elements, int last_size, int element_bytes) {
  return tile_elements / last_size * scratch_pitch(last_size, tile_elements, element_bytes) * element_bytes;
}

/// A run of memory keeps its place within 16 bytes as it passes through the scratch memory.
inline double flat_bytes(double tile_bytes) { return tile_bytes + 32; }

/// Tensor memory has 128 lanes, so taller accumulators lie side by side.
inline int accumulator_columns(int rows, int columns) { return rows / 128 * columns; }

/// For this many bytes of scales: four columns for each 512, and room by 32 at a time.
inline int scale_columns(int bytes) { return ((bytes / 128) + 31) / 32 * 32; }

/// The registers that each thread starts with when a CTA of this many warpgroups has its SM to itself.
inline int launch_registers(int warpgroups) { return std::min(512 / warpgroups / 8 * 8, 256); }

/// Whether warps whose threads each hold this many sums do without `setmaxnreg`, for which a CTA must take
/// all of its SM's registers.
inline bool keeps_launch_registers(int warps, int sums) { return warps <= 4 || (warps <= 8 && sums <= 32); }

/// Whether the registers of such a CTA also leave room for a second one.
inline bool can_share_sm(int warps, int sums) { return keeps_launch_registers(warps, sums) && sums <= 112; }

/// A thread's share of a wgmma that is added to a sum of its own. A larger one is made and added in parts.
inline constexpr int most_promoted_whole = 96;
/// If a warpgroup has one block of rows, parts of this many columns follow each other without a pause.
inline constexpr int streamed_columns = 64;
/// Its left operand then stays in registers, so it must be short and dense along k.
inline bool streams_parts(int rows, int columns, int depth_bytes) {
  return rows == 64 && columns % streamed_columns == 0 && depth_bytes <= 128;
}

/// What a warpgroup keeps beside `warps` that compute. One thread that issues TMA loads or MMAs needs few,
/// and more if it is `busy` with the pieces of a split or with several MMAs. Threads that copy need their
/// addresses.
inline int serving_registers(int warps, bool copies, bool busy) {
  if (copies) return warps > 8 ? 56 : 88;
  if (busy) return 56;
  return warps > 8 ? 32 : 40;
}

/// Beside threads whose MMAs have more results than this, one that only counts tiles and issues their loads
/// keeps the least that `setmaxnreg` allows. The planner does not count on that.
inline constexpr int crowded_sums = 208;
inline constexpr int fewest_registers = 24;

/// What `setmaxnreg` can give the threads that compute, when the other warpgroups keep `others`.
inline int computing_registers(int warps, std::span<const int> others) {
  const int computing = warps / warpgroup_warps;
  const int groups = computing + static_cast<int>(others.size());
  int pool = launch_registers(groups) * groups;
  for (const int kept : others) pool -= kept;
  return std::min(pool / computing / 8 * 8, 248);
}

}  // namespace kiln::compiler
