// Index arithmetic as C++ expressions that build `arith` operations, folding constants as they go.
#pragma once

#include <cstdint>

#include "compiler/dialect/dialects.h"

namespace kiln::compiler {

/// A number, or an integer value together with the builder that extends it. A comparison gives an i1.
class Int {
 public:
  Int(std::int64_t number = 0) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Int(Builder& builder, Value value);

  /// A number becomes a constant of `type`, by default i32.
  [[nodiscard]] Value value(Builder& builder, Type type = {}) const;
  [[nodiscard]] bool is(std::int64_t number) const { return !value_ && number_ == number; }
  [[nodiscard]] std::optional<std::int64_t> number() const;
  /// As an i64.
  [[nodiscard]] Int widened() const;
  /// Gives the value a variable of its own in the emitted CUDA, unless it has one.
  const Int& named(const llvm::Twine& name) const;

  friend Int operator+(const Int& a, const Int& b);
  friend Int operator-(const Int& a, const Int& b);
  friend Int operator*(const Int& a, const Int& b);
  friend Int operator/(const Int& a, const Int& b);
  friend Int operator%(const Int& a, const Int& b);
  friend Int operator^(const Int& a, const Int& b);
  friend Int operator<<(const Int& a, const Int& b);
  friend Int operator<(const Int& a, const Int& b);
  friend Int operator<=(const Int& a, const Int& b);
  friend Int operator>(const Int& a, const Int& b) { return b < a; }
  friend Int operator==(const Int& a, const Int& b);
  friend Int operator&&(const Int& a, const Int& b);
  friend Int min(const Int& a, const Int& b);
  friend Int max(const Int& a, const Int& b);
  friend Int pick(const Int& condition, const Int& yes, const Int& no);
  /// `0 <= index < limit`, for a limit that is not negative.
  friend Int within(const Int& index, const Int& limit);

 private:
  template <class Op, class... Leading>
  static Int build(const Int& a, const Int& b, Leading... leading);

  Builder* builder_ = nullptr;
  Value value_;
  std::int64_t number_ = 0;
};

}  // namespace kiln::compiler
