// A matrix of weights that was made by dequantizing. A product loads the small numbers, and scales them
// itself.
#pragma once

#include "compiler/graph/listing.h"

namespace kiln::graph {

/// An element is `(stored - zero) * scale`, rounded to the matrix's type.
struct Levels {
  ConstantPointer stored;  ///< A byte for each element.
  ConstantPointer scale;   ///< One for each block.
  ConstantPointer zero;    ///< The same. If null, every block has `offset`.
  int offset = 0;
  Shape block;  ///< Its size along both axes.
  int bits = 8;

  /// The same with a block for each coordinate of `axis`, unless that takes more scales than a list of them.
  [[nodiscard]] std::optional<Levels> unblocked(std::int64_t axis) const;
  /// `stored`, with 8 / `bits` rows in each byte.
  [[nodiscard]] ConstantPointer packed() const;
};

/// Those of what `node` makes of these constants, if it only turns, joins or rounds matrices that have some.
std::optional<Levels> levels_after(const Node& node, std::span<const ConstantPointer> operands);

/// Each byte along the last axis as its fields.
ConstantPointer unpacked(const ConstantPointer& bytes, int bits);

}  // namespace kiln::graph
