// An index as `step * coordinate + constant + the sum of factor * scalar`, or as `(coordinate + scalar) /
// share`.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

class Linear {
 public:
  explicit Linear(Value index);

  /// Whether the index has this form, and runs along no axis or rises along one by a short step.
  explicit operator bool() const { return is_known_; }
  /// Whether only a shift along their axis sets the two apart.
  [[nodiscard]] bool is_parallel_to(const Linear& other) const;
  /// Whether `scalar` moves it along its axis one by one.
  [[nodiscard]] bool is_shifted_by(Value scalar) const;
  /// A power of two that divides the scalars' sum.
  [[nodiscard]] int divisor() const;

  StringAttr axis;
  std::int64_t step = 0;
  std::int64_t constant = 0;
  int share = 1;

 private:
  bool add(Value value, std::int64_t factor, int depth);

  llvm::SmallDenseMap<Value, std::int64_t> terms_;
  bool is_known_ = false;
};

}  // namespace kiln::compiler
