#include <algorithm>
#include <array>

#include "kiln/error.h"
#include "kiln/launch_description.h"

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

std::int64_t combine(Op op, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  bool overflow = false;
  switch (op) {
    case Op::add: overflow = __builtin_add_overflow(left, right, &result); break;
    case Op::subtract: overflow = __builtin_sub_overflow(left, right, &result); break;
    case Op::multiply: overflow = __builtin_mul_overflow(left, right, &result); break;
    case Op::divide:
      if (right == -1) return combine(Op::subtract, 0, left);
      return right == 0 ? 0 : left / right;
    case Op::remainder: return right == 0 || right == -1 ? 0 : left % right;
    case Op::minimum: return std::min(left, right);
    default: return std::max(left, right);
  }
  if (overflow)
    throw UserError("the arguments are too large: a number computed from them does not fit in 64 bits");
  return result;
}

}  // namespace

std::int64_t Formula::evaluate(std::span<const Argument> arguments, int resident) const {
  if (steps.empty()) return 0;
  std::array<std::int64_t, 128> stack;
  std::size_t depth = 0;
  for (const Step& step : steps) {
    if (step.op <= Op::resident) {
      if (depth == stack.size()) throw InternalError("a launch formula is nested too deeply");
      stack[depth++] = leaf(step, arguments, resident);
    } else {
      if (depth < 2) throw InternalError("a launch formula lacks an operand");
      --depth;
      stack[depth - 1] = combine(step.op, stack[depth - 1], stack[depth]);
    }
  }
  if (depth != 1) throw InternalError("a launch formula leaves more than one value");
  return stack[0];
}

}  // namespace kiln
