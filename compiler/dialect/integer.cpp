#include "compiler/dialect/integer.h"

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

using Predicate = arith::CmpIPredicate;

Int::Int(Builder& builder, Value value) {
  if (const auto number = constant_of(value)) {
    number_ = *number;
  } else {
    builder_ = &builder;
    value_ = value;
  }
}

Value Int::value(Builder& builder, Type type) const {
  if (!type) type = value_ ? value_.getType() : builder.getI32Type();
  if (!value_) return arith::ConstantIntOp::create(builder, type, type.isInteger(1) ? -number_ : number_);
  return value_.getType() == type ? value_ : arith::ExtSIOp::create(builder, type, value_);
}

std::optional<std::int64_t> Int::number() const { return value_ ? std::nullopt : std::optional(number_); }

Int Int::widened() const { return value_ ? Int(*builder_, value(*builder_, builder_->getI64Type())) : *this; }

const Int& Int::named(const llvm::Twine& name) const {
  Value value = value_;
  if (value && name_hint(value.getLoc()).empty()) value.setLoc(compiler::named(value.getLoc(), name));
  return *this;
}

template <class Op, class... Leading>
Int Int::build(const Int& a, const Int& b, Leading... leading) {
  Builder& builder = a.value_ ? *a.builder_ : *b.builder_;
  const bool take_b = !a.value_ || (b.value_ && b.value_.getType().isInteger(64));
  const Type type = take_b ? b.value_.getType() : a.value_.getType();
  const Value left = a.value(builder, type);
  const Value right = b.value(builder, type);
  return {builder, Op::create(builder, leading..., left, right)};
}

Int operator+(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ + b.number_;
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  return Int::build<arith::AddIOp>(a, b);
}

Int operator-(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ - b.number_;
  if (a.value_ == b.value_) return 0;
  return b.is(0) ? a : Int::build<arith::SubIOp>(a, b);
}

Int operator*(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ * b.number_;
  if (a.is(0) || b.is(0)) return 0;
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  return Int::build<arith::MulIOp>(a, b);
}

Int operator/(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ / b.number_;
  return a.is(0) || b.is(1) ? a : Int::build<arith::DivSIOp>(a, b);
}

Int operator%(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ % b.number_;
  return a.is(0) || b.is(1) ? Int(0) : Int::build<arith::RemSIOp>(a, b);
}

Int operator^(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ ^ b.number_;
  return b.is(0) ? a : Int::build<arith::XOrIOp>(a, b);
}

Int operator<<(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return a.number_ << b.number_;
  return b.is(0) ? a : Int::build<arith::ShLIOp>(a, b);
}

Int operator<(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return static_cast<int>(a.number_ < b.number_);
  return a.value_ ? Int::build<arith::CmpIOp>(a, b, Predicate::slt)
                  : Int::build<arith::CmpIOp>(b, a, Predicate::sgt);
}

Int operator<=(const Int& a, const Int& b) {
  if (!a.value_ && !b.value_) return static_cast<int>(a.number_ <= b.number_);
  return Int::build<arith::CmpIOp>(a, b, Predicate::sle);
}

Int operator==(const Int& a, const Int& b) {
  if (a.value_ == b.value_) return static_cast<int>(a.number_ == b.number_);
  return Int::build<arith::CmpIOp>(a, b, Predicate::eq);
}

Int operator&&(const Int& a, const Int& b) {
  if (!a.value_) return a.is(0) ? a : b;
  if (!b.value_) return b.is(0) ? b : a;
  return Int::build<arith::AndIOp>(a, b);
}

Int min(const Int& a, const Int& b) {
  if (a.value_ == b.value_) return a.value_ ? a : Int(std::min(a.number_, b.number_));
  return Int::build<arith::MinSIOp>(a, b);
}

Int max(const Int& a, const Int& b) {
  if (a.value_ == b.value_) return a.value_ ? a : Int(std::max(a.number_, b.number_));
  return Int::build<arith::MaxSIOp>(a, b);
}

Int pick(const Int& condition, const Int& yes, const Int& no) {
  if (!condition.value_) return condition.is(0) ? no : yes;
  if (yes.value_ == no.value_ && yes.number_ == no.number_) return yes;
  Builder& builder = *condition.builder_;
  const Value first = yes.value(builder, no.value_ ? no.value_.getType() : Type());
  const Value second = no.value(builder, first.getType());
  return {builder, arith::SelectOp::create(builder, condition.value_, first, second)};
}

Int within(const Int& index, const Int& limit) {
  if (!index.value_ && !limit.value_)
    return static_cast<int>(index.number_ >= 0 && index.number_ < limit.number_);
  return Int::build<arith::CmpIOp>(index, limit, Predicate::ult);
}

}  // namespace kiln::compiler
