// The gathers that TMA can make a page at a time, such as `kv(table(n / 64), n % 64, d)`.
#pragma once

#include "compiler/analysis/access.h"

namespace kiln::compiler {

/// Within a page, one index rises by one from row to row and the others stay the same. Rows that follow each
/// other up to a limit that only the device knows are a single page.
struct Pages {
  StringAttr axis;             ///< Of the rows.
  unsigned dimension = 0;      ///< Whose index rises.
  int length = 0;              ///< 0 for a single page.
  SmallVector<Value> starts;   ///< Of the ranges that are divided by it.
  SmallVector<Value> indices;  ///< Without the mask.
  tile::MapOp mask;            ///< `range < extent`, if the rows from there on read zeros.
  bool is_cut = false;         ///< By that mask, or by the limit of `dimension`.

  static std::optional<Pages> of(const TensorAccess& access);

  /// How many of a tile's `size` rows always lie in one page; 0 if they are too few for a box.
  [[nodiscard]] int rows_in(int size) const;
};

}  // namespace kiln::compiler
