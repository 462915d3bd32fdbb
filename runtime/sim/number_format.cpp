#include "runtime/sim/number_format.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace kiln::sim {
namespace {

int bias_of(FloatFormat format) { return (1 << (format.exponent_bits - 1)) - 1; }

u64 largest_finite(FloatFormat format) {
  switch (format.specials) {
    case Specials::infinity_and_nan: return (low_bits(format.exponent_bits) << format.mantissa_bits) - 1;
    case Specials::nan: return format.nan() - 1;
    case Specials::none: break;
  }
  return format.nan();
}

bool rounds_outward(Rounding rounding, bool negative, u64 kept, u64 dropped, u64 half) {
  switch (rounding) {
    case Rounding::nearest_even: return dropped > half || (dropped == half && (kept & 1) != 0);
    case Rounding::nearest_away: return dropped >= half;
    case Rounding::down: return negative && dropped != 0;
    case Rounding::up: return !negative && dropped != 0;
    case Rounding::zero: break;
  }
  return false;
}

}  // namespace

double decode(u64 bits, FloatFormat format) {
  if (format == formats::f32) return as_float(bits);
  if (format == formats::f64) return std::bit_cast<double>(bits);
  const u64 magnitude = bits & format.nan();
  const u64 largest = largest_finite(format);
  double value = 0;
  if (magnitude > largest) {
    const bool infinite = format.specials == Specials::infinity_and_nan && magnitude == largest + 1;
    value = infinite ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  } else {
    const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
    u64 significand = magnitude & low_bits(format.mantissa_bits);
    if (exponent != 0) significand |= u64{1} << format.mantissa_bits;
    const int scale = std::max(exponent, 1) - bias_of(format) - format.mantissa_bits;
    value = static_cast<double>(significand) * std::bit_cast<double>(static_cast<u64>(1023 + scale) << 52);
  }
  return (bits & format.sign()) != 0 ? -value : value;
}

u64 encode(double value, FloatFormat format, Rounding rounding, bool finite) {
  const u64 bits = std::bit_cast<u64>(value);
  if (format == formats::f64) return bits;
  if (std::isnan(value)) return format.nan();
  const bool negative = std::signbit(value);
  const u64 sign = negative ? format.sign() : 0;
  const u64 largest = largest_finite(format);
  const u64 overflow = finite || format.specials == Specials::none ? largest : largest + 1;
  if (std::isinf(value)) return sign | overflow;
  if (value == 0) return sign;

  const int exponent = static_cast<int>((bits >> 52) & 0x7FF) - 1023 + bias_of(format);
  const u64 significand = (bits & low_bits(52)) | (u64{1} << 52);
  const int shift = std::min(52 - format.mantissa_bits + std::max(1 - exponent, 0), 60);
  u64 kept = significand >> shift;
  if (rounds_outward(rounding, negative, kept, significand & low_bits(shift), u64{1} << (shift - 1))) ++kept;
  // The leading one of a normal significand carries into the exponent field.
  const u64 magnitude = (static_cast<u64>(std::max(exponent - 1, 0)) << format.mantissa_bits) + kept;
  if (magnitude <= largest) return sign | magnitude;
  return sign | (rounds_outward(rounding, negative, 0, 2, 1) ? overflow : largest);
}

double sticky_sum(double a, double b, Rounding rounding) {
  const double sum = a + b;
  if (!std::isfinite(sum)) return sum;
  if (sum == 0) return rounding == Rounding::down ? -(-a - b) : sum;
  const double b_part = sum - a;
  const double error = (a - (sum - b_part)) + (b - b_part);
  const u64 bits = std::bit_cast<u64>(sum);
  if (error == 0 || (bits & 1) != 0) return sum;
  return std::bit_cast<double>((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

std::optional<Type> type_named(std::string_view name) {
  using namespace formats;
  constexpr auto b = Type::untyped;
  constexpr auto u = Type::unsigned_integer;
  constexpr auto s = Type::signed_integer;
  constexpr auto f = Type::floating;
  static constexpr std::pair<std::string_view, Type> table[] = {{"b32", {b, 32}},
                                                                {"b64", {b, 64}},
                                                                {"b16", {b, 16}},
                                                                {"b8", {b, 8}},
                                                                {"b128", {b, 128}},
                                                                {"pred", types::pred},
                                                                {"u32", {u, 32}},
                                                                {"u64", {u, 64}},
                                                                {"u16", {u, 16}},
                                                                {"u8", {u, 8}},
                                                                {"s32", {s, 32}},
                                                                {"s64", {s, 64}},
                                                                {"s16", {s, 16}},
                                                                {"s8", {s, 8}},
                                                                {"u16x2", {u, 16, 2}},
                                                                {"s16x2", {s, 16, 2}},
                                                                {"f32", {f, 32, 1, f32}},
                                                                {"f64", {f, 64, 1, f64}},
                                                                {"f32x2", {f, 32, 2, f32}},
                                                                {"tf32", {f, 32, 1, tf32}},
                                                                {"f16", {f, 16, 1, f16}},
                                                                {"f16x2", {f, 16, 2, f16}},
                                                                {"bf16", {f, 16, 1, bf16}},
                                                                {"e4m3", {f, 8, 1, e4m3}},
                                                                {"bf16x2", {f, 16, 2, bf16}},
                                                                {"e4m3x2", {f, 8, 2, e4m3}},
                                                                {"e5m2", {f, 8, 1, e5m2}},
                                                                {"e5m2x2", {f, 8, 2, e5m2}},
                                                                {"e2m3x2", {f, 8, 2, e2m3}},
                                                                {"e3m2x2", {f, 8, 2, e3m2}},
                                                                {"e2m1x2", {f, 4, 2, e2m1}}};
  for (const auto& [known, type] : table) {
    if (known == name) return type;
  }
  return std::nullopt;
}

}  // namespace kiln::sim
