// Floating-point arithmetic, scalar and packed.
#include <algorithm>
#include <cmath>

#include "runtime/sim/approximation.h"
#include "runtime/sim/host_rounding.h"
#include "runtime/sim/instructions/lanewise.h"

namespace kiln::sim {
namespace {

using Function = double (*)(double, double, double);

/// An instruction's types and the modifiers that all arithmetic shares.
struct Mode {
  explicit Mode(Decoder& d)
      : type(d.type()),
        narrow(d.optional_type().value_or(type)),
        stated(d.rounding()),
        rounding(stated.value_or(Rounding::nearest_even)),
        flush(d.take("ftz")),
        saturate(d.take("sat")),
        relu(d.take("relu")) {
    if (!type.is_float() || !narrow.is_float() || type.bits < 16 || type.format == formats::tf32)
      d.unsupported();
  }

  [[nodiscard]] bool is_plain_f32() const {
    return type.bytes() == 4 && type.bits == 32 && narrow.bits == 32 && rounding == Rounding::nearest_even &&
           !flush && !saturate && !relu;
  }

  [[nodiscard]] bool may_contract() const { return !stated && narrow.bits == type.bits && !relu; }

  [[nodiscard]] double input(u64 bits, FloatFormat format) const {
    return decode(flush ? format.flush(bits) : bits, format);
  }

  [[nodiscard]] u64 output(double value) const {
    if (saturate) value = value > 0 ? std::min(value, 1.0) : 0;
    if (relu && value <= 0) value = 0;
    const u64 bits = encode(value, type.format, rounding);
    return flush ? type.format.flush(bits) : bits;
  }

  Type type;
  Type narrow;  ///< Of all but the last source, where the instruction mixes precisions.
  std::optional<Rounding> stated;
  Rounding rounding;
  bool flush;
  bool saturate;
  bool relu;
};

/// Applies `function` to each packed element of up to three sources.
void elementwise(Decoder& d, const Mode& mode, int count,
                 std::function<double(double, double, double)> function) {
  const Row result = d.destination();
  std::array<Row, 3> rows{};
  std::array<FloatFormat, 3> from{};
  for (int i = 0; i < 3; ++i) {
    const Type type = i + 1 < count ? mode.narrow : mode.type;
    rows[i] = i < count ? d.source(type) : d.linker.constant(0);
    from[i] = type.format;
  }
  d.instruction.run = [=, function = std::move(function)](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      u64 packed = 0;
      for (int shift = 0; shift < mode.type.bits * mode.type.count; shift += mode.type.bits) {
        std::array<double, 3> in{};
        for (int i = 0; i < count; ++i) in[i] = mode.input(warp.read(rows[i])[lane] >> shift, from[i]);
        packed |= mode.output(function(in[0], in[1], in[2])) << shift;
      }
      warp.write(result)[lane] = packed;
    }
    return Flow::next;
  };
}

/// For operations whose fp64 result, rounded again, is the correct narrower one.
void through_double(Decoder& d, const Mode& mode, int count, Function function) {
  const Rounding rounding = mode.type.bits == 64 ? mode.rounding : Rounding::nearest_even;
  elementwise(d, mode, count,
              [=](double a, double b, double c) { return with_host_rounding(rounding, function, a, b, c); });
}

/// The same for an approximate instruction, which is correctly rounded unless a seed perturbs it.
void approximate(Decoder& d, const Mode& mode, std::string_view name, int count, Function function) {
  const Approximation perturb(name, mode.type.format, d.linker.program().seed);
  elementwise(d, mode, count, [=](double a, double b, double c) {
    return perturb(function(a, b, c), a, count == 2 ? b : 1);
  });
}

/// `a * b + c` for each packed element, rounded once.
u64 fused(const Mode& mode, u64 a, u64 b, u64 c) {
  u64 packed = 0;
  for (int shift = 0; shift < mode.type.bits * mode.type.count; shift += mode.type.bits) {
    const double x = mode.input(a >> shift, mode.type.format);
    const double y = mode.input(b >> shift, mode.type.format);
    const double z = mode.input(c >> shift, mode.type.format);
    packed |= mode.output(mode.type.bits == 64 ? std::fma(x, y, z) : sticky_sum(x * y, z, mode.rounding))
              << shift;
  }
  return packed;
}

void sum(Decoder& d, const Mode& mode, bool add) {
  if (mode.is_plain_f32()) {
    return compute<2>(d, mode.type, [flip = add ? 0 : formats::f32.sign()](u64 a, u64 b) {
      return bits_of(as_float(a) + as_float(b ^ flip));
    });
  }
  if (mode.type.bits == 64) {
    if (add) return through_double(d, mode, 2, [](double a, double b, double) { return a + b; });
    return through_double(d, mode, 2, [](double a, double b, double) { return a - b; });
  }
  elementwise(d, mode, 2,
              [=](double a, double b, double) { return sticky_sum(a, add ? b : -b, mode.rounding); });
}

void add_or_subtract(Decoder& d) {
  const Mode mode(d);
  const bool add = d.name() == "add";
  sum(d, mode, add);
  if (!mode.may_contract()) return;
  d.note({.kind = add ? Term::sum : Term::difference,
          .type = mode.type,
          .flush = mode.flush,
          .fused = [mode](u64 a, u64 b, u64 c) { return fused(mode, a, b, c); }});
}

void multiply(Decoder& d) {
  const Mode mode(d);
  if (mode.is_plain_f32()) {
    compute<2>(d, mode.type, [](u64 a, u64 b) { return bits_of(as_float(a) * as_float(b)); });
  } else {
    through_double(d, mode, 2, [](double a, double b, double) { return a * b; });
  }
  if (mode.may_contract() && !mode.saturate)
    d.note({.kind = Term::product, .type = mode.type, .flush = mode.flush});
}

void multiply_add(Decoder& d) {
  const Mode mode(d);
  if (mode.is_plain_f32()) {
    return compute<3>(d, mode.type, [](u64 a, u64 b, u64 c) {
      return bits_of(std::fma(as_float(a), as_float(b), as_float(c)));
    });
  }
  if (mode.type.bits == 64) {
    return through_double(d, mode, 3, [](double a, double b, double c) { return std::fma(a, b, c); });
  }
  elementwise(d, mode, 3, [=](double a, double b, double c) { return sticky_sum(a * b, c, mode.rounding); });
}

void divide(Decoder& d) {
  // The approximate form multiplies by a reciprocal, which is flushed to zero when it is subnormal.
  const std::string_view form = d.take_any({"approx", "full"});
  if (form == "approx") {
    return approximate(d, Mode(d), "div", 2, [](double a, double b, double) {
      return std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
    });
  }
  const Function quotient = [](double a, double b, double) { return a / b; };
  if (form == "full") return approximate(d, Mode(d), "div.full", 2, quotient);
  through_double(d, Mode(d), 2, quotient);
}

void unary(Decoder& d) {
  static const std::map<std::string_view, Function> functions = {
      {"rcp", [](double a, double, double) { return 1 / a; }},
      {"sqrt", [](double a, double, double) { return std::sqrt(a); }},
      {"rsqrt", [](double a, double, double) { return 1 / std::sqrt(a); }},
      {"ex2", [](double a, double, double) { return std::exp2(a); }},
      {"lg2", [](double a, double, double) { return std::log2(a); }},
      {"sin", [](double a, double, double) { return std::sin(a); }},
      {"cos", [](double a, double, double) { return std::cos(a); }},
      {"tanh", [](double a, double, double) { return std::tanh(a); }},
      {"abs", [](double a, double, double) { return std::abs(a); }},
      {"neg", [](double a, double, double) { return -a; }}};
  const Mode mode(d);
  // Without `.ftz`, the approximate forms of fp64 are refined in software, and have no stated bound.
  if (d.take("approx") && (mode.type.bits < 64 || mode.flush))
    return approximate(d, mode, d.name(), 1, functions.at(d.name()));
  through_double(d, mode, 1, functions.at(d.name()));
  if (d.name() == "neg" && mode.may_contract() && !mode.saturate)
    d.note({.kind = Term::negation, .type = mode.type, .flush = mode.flush});
}

void extremum(Decoder& d) {
  const bool least = d.name() == "min";
  const bool keep_nan = d.take("NaN");
  const bool xor_sign = d.take("xorsign");
  const bool magnitudes = d.take("abs");
  const auto pick = [=](double a, double b) {
    const bool negative = std::signbit(a) != std::signbit(b);
    if (magnitudes) {
      a = std::abs(a);
      b = std::abs(b);
    }
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    double result = a_is_less == least ? a : b;
    if (std::isnan(a) || std::isnan(b)) result = std::isnan(a) == keep_nan ? a : b;
    return xor_sign && negative ? -result : result;
  };
  const Mode mode(d);
  if (d.operands_left() == 4) {
    return elementwise(d, mode, 3, [=](double a, double b, double c) { return pick(pick(a, b), c); });
  }
  elementwise(d, mode, 2, [=](double a, double b, double) { return pick(a, b); });
}

void copy_sign(Decoder& d) {
  const Type type = d.type();
  compute<2>(d, type, [sign = type.format.sign()](u64 a, u64 b) { return (a & sign) | (b & ~sign); });
}

void classify(Decoder& d) {
  // Each set has a bit for zero, subnormal, normal, infinite and NaN, in that order. PTX counts zero as
  // normal.
  static const std::map<std::string_view, u32> sets = {{"finite", 0b00111}, {"infinite", 0b01000},
                                                       {"number", 0b01111}, {"notanumber", 0b10000},
                                                       {"normal", 0b00101}, {"subnormal", 0b00010}};
  const u32 set = sets.at(d.require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"}));
  const Type type = d.type();
  compute<1>(d, type, [set, format = type.format](u64 a) {
    const u64 magnitude = a & format.nan();
    const u64 infinity = low_bits(format.exponent_bits) << format.mantissa_bits;
    int kind = 0;
    for (const u64 bound : {u64{1}, u64{1} << format.mantissa_bits, infinity, infinity + 1}) {
      kind += magnitude >= bound ? 1 : 0;
    }
    return set >> kind & 1;
  });
}

}  // namespace

void add_float_opcodes(Opcodes& opcodes) {
  opcodes["add"] = opcodes["sub"] = add_or_subtract;
  opcodes["mul"] = multiply;
  opcodes["fma"] = opcodes["mad"] = multiply_add;
  opcodes["div"] = divide;
  opcodes["min"] = opcodes["max"] = extremum;
  opcodes["copysign"] = copy_sign;
  opcodes["testp"] = classify;
  for (const char* name : {"rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "abs", "neg"}) {
    opcodes[name] = unary;
  }
}

}  // namespace kiln::sim
