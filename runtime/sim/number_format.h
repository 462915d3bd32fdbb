// The floating-point formats of PTX, and exact conversion to and from them.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln::sim {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;

enum class Rounding : std::uint8_t { nearest_even, zero, down, up, nearest_away };

/// Which special values the highest exponent holds.
enum class Specials : std::uint8_t { infinity_and_nan, nan, none };

struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  Specials specials = Specials::infinity_and_nan;

  bool operator==(const FloatFormat&) const = default;
  [[nodiscard]] constexpr int bits() const { return 1 + exponent_bits + mantissa_bits; }
  [[nodiscard]] constexpr u64 sign() const { return u64{1} << (exponent_bits + mantissa_bits); }
  /// The GPU's arithmetic returns one NaN: every bit but the sign.
  [[nodiscard]] constexpr u64 nan() const { return sign() - 1; }
  /// `bits` with a subnormal value replaced by a zero of its sign.
  [[nodiscard]] constexpr u64 flush(u64 bits) const {
    return ((bits & nan()) >> mantissa_bits) == 0 ? bits & sign() : bits;
  }
};

namespace formats {
inline constexpr FloatFormat f64{11, 52}, f32{8, 23}, tf32{8, 10}, bf16{8, 7}, f16{5, 10}, e5m2{5, 2};
inline constexpr FloatFormat e4m3{4, 3, Specials::nan};
inline constexpr FloatFormat e3m2{3, 2, Specials::none}, e2m3{2, 3, Specials::none},
    e2m1{2, 1, Specials::none};
}  // namespace formats

/// Bits above the format's width are ignored.
double decode(u64 bits, FloatFormat format);

/// With `finite`, whatever would overflow becomes the largest finite value.
u64 encode(double value, FloatFormat format, Rounding rounding = Rounding::nearest_even, bool finite = false);

/// `a + b`, with the last bit set if it is inexact, so that rounding it to a narrower format rounds only
/// once.
double sticky_sum(double a, double b, Rounding rounding);

inline float as_float(u64 bits) { return std::bit_cast<float>(static_cast<u32>(bits)); }
inline u64 bits_of(float value) { return value != value ? formats::f32.nan() : std::bit_cast<u32>(value); }
constexpr u64 low_bits(int count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

/// A PTX type such as `.s32` or `.bf16x2`.
struct Type {
  enum Kind : std::uint8_t { untyped, unsigned_integer, signed_integer, floating, predicate };
  Kind kind = untyped;
  int bits = 32;  ///< Of one element, as stored.
  int count = 1;  ///< Elements packed in one register.
  FloatFormat format;

  [[nodiscard]] constexpr bool is_float() const { return kind == floating; }
  [[nodiscard]] constexpr bool is_signed() const { return kind == signed_integer; }
  [[nodiscard]] constexpr int bytes() const { return bits * count / 8; }
};

namespace types {
inline constexpr Type b32{Type::untyped, 32}, b64{Type::untyped, 64}, pred{Type::predicate, 1};
}

std::optional<Type> type_named(std::string_view name);

/// Reads an integer of some type from a register, whose higher bits may hold anything.
class Extend {
 public:
  explicit constexpr Extend(Type type)
      : mask_(low_bits(type.bits)), sign_(type.is_signed() ? u64{1} << (type.bits - 1) : 0) {}
  constexpr u64 operator()(u64 bits) const { return ((bits & mask_) ^ sign_) - sign_; }
  /// A value whose unsigned order is the type's order.
  [[nodiscard]] constexpr u64 rank(u64 bits) const { return (bits & mask_) ^ sign_; }

 private:
  u64 mask_;
  u64 sign_;
};

}  // namespace kiln::sim
