#include "compiler/graph/writer.h"

#include <algorithm>
#include <cmath>

#include "compiler/jit/former.h"

namespace kiln::graph {
namespace {

Tile power(const Tile& base, const Tile& exponent, DType dtype) {
  if (is_float(dtype)) {
    Tile real = inline_cuda("powf($0, $1)", fp32, {cast(base, fp32), cast(exponent, fp32)});
    if (is_float(exponent.dtype())) return real;
    // Past 2^24, fp32 has only even integers.
    return where((exponent & 1) != 0, inline_cuda("copysignf($0, $1)", fp32, {real, cast(base, fp32)}), real);
  }
  const Tile whole = inline_cuda(
      "[](unsigned long long x, long long n) { unsigned long long y = n >= 0 || x == 1 || x == -1ull; "
      "for (n = llabs(n); n > 0; n >>= 1, x *= x) y *= n & 1 ? x : 1; return (long long)y; }($0, $1)",
      int64, {cast(base, int64), cast(exponent, int64)});
  if (!is_float(exponent.dtype())) return whole;
  return where(floor(exponent) == exponent, whole, cast(power(base, exponent, fp32), int64));
}

}  // namespace

Tile compute(const Step& step, const std::vector<Tile>& arguments) {
  const Tile& a = arguments.front();
  const Tile& b = arguments.back();
  const bool real = is_float(step.dtype);
  switch (step.function) {
    case Function::sum:
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::product:
    case Function::multiply: return a * b;
    case Function::divide: return real && former::is_wanted() ? former::quotient(a, b) : a / b;
    case Function::remainder:
      return real ? inline_cuda("fmodf($0, $1)", fp32, {cast(a, fp32), cast(b, fp32)}) : a % b;
    case Function::smallest:
    case Function::minimum: return min(a, b);
    case Function::largest:
    case Function::maximum: return max(a, b);
    case Function::power: return power(a, b, step.dtype);
    case Function::bit_and: return a & b;
    case Function::bit_or: return a | b;
    case Function::bit_xor: return a ^ b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::equal: return a == b;
    case Function::where: return where(a, arguments[1], b);
    case Function::cast: return a;
    case Function::negate: return -a;
    case Function::abs: return abs(a);
    case Function::floor: return floor(a);
    case Function::round: return inline_cuda("rintf($0)", fp32, {cast(a, fp32)});
    case Function::exp: return exp(a);
    case Function::log: return log(a);
    case Function::sqrt: return inline_cuda("sqrtf($0)", fp32, {cast(a, fp32)});
    case Function::sin: return sin(a);
    case Function::cos: return cos(a);
    case Function::tanh: return tanh(a);
    case Function::erf: return erf(a);
    case Function::sigmoid: return sigmoid(a);
  }
  throw InternalError("a graph holds an unknown function");
}

Tile spread(std::span<const Axis> axes, const kiln::Operand& value, DType dtype) {
  if (axes.empty()) return cast(value, dtype);
  return axes.size() == 1 ? full({axes[0]}, value, dtype) : full({axes[0], axes[1]}, value, dtype);
}

Tile identity(Function reduction, DType dtype, std::span<const Axis> axes) {
  const long double value = identity_of(reduction, wide(dtype));
  if (std::isinf(value)) return spread(axes, static_cast<double>(value), fp32);
  return spread(axes, static_cast<std::int64_t>(value), wide(dtype));
}

Tile Terms::operator[](int term) {
  if (const auto found = known_.find(term); found != known_.end()) return found->second;
  if (term < inputs_) return known_.emplace(term, load_(term)).first->second;
  const Step& step = chain_[term - inputs_];
  std::vector<Tile> arguments;
  arguments.reserve(step.arguments.size());
  for (const int argument : step.arguments) arguments.push_back((*this)[argument]);
  return known_.emplace(term, cast(compute(step, arguments), step.dtype)).first->second;
}

Indices Writer::indices(int parameter, const Indices& at) const {
  Indices own;
  for (const int dimension : recipe.parameters[parameter].dimensions) own.push_back(at[dimension]);
  return own;
}

Tile Writer::load(int parameter, const Indices& at, const Indices& own) const {
  if (recipe.parameters[parameter].is_one && !former::is_wanted()) return cast(Tile(1.0), fp32);
  if (recipe.parameters[parameter].access == Access::scalar) return Scalar(position(parameter));
  Indices all = indices(parameter, at);
  for (const kiln::Operand& index : own) all.push_back(index);
  return element(input(parameter), all);
}

void Writer::store(const Indices& at, const Tile& value) const {
  element(Out(position(operands)), indices(operands, at)) = value;
}

Terms Writer::terms(const Indices& at) const {
  return {recipe.chain, operands, [this, &at](int i) { return load(i, at); }};
}

Terms Writer::epilogue(const Indices& at) const {
  return {recipe.chain, operands - recipe.own + recipe.parts,
          [this, &at](int i) { return load(i + recipe.own - recipe.parts, at); }};
}

void Writer::finish(const Indices& at, const Tile& value) const {
  Terms known = epilogue(at);
  known.set(0, value);
  store(at, known.result());
}

Tile Writer::size(int dimension) const {
  if (recipe.form == Recipe::Form::copy) return Scalar(position(operands + 1 - recipe.rank + dimension));
  for (int i = operands;; --i) {
    const std::vector<int>& own = recipe.parameters[i].dimensions;
    if (const auto found = std::ranges::find(own, dimension); found != own.end())
      return input(i).size(static_cast<int>(found - own.begin()));
  }
}

Indices Writer::unflattened(const Axis& flat, int count) const {
  Indices at;
  for (int d = 0; d < count; ++d) {
    Tile index = flat;
    for (int later = count - 1; later > d; --later) index = index / size(later);
    at.emplace_back(d == 0 ? index : index % size(d));
  }
  return at;
}

void Writer::over(int rank, int tiled, const Body& body) const {
  const int outer = std::max(rank - tiled, 0);
  const auto visit = [&](const Axis* group, const std::vector<Axis>& axes) {
    Indices at = group ? unflattened(*group, outer) : Indices();
    for (const Axis& axis : axes) at.push_back(axis);
    body(at, axes);
  };
  Tile groups = size(0);
  for (int d = 1; d < outer; ++d) groups *= size(d);
  if (rank == 1) {
    for (const auto n : tiles(size(0))) visit(nullptr, {n});
  } else if (outer == 0) {
    for (const auto [m, n] : tiles(size(0), size(1))) visit(nullptr, {m, n});
  } else if (tiled == 1) {
    for (const auto [g, n] : tiles(each(groups), size(outer))) visit(&g, {n});
  } else {
    for (const auto [g, m, n] : tiles(each(groups), size(outer), size(outer + 1))) visit(&g, {m, n});
  }
}

}  // namespace kiln::graph
