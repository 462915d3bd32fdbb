// The register layouts that each kind of MMA instruction dictates.
#pragma once

#include <cstdint>

#include "compiler/layout/layout.h"

namespace kiln::compiler {

/// `fma` is for fp32 operands, which tensor cores would round.
enum class MmaKind : std::uint8_t { fma, sync, wgmma, tcgen05 };

/// How a team's warps share an accumulator: `rows * columns` is the number of warps.
struct WarpGrid {
  int rows = 1;
  int columns = 1;
};

struct MmaTile {
  MmaKind kind = MmaKind::sync;
  int m = 0;
  int n = 0;
  int warps = 0;
  bool whole_rows = false;  ///< Prefer that a warp holds whole rows: they are reduced, or feed another MMA.
};

/// Nothing if the instruction cannot cover the tile with these warps.
std::optional<WarpGrid> arrange_warps(const MmaTile& tile);

Layout accumulator_layout(MmaKind kind, const AxisSize& m, const AxisSize& n, WarpGrid grid);

/// The left operand of `mma.sync` or wgmma, for an accumulator whose rows are laid out as `rows`.
Layout left_operand_layout(const AxisLayout& rows, const AxisSize& k, int element_bytes);

/// For a copy that reads along `mn` and writes along `k`. A warp takes 4 x 8 elements, so that it reads whole
/// sectors and writes to each bank once.
Layout transposing_layout(const AxisSize& k, const AxisSize& mn, int warps);

/// Whether warps whose threads each hold this many sums do without `setmaxnreg`, for which a CTA must take
/// all of its SM's registers.
inline bool keeps_launch_registers(int warps, int sums) { return warps <= 4 || (warps <= 8 && sums <= 32); }

/// Whether the registers of such a CTA also leave room for a second one.
inline bool can_share_sm(int warps, int sums) { return keeps_launch_registers(warps, sums) && sums <= 112; }

/// What the warp that issues loads keeps beside `warps` that compute. It needs more to find its pieces.
inline int issuing_registers(int warps, bool splits) {
  if (splits) return 56;
  return warps > 8 ? 32 : 40;
}

}  // namespace kiln::compiler
