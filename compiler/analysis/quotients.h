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

/// Whether its indices are other than one quotient for each axis.
bool is_gather(tile::LoadOp load);

/// Whether the threads that compute need `load` itself, and make no address of it that others need.
bool feeds_math(tile::LoadOp load);

/// Whether a load that feeds math can come through a ring, as an MMA's operands do. Beside an MMA it usually
/// does.
bool is_fetchable(tile::LoadOp load);
bool is_beside_mma(tile::LoadOp load);
/// The same for a load outside all loops that meets an MMA's result, as a bias or a residual does.
bool is_preloadable(tile::LoadOp load);

/// Whether an MMA takes it as the scales of an operand.
bool is_scales(tile::LoadOp load);

}  // namespace kiln::compiler
