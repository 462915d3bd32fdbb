// Loads of one tensor whose indices differ by small constants, as a stencil's do. A thread loads the union of
// what they give it, its window, once and in aligned vectors.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct Stencil {
  /// One dimension of the tensor. Its shifts count from the first tap's index.
  struct Side {
    StringAttr axis;  ///< Null where the index is a scalar.
    int step = 0;     ///< By which the index rises along the axis.
    int least = 0;
    int most = 0;
    int offset = 0;   ///< The constant in the first tap's index.
    int divisor = 1;  ///< A power of two that divides the rest of that index, at the start of a tile.
    int share = 1;    ///< By which the index is then divided, so that as many neighbours share an element.

    [[nodiscard]] int span() const { return most - least; }
    /// Whether neighbours along the axis read some of the same elements.
    [[nodiscard]] bool overlaps() const { return axis && span() >= step; }
  };

  struct Tap {
    tile::LoadOp load;
    SmallVector<int> shifts;
  };

  SmallVector<Side> sides;
  SmallVector<Tap> taps;  ///< In the order of their block.

  /// Bytes that divide the address of each row along the dense dimension, but for the constants in its index.
  [[nodiscard]] int row_alignment() const;
};

/// A lone load counts if it is shifted or strided along its tensor's dense dimension, since only its window
/// then has vectors, or if neighbours share its elements. Beside an MMA, those go through `narrow-loads`.
std::vector<Stencil> stencils_in(tile::KernelOp kernel);

}  // namespace kiln::compiler
