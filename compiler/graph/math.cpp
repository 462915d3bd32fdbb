// The builder's operations that compute: their type rules, and those that are made of others.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/graph/builder.h"
#include "compiler/graph/constant.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

Value pointwise(const Call& call, Function function, DType dtype, const std::vector<Value>& operands) {
  Node node{Kind::pointwise, dtype};
  Step& step = node.chain.emplace_back(Step{function, dtype});
  for (const Value& operand : operands) {
    const auto shape = broadcast_shape(node.shape, operand.shape());
    if (!shape)
      call->refuse("the shapes [{}] and [{}] do not broadcast", fmt::join(node.shape, ","),
                   fmt::join(operand.shape(), ","));
    node.shape = *shape;
    step.arguments.push_back(static_cast<int>(step.arguments.size()));
  }
  return call->add(std::move(node), operands);
}

std::array<Value, 2> alike(const Call& call, const Operand& left, const Operand& right) {
  const Value a = call->value_of(left, &right);
  const Value b = call->value_of(right, &left);
  if (a.dtype() != b.dtype())
    call->refuse("the types differ: {} and {}; cast one of them", type_of(a), type_of(b));
  return {a, b};
}

Value binary(Function function, const Operand& left, const Operand& right) {
  const Call call(name_of(function), {&left, &right});
  const auto [a, b] = alike(call, left, right);
  if (function >= Function::bit_and && function <= Function::bit_xor && is_float(a.dtype()))
    call->refuse("it needs integers or booleans, not {}", type_of(a));
  if (function <= Function::remainder && a.dtype() == boolean)
    call->refuse("it needs numbers, not {}", type_of(a));
  return pointwise(call, function, function >= Function::less ? boolean : a.dtype(), {a, b});
}

Value unary(Function function, const Operand& operand) {
  const Call call(name_of(function), {&operand});
  const Value x = call->value_of(operand);
  if (x.dtype() == boolean) call->refuse("it needs numbers, not {}", type_of(x));
  if (function >= Function::floor && !is_float(x.dtype()))
    call->refuse("it needs floats, not {}", type_of(x));
  return pointwise(call, function, x.dtype(), {x});
}

Value reduce(Function function, std::string_view what, const Operand& operand, const Shape& axes) {
  const Call call(what, {&operand});
  Value x = call->value_of(operand);
  Node node{Kind::reduce, x.dtype(), x.shape(), {}, {{function, x.dtype(), {0}}}};
  for (const std::int64_t given : axes) {
    const std::int64_t axis = call->resolve(given, node.shape.size());
    if (std::exchange(node.shape[axis], 1) != 1) node.numbers.push_back(axis);
  }
  if (node.numbers.empty()) return x;
  if (count_of(x.shape()) == 0) return call->filled(x.dtype(), node.shape, identity_of(function, x.dtype()));
  std::ranges::sort(node.numbers);
  return call->add(std::move(node), {&x, 1});
}

}  // namespace

Value widened(const Value& x) { return is_float(x.dtype()) && size_of(x.dtype()) < 4 ? cast(x, fp32) : x; }

Value operator+(const Operand& a, const Operand& b) { return binary(Function::add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary(Function::subtract, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary(Function::multiply, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary(Function::divide, a, b); }
Value operator%(const Operand& a, const Operand& b) { return binary(Function::remainder, a, b); }
Value operator&(const Operand& a, const Operand& b) { return binary(Function::bit_and, a, b); }
Value operator|(const Operand& a, const Operand& b) { return binary(Function::bit_or, a, b); }
Value operator^(const Operand& a, const Operand& b) { return binary(Function::bit_xor, a, b); }
Value operator<(const Operand& a, const Operand& b) { return binary(Function::less, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return binary(Function::less_equal, a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value equal(const Operand& a, const Operand& b) { return binary(Function::equal, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(Function::maximum, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary(Function::minimum, a, b); }

Value operator-(const Operand& x) { return unary(Function::negate, x); }
Value abs(const Operand& x) { return unary(Function::abs, x); }
Value floor(const Operand& x) { return unary(Function::floor, x); }
Value round(const Operand& x) { return unary(Function::round, x); }
Value exp(const Operand& x) { return unary(Function::exp, x); }
Value log(const Operand& x) { return unary(Function::log, x); }
Value sqrt(const Operand& x) { return unary(Function::sqrt, x); }
Value sin(const Operand& x) { return unary(Function::sin, x); }
Value cos(const Operand& x) { return unary(Function::cos, x); }
Value tanh(const Operand& x) { return unary(Function::tanh, x); }
Value erf(const Operand& x) { return unary(Function::erf, x); }
Value sigmoid(const Operand& x) { return unary(Function::sigmoid, x); }
Value relu(const Operand& x) { return maximum(x, 0); }
Value silu(const Operand& x) { return x * sigmoid(x); }

Value gelu(const Operand& operand) {
  const Call call("gelu", {&operand});
  const Value x = call->value_of(operand);
  const Value wide = widened(x);
  const Value gate = erf(wide * (1 / std::numbers::sqrt2)) + 1;
  return cast(wide * 0.5 * gate, x.dtype());
}

Value operator!(const Operand& x) {
  const Call call("not", {&x});
  return cast(x, boolean) ^ true;
}

Value pow(const Operand& base, const Operand& exponent) {
  const Call call("pow", {&base, &exponent});
  const Value x = call->value_of(base, &exponent);
  const Value y = call->value_of(exponent, &base);
  if (x.dtype() == boolean) call->refuse("it needs numbers, not {}", type_of(x));
  // Exporters write a square, and the cube in GELU, as powers.
  const ConstantPointer known = Builder::node_of(y).constant;
  if (known && count_of(y.shape()) == 1 && y.rank() <= x.rank()) {
    call->trail().read(known);
    const Number power = known->value().values()[0];
    if (power == 1) return x;
    if (power == 2) return x * x;
    if (power == 3) {
      const Value wide = widened(x);
      return cast(wide * wide * wide, x.dtype());
    }
  }
  return pointwise(call, Function::power, x.dtype(), {x, y});
}

Value where(const Operand& condition, const Operand& yes, const Operand& no) {
  const Call call("where", {&condition, &yes, &no});
  const Value test = call->value_of(condition);
  if (test.dtype() != boolean) call->refuse("the condition must be bool, not {}", type_of(test));
  const auto [a, b] = alike(call, yes, no);
  return pointwise(call, Function::where, a.dtype(), {test, a, b});
}

Value cast(const Operand& operand, DType dtype) {
  const Call call("cast", {&operand});
  const Value x = call->value_of(operand);
  return x.dtype() == dtype ? x : pointwise(call, Function::cast, dtype, {x});
}

Value matmul(const Operand& a, const Operand& b) {
  const Call call("matmul", {&a, &b});
  return matmul_as(call->value_of(a, &b).dtype(), a, b);
}

Value matmul_as(DType dtype, const Operand& left, const Operand& right) {
  const Call call("matmul", {&left, &right});
  const auto [a, b] = alike(call, left, right);
  if (size_of(a.dtype()) == 1) call->refuse("it needs floats, int32 or int64, not {}", type_of(a));
  if (a.rank() == 0 || b.rank() == 0)
    call->refuse("a scalar is no matrix: {} and {}", type_of(a), type_of(b));
  if (a.size(-1) != b.size(b.rank() == 1 ? -1 : -2))
    call->refuse("the inner sizes differ: {} and {}", type_of(a), type_of(b));
  if (b.rank() == 1) return squeeze(matmul_as(dtype, a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul_as(dtype, unsqueeze(a, {0}), b), {-2});
  const Shape rows = a.shape();
  const Shape columns = b.shape();
  auto shape = broadcast_shape({rows.begin(), rows.end() - 2}, {columns.begin(), columns.end() - 2});
  if (!shape) call->refuse("the leading sizes do not broadcast: {} and {}", type_of(a), type_of(b));
  shape->insert(shape->end(), {a.size(-2), b.size(-1)});
  if (a.size(-1) == 0) return call->filled(dtype, *shape, 0);
  return call->add({Kind::dot, dtype, *shape}, std::array{a, b});
}

Value reduce_sum(const Operand& x, const Shape& axes) { return reduce(Function::sum, "reduce_sum", x, axes); }
Value reduce_max(const Operand& x, const Shape& axes) {
  return reduce(Function::largest, "reduce_max", x, axes);
}
Value reduce_min(const Operand& x, const Shape& axes) {
  return reduce(Function::smallest, "reduce_min", x, axes);
}
Value reduce_product(const Operand& x, const Shape& axes) {
  return reduce(Function::product, "reduce_product", x, axes);
}

Value reduce_mean(const Operand& operand, const Shape& axes) {
  const Call call("reduce_mean", {&operand});
  const Value x = call->value_of(operand);
  const Value total = reduce_sum(is_float(x.dtype()) ? widened(x) : cast(x, int64), axes);
  const std::int64_t count = count_of(x.shape()) / std::max<std::int64_t>(count_of(total.shape()), 1);
  return cast(total / count, x.dtype());
}

Value softmax(const Operand& operand, int axis) {
  const Call call("softmax", {&operand});
  const Value x = call->value_of(operand);
  const Value wide = widened(x);
  const Value powers = exp(wide - reduce_max(wide, {axis}));
  return cast(powers / reduce_sum(powers, {axis}), x.dtype());
}

Value layer_norm(const Operand& operand, const Operand& scale, const Operand& bias, double epsilon,
                 int axis) {
  const Call call("layer_norm", {&operand, &scale, &bias});
  const Value x = call->value_of(operand);
  const std::int64_t first = call->resolve(axis, x.rank());
  const Shape axes = range(first, x.rank());
  const Value wide = widened(x);
  const Value centred = wide - reduce_mean(wide, axes);
  return cast(centred * (1 / sqrt(reduce_mean(centred * centred, axes) + epsilon)), x.dtype()) * scale + bias;
}

}  // namespace kiln::graph
