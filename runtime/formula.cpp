#include <algorithm>
#include <array>

#include "kiln/error.h"
#include "kiln/launch_description.h"
#include "runtime/rules.h"

namespace kiln {
namespace {

using Op = Formula::Op;

std::int64_t leaf(const Formula::Step& step, std::span<const Argument> arguments, int resident) {
  if (step.op == Op::constant) return step.value;
  if (step.op == Op::resident) return resident;
  if (step.value < 0 || step.value >= std::ssize(arguments))
    throw InternalError("a launch formula names an argument that is not there");
  const Argument& argument = arguments[step.value];
  if (step.op == Op::integer) return argument.integer;
  if (step.dimension < 0 || step.dimension >= argument.tensor.rank)
    throw InternalError("a launch formula names a dimension that is not there");
  return (step.op == Op::size ? argument.tensor.sizes : argument.tensor.strides)[step.dimension];
}

}  // namespace

std::int64_t Formula::combine(Op op, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  bool overflow = false;
  switch (op) {
    case Op::add: overflow = __builtin_add_overflow(left, right, &result); break;
    case Op::subtract: overflow = __builtin_sub_overflow(left, right, &result); break;
    case Op::multiply: overflow = __builtin_mul_overflow(left, right, &result); break;
    case Op::divide: overflow = rules::divide_overflow(left, right, &result); break;
    case Op::remainder: return rules::modulo(left, right);
    case Op::minimum: return std::min(left, right);
    default: return std::max(left, right);
  }
  if (overflow)
    throw UserError("the arguments are too large: a number computed from them does not fit in 64 bits");
  return result;
}

std::int64_t Formula::evaluate(std::span<const Argument> arguments, int resident) const {
  if (steps.empty()) return 0;
  // Most of a launch's formulas are one size or stride.
  if (steps.size() == 1 && steps[0].op <= Op::resident) return leaf(steps[0], arguments, resident);
  // Each step's result, and then the stack. The usual formula needs no allocation.
  std::array<std::int64_t, 256> small;
  std::vector<std::int64_t> large(2 * steps.size() > small.size() ? 2 * steps.size() : 0);
  std::int64_t* const results = large.empty() ? small.data() : large.data();
  std::int64_t* const stack = results + steps.size();
  std::size_t depth = 0;
  for (std::ptrdiff_t i = 0; i < std::ssize(steps); ++i) {
    const Step& step = steps[i];
    if (step.op <= Op::resident) {
      results[i] = leaf(step, arguments, resident);
    } else if (step.op == Op::again) {
      if (step.value < 1 || step.value > i)
        throw InternalError("a launch formula names a step that is not there");
      results[i] = results[i - step.value];
    } else {
      if (depth < 2) throw InternalError("a launch formula lacks an operand");
      depth -= 2;
      results[i] = combine(step.op, stack[depth], stack[depth + 1]);
    }
    stack[depth++] = results[i];
  }
  if (depth != 1) throw InternalError("a launch formula leaves more than one value");
  return stack[0];
}

}  // namespace kiln
