#pragma once

#include <cfenv>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

/// `function(a, b, c)` under the host's rounding mode, for fp64, which has no wider format to round from.
template <class Function>
double with_host_rounding(Rounding rounding, Function function, double a, double b, double c) {
  if (rounding == Rounding::nearest_even) return function(a, b, c);
  // Volatile values pin the arithmetic between the two changes of mode.
  const volatile double x = a;
  const volatile double y = b;
  const volatile double z = c;
  const int directed = rounding == Rounding::down ? FE_DOWNWARD : FE_UPWARD;
  std::fesetround(rounding == Rounding::zero ? FE_TOWARDZERO : directed);
  const volatile double result = function(x, y, z);
  std::fesetround(FE_TONEAREST);
  return result;
}

}  // namespace kiln::sim
