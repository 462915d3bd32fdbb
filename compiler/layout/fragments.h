// The register layouts that each kind of MMA instruction dictates.
#pragma once

#include <array>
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
  bool in_panels = true;    ///< The right operand is contiguous along n.
};

/// Nothing if the instruction cannot cover the tile with these warps.
std::optional<WarpGrid> arrange_warps(const MmaTile& tile);

/// `dense` says of each operand whether it is contiguous along m or n. For `fma`, a thread then holds
/// neighbours along that axis, which it reads together.
Layout accumulator_layout(MmaKind kind, const AxisSize& m, const AxisSize& n, WarpGrid grid,
                          std::array<bool, 2> dense = {});

/// The left operand of `mma.sync` or wgmma, for an accumulator whose rows are laid out as `rows`.
Layout left_operand_layout(const AxisLayout& rows, const AxisSize& k, int element_bytes);

/// For a copy that reads along `mn` and writes along `k`. A warp takes 4 x 8 elements, so that it reads whole
/// sectors and writes to each bank once.
Layout transposing_layout(const AxisSize& k, const AxisSize& mn, int warps);

}  // namespace kiln::compiler
