#include "runtime/sim/approximation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

/// The spacing of fp32. Just above a power of two, it is the finer one below.
double ulp(double value) { return std::ldexp(1.0, std::max(std::ilogb(value * (1 - 0x1p-21)), -126) - 23); }

double wave_bound(double /*exact*/, double angle) {
  return std::exp2(std::abs(angle) <= 2 * std::numbers::pi ? -20.5 : -14.7);
}

using Bounds = std::map<std::string_view, double (*)(double, double)>;

const Bounds& bounds_of(FloatFormat format) {
  static const Bounds f32 = {{"ex2", [](double y, double) { return 2 * ulp(y); }},
                             {"div", [](double y, double) { return 2 * ulp(y); }},
                             {"div.full", [](double y, double) { return 2 * ulp(y); }},
                             {"rcp", [](double y, double) { return ulp(y); }},
                             {"sqrt", [](double y, double) { return 0x1p-23 * y; }},
                             {"rsqrt", [](double y, double) { return std::exp2(-22.9) * y; }},
                             {"lg2", [](double y, double) { return 0x1p-22 * std::max(std::abs(y), 1.0); }},
                             {"sin", wave_bound},
                             {"cos", wave_bound},
                             {"tanh", [](double y, double) { return 0x1p-11 * std::abs(y); }}};
  static const Bounds f16 = {{"ex2", [](double y, double) { return std::exp2(-9.9) * y; }},
                             {"tanh", [](double, double) { return std::exp2(-10.987); }}};
  static const Bounds bf16 = {{"ex2", [](double y, double) { return 0x1p-7 * y; }},
                              {"tanh", [](double, double) { return 0x1p-8; }}};
  // These forms work on the upper word of an fp64, which has 20 bits of mantissa.
  static const Bounds f64 = {{"rcp", [](double y, double) { return 0x1p-20 * std::abs(y); }},
                             {"rsqrt", [](double y, double) { return 0x1p-20 * y; }}};
  if (format.bits() == 16) return format == formats::f16 ? f16 : bf16;
  return format == formats::f32 ? f32 : f64;
}

bool is_ordinary(double value) { return std::isfinite(value) && value != 0; }

}  // namespace

Approximation::Approximation(std::string_view name, FloatFormat format, u64 seed)
    : bound_(seed != 0 && bounds_of(format).contains(name) ? bounds_of(format).at(name) : nullptr),
      format_(format),
      within_one_(name == "sin" || name == "cos" || name == "tanh"),
      salt_(Dice::mix(seed, format.mantissa_bits)) {
  for (const char letter : name) salt_ = Dice::mix(salt_, letter);
}

double Approximation::operator()(double exact, double a, double b) const {
  if (bound_ == nullptr || !is_ordinary(a) || !is_ordinary(b)) return exact;
  // CUDA's math library makes powers of two with `ex2`, and counts on their being exact.
  if (b == 1 && std::abs(exact) == std::exp2(std::logb(exact))) return exact;
  const u64 nearest = encode(exact, format_);
  if (!is_ordinary(decode(nearest, format_))) return exact;
  const double bound = bound_(exact, a);
  const u64 draw = Dice::mix(Dice::mix(salt_, std::bit_cast<u64>(a)), std::bit_cast<u64>(b));
  double aim = exact + bound * 0x1p-63 * static_cast<double>(static_cast<i64>(draw));
  if (within_one_) aim = std::clamp(aim, -1.0, 1.0);
  const u64 bits = encode(aim, format_);
  const double result = decode(bits, format_);
  // `.ftz` would turn a step across the least normal number into an error beyond the bound.
  const bool crosses = (format_.flush(bits) == bits) != (format_.flush(nearest) == nearest);
  return std::abs(result - exact) <= bound && is_ordinary(result) && !crosses ? result : exact;
}

}  // namespace kiln::sim
