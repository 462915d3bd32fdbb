// Tiles and the math on them. Each function records an operation in the kernel that is being traced.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <source_location>
#include <string_view>

#include "kiln/dtype.h"

namespace kiln {

namespace compiler {
class Tracer;
}

using Here = std::source_location;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

class Tile;
class Operand;

namespace detail {
struct Extent;
enum class Fast : std::uint8_t { sqrt, exp, exp2, sigmoid, tanh, sin, cos };
Tile fast_form(Fast function, const Operand& x);
Tile fast_quotient(const Operand& a, const Operand& b);
Tile multiply_add(const Operand& a, const Operand& b, const Operand& c);
}  // namespace detail

namespace by_argument {
/// As a base, it lets a call find the functions of <kiln/algorithms.h>.
struct Lookup {};
}  // namespace by_argument

/// One dimension of the tiles in a loop. As a value, it is the tile of the coordinates that it covers.
class Axis : public by_argument::Lookup {
 public:
  /// The first coordinate of the current tile, and one past its last that lies in the domain.
  [[nodiscard]] Tile first(Here here = Here::current()) const;
  [[nodiscard]] Tile limit(Here here = Here::current()) const;
  /// Another axis over the same coordinates. This one comes from `axis()`, or from a loop with `by()`.
  [[nodiscard]] Axis twin(std::string_view name = {}, Here here = Here::current()) const;

 private:
  friend class compiler::Tracer;
  int id_ = -1;
  unsigned trace_ = 0;
};

/// A block of values with one dimension per axis; with no axis, a scalar. A `Tile` variable that a traced
/// loop assigns is carried from each iteration to the next.
class Tile : public by_argument::Lookup {
 public:
  Tile() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Tile(Number number, Here here = Here::current());     // NOLINT(google-explicit-constructor)
  Tile(const Axis& axis, Here here = Here::current());  // NOLINT(google-explicit-constructor)
  Tile(const Tile& other);
  Tile& operator=(const Tile& other);
  ~Tile();

  [[nodiscard]] DType dtype(Here here = Here::current()) const;

  /// This scalar as an extent of `tiles`, with its usual value. See `Loop::expecting`.
  [[nodiscard]] detail::Extent expecting(const Operand& usual) const;

  Tile& operator+=(const Operand& other);
  Tile& operator-=(const Operand& other);
  Tile& operator*=(const Operand& other);
  Tile& operator/=(const Operand& other);

  // Only a `Tile` argument finds these, and as templates they yield to a program's own function of the name.

  /// `a * b + c` in fp32, rounded once.
  template <class T = Tile>
  friend T fma(const Operand& a, const Operand& b, const Operand& c) {
    return detail::multiply_add(a, b, c);
  }

  // Each of these is one to five instructions. The language's page has their errors.
  template <class T = Tile>
  friend T fast_divide(const Operand& a, const Operand& b) {
    return detail::fast_quotient(a, b);
  }
  template <class T = Tile>
  friend T fast_sqrt(const Operand& x) {
    return detail::fast_form(detail::Fast::sqrt, x);
  }
  template <class T = Tile>
  friend T fast_exp(const Operand& x) {
    return detail::fast_form(detail::Fast::exp, x);
  }
  template <class T = Tile>
  friend T fast_exp2(const Operand& x) {
    return detail::fast_form(detail::Fast::exp2, x);
  }
  template <class T = Tile>
  friend T fast_sigmoid(const Operand& x) {
    return detail::fast_form(detail::Fast::sigmoid, x);
  }
  template <class T = Tile>
  friend T fast_tanh(const Operand& x) {
    return detail::fast_form(detail::Fast::tanh, x);
  }
  template <class T = Tile>
  friend T fast_sin(const Operand& x) {
    return detail::fast_form(detail::Fast::sin, x);
  }
  template <class T = Tile>
  friend T fast_cos(const Operand& x) {
    return detail::fast_form(detail::Fast::cos, x);
  }

 private:
  friend class compiler::Tracer;
  explicit Tile(const Operand& operand, std::nullptr_t);
  int variable_ = -1;
  unsigned trace_ = 0;
};

/// Anything that can stand for a tile, with the line on which it was written.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const Tile& tile, Here here = Here::current()) : tile_(tile), here_(here) {}
  Operand(const Axis& axis, Here here = Here::current()) : tile_(axis, here), here_(here) {}
  template <std::integral Number>
  Operand(Number number, Here here = Here::current())
      : literal_(std::same_as<Number, bool> ? Literal::boolean : Literal::integer),
        integer_(static_cast<std::int64_t>(number)),
        here_(here) {}
  template <std::floating_point Number>
  Operand(Number number, Here here = Here::current())
      : literal_(Literal::real), real_(static_cast<double>(number)), here_(here) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const Here& here() const { return here_; }

 private:
  friend class compiler::Tracer;
  enum class Literal : std::uint8_t { none, boolean, integer, real };
  Tile tile_;
  Literal literal_ = Literal::none;
  std::int64_t integer_ = 0;
  double real_ = 0;
  Here here_;
};

template <class Number>
  requires std::is_arithmetic_v<Number>
Tile::Tile(Number number, Here here) : Tile(Operand(number, here), nullptr) {}

Tile full(std::initializer_list<Axis> axes, const Operand& value, DType dtype);
Tile zeros(std::initializer_list<Axis> axes, DType dtype, Here here = Here::current());

// Elementwise math matches dimensions by axis, and broadcasts an operand along the axes that it lacks.
// Floats compute in fp32, and integers in int32, uint32 or int64, whatever type they were stored in.
Tile operator+(const Operand& a, const Operand& b);
Tile operator-(const Operand& a, const Operand& b);
Tile operator*(const Operand& a, const Operand& b);
Tile operator/(const Operand& a, const Operand& b);
Tile operator%(const Operand& a, const Operand& b);
Tile operator&(const Operand& a, const Operand& b);
Tile operator|(const Operand& a, const Operand& b);
Tile operator^(const Operand& a, const Operand& b);
Tile operator<<(const Operand& a, const Operand& b);
Tile operator>>(const Operand& a, const Operand& b);
Tile operator<(const Operand& a, const Operand& b);
Tile operator<=(const Operand& a, const Operand& b);
Tile operator>(const Operand& a, const Operand& b);
Tile operator>=(const Operand& a, const Operand& b);
Tile operator==(const Operand& a, const Operand& b);
Tile operator!=(const Operand& a, const Operand& b);
Tile operator&&(const Operand& a, const Operand& b);
Tile operator||(const Operand& a, const Operand& b);
Tile operator-(const Operand& x);
Tile operator!(const Operand& x);

/// A NaN in either operand gives NaN.
Tile max(const Operand& a, const Operand& b);
Tile min(const Operand& a, const Operand& b);
Tile where(const Operand& condition, const Operand& yes, const Operand& no);

Tile abs(const Operand& x);
Tile floor(const Operand& x);
Tile exp(const Operand& x);
Tile exp2(const Operand& x);
Tile log(const Operand& x);
Tile log2(const Operand& x);
Tile sqrt(const Operand& x);
Tile rsqrt(const Operand& x);
Tile sin(const Operand& x);
Tile cos(const Operand& x);
Tile tanh(const Operand& x);
Tile erf(const Operand& x);
Tile sigmoid(const Operand& x);
Tile relu(const Operand& x);
Tile silu(const Operand& x);
/// The exact form, with `erf`.
Tile gelu(const Operand& x);

/// Rounds to nearest even; fp8 saturates. A float becomes an integer by dropping its fraction.
Tile cast(const Operand& x, DType dtype);
Tile bitcast(const Operand& x, DType dtype);

/// The elements that several share a byte. `e2m1` is the 4-bit float.
enum class Field : std::uint8_t { uint2, uint4, int4, e2m1 };

/// The element at `position` of an axis that is packed into integers, from their low bits up:
/// `unpack(w(k / 2, n), k, Field::uint4)` for bytes. It is an int32, or an fp32 for `e2m1`.
Tile unpack(const Operand& packed, const Operand& position, Field field);

/// A CUDA C++ expression for each element, in which `$0`, `$1`, ... stand for the operands.
Tile inline_cuda(std::string_view expression, DType result, std::initializer_list<Operand> operands,
                 Here here = Here::current());

// Reductions drop an axis. Lanes outside the axis's domain take no part.
Tile sum(const Operand& x, const Axis& axis);
Tile max(const Operand& x, const Axis& axis);
Tile min(const Operand& x, const Axis& axis);

/// Swaps the last two axes.
Tile transpose(const Operand& x);

/// `x` at the coordinates `index` along `axis`, as a load would give it. What the tile does not cover reads
/// 0.
Tile slice(const Operand& x, const Axis& axis, const Operand& index);
/// The same elements, in row-major order, with the axes `from` replaced by `to`. All are made by `axis()`.
Tile reshape(const Operand& x, std::initializer_list<Axis> from, std::initializer_list<Axis> to);

/// `acc + a * b` for `a[m, k]`, `b[k, n]` and `acc[m, n]`, summed in fp32 (int32 for int8). Operands in fp32
/// keep their precision; cast them to `tf32` to use tensor cores.
Tile mma(const Operand& a, const Operand& b, const Operand& acc);
Tile mma(const Operand& a, const Operand& b);
/// The same with a scale for each block along k, which Blackwell's tensor cores apply. All four are loads,
/// such as `a(m, k)` and `a_scale(m, k / 32)`. A uint8 operand is two `e2m1`, and a uint8 scale is 2^(x -
/// 127).
Tile mma(const Operand& a, const Operand& a_scale, const Operand& b, const Operand& b_scale,
         const Operand& acc);

/// Gives back a tile that was just loaded, and asks L2 for it while the previous kernel is still running. It
/// is a hint, taken for a load that stands in no loop but `tiles` and whose indices need no other load.
Tile prefetch(const Operand& loaded);

/// Like `prefetch`, but the load itself may come early. The caller promises that no kernel which may still be
/// running writes the tensor, as with a model's weights.
Tile unchanging(const Operand& loaded);

/// Prints a line for each element, with its coordinates.
void print(std::string_view label, const Operand& x);
/// Prints `message` and ends the launch with a device error if any element of `condition` is false.
void check(const Operand& condition, std::string_view message);
/// Refuses a launch, with `message`, unless two integers that follow from sizes and `Scalar`s are equal.
void require_equal(const Operand& a, const Operand& b, std::string_view message);

}  // namespace kiln
