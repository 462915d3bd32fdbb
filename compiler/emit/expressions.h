// Values as C++ expressions, with the parentheses and casts that their meaning needs and few others.
#pragma once

#include <cstdint>
#include <string>

#include "compiler/dialect/dialects.h"

namespace kiln::compiler {

/// Of a scalar, or of a variable's elements.
std::string c_type(Type type);

/// From the loosest to the tightest.
enum class Precedence : std::uint8_t { any, logical, bitwise, comparison, sum, product, unary, postfix };

/// An i32 is an `int`, but CUDA's `threadIdx.x` and what is computed from it are `unsigned`.
enum class Signedness : std::uint8_t {
  declared,  ///< The expression has the value's own C type.
  natural,   ///< Unsigned, and below 2^31.
  wrapped,   ///< Unsigned, and may stand for a negative number.
};

struct Expression {
  std::string text;
  Precedence precedence = Precedence::postfix;
  Signedness signedness = Signedness::declared;
  StringRef symbol;  ///< The outermost binary operator, if any.

  /// In parentheses if it binds less than `needed`.
  [[nodiscard]] std::string at(Precedence needed) const {
    return precedence < needed ? "(" + text + ")" : text;
  }
};

class Expressions {
 public:
  void bind(Value value, std::string name) { names_[value] = std::move(name); }

  [[nodiscard]] Expression definition(Operation* op) const;
  /// The value's name if it has one, or else its definition.
  [[nodiscard]] Expression code(Value value) const;
  /// The same, with exactly the value's C type.
  [[nodiscard]] Expression typed(Value value) const;
  [[nodiscard]] Expression negation(Value condition) const;
  [[nodiscard]] std::string element(Value variable, ValueRange indices) const;
  [[nodiscard]] std::string arguments(ValueRange values) const;
  /// `target = value;`, or `target += ...;` where that says the same.
  [[nodiscard]] std::string assignment(const std::string& target, Value value) const;

 private:
  [[nodiscard]] Expression substituted(thread::ExpressionOp op) const;
  [[nodiscard]] Expression as_signed(Value value) const;
  [[nodiscard]] Expression as_unsigned(Value value) const;
  [[nodiscard]] Expression modular(Operation* op, StringRef symbol) const;
  [[nodiscard]] Expression with_signs(Operation* op, StringRef symbol) const;
  [[nodiscard]] Expression without_signs(Operation* op, StringRef symbol) const;
  [[nodiscard]] Expression compared(arith::CmpIOp op, arith::CmpIPredicate predicate) const;
  [[nodiscard]] Expression compared(arith::CmpFOp op) const;

  llvm::DenseMap<Value, std::string> names_;
};

}  // namespace kiln::compiler
