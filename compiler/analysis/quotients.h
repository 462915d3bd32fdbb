// Loads such as `w(k / 2, n)`, in which runs of neighbours along an axis share an element.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// An index that is a range, or a range divided by a power of two.
struct Quotient {
  StringAttr axis;
  Value start;  ///< Of the range.
  int divisor = 1;
};

std::optional<Quotient> quotient_of(Value index);

/// The divisor of the one index of `load` that runs along `axis`; 1 if there is none, or several.
int divisor_along(tile::LoadOp load, StringRef axis);

/// Whether a load that feeds math should come through a ring, as the operands of its loop's MMA do.
bool is_worth_fetching(tile::LoadOp load);

/// Whether an MMA takes it as the scales of an operand.
bool is_scales(tile::LoadOp load);

}  // namespace kiln::compiler
