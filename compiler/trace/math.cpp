// Elementwise math, reductions and MMA: their type rules, and the messages when those are broken.
#include <fmt/format.h>

#include <numbers>

#include "compiler/analysis/quotients.h"
#include "compiler/trace/tracer.h"

namespace kiln {
namespace compiler {
namespace {

using Fn = MathFunction;

/// As `promoted`, but beside a uint32 a number such as 0x9e3779b9 is one too.
DType common_type(const Traced& a, const Traced& b) {
  const auto stays_unsigned = [](const Traced& word, const Traced& other) {
    return dtype_of(word) == uint32 && llvm::isUInt<32>(constant_of(other.value).value_or(-1));
  };
  return stays_unsigned(a, b) || stays_unsigned(b, a) ? uint32 : promoted(dtype_of(a), dtype_of(b));
}

/// Scalar integer math is `arith`, so that it folds and the host can repeat it.
Value scalar_arithmetic(Builder& builder, Fn function, ArrayRef<Traced> inputs) {
  const auto plain = [](const Traced& input) { return input.value.getType().isSignlessInteger(32); };
  if (inputs.size() != 2 || !llvm::all_of(inputs, plain)) return {};
  const Value a = inputs[0].value;
  const Value b = inputs[1].value;
  switch (function) {
    case Fn::add: return arith::AddIOp::create(builder, a, b);
    case Fn::subtract: return arith::SubIOp::create(builder, a, b);
    case Fn::multiply: return arith::MulIOp::create(builder, a, b);
    case Fn::divide: return arith::DivSIOp::create(builder, a, b);
    case Fn::remainder: return arith::RemSIOp::create(builder, a, b);
    case Fn::minimum: return arith::MinSIOp::create(builder, a, b);
    case Fn::maximum: return arith::MaxSIOp::create(builder, a, b);
    default: return {};
  }
}

Tile binary(Fn function, const Operand& left, const Operand& right) {
  Tracer& tracer = Tracer::at(left.here());
  const Traced a = tracer.read(left);
  const Traced b = tracer.read(right);
  const bool bitwise = function >= Fn::bit_and && function <= Fn::bit_xor;
  const bool logical = bitwise && dtype_of(a) == boolean && dtype_of(b) == boolean;
  const bool shifts_by_word =
      (function == Fn::shift_left || function == Fn::shift_right) && dtype_of(b) == uint32;
  const DType dtype = logical ? boolean : shifts_by_word ? promoted(dtype_of(a)) : common_type(a, b);
  if (dtype == fp32 && function == Fn::multiply_high) {
    tracer.refuse(fmt::format("multiply_high: it needs integers, but {} and {}",
                              tracer.describe(a, "the first"), tracer.describe(b, "the second")));
  }
  if (dtype == fp32 &&
      (function == Fn::remainder || (function >= Fn::bit_and && function <= Fn::shift_right))) {
    tracer.refuse(fmt::format("%, shifts and bit operations need integers, but {} and {}",
                              tracer.describe(a, "the left side"), tracer.describe(b, "the right side")));
  }
  if ((function == Fn::divide || function == Fn::remainder) && dtype != fp32 && constant_of(b.value) == 0) {
    tracer.refuse("an integer is divided by zero");
  }
  const bool comparison = function >= Fn::less && function <= Fn::not_equal;
  return tracer.make(tracer.map(function, {tracer.convert(a, dtype), tracer.convert(b, dtype)},
                                comparison ? boolean : dtype));
}

Tile unary(Fn function, const Operand& operand) {
  Tracer& tracer = Tracer::at(operand.here());
  const Traced x = tracer.read(operand);
  const DType dtype = function == Fn::negate || function == Fn::abs ? promoted(dtype_of(x)) : fp32;
  return tracer.make(tracer.map(function, tracer.convert(x, dtype), dtype));
}

Tile of_floats(Fn function, std::initializer_list<Operand> operands) {
  Tracer& tracer = Tracer::at(operands.begin()->here());
  SmallVector<Traced> inputs;
  for (const Operand& operand : operands) inputs.push_back(tracer.convert(tracer.read(operand), fp32));
  return tracer.make(tracer.map(function, inputs, fp32));
}

Operand truth(const Operand& x) { return {cast(x, boolean), x.here()}; }

Tile reduce(Fn function, const Operand& operand, const Axis& along) {
  Tracer& tracer = Tracer::at(operand.here());
  const int axis = tracer.id_of(along);
  Traced x = tracer.read(operand);
  const std::string name = tracer.axis(axis).name;
  if (!llvm::is_contained(x.axes, axis)) {
    tracer.refuse(
        fmt::format("cannot reduce along {0}: {1}\n  note: to compare with the coordinates, write Tile({0})",
                    name, tracer.describe(x, "the tile")));
  }
  const DType dtype = promoted(dtype_of(x));
  const Operand identity = function == Fn::add ? Operand(0) : extreme_of(dtype, function == Fn::minimum);
  x = tracer.masked(tracer.convert(x, dtype), axis, identity);
  llvm::erase(x.axes, axis);
  const Type type = tracer.type_for(x.axes, dtype);
  return tracer.make({tile::ReduceOp::create(tracer.builder(), type, function, x.value, name), x.axes});
}

/// Whether `value` is made in `block`, by an MMA and the elementwise math after it.
bool is_fresh_product(Value value, Block* block) {
  while (auto map = value.getDefiningOp<tile::MapOp>()) {
    const auto alike = [&](Value input) { return input.getType() == value.getType(); };
    const auto input = llvm::find_if(map.getInputs(), alike);
    if (input == map.getInputs().end()) return false;
    value = *input;
  }
  return value.getDefiningOp<tile::MmaOp>() && value.getParentBlock() == block;
}

/// Checks a product's operands, and gives the axes of its result.
SmallVector<int> product_axes(const Tracer& tracer, const Traced& a, const Traced& b, bool scaled) {
  const std::string both = tracer.describe(a, "the first operand") + ", " + tracer.describe(b, "the second");
  if (a.axes.size() < 2 || b.axes.size() < 2) tracer.refuse("mma: an operand needs two axes: " + both);
  const int k = a.axes.back();
  if (k != b.axes.end()[-2]) {
    const Traced* culprit = b.axes.back() == k ? &b : a.axes.end()[-2] == b.axes.end()[-2] ? &a : nullptr;
    const std::string hint = culprit == nullptr
                                 ? ""
                                 : fmt::format("\n  note: did you mean transpose({})?",
                                               culprit->spelling.empty() ? "..." : culprit->spelling);
    tracer.refuse("mma: the inner axes differ: " + both + hint);
  }
  const int m = a.axes.end()[-2];
  const int n = b.axes.back();
  if (llvm::is_contained(a.axes, n) || llvm::is_contained(b.axes, m)) {
    tracer.refuse("mma: the result's rows and columns must be different axes: " + both);
  }
  const auto fp8 = [](DType dtype) { return dtype == e4m3 || dtype == e5m2; };
  if (dtype_of(a) != dtype_of(b) && !(fp8(dtype_of(a)) && fp8(dtype_of(b)))) {
    tracer.refuse("mma: the operands' types differ: " + both + "\n  note: cast() one of them");
  }
  if (scaled && !fp8(dtype_of(a)) && dtype_of(a) != uint8)
    tracer.refuse("mma: operands with scales must be e4m3, e5m2, or uint8 for pairs of e2m1: " + both);
  if (!scaled && (dtype_of(a) == fp64 || (!is_float(dtype_of(a)) && dtype_of(a) != int8))) {
    tracer.refuse("mma: the operands must be bf16, fp16, fp32, tf32, e4m3, e5m2 or int8: " + both);
  }
  llvm::SetVector<int> axes(a.axes.begin(), a.axes.end() - 2);
  axes.insert(b.axes.begin(), b.axes.end() - 2);
  axes.insert(m);
  axes.insert(n);
  return {axes.begin(), axes.end()};
}

/// Checks an operand's scales, and gives their load, which ends with the last block of k.
Value scales_of(Tracer& tracer, const Traced& operand, const Traced& scales, int k) {
  const std::string both =
      tracer.describe(operand, "the operand") + ", " + tracer.describe(scales, "its scales");
  const bool four_bits = dtype_of(operand) == uint8;
  if (dtype_of(scales) != uint8 && (!four_bits || dtype_of(scales) != e4m3))
    tracer.refuse("mma: scales must be uint8 exponents, or for pairs of e2m1 also e4m3: " + both);
  const int block = !four_bits ? 32 : dtype_of(scales) == uint8 ? 16 : 8;
  const std::string& name = tracer.axis(k).name;
  auto load = scales.value.getDefiningOp<tile::LoadOp>();
  if (!load || !std::ranges::is_permutation(scales.axes, operand.axes) ||
      divisor_along(load, name) != block) {
    tracer.refuse(
        fmt::format("mma: these scales must be loaded at the operand's indices, with {0} / {1} for {0}: {2}",
                    name, block, both));
  }
  Builder& builder = tracer.builder();
  const auto indices = load.getIndices();
  const auto dimension =
      llvm::find_if(indices, [&](Value index) { return has_axis(index.getType(), name); }) - indices.begin();
  const Int blocks = (Int(builder, tracer.axis(k).extent) + (block - 1)) / block;
  const Value limit = min(Int(builder, load.getLimits()[dimension]), blocks).value(builder);
  auto shorter = llvm::cast<tile::LoadOp>(builder.clone(*load));
  shorter.getLimitsMutable()[dimension].set(limit);
  return shorter;
}

Tile product(const Operand& left, const Operand& right, const Operand* sum, ArrayRef<Operand> scales = {}) {
  Tracer& tracer = Tracer::at(left.here());
  const Traced a = tracer.read(left);
  const Traced b = tracer.read(right);
  const SmallVector<int> axes = product_axes(tracer, a, b, !scales.empty());
  const DType dtype = dtype_of(a) == int8 ? int32 : fp32;
  const Traced acc = sum != nullptr ? tracer.read(*sum) : tracer.convert(tracer.read(Operand(0)), dtype);
  const auto in_product = [&](int axis) { return llvm::is_contained(axes, axis); };
  const Traced start = llvm::all_of(acc.axes, in_product) ? tracer.broadcast(acc, axes) : Traced();
  if (!start.value || dtype_of(acc) != dtype) {
    std::vector<std::string> names;
    for (const int axis : axes) names.push_back(tracer.axis(axis).name);
    tracer.refuse(fmt::format("mma: the product is {}[{}], but {}", name_of(dtype), fmt::join(names, ", "),
                              tracer.describe(acc, "the accumulator")));
  }
  const int k = a.axes.back();
  SmallVector<Value> scale_loads;
  for (const Operand& own : scales)
    scale_loads.push_back(scales_of(tracer, scale_loads.empty() ? a : b, tracer.read(own), k));
  if (!scales.empty() && element_of(scale_loads[0].getType()) != element_of(scale_loads[1].getType()))
    tracer.refuse("mma: both operands' scales must have the same type");
  const Value rows = tracer.masked(a, k, 0).value;
  const Value columns = tracer.masked(b, k, 0).value;
  const auto name = [&](int axis) { return StringRef(tracer.axis(axis).name); };
  const Value result = tile::MmaOp::create(
      tracer.builder(), start.value.getType(), rows, columns, start.value, name(axes.end()[-2]),
      name(axes.back()), name(k), tile::InstructionAttr(), scale_loads, tile::MmaAttr(), mlir::IntegerAttr());
  return tracer.make({result, axes});
}

void report(const Operand& condition, std::string_view text, const Operand* shown, bool fatal) {
  Tracer& tracer = Tracer::at(condition.here());
  Traced when = tracer.read(condition);
  SmallVector<Value> values;
  if (shown != nullptr) {
    const Traced value = tracer.read(*shown);
    when = tracer.broadcast(when, value.axes);
    values.push_back(tracer.convert(value, promoted(dtype_of(value))).value);
  }
  for (const int axis : SmallVector<int>(when.axes)) {
    when = tracer.map(Fn::bit_and, {when, tracer.inside_domain(axis)}, boolean);
    values.push_back(tracer.coordinates(axis).value);
  }
  if (shown != nullptr) std::rotate(values.begin(), values.begin() + 1, values.end());
  tile::ReportOp::create(tracer.builder(), when.value, values, text, fatal, mlir::IntegerAttr());
}

}  // namespace

DType promoted(DType a, DType b) {
  if (is_float(a) || is_float(b)) return fp32;
  if (a == int64 || b == int64) return int64;
  return a == uint32 || b == uint32 ? uint32 : int32;
}

Operand extreme_of(DType dtype, bool greatest) {
  if (is_float(dtype)) return greatest ? infinity : -infinity;
  const std::int64_t largest = INT64_MAX >> (64 - (8 * size_of(dtype)));
  if (dtype == boolean || dtype == uint8 || dtype == uint32) return greatest ? (2 * largest) + 1 : 0;
  return greatest ? largest : -largest - 1;
}

void Tracer::require_axis(std::string_view function, const Traced& tile, int axis) const {
  if (llvm::is_contained(tile.axes, axis)) return;
  refuse(fmt::format("{}: {}, which has no axis {}", function, describe(tile, "the tile"), axes_[axis].name));
}

Type Tracer::type_for(ArrayRef<int> axes, DType dtype) {
  const Type element = type_of(builder_.getContext(), dtype);
  if (axes.empty()) return element;
  SmallVector<int> sorted(axes);
  llvm::sort(sorted);
  const auto names =
      llvm::map_to_vector(sorted, [&](int axis) { return builder_.getStringAttr(axes_[axis].name); });
  return tile::TileType::get(builder_.getContext(), names, element, Layout());
}

Traced Tracer::map(Fn function, ArrayRef<Traced> inputs, DType result, StringRef code) {
  if (const Value scalar = scalar_arithmetic(builder_, function, inputs)) return {scalar};
  SmallVector<int> axes;
  SmallVector<Value> values;
  for (const Traced& input : inputs) {
    values.push_back(input.value);
    // A choice has the shape of what is chosen, whatever the order of its condition's axes.
    const bool chosen = function == Fn::where && values.size() == 2;
    if (input.axes.size() + (chosen ? 1 : 0) > axes.size()) axes = input.axes;
  }
  const std::size_t widest = axes.size();
  for (const Traced& input : inputs) {
    for (const int axis : input.axes) {
      if (!llvm::is_contained(axes, axis)) axes.push_back(axis);
    }
  }
  if (axes.size() > widest) llvm::sort(axes);
  const StringAttr text = function == Fn::cuda ? builder_.getStringAttr(code) : StringAttr();
  return {tile::MapOp::create(builder_, type_for(axes, result), function, values, text), axes};
}

Traced Tracer::convert(const Traced& tile, DType dtype) {
  if (dtype_of(tile) == dtype) return tile;
  if (const auto number = constant_of(tile.value); number && dtype == fp32) {
    return read(Operand(static_cast<float>(*number)));
  }
  return map(Fn::cast, tile, dtype);
}

Traced Tracer::broadcast(const Traced& tile, ArrayRef<int> axes) {
  const Type type = type_for(axes, dtype_of(tile));
  if (type == tile.value.getType()) return {tile.value, SmallVector<int>(axes)};
  return {tile::MapOp::create(builder_, type, Fn::broadcast, tile.value, StringAttr()),
          SmallVector<int>(axes)};
}

Traced Tracer::inside_domain(int axis) {
  return map(Fn::less, {coordinates(axis), {axes_[axis].extent}}, boolean);
}

Traced Tracer::masked(const Traced& tile, int axis, const Operand& fill) {
  const bool filled = constant_of(axes_[axis].extent) == axes_[axis].size && axes_[axis].size != 0;
  if (filled && axes_[axis].kind != tile::AxisKind::fixed) return tile;
  const Traced filler = convert(read(fill), dtype_of(tile));
  Traced result = map(Fn::where, {inside_domain(axis), tile, filler}, dtype_of(tile));
  if (filled) idle_masks_.emplace_back(axis, result.value.getDefiningOp());
  // Lanes outside the domain may hold anything. If what follows a maximum reads the masked scores too, they
  // are masked in place, and the registers hold one copy.
  if (fill.real_ == -infinity && is_fresh_product(tile.value, builder_.getInsertionBlock())) {
    for (Variable& variable : variables_)
      if (variable.content.value == tile.value) variable.content.value = result.value;
  }
  return result;
}

}  // namespace compiler

using compiler::Traced;
using compiler::Tracer;
using Fn = compiler::MathFunction;

Tile operator+(const Operand& a, const Operand& b) { return compiler::binary(Fn::add, a, b); }
Tile operator-(const Operand& a, const Operand& b) { return compiler::binary(Fn::subtract, a, b); }
Tile operator*(const Operand& a, const Operand& b) { return compiler::binary(Fn::multiply, a, b); }
Tile operator/(const Operand& a, const Operand& b) { return compiler::binary(Fn::divide, a, b); }
Tile operator%(const Operand& a, const Operand& b) { return compiler::binary(Fn::remainder, a, b); }
Tile operator&(const Operand& a, const Operand& b) { return compiler::binary(Fn::bit_and, a, b); }
Tile operator|(const Operand& a, const Operand& b) { return compiler::binary(Fn::bit_or, a, b); }
Tile operator^(const Operand& a, const Operand& b) { return compiler::binary(Fn::bit_xor, a, b); }
Tile operator<<(const Operand& a, const Operand& b) { return compiler::binary(Fn::shift_left, a, b); }
Tile operator>>(const Operand& a, const Operand& b) { return compiler::binary(Fn::shift_right, a, b); }
Tile operator<(const Operand& a, const Operand& b) { return compiler::binary(Fn::less, a, b); }
Tile operator<=(const Operand& a, const Operand& b) { return compiler::binary(Fn::less_equal, a, b); }
Tile operator>(const Operand& a, const Operand& b) { return b < a; }
Tile operator>=(const Operand& a, const Operand& b) { return b <= a; }
Tile operator==(const Operand& a, const Operand& b) { return compiler::binary(Fn::equal, a, b); }
Tile operator!=(const Operand& a, const Operand& b) { return compiler::binary(Fn::not_equal, a, b); }
Tile operator&&(const Operand& a, const Operand& b) { return compiler::truth(a) & compiler::truth(b); }
Tile operator||(const Operand& a, const Operand& b) { return compiler::truth(a) | compiler::truth(b); }
Tile operator!(const Operand& x) { return compiler::truth(x) ^ true; }
Tile operator-(const Operand& x) { return compiler::unary(Fn::negate, x); }
Tile max(const Operand& a, const Operand& b) { return compiler::binary(Fn::maximum, a, b); }
Tile min(const Operand& a, const Operand& b) { return compiler::binary(Fn::minimum, a, b); }

Tile& Tile::operator+=(const Operand& other) { return *this = Operand(*this, other.here()) + other; }
Tile& Tile::operator-=(const Operand& other) { return *this = Operand(*this, other.here()) - other; }
Tile& Tile::operator*=(const Operand& other) { return *this = Operand(*this, other.here()) * other; }
Tile& Tile::operator/=(const Operand& other) { return *this = Operand(*this, other.here()) / other; }

Tile abs(const Operand& x) { return compiler::unary(Fn::abs, x); }
Tile floor(const Operand& x) { return compiler::unary(Fn::floor, x); }
Tile exp(const Operand& x) { return compiler::unary(Fn::exp, x); }
Tile exp2(const Operand& x) { return compiler::unary(Fn::exp2, x); }
Tile log(const Operand& x) { return compiler::unary(Fn::log, x); }
Tile log2(const Operand& x) { return compiler::unary(Fn::log2, x); }
Tile sqrt(const Operand& x) { return compiler::unary(Fn::sqrt, x); }
Tile rsqrt(const Operand& x) { return compiler::unary(Fn::rsqrt, x); }
Tile sin(const Operand& x) { return compiler::unary(Fn::sin, x); }
Tile cos(const Operand& x) { return compiler::unary(Fn::cos, x); }
Tile tanh(const Operand& x) { return compiler::unary(Fn::tanh, x); }
Tile erf(const Operand& x) { return compiler::unary(Fn::erf, x); }
Tile sigmoid(const Operand& x) { return compiler::unary(Fn::sigmoid, x); }
Tile relu(const Operand& x) { return max(x, 0); }
Tile silu(const Operand& x) { return x * sigmoid(x); }

Tile detail::fast_form(Fast function, const Operand& x) {
  constexpr std::array forms{Fn::fast_sqrt, Fn::fast_exp, Fn::fast_exp2, Fn::fast_sigmoid,
                             Fn::fast_tanh, Fn::fast_sin, Fn::fast_cos};
  return compiler::unary(forms.at(static_cast<std::size_t>(function)), x);
}

Tile detail::fast_quotient(const Operand& a, const Operand& b) {
  return compiler::of_floats(Fn::fast_divide, {a, b});
}

Tile detail::high_half(const Operand& a, const Operand& b) {
  return compiler::binary(Fn::multiply_high, a, b);
}

Tile detail::multiply_add(const Operand& a, const Operand& b, const Operand& c) {
  return compiler::of_floats(Fn::multiply_add, {a, b, c});
}

Tile gelu(const Operand& x) {
  const auto line = [&](const Tile& tile) { return Operand(tile, x.here()); };
  return line(x * 0.5) * (line(erf(line(x * (1 / std::numbers::sqrt2)))) + 1);
}

Tile sum(const Operand& x, const Axis& axis) { return compiler::reduce(Fn::add, x, axis); }
Tile max(const Operand& x, const Axis& axis) { return compiler::reduce(Fn::maximum, x, axis); }
Tile min(const Operand& x, const Axis& axis) { return compiler::reduce(Fn::minimum, x, axis); }
Tile mma(const Operand& a, const Operand& b, const Operand& acc) { return compiler::product(a, b, &acc); }
Tile mma(const Operand& a, const Operand& b) { return compiler::product(a, b, nullptr); }

Tile mma(const Operand& a, const Operand& a_scale, const Operand& b, const Operand& b_scale,
         const Operand& acc) {
  return compiler::product(a, b, &acc, {a_scale, b_scale});
}

void print(std::string_view label, const Operand& x) { compiler::report({true, x.here()}, label, &x, false); }

void check(const Operand& condition, std::string_view message) {
  compiler::report({!condition, condition.here()}, message, nullptr, true);
}

Tile where(const Operand& condition, const Operand& yes, const Operand& no) {
  Tracer& tracer = Tracer::at(condition.here());
  const Traced test = tracer.convert(tracer.read(condition), boolean);
  const Traced a = tracer.read(yes);
  const Traced b = tracer.read(no);
  const DType left = compiler::dtype_of(a.value.getType());
  const DType right = compiler::dtype_of(b.value.getType());
  DType dtype = left == right ? left : compiler::common_type(a, b);
  // Choosing computes nothing, so a float tile keeps its type beside a literal.
  if (is_float(left) && Tracer::is_literal(no)) dtype = left;
  if (is_float(right) && Tracer::is_literal(yes) && !Tracer::is_literal(no)) dtype = right;
  return tracer.make(
      tracer.map(Fn::where, {test, tracer.convert(a, dtype), tracer.convert(b, dtype)}, dtype));
}

Tile cast(const Operand& x, DType dtype) {
  Tracer& tracer = Tracer::at(x.here());
  return tracer.make(tracer.convert(tracer.read(x), dtype));
}

Tile bitcast(const Operand& x, DType dtype) {
  Tracer& tracer = Tracer::at(x.here());
  const Traced value = tracer.read(x);
  const DType from = compiler::dtype_of(value.value.getType());
  if (size_of(from) != size_of(dtype) || from == boolean || dtype == boolean) {
    tracer.refuse(fmt::format("bitcast: {} and {} do not have the same bits", name_of(from), name_of(dtype)));
  }
  return tracer.make(tracer.map(Fn::bitcast, value, dtype));
}

Tile inline_cuda(std::string_view expression, DType result, std::initializer_list<Operand> operands,
                 Here here) {
  Tracer& tracer = Tracer::at(here);
  llvm::SmallVector<Traced> inputs;
  for (const Operand& operand : operands) inputs.push_back(tracer.read(operand));
  if (expression.find('\0') != std::string_view::npos)
    tracer.refuse("inline_cuda: the text holds a zero byte");
  for (std::size_t at = expression.find('$'); at != std::string_view::npos;
       at = expression.find('$', at + 1)) {
    const char digit = at + 1 < expression.size() ? expression[at + 1] : ' ';
    if (!llvm::isDigit(digit) || std::cmp_greater_equal(digit - '0', inputs.size())) {
      tracer.refuse(fmt::format("inline_cuda: '${}' names none of the {} operands", digit, inputs.size()));
    }
  }
  return tracer.make(tracer.map(Fn::cuda, inputs, result, expression));
}

Tile full(std::initializer_list<Axis> axes, const Operand& value, DType dtype) {
  Tracer& tracer = Tracer::at(value.here());
  llvm::SmallVector<int> ids;
  for (const Axis& axis : axes) {
    const int id = tracer.id_of(axis);
    if (llvm::is_contained(ids, id))
      tracer.refuse(fmt::format("axis {} is named twice", tracer.axis(id).name));
    if (!tracer.axis(id).scalar) ids.push_back(id);
  }
  const Traced content = tracer.read(value);
  if (!llvm::all_of(content.axes, [&](int id) { return llvm::is_contained(ids, id); })) {
    tracer.refuse(
        fmt::format("full: {}, which has an axis that is not listed", tracer.describe(content, "the value")));
  }
  return tracer.make(tracer.broadcast(tracer.convert(content, dtype), ids));
}

Tile zeros(std::initializer_list<Axis> axes, DType dtype, Here here) { return full(axes, {0, here}, dtype); }

Tile transpose(const Operand& x) {
  Tracer& tracer = Tracer::at(x.here());
  Traced value = tracer.read(x);
  if (value.axes.size() < 2)
    tracer.refuse("transpose: it needs two axes, but " + tracer.describe(value, "the tile"));
  std::swap(value.axes.end()[-1], value.axes.end()[-2]);
  if (!value.spelling.empty()) value.spelling = fmt::format("transpose({})", value.spelling);
  return tracer.make(value);
}

}  // namespace kiln
