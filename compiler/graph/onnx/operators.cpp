#include "compiler/graph/onnx/operators.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <numeric>

#include "compiler/graph/constant.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using Values = std::vector<Value>;

Shape axes_from(std::int64_t first, std::int64_t end) {
  Shape axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <class List>
Value listed(const Site& site, DType dtype, const Shape& shape, const List& list) {
  return site.builder.add(
      Constant::of(HostTensor::from(dtype, shape, std::vector<Number>(list.begin(), list.end()))));
}

/// The coordinates along one axis of `x`, in a shape that broadcasts to it.
Value coordinates(const Site& site, const Value& x, int axis) {
  Shape shape(x.rank() - axis, 1);
  shape[0] = x.size(axis);
  return listed(site, int64, shape, axes_from(0, shape[0]));
}

bool is_narrow(DType dtype) { return dtype == fp16 || dtype == bf16; }
Value wide(const Value& x) { return is_narrow(x.dtype()) ? cast(x, fp32) : x; }

int narrowed(std::int64_t axis) { return static_cast<int>(std::clamp<std::int64_t>(axis, -1024, 1024)); }

/// Precise for a small `x` too: the quotient undoes the rounding of the sum.
Value log_of_one_plus(const Value& x) {
  const Value sum = x + 1;
  return where(equal(sum, 1) | equal(sum, HUGE_VAL), x, log(sum) * (x / (sum - 1)));
}

/// The same, for the rounding of the power.
Value exp_less_one(const Value& x) {
  const Value power = exp(x);
  return where(equal(power, 1), x, where(abs(x) < 1, (power - 1) * (x / log(power)), power - 1));
}

Value softplus(const Value& x) { return relu(x) + log_of_one_plus(exp(-abs(x))); }
Value clamp_to_unit(const Value& x) { return minimum(maximum(x, 0), 1); }
Value is_nan(const Value& x) { return !equal(x, x); }

Value constant(const Site& site) {
  if (site.tensor) return site.builder.add(site.tensor);
  if (const auto* one = site.attribute("value_float")) return site.builder.filled(fp32, {}, one->f());
  if (const auto* one = site.attribute("value_int"))
    return site.builder.filled(int64, {}, static_cast<Number>(one->i()));
  if (const auto* all = site.attribute("value_floats"))
    return listed(site, fp32, {all->floats_size()}, all->floats());
  if (const auto* all = site.attribute("value_ints"))
    return listed(site, int64, {all->ints_size()}, all->ints());
  site.builder.refuse("it has no value");
}

Value constant_of_shape(const Site& site) {
  if (!site.tensor) return site.builder.filled(fp32, site.integers(0), 0);
  if (count_of(site.tensor->shape()) != 1) site.builder.refuse("its value must have one element");
  return site.builder.filled(site.tensor->dtype(), site.integers(0), site.tensor->value().values()[0]);
}

Value shape(const Site& site) {
  const Shape sizes = site[0].shape();
  return slice(listed(site, int64, {std::ssize(sizes)}, sizes), 0, site.integer("start", 0),
               site.integer("end", INT64_MAX));
}

Value range(const Site& site) {
  constexpr Number longest = 1 << 26;
  const Number start = site.number(0);
  const Number delta = site.number(2);
  const Number count = std::ceil((site.number(1) - start) / delta);
  if (delta == 0 || !(count <= longest))
    site.builder.refuse("a range has at most 2^26 elements, and a step that is not 0");
  std::vector<Number> values(static_cast<std::size_t>(std::max<Number>(count, 0)));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<Number>(i) * delta;
  return listed(site, site[0].dtype(), {std::ssize(values)}, values);
}

Value gemm(const Site& site) {
  if (site[1].rank() != 2) site.builder.refuse("B must be a matrix, not {}", type_of(site[1]));
  const auto matrix = [&](std::size_t input, std::string_view flag) {
    Shape order = axes_from(0, site[input].rank());
    if (site.integer(flag, 0) != 0 && order.size() > 1) std::swap(order.back(), order.end()[-2]);
    return transpose(site[input], order);
  };
  const auto scaled = [&](const Value& x, std::string_view name) {
    return site.real(name, 1) == 1 ? x : wide(x) * site.real(name, 1);
  };
  const bool adds = site.has(2) && site.real("beta", 1) != 0;
  // What is scaled may lie outside the range of a narrow type until it is.
  const bool scales = site.real("alpha", 1) != 1 || (adds && site.real("beta", 1) != 1);
  const DType dtype = site[0].dtype();
  const DType sum = scales && is_narrow(dtype) ? fp32 : dtype;
  const Value product = scaled(matmul_as(sum, matrix(0, "transA"), matrix(1, "transB")), "alpha");
  if (!adds) return cast(product, dtype);
  if (broadcast_shape(product.shape(), site[2].shape()) != product.shape())
    site.builder.refuse("{} does not broadcast to the product, {}", type_of(site[2]), type_of(product));
  return cast(product + scaled(scales ? wide(site[2]) : site[2], "beta"), dtype);
}

Value modulo(const Site& site) {
  Value rest = site[0] % site[1];
  if (site.integer("fmod", 0) != 0) return rest;
  // The result takes the divisor's sign.
  return where((!equal(rest, 0)) & ((rest < 0) ^ (site[1] < 0)), rest + site[1], rest);
}

Value sign(const Site& site) {
  const Value x = site[0];
  return where(x > 0, 1, x.dtype() == uint8 ? x : where(x < 0, -1, x));
}

/// A bound that is left out is the end of the type's finite range, or of fp32's where bounds are attributes.
Value clip(const Site& site) {
  Value x = site[0];
  const DType range = site.opset < 11 ? fp32 : x.dtype();
  const double largest = range == fp16   ? 65504
                         : range == bf16 ? 0x1.FEp127
                         : range == fp32 ? FLT_MAX
                                         : DBL_MAX;
  const bool has_default = is_float(x.dtype()) && site.opset >= 6;
  if (site.has(1) || site.attribute("min") || has_default)
    x = site.has(1) ? maximum(x, site[1]) : maximum(x, site.real("min", -largest));
  if (site.has(2) || site.attribute("max") || has_default)
    x = site.has(2) ? minimum(x, site[2]) : minimum(x, site.real("max", largest));
  return x;
}

Value gelu_of(const Site& site, const Value& x) {
  const auto* form = site.attribute("approximate");
  if (!form || form->s() == "none") return gelu(x);
  if (form->s() != "tanh") site.builder.refuse("it has no form {}", in_quotes(form->s()));
  const Value gate = tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1;
  return x * 0.5 * gate;
}

Value is_inf(const Site& site) {
  Value found = site.builder.filled(boolean, site[0].shape(), 0);
  if (site.integer("detect_positive", 1) != 0) found = equal(site[0], HUGE_VAL);
  return site.integer("detect_negative", 1) != 0 ? found | equal(site[0], -HUGE_VAL) : found;
}

Value slice_of(const Site& site) {
  if (!(site.has(1) && site.has(2)) && !(site.attribute("starts") && site.attribute("ends")))
    site.builder.refuse("it needs starts and ends");
  const Shape starts = site.list("starts", 1).value_or(Shape());
  const Shape ends = site.list("ends", 2).value_or(Shape());
  const Shape axes = site.list("axes", 3).value_or(axes_from(0, std::ssize(starts)));
  const Shape steps = site.list("steps", 4).value_or(Shape(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    site.builder.refuse("its starts, ends, axes and steps differ in number");
  Value x = site[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(site.builder.resolve(axes[i], x.rank()));
    // Unlike Python, ONNX starts a backward slice at the first element if its start lies before that.
    x = slice(x, axis, std::max(starts[i], -x.size(axis)), ends[i], steps[i]);
  }
  return x;
}

Values split_of(const Site& site) {
  const int axis = site.axis(0);
  if (const auto sizes = site.list("split", 1)) return split(site[0], axis, *sizes);
  const std::int64_t count = site.node.output_size();
  if (site.integer("num_outputs", count) != count)
    site.builder.refuse("num_outputs is not the number of its outputs, {}", count);
  const std::int64_t size = site[0].size(axis);
  const std::int64_t each = (size + count - 1) / count;
  Shape sizes;
  for (std::int64_t i = 0; i < count; ++i)
    sizes.push_back(std::clamp<std::int64_t>(size - i * each, 0, each));
  return split(site[0], axis, sizes);
}

Values all_inputs(const Site& site) {
  Values values{site[0]};
  for (std::size_t i = 1; i < site.inputs.size(); ++i) values.push_back(site[i]);
  return values;
}

/// A partial sum may lie outside the range of a narrow type.
Value wide_sum(const Site& site) {
  Value total = wide(site[0]);
  for (std::size_t i = 1; i < site.inputs.size(); ++i) total = total + wide(site[i]);
  return total;
}

Value reshape_of(const Site& site) {
  Shape sizes = site.attribute("shape") ? site.list("shape", 1).value_or(Shape()) : site.integers(1);
  for (std::size_t i = 0; i < sizes.size() && site.integer("allowzero", 0) == 0; ++i)
    if (sizes[i] == 0)
      sizes[i] = site[0].shape()[site.builder.resolve(static_cast<std::int64_t>(i), site[0].rank())];
  return reshape(site[0], sizes);
}

Value flatten(const Site& site) {
  const Shape sizes = site[0].shape();
  const auto middle =
      sizes.begin() + (site.integer("axis", 1) == std::ssize(sizes) ? site[0].rank() : site.axis(1));
  return reshape(site[0], {count_of({sizes.begin(), middle}), count_of({middle, sizes.end()})});
}

Value transpose_of(const Site& site) {
  Shape reversed = axes_from(0, site[0].rank());
  std::ranges::reverse(reversed);
  return transpose(site[0], site.list("perm", 1).value_or(reversed));
}

Value squeeze_of(const Site& site) {
  if (const auto axes = site.list("axes", 1)) return squeeze(site[0], *axes);
  Shape sizes = site[0].shape();
  std::erase(sizes, 1);
  return reshape(site[0], sizes);
}

Value tile(const Site& site) {
  const Shape sizes = site[0].shape();
  const Shape repeats = site.integers(1);
  if (repeats.size() != sizes.size())
    site.builder.refuse("it needs a count for each axis of {}", type_of(site[0]));
  site.builder.check(repeats);
  // All axes at once would take twice the dimensions, which is more than a kernel may have.
  Value x = site[0];
  for (std::int64_t axis = std::ssize(sizes); axis-- > 0;) {
    Shape repeated = x.shape();
    Shape joined = repeated;
    repeated.insert(repeated.begin() + axis, repeats[axis]);
    joined[axis] *= repeats[axis];
    x = reshape(expand(unsqueeze(x, {axis}), repeated), joined);
  }
  return x;
}

Value triangle(const Site& site) {
  const Value x = site[0];
  if (x.rank() < 2) site.builder.refuse("it needs a matrix, not {}", type_of(x));
  const Value diagonal = coordinates(site, x, x.rank() - 1) - coordinates(site, x, x.rank() - 2);
  const Value k = site.has(1) ? site[1] : site.builder.filled(int64, {}, 0);
  return where(site.integer("upper", 1) != 0 ? diagonal >= k : diagonal <= k, x, 0);
}

Values dropout(const Site& site) {
  if (site.has(2) && site.number(2) != 0 && (!site.has(1) || site.number(1) != 0))
    site.builder.refuse("Kiln does not train, so it drops nothing");
  return {site[0], site.builder.filled(site.opset < 10 ? site[0].dtype() : boolean, site[0].shape(), 1)};
}

/// Before opset 13, a softmax covers its axis and all after it.
Shape softmax_axes(const Site& site) {
  return site.opset < 13 ? axes_from(site.axis(1), site[0].rank()) : Shape{site.axis(-1)};
}

Value softmax_of(const Site& site, const Value& x) {
  const Shape axes = softmax_axes(site);
  const Value powers = exp(x - reduce_max(x, axes));
  return powers / reduce_sum(powers, axes);
}

Value log_softmax(const Site& site, const Value& x) {
  const Shape axes = softmax_axes(site);
  const Value shifted = x - reduce_max(x, axes);
  // The largest term is 1, beside which the others would be rounded away.
  const Value is_top = equal(shifted, 0);
  const Value ties = reduce_sum(cast(is_top, x.dtype()), axes) - 1;
  return shifted - log_of_one_plus(reduce_sum(where(is_top, 0, exp(shifted)), axes) + ties);
}

/// fp32 holds integers only up to 2^24, so it just gives a first guess at their root.
Value l2_norm(const Value& x, const Shape& axes) {
  const Value real = is_float(x.dtype()) ? wide(x) : cast(x, fp32);
  Value rough = sqrt(reduce_sum(real * real, axes));
  if (is_float(x.dtype())) return rough;
  const Value square_fits = rough < 3.03e9;
  const Value whole = where(square_fits, cast(x, int64), 0);
  const Value square = reduce_sum(whole * whole, axes);
  const Value guess = maximum(cast(where(square_fits, rough, 0), int64), 1);
  // Newton's step ends at the root's floor, or one above.
  const Value root = (guess + square / guess) / 2;
  return where(square_fits, where(root * root > square, root - 1, root), cast(rough, int64));
}

Value log_sum(const Value& x, const Shape& axes) {
  return log(is_float(x.dtype()) ? reduce_sum(wide(x), axes) : cast(reduce_sum(cast(x, int64), axes), fp32));
}

/// The largest stays an integer. The result is rounded toward zero.
Value integer_log_sum_exp(const Value& x, const Shape& axes) {
  const Value top = reduce_max(x, axes);
  const Value rest = log(reduce_sum(exp(cast(x - top, fp32)), axes));
  const Value below = top + cast(floor(rest), int64);
  return where((below < 0) & (floor(rest) < rest), below + 1, below);
}

Value log_sum_exp(const Value& given, const Shape& axes) {
  if (!is_float(given.dtype())) return integer_log_sum_exp(cast(given, int64), axes);
  const Value x = wide(given);
  const Value top = reduce_max(x, axes);
  const Value shift = where(abs(top) < HUGE_VAL, top, 0);
  return log(reduce_sum(exp(x - shift), axes)) + shift;
}

Values layer_normalization(const Site& site) {
  const Value x = wide(site[0]);
  const Shape axes = axes_from(site.axis(-1), x.rank());
  const Value mean = reduce_mean(x, axes);
  const Value centred = x - mean;
  const Value scale = 1 / sqrt(reduce_mean(centred * centred, axes) + site.real("epsilon", 1e-5));
  const Value y = cast(centred * scale, site[0].dtype()) * site[1];
  return {site.has(2) ? y + site[2] : y, mean, scale};
}

Value rms_normalization(const Site& site) {
  const Value x = wide(site[0]);
  const Value squares = reduce_mean(x * x, axes_from(site.axis(-1), x.rank()));
  return cast(x / sqrt(squares + site.real("epsilon", 1e-5)), site[1].dtype()) * site[1];
}

Value batch_normalization(const Site& site, const Value& x) {
  if (site.integer("training_mode", 0) != 0)
    site.builder.refuse("Kiln does not train, so it keeps no running statistics");
  const auto channel = [&](std::size_t input) {
    const Value values = cast(site[input], x.dtype());
    // With spatial=0, each element of a sample has statistics of its own.
    return site.integer("spatial", 1) == 0 ? values
                                           : unsqueeze(values, axes_from(1, std::max(x.rank() - 1, 1)));
  };
  const Value scale = channel(1) / sqrt(channel(4) + site.real("epsilon", 1e-5));
  return (x - channel(3)) * scale + channel(2);
}

Value extreme_position(const Site& site, Value (*extreme)(const Operand&, const Shape&)) {
  const Value x = site[0];
  const int axis = site.axis(0);
  Value hit = equal(x, extreme(x, {axis}));
  if (is_float(x.dtype())) hit = hit | is_nan(x);
  const Value at = coordinates(site, x, axis);
  const Value found = site.integer("select_last_index", 0) != 0
                          ? reduce_max(where(hit, at, -1), {axis})
                          : reduce_min(where(hit, at, x.size(axis)), {axis});
  return site.integer("keepdims", 1) != 0 ? found : squeeze(found, {axis});
}

class Table {
 public:
  Table() {
    add_math();
    add_activations();
    add_reductions();
    add_movement();
  }

  std::map<std::string_view, Operator> operators;

 private:
  void one(std::string_view type, const std::function<Value(const Site&)>& build,
           std::string_view attributes = {}, unsigned shape_inputs = 0) {
    operators[type] = {[build](const Site& site) { return Values{build(site)}; }, attributes, shape_inputs};
  }

  void unary(std::string_view type, Value (*function)(const Operand&)) {
    one(type, [function](const Site& site) { return function(site[0]); });
  }

  void binary(std::string_view type, Value (*function)(const Operand&, const Operand&)) {
    one(type, [function](const Site& site) { return function(site[0], site[1]); });
  }

  void variadic(std::string_view type, Value (*function)(const Operand&, const Operand&)) {
    one(type, [=](const Site& site) {
      Value total = site[0];
      for (std::size_t i = 1; i < site.inputs.size(); ++i) total = function(total, site[i]);
      return total;
    });
  }

  /// One that has several steps, which are done in fp32 at least.
  void composite(std::string_view type, Value (*build)(const Site&, const Value&),
                 std::string_view attributes = {}) {
    one(
        type, [build](const Site& site) { return cast(build(site, wide(site[0])), site[0].dtype()); },
        attributes);
  }

  void reduction(std::string_view type, const std::function<Value(const Value&, const Shape&)>& reduce) {
    const auto build = [=](const Site& site) {
      const Value x = site[0];
      Shape axes = site.list("axes", 1).value_or(Shape());
      if (axes.empty() && site.integer("noop_with_empty_axes", 0) == 0) axes = axes_from(0, x.rank());
      const Value result = cast(reduce(x, axes), x.dtype());
      return site.integer("keepdims", 1) != 0 ? result : squeeze(result, axes);
    };
    one(type, build, "axes keepdims noop_with_empty_axes", 0b10);
  }

  void add_math() {
    for (const auto& [type, function] : std::initializer_list<std::pair<std::string_view, Value (*)(const Operand&)>>{
             {"Abs", abs}, {"Cos", cos}, {"Erf", erf}, {"Exp", exp}, {"Floor", floor}, {"Log", log}, {"Neg", operator-},
             {"Not", operator!}, {"Relu", relu}, {"Round", round}, {"Sigmoid", sigmoid}, {"Sin", sin}, {"Sqrt", sqrt}, {"Tanh", tanh}})
      unary(type, function);
    for (const auto& [type, function] : std::initializer_list<std::pair<std::string_view, Value (*)(const Operand&, const Operand&)>>{
             {"Add", operator+}, {"Sub", operator-}, {"Mul", operator*}, {"Div", operator/}, {"Pow", pow}, {"And", operator&},
             {"Or", operator|}, {"Xor", operator^}, {"BitwiseAnd", operator&}, {"BitwiseOr", operator|}, {"BitwiseXor", operator^},
             {"Equal", equal}, {"Less", (operator<)}, {"LessOrEqual", operator<=}, {"Greater", (operator>)},
             {"GreaterOrEqual", operator>=}, {"MatMul", matmul}})
      binary(type, function);
    variadic("Max", maximum);
    variadic("Min", minimum);
    one("Sum", [](const Site& site) {
      return site.inputs.size() == 2 ? site[0] + site[1] : cast(wide_sum(site), site[0].dtype());
    });
    one("Mean", [](const Site& site) { return cast(wide_sum(site) / site.inputs.size(), site[0].dtype()); });
    one("BitwiseNot", [](const Site& site) { return site[0] ^ (site[0].dtype() == uint8 ? 255 : -1); });
    one(
        "Cast", [](const Site& site) { return cast(site[0], dtype_from_onnx(site.integer("to")).value()); },
        "to saturate round_mode");
    one("CastLike", [](const Site& site) { return cast(site[0], site[1].dtype()); }, "saturate round_mode");
    one("Ceil", [](const Site& site) { return -floor(-site[0]); });
    one("Clip", clip, "min max");
    composite("Expm1", [](const Site&, const Value& x) { return exp_less_one(x); });
    composite("Log1p", [](const Site&, const Value& x) { return log_of_one_plus(x); });
    one("Gemm", gemm, "alpha beta transA transB");
    one("IsInf", is_inf, "detect_negative detect_positive");
    one("IsNaN", [](const Site& site) { return is_nan(site[0]); });
    one("Mod", modulo, "fmod");
    one("Reciprocal", [](const Site& site) { return 1 / site[0]; });
    one("Sign", sign);
    one("Trilu", triangle, "upper");
    one("Where", [](const Site& site) { return where(site[0], site[1], site[2]); });
  }

  void add_activations() {
    using X = const Value&;
    composite("BatchNormalization", batch_normalization, "epsilon momentum spatial training_mode");
    composite(
        "Celu",
        [](const Site& site, X x) {
          return where(x > 0, x, (exp(x / site.real("alpha", 1)) - 1) * site.real("alpha", 1));
        },
        "alpha");
    composite(
        "Elu", [](const Site& site, X x) { return where(x < 0, (exp(x) - 1) * site.real("alpha", 1), x); },
        "alpha");
    composite("Gelu", gelu_of, "approximate");
    composite(
        "HardSigmoid",
        [](const Site& site, X x) {
          return clamp_to_unit(x * site.real("alpha", 0.2) + site.real("beta", 0.5));
        },
        "alpha beta");
    composite("HardSwish", [](const Site&, X x) { return x * clamp_to_unit(x * (1.0 / 6) + 0.5); });
    composite(
        "LeakyRelu", [](const Site& site, X x) { return where(x < 0, x * site.real("alpha", 0.01), x); },
        "alpha");
    composite("Mish", [](const Site&, X x) { return x * tanh(softplus(x)); });
    one("PRelu", [](const Site& site) { return where(site[0] < 0, site[0] * site[1], site[0]); });
    composite(
        "Selu",
        [](const Site& site, X x) {
          return where(x > 0, x, (exp(x) - 1) * site.real("alpha", site.opset < 6 ? 1.6732 : 1.67326319)) *
                 site.real("gamma", site.opset < 6 ? 1.0507 : 1.05070102);
        },
        "alpha gamma");
    composite("Softplus", [](const Site&, X x) { return softplus(x); });
    composite("Softsign", [](const Site&, X x) { return x / (abs(x) + 1); });
    composite("Swish", [](const Site& site, X x) { return x * sigmoid(x * site.real("alpha", 1)); }, "alpha");
  }

  void add_reductions() {
    using X = const Value&;
    using Axes = const Shape&;
    reduction("ReduceSum", reduce_sum);
    reduction("ReduceMean", reduce_mean);
    reduction("ReduceMax", reduce_max);
    reduction("ReduceMin", reduce_min);
    reduction("ReduceProd", reduce_product);
    reduction("ReduceL1", [](X x, Axes axes) { return reduce_sum(abs(x), axes); });
    reduction("ReduceL2", l2_norm);
    reduction("ReduceLogSum", log_sum);
    reduction("ReduceLogSumExp", log_sum_exp);
    reduction("ReduceSumSquare", [](X x, Axes axes) { return reduce_sum(wide(x) * wide(x), axes); });
    one(
        "ArgMax", [](const Site& site) { return extreme_position(site, reduce_max); },
        "axis keepdims select_last_index");
    one(
        "ArgMin", [](const Site& site) { return extreme_position(site, reduce_min); },
        "axis keepdims select_last_index");
    composite("Softmax", softmax_of, "axis");
    composite("LogSoftmax", log_softmax, "axis");
    operators["LayerNormalization"] = {layer_normalization, "axis epsilon stash_type"};
    one("RMSNormalization", rms_normalization, "axis epsilon stash_type");
  }

  void add_movement() {
    one(
        "Concat",
        [](const Site& site) {
          return concat(all_inputs(site),
                        narrowed(site.opset < 4 ? site.integer("axis", 1) : site.integer("axis")));
        },
        "axis");
    one("Constant", constant, "value value_float value_floats value_int value_ints");
    one("ConstantOfShape", constant_of_shape, "value", 0b1);
    operators["Dropout"] = {dropout, "ratio seed", 0b110};
    one("Expand", [](const Site& site) { return expand(site[0], site.integers(1)); }, "", 0b10);
    one("Flatten", flatten, "axis");
    one("Gather", [](const Site& site) { return gather(site[0], site[1], site.axis(0)); }, "axis");
    one("Identity", [](const Site& site) { return site[0]; });
    one("Range", range, "stash_type", 0b111);
    one("Reshape", reshape_of, "allowzero shape", 0b10);
    one("Shape", shape, "start end");
    one("Size", [](const Site& site) {
      return site.builder.filled(int64, {}, static_cast<Number>(count_of(site[0].shape())));
    });
    one("Slice", slice_of, "starts ends axes", 0b11110);
    operators["Split"] = {split_of, "axis num_outputs split", 0b10};
    one("Squeeze", squeeze_of, "axes", 0b10);
    one("Tile", tile, "", 0b10);
    one("Transpose", transpose_of, "perm");
    one(
        "Unsqueeze",
        [](const Site& site) { return unsqueeze(site[0], site.list("axes", 1).value_or(Shape())); }, "axes",
        0b10);
  }
};

}  // namespace

const Operator* find_operator(std::string_view type) {
  static const Table table;
  const auto found = table.operators.find(type);
  return found == table.operators.end() ? nullptr : &found->second;
}

}  // namespace kiln::graph
