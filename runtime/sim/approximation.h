// The error that the PTX ISA allows an approximate instruction.
#pragma once

#include <string_view>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

class Approximation {
 public:
  /// `name` is the opcode's first word, or `div.full`.
  Approximation(std::string_view name, FloatFormat format, u64 seed);

  /// A number of the format within the instruction's bound of `exact`, or `exact` itself. It depends only on
  /// the seed, the name, the format and the operands. An instruction with one operand passes 1 for `b`.
  [[nodiscard]] double operator()(double exact, double a, double b) const;

 private:
  using Bound = double (*)(double exact, double operand);

  Bound bound_;
  FloatFormat format_;
  bool within_one_;
  u64 salt_;
};

}  // namespace kiln::sim
