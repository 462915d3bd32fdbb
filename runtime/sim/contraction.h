// ptxas may contract a `mul` and an `add` or `sub` that name no rounding into one fma.
#pragma once

#include <functional>
#include <map>

#include "runtime/sim/program.h"

namespace kiln::sim {

/// An instruction that makes a product which may be contracted, passes one on, or adds to one.
struct Term {
  enum Kind : std::uint8_t { product, copy, negation, sum, difference };
  Kind kind = copy;
  Type type;
  bool flush = false;
  Row result = 0;
  std::array<Row, 2> sources{};
  std::function<u64(u64 a, u64 b, u64 c)> fused;  ///< Of a sum or a difference: `a * b + c`, rounded once.
};

/// Contracts the pairs that the program's seed chooses among `terms`, which are keyed by pc.
void contract(Program& program, const std::map<u32, Term>& terms);

}  // namespace kiln::sim
