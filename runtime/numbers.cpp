#include "kiln/numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "kiln/error.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln {
namespace {

/// A float of 8 or 16 bits. The codes are those of the magnitude.
struct SmallFloat {
  int bits;
  int mantissa_bits;
  int bias;
  unsigned largest;  ///< The next code is infinity, if there is one. All later codes are NaN.
  bool has_infinity;
  bool saturates;

  [[nodiscard]] unsigned sign_bit() const { return 1U << (bits - 1); }

  [[nodiscard]] double decode(unsigned code) const {
    const unsigned magnitude = code & (sign_bit() - 1);
    double value = std::numeric_limits<double>::quiet_NaN();
    if (magnitude <= largest) {
      const int exponent = std::max(static_cast<int>(magnitude >> mantissa_bits), 1);
      const unsigned significand = magnitude - ((exponent - 1) << mantissa_bits);
      value = significand * power_of_two(exponent - bias - mantissa_bits);
    } else if (has_infinity && magnitude == largest + 1) {
      value = std::numeric_limits<double>::infinity();
    }
    return code & sign_bit() ? -value : value;
  }

  [[nodiscard]] unsigned encode(double value) const {
    if (std::isnan(value)) return sign_bit() - 1;
    const unsigned sign = std::signbit(value) ? sign_bit() : 0;
    const double magnitude = std::min(std::abs(value), 0x1p200);
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023, 1 - bias);
    // Adding 2^52 rounds to an integer, to nearest even. A significand that rounds up carries into the
    // exponent.
    const double significand = (magnitude * power_of_two(mantissa_bits - exponent) + 0x1p52) - 0x1p52;
    const unsigned code = ((exponent + bias - 1) << mantissa_bits) + static_cast<unsigned>(significand);
    return sign | std::min(code, saturates ? largest : largest + 1);
  }

  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
  }
};

constexpr SmallFloat e4m3_format{8, 3, 7, 0x7e, false, true};
constexpr SmallFloat e5m2_format{8, 2, 15, 0x7b, true, true};
constexpr SmallFloat fp16_format{16, 10, 15, 0x7bff, true, false};
constexpr SmallFloat bf16_format{16, 7, 127, 0x7f7f, true, false};

template <class T>
T read(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void write(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

template <class T>
T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<T>(value);
}

}  // namespace

double load_number(DType type, const void* element) {
  switch (type) {
    case boolean: return read<std::uint8_t>(element) != 0;
    case int8: return read<std::int8_t>(element);
    case uint8: return read<std::uint8_t>(element);
    case int32: return read<std::int32_t>(element);
    case uint32: return read<std::uint32_t>(element);
    case int64: return static_cast<double>(read<std::int64_t>(element));
    case e4m3: return e4m3_format.decode(read<std::uint8_t>(element));
    case e5m2: return e5m2_format.decode(read<std::uint8_t>(element));
    case fp16: return fp16_format.decode(read<std::uint16_t>(element));
    case bf16: return bf16_format.decode(read<std::uint16_t>(element));
    case tf32:
    case fp32: return read<float>(element);
    case fp64: return read<double>(element);
  }
  throw InternalError("load_number: unknown element type");
}

void store_number(DType type, void* element, double value) {
  switch (type) {
    case boolean: return write<std::uint8_t>(element, value != 0);
    case int8: return write(element, saturate<std::int8_t>(value));
    case uint8: return write(element, saturate<std::uint8_t>(value));
    case int32: return write(element, saturate<std::int32_t>(value));
    case uint32: return write(element, saturate<std::uint32_t>(value));
    case int64: return write(element, saturate<std::int64_t>(value));
    case e4m3: return write<std::uint8_t>(element, e4m3_format.encode(value));
    case e5m2: return write<std::uint8_t>(element, e5m2_format.encode(value));
    case fp16: return write<std::uint16_t>(element, fp16_format.encode(value));
    case bf16: return write<std::uint16_t>(element, bf16_format.encode(value));
    case tf32:
    case fp32: return write(element, static_cast<float>(value));
    case fp64: return write(element, value);
  }
}

double round_to(DType type, double value) {
  std::uint64_t element = 0;
  store_number(type, &element, value);
  return load_number(type, &element);
}

double epsilon_of(DType type) {
  switch (type) {
    case e4m3: return 0x1p-3;
    case e5m2: return 0x1p-2;
    case bf16: return 0x1p-7;
    case fp16:
    case tf32: return 0x1p-10;
    case fp32: return 0x1p-23;
    case fp64: return 0x1p-52;
    default: return 0;
  }
}

std::optional<DType> find_dtype(std::string_view name) {
  std::string lower = lower_case(name);
  if (lower.starts_with("torch.")) lower.erase(0, 6);
  constexpr std::pair<std::string_view, DType> aliases[] = {
      {"bfloat16", bf16},      {"float16", fp16},     {"half", fp16},      {"f16", fp16},
      {"float32", fp32},       {"float", fp32},       {"f32", fp32},       {"float64", fp64},
      {"float8_e4m3fn", e4m3}, {"float8_e5m2", e5m2}, {"boolean", boolean}};
  for (const auto& [alias, type] : aliases)
    if (lower == alias) return type;
  for (int i = 0; i <= static_cast<int>(uint32); ++i)
    if (lower == name_of(static_cast<DType>(i))) return static_cast<DType>(i);
  return std::nullopt;
}

DType parse_dtype(std::string_view name) {
  if (const std::optional<DType> type = find_dtype(name)) return *type;
  std::string known;
  for (int i = 0; i <= static_cast<int>(uint32); ++i)
    known += fmt::format("{}{}", i > 0 ? ", " : "", name_of(static_cast<DType>(i)));
  throw UserError(fmt::format("{} is not an element type; the types are {}", in_quotes(name), known));
}

}  // namespace kiln
