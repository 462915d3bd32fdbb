#include "compiler/layout/fragments.h"

#include <numeric>

namespace kiln::compiler {
namespace {

bool covers(const MmaTile& tile, WarpGrid grid) {
  if (tile.n % grid.columns != 0) return false;
  const int columns = tile.n / grid.columns;
  switch (tile.kind) {
    case MmaKind::fma: return tile.m % (4 * grid.rows) == 0 && columns % 8 == 0;
    case MmaKind::sync: return tile.m % (16 * grid.rows) == 0 && columns % 8 == 0;
    case MmaKind::wgmma:
      // An operand that is contiguous along n can only be cut between its 128-byte panels.
      return grid.rows % warpgroup_warps == 0 && tile.m % (16 * grid.rows) == 0 && columns <= 256 &&
             columns % (grid.columns > 1 && tile.in_panels ? 64 : 8) == 0;
    case MmaKind::tcgen05:
      return grid.rows % warpgroup_warps == 0 && tile.m % (warp_size * grid.rows) == 0 && tile.n <= 256 &&
             tile.n % 16 == 0 && columns % 8 == 0;
  }
  return false;
}

}  // namespace

std::optional<WarpGrid> arrange_warps(const MmaTile& tile) {
  // A warp that loads its own fragments reads least when its share is square.
  const bool square = !tile.whole_rows && (tile.kind == MmaKind::sync || tile.kind == MmaKind::fma);
  const auto perimeter = [&](WarpGrid grid) { return (tile.m / grid.rows) + (tile.n / grid.columns); };
  std::optional<WarpGrid> best;
  for (int rows = tile.warps; rows >= 1; --rows) {
    const WarpGrid grid{rows, tile.warps / rows};
    if (tile.warps % rows != 0 || !covers(tile, grid)) continue;
    if (!best || (square && perimeter(grid) < perimeter(*best))) best = grid;
  }
  return best;
}

Layout accumulator_layout(MmaKind kind, const AxisSize& m, const AxisSize& n, WarpGrid grid,
                          std::array<bool, 2> dense) {
  const int rows = m.size / grid.rows;
  const int columns = n.size / grid.columns;
  const Digit row_warps{grid.rows, warp_size};
  const Digit column_warps{grid.columns, warp_size * grid.rows};
  const Digit warps_of_group{warpgroup_warps, warp_size};
  const Digit groups{grid.rows / warpgroup_warps, warp_size * warpgroup_warps};
  const AxisLayout column_pairs{n.axis, {{2}, {4, 1}, {columns / 8}, column_warps}};
  switch (kind) {
    case MmaKind::fma: {
      const int down = dense[0] ? std::gcd(rows / 4, 4) : 1;
      const int across = dense[1] ? std::gcd(columns / 8, 4) : 1;
      return Layout({{m.axis, {{down}, {4, 8}, {rows / 4 / down}, row_warps}},
                     {n.axis, {{across}, {8, 1}, {columns / 8 / across}, column_warps}}});
    }
    case MmaKind::sync: return Layout({{m.axis, {{8, 4}, {rows / 8}, row_warps}}, column_pairs});
    case MmaKind::wgmma:
      return Layout({{m.axis, {{8, 4}, {2}, warps_of_group, {rows / 16}, groups}}, column_pairs});
    case MmaKind::tcgen05:
      // Thread t of warp w reads lane 32 * (w % 4) + t of tensor memory, which holds that row.
      return Layout({{m.axis, {{warp_size, 1}, warps_of_group, {rows / warp_size}, groups}},
                     {n.axis, {{columns}, column_warps}}});
  }
  return {};
}

Layout left_operand_layout(const AxisLayout& rows, const AxisSize& k, int element_bytes) {
  const int per_word = 4 / element_bytes;
  return Layout({rows, {k.axis, {{per_word}, {4, 1}, {k.size / per_word / 4}}}});
}

Layout transposing_layout(const AxisSize& k, const AxisSize& mn, int warps) {
  const int across = std::gcd(mn.size, 8);
  const int beside = across < 8 ? 1 : std::gcd(mn.size / 8, warps);
  const int below = std::gcd(k.size / 4, warps / beside);
  return Layout({{k.axis, {{4, 8}, {below, warp_size * beside}, {k.size / 4 / below}}},
                 {mn.axis, {{across, 1}, {beside, warp_size}, {mn.size / across / beside}}}});
}

}  // namespace kiln::compiler
