#include "compiler/layout/store_box.h"

namespace kiln::compiler {
namespace {

struct Run {
  int elements = 1;
  int registers = 1;
};

/// The runs from coordinate 0 that involve all of a warp's lanes along this axis and no other warp.
std::vector<Run> runs_of_one_warp(const AxisLayout& axis) {
  std::vector<Run> runs{{}};
  bool past_warps = false;
  for (const Digit& digit : axis.digits) {
    const Run below = runs.back();
    if (digit.in_warps()) {
      past_warps = true;
    } else if (digit.in_lanes()) {
      if (past_warps) return {};
      runs = {{below.elements * digit.size, below.registers}};
    } else if (!past_warps) {
      for (int part = 2; part <= digit.size; ++part) {
        if (digit.size % part == 0) runs.push_back({below.elements * part, below.registers * part});
      }
    }
  }
  return runs;
}

}  // namespace

std::optional<StoreBox> store_box(const AxisLayout& rows, const AxisLayout& columns, int element_bytes) {
  std::optional<StoreBox> best;
  // Long rows come first, since they make whole cache lines.
  for (const Run& across : runs_of_one_warp(columns)) {
    for (const Run& down : runs_of_one_warp(rows)) {
      const SharedLayout staging = SharedLayout::of(down.elements, across.elements, element_bytes);
      const bool one_panel = staging.swizzle_bytes >= 16 && staging.panel_columns() == staging.columns;
      if (one_panel && down.elements % 8 == 0 && staging.bytes() <= StoreBox::max_bytes) {
        best = StoreBox{staging, down.registers, across.registers};
      }
    }
  }
  return best;
}

std::optional<StoreBox> staged_box(const AxisLayout& rows, const AxisLayout& columns, int element_bytes) {
  std::optional<StoreBox> best;
  for (const Run& across : runs_of_one_warp(columns)) {
    for (const Run& down : runs_of_one_warp(rows)) {
      const SharedLayout staging{down.elements, across.elements, element_bytes, 16,
                                 SharedLayout::Arrangement::shifted};
      if (staging.row_bytes() % 16 == 0 && staging.bytes() <= StoreBox::staged_bytes &&
          across.registers % std::min(columns.vector(), 16 / element_bytes) == 0) {
        best = StoreBox{staging, down.registers, across.registers};
      }
    }
  }
  return best;
}

}  // namespace kiln::compiler
