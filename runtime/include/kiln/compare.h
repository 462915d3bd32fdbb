// Holds a result against a float64 reference.
#pragma once

#include <functional>
#include <iosfwd>
#include <limits>
#include <string>

#include "kiln/array.h"

namespace kiln {

struct Comparison {
  std::int64_t count = 0;  ///< Elements in all.
  std::int64_t checked = 0;
  std::int64_t wrong = 0;
  double largest_error = 0;
  std::string first_wrong;  ///< Such as "(3, 7) is 1.5 and should be 2".

  /// True if no element was wrong.
  explicit operator bool() const { return wrong == 0; }
  [[nodiscard]] std::string str() const;
};

std::ostream& operator<<(std::ostream& out, const Comparison& comparison);

/// An element is right if it is within `tolerance * (|expected| + the root mean square of all expected, or of
/// its row's)`, or is the expected value rounded to its type. So a tolerance of 0 asks for exact results.
///
/// `expected` is called from several threads. If it takes longer than `seconds` in all, only an evenly spread
/// sample is checked, with the corners and with elements that are NaN, as unwritten ones of an `Array` are.
Comparison compare(const HostArray& actual, const std::function<double(const Coordinates&)>& expected,
                   double tolerance, double seconds = 2);

/// Whether two results of one computation agree in every element, by the same rule.
bool agree(const HostArray& a, const HostArray& b, double tolerance);

/// A tolerance that covers a few roundings to `type`, and not a lost block of a reduction.
double tolerance_of(DType type);

}  // namespace kiln
