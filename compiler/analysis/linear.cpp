#include "compiler/analysis/linear.h"

#include <numeric>

#include "compiler/analysis/access.h"
#include "compiler/analysis/quotients.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

constexpr int longest_step = 4;
constexpr std::int64_t largest = 1 << 20;
constexpr int deepest = 10;

}  // namespace

Linear::Linear(Value index) {
  if (const auto quotient = quotient_of(index); quotient && quotient->divisor > 1) {
    axis = quotient->axis;
    step = terms_[quotient->start] = 1;
    share = quotient->divisor;
    is_known_ = known_not_negative(quotient->start);
    return;
  }
  is_known_ = element_of(index.getType()).isInteger(32) && add(index, 1, 0) && std::abs(constant) < largest &&
              (!axis || (step > 0 && step <= longest_step));
}

bool Linear::is_parallel_to(const Linear& other) const {
  return axis == other.axis && step == other.step && share == other.share && terms_ == other.terms_ &&
         (axis || constant == other.constant);
}

bool Linear::is_shifted_by(Value scalar) const {
  return is_known_ && axis && share == 1 && std::abs(terms_.lookup(scalar)) == 1;
}

int Linear::divisor() const {
  std::int64_t all = 1024;
  for (const auto& [scalar, factor] : terms_) all = std::gcd(all, factor * known_divisor(scalar));
  return static_cast<int>(all);
}

bool Linear::add(Value value, std::int64_t factor, int depth) {
  if (std::abs(factor) > largest) return false;
  if (const auto number = constant_of(value)) {
    constant += factor * *number;
    return true;
  }
  Operation* op = depth < deepest ? value.getDefiningOp() : nullptr;
  const auto operand = [&](int i, std::int64_t by) { return add(op->getOperand(i), factor * by, depth + 1); };
  if (llvm::isa_and_present<arith::AddIOp, arith::SubIOp>(op))
    return operand(0, 1) && operand(1, isa<arith::AddIOp>(op) ? 1 : -1);
  if (!is_tile(value)) {
    terms_[value] += factor;
    return true;
  }
  if (llvm::isa_and_present<tile::RangeOp>(op) && (!axis || axis == range_axis(value))) {
    axis = range_axis(value);
    step += factor;
    return add(start_of(value), factor, depth + 1);
  }
  auto map = llvm::dyn_cast_if_present<tile::MapOp>(op);
  if (!map) return false;
  switch (map.getFunction()) {
    case MathFunction::add: return operand(0, 1) && operand(1, 1);
    case MathFunction::subtract: return operand(0, 1) && operand(1, -1);
    case MathFunction::multiply:
      if (const auto by = constant_of(map.getInputs()[0])) return operand(1, *by);
      if (const auto by = constant_of(map.getInputs()[1])) return operand(0, *by);
      return false;
    default: return false;
  }
}

}  // namespace kiln::compiler
