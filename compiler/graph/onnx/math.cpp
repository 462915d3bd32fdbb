// ONNX's elementwise operators and its products.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {
namespace {

/// Precise for a small `x` too: the quotient undoes the rounding of the power.
Value exp_less_one(const Value& x) {
  const Value power = exp(x);
  return where(equal(power, 1), x, where(abs(x) < 1, (power - 1) * (x / log(power)), power - 1));
}

Value softplus(const Value& x) { return relu(x) + log_of_one_plus(exp(-abs(x))); }
Value clamp_to_unit(const Value& x) { return minimum(maximum(x, 0), 1); }

Value gemm(const Site& site) {
  if (site[1].rank() != 2) site.builder.refuse("B must be a matrix, not {}", type_of(site[1]));
  const auto matrix = [&](std::size_t input, std::string_view flag) {
    Shape order = range(0, site[input].rank());
    if (site.integer(flag, 0) != 0 && order.size() > 1) std::swap(order.back(), order.end()[-2]);
    return transpose(site[input], order);
  };
  const auto scaled = [&](const Value& x, std::string_view name) {
    return site.real(name, 1) == 1 ? x : widened(x) * site.real(name, 1);
  };
  const bool adds = site.has(2) && site.real("beta", 1) != 0;
  // What is scaled may lie outside the range of a narrow type until it is.
  const bool scales = site.real("alpha", 1) != 1 || (adds && site.real("beta", 1) != 1);
  const DType dtype = site[0].dtype();
  const DType sum = scales && size_of(dtype) == 2 ? fp32 : dtype;
  const Value product = scaled(matmul_as(sum, matrix(0, "transA"), matrix(1, "transB")), "alpha");
  if (!adds) return cast(product, dtype);
  if (broadcast_shape(product.shape(), site[2].shape()) != product.shape())
    site.builder.refuse("{} does not broadcast to the product, {}", type_of(site[2]), type_of(product));
  return cast(product + scaled(scales ? widened(site[2]) : site[2], "beta"), dtype);
}

Value converted(const Site& site, DType dtype) {
  if ((dtype == e4m3 || dtype == e5m2) && site.integer("saturate", 1) == 0)
    site.builder.refuse("an 8-bit float always saturates");
  // Widened to a byte, it must become a value of its own.
  return site.is_nibbles(0) && dtype == site[0].dtype() ? site[0] + 0 : cast(site[0], dtype);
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
  if (site.has(1) || site.has_attribute("min") || has_default)
    x = site.has(1) ? maximum(x, site[1]) : maximum(x, site.real("min", -largest));
  if (site.has(2) || site.has_attribute("max") || has_default)
    x = site.has(2) ? minimum(x, site[2]) : minimum(x, site.real("max", largest));
  return x;
}

Value gelu_of(const Site& site, const Value& x) {
  if (site.choice("approximate", "none tanh") == 0) return gelu(x);
  const Value gate = tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1;
  return x * 0.5 * gate;
}

Value is_inf(const Site& site) {
  Value found = site.builder.filled(boolean, site[0].shape(), 0);
  if (site.integer("detect_positive", 1) != 0) found = equal(site[0], HUGE_VAL);
  return site.integer("detect_negative", 1) != 0 ? found | equal(site[0], -HUGE_VAL) : found;
}

/// A partial sum may lie outside the range of a narrow type.
Value wide_sum(const Site& site) {
  Value total = widened(site[0]);
  for (std::size_t i = 1; i < site.inputs.size(); ++i) total = total + widened(site[i]);
  return total;
}

Value sinh_of(const Site& /*site*/, const Value& x) {
  const Value half = exp(abs(x) * 0.5);
  const Value size =
      where(abs(x) < 20, (exp_less_one(abs(x)) - exp_less_one(-abs(x))) * 0.5, half * 0.5 * half);
  return where(x < 0, -size, size);
}

Value asinh_of(const Site& /*site*/, const Value& x) {
  const Value size = where(abs(x) < 1e9, log_of_one_plus(abs(x) + x * x / (sqrt(x * x + 1) + 1)),
                           log(abs(x)) + std::numbers::ln2);
  return where(x < 0, -size, size);
}

void add_arithmetic(Table& table) {
  using X = const Value&;
  const auto unary = [&](std::string_view type, Value (*function)(const Operand&)) {
    table.one(type, [function](const Site& site) { return function(site[0]); });
  };
  const auto binary = [&](std::string_view type, Value (*function)(const Operand&, const Operand&)) {
    table.one(type, [function](const Site& site) { return function(site[0], site[1]); });
  };
  const auto variadic = [&](std::string_view type, Value (*function)(const Operand&, const Operand&)) {
    table.one(type, [=](const Site& site) {
      Value total = site[0];
      for (std::size_t i = 1; i < site.inputs.size(); ++i) total = function(total, site[i]);
      return total;
    });
  };
    for (const auto& [type, function] : std::initializer_list<std::pair<std::string_view, Value (*)(const Operand&)>>{
             {"Abs", abs}, {"Cos", cos}, {"Erf", erf}, {"Exp", exp}, {"Floor", floor}, {"Log", log}, {"Neg", operator-},
             {"Not", operator!}, {"Relu", relu}, {"Round", round}, {"Sigmoid", sigmoid}, {"Sin", sin}, {"Sqrt", sqrt}, {"Tanh", tanh}})
      unary(type, function);
    for (const auto& [type, function] : std::initializer_list<std::pair<std::string_view, Value (*)(const Operand&, const Operand&)>>{
             {"Add", operator+}, {"Sub", operator-}, {"Mul", operator*}, {"Div", operator/}, {"Pow", pow}, {"And", operator&},
             {"Or", operator|}, {"Xor", operator^}, {"BitwiseAnd", operator&}, {"BitwiseOr", operator|}, {"BitwiseXor", operator^},
             {"Equal", equal}, {"Less", (operator<)}, {"LessOrEqual", operator<=}, {"Greater", (operator>)},
             {"GreaterOrEqual", operator>=}})
      binary(type, function);
    variadic("Max", maximum);
    variadic("Min", minimum);
    table.one("Sum", [](const Site& site) {
      return site.inputs.size() == 2 ? site[0] + site[1] : cast(wide_sum(site), site[0].dtype());
    });
    table.one("Mean",
              [](const Site& site) { return cast(wide_sum(site) / site.inputs.size(), site[0].dtype()); });
    table.one("BitwiseNot", [](const Site& site) { return site[0] ^ (site[0].dtype() == uint8 ? 255 : -1); });
    table.one(
        "Cast", [](const Site& site) { return converted(site, site.dtype("to")); }, "to saturate round_mode");
    table.one(
        "CastLike",
        [](const Site& site) {
          if (site.is_nibbles(1)) site.builder.refuse("it cannot make integers of 4 bits");
          return converted(site, site[1].dtype());
        },
        "saturate round_mode");
    table.one("Ceil", [](const Site& site) { return -floor(-site[0]); });
    table.one("Clip", clip, "min max");
    table.composite("Expm1", [](const Site&, const Value& x) { return exp_less_one(x); });
    table.composite("Log1p", [](const Site&, const Value& x) { return log_of_one_plus(x); });
    table.one("IsInf", is_inf, "detect_negative detect_positive");
    table.one("IsNaN", [](const Site& site) { return !equal(site[0], site[0]); });
    table.one("Mod", modulo, "fmod");
    table.one("Reciprocal", [](const Site& site) { return 1 / site[0]; });
    table.one("Sign", sign);
    table.composite("Tan", [](const Site&, X x) { return sin(x) / cos(x); });
    table.composite("Sinh", sinh_of);
    table.composite("Cosh", [](const Site&, X x) {
      return exp(abs(x) * 0.5) * 0.5 * exp(abs(x) * 0.5) + exp(-abs(x)) * 0.5;
    });
    table.composite("Asinh", asinh_of);
    table.composite("Atanh",
                    [](const Site&, X x) { return (log_of_one_plus(x) - log_of_one_plus(-x)) * 0.5; });
    table.one("Where", [](const Site& site) { return where(site[0], site[1], site[2]); });
}

void add_activations(Table& table) {
  using X = const Value&;
  table.composite(
      "GeGLU", [](const Site& site, X x) { return gelu_of(site, x) * widened(site[1]); }, "approximate");
  table.composite(
      "SwiGLU",
      [](const Site& site, X x) { return x * sigmoid(x * site.real("alpha", 1)) * widened(site[1]); },
      "alpha");
  table.composite(
      "Shrink",
      [](const Site& site, X given) {
        const Value x = is_float(given.dtype()) ? given : cast(given, fp32);
        const double bound = site.real("lambd", 0.5);
        return where(x < -bound, x + site.real("bias", 0), where(x > bound, x - site.real("bias", 0), 0));
      },
      "bias lambd");
  table.one(
      "ThresholdedRelu",
      [](const Site& site) { return where(widened(site[0]) > site.real("alpha", 1), site[0], 0); }, "alpha");
  table.composite(
      "Celu",
      [](const Site& site, X x) {
        return where(x > 0, x, (exp(x / site.real("alpha", 1)) - 1) * site.real("alpha", 1));
      },
      "alpha");
  table.composite(
      "Elu", [](const Site& site, X x) { return where(x < 0, (exp(x) - 1) * site.real("alpha", 1), x); },
      "alpha");
  table.composite("Gelu", gelu_of, "approximate");
  table.composite(
      "HardSigmoid",
      [](const Site& site, X x) {
        return clamp_to_unit(x * site.real("alpha", 0.2) + site.real("beta", 0.5));
      },
      "alpha beta");
  table.composite("HardSwish", [](const Site&, X x) { return x * clamp_to_unit(x * (1.0 / 6) + 0.5); });
  table.composite(
      "LeakyRelu", [](const Site& site, X x) { return where(x < 0, x * site.real("alpha", 0.01), x); },
      "alpha");
  table.composite("Mish", [](const Site&, X x) { return x * tanh(softplus(x)); });
  table.one("PRelu", [](const Site& site) { return where(site[0] < 0, site[0] * site[1], site[0]); });
  table.composite(
      "Selu",
      [](const Site& site, X x) {
        return where(x > 0, x, (exp(x) - 1) * site.real("alpha", site.opset < 6 ? 1.6732 : 1.67326319)) *
               site.real("gamma", site.opset < 6 ? 1.0507 : 1.05070102);
      },
      "alpha gamma");
  table.composite("Softplus", [](const Site&, X x) { return softplus(x); });
  table.composite("Softsign", [](const Site&, X x) { return x / (abs(x) + 1); });
  table.composite(
      "Swish", [](const Site& site, X x) { return x * sigmoid(x * site.real("alpha", 1)); }, "alpha");
}

}  // namespace

Value log_of_one_plus(const Value& x) {
  const Value sum = x + 1;
  return where(equal(sum, 1) | equal(sum, HUGE_VAL), x, log(sum) * (x / (sum - 1)));
}

void add_math(Table& table) {
  table.elementwise = true;
  add_arithmetic(table);
  add_activations(table);
  table.elementwise = false;
  table.one("MatMul", [](const Site& site) { return matmul(site[0], site[1]); });
  table.one("Gemm", gemm, "alpha beta transA transB");
  table.one("Einsum", [](const Site& site) { return einsum(site.text("equation"), site.all()); }, "equation");
}

}  // namespace kiln::graph
