#include "compiler/graph/constant.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kiln::graph {
namespace {

constexpr std::int64_t largest_literal = 64;
/// Bounds the recursion of `value` and of the destructor.
constexpr int deepest = 64;
constexpr int oldest = 256;

std::string hashed(const std::string& text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

ConstantPointer Constant::of(HostTensor value) {
  static std::atomic<std::uint64_t> serial = 0;
  auto constant = std::make_shared<Constant>();
  constant->node_ = {Kind::constant, value.dtype, value.view.sizes};
  if (constant->is_literal()) {
    value = value.packed();
    constant->key_ =
        hashed(constant->node_.type().append(reinterpret_cast<char*>(value.memory.get()), value.bytes()));
  } else {
    constant->key_ = fmt::format("w{}", serial++);
  }
  constant->value_ = std::move(value);
  return constant;
}

ConstantPointer Constant::filled(DType dtype, const Shape& shape, Number value) {
  return folded({Kind::broadcast, dtype, shape}, {of(HostTensor::from(dtype, {}, {&value, 1}))});
}

ConstantPointer Constant::folded(Node node, std::vector<ConstantPointer> operands) {
  auto constant = std::make_shared<Constant>();
  constant->node_ = std::move(node);
  constant->operands_ = std::move(operands);
  const Node& made = constant->node_;
  std::string recipe = fmt::format("{} {} {}", name_of(made.kind), made.type(), fmt::join(made.numbers, ","));
  if (made.join) recipe += name_of(*made.join);
  for (const Step& step : made.chain)
    recipe += fmt::format(" {}({})", name_of(step.function), fmt::join(step.arguments, ","));
  constant->levels_ = levels_after(made, constant->operands_);
  return finished(constant, std::move(recipe));
}

ConstantPointer Constant::computed(DType dtype, const Shape& shape, const std::string& name,
                                   ConstantPointer operand, Transform function) {
  auto constant = std::make_shared<Constant>();
  constant->node_ = {Kind::constant, dtype, shape};
  constant->operands_ = {std::move(operand)};
  constant->function_ = std::move(function);
  return finished(constant, name);
}

ConstantPointer Constant::with_levels(Levels levels) const {
  auto constant = std::make_shared<Constant>(*this);
  constant->levels_ = std::move(levels);
  return constant;
}

ConstantPointer Constant::finished(const std::shared_ptr<Constant>& constant, std::string recipe) {
  for (const ConstantPointer& operand : constant->operands_) {
    recipe.append(" ").append(operand->key());
    constant->depth_ = std::max(constant->depth_, operand->depth_ + 1);
    constant->ancestry_ = std::max(constant->ancestry_, operand->ancestry_ + 1);
    constant->form_ =
        (constant->form_ + operand->form_ + static_cast<int>(constant->node_.kind)) * 0x9E3779B97F4A7C15;
  }
  const bool small = count_of(constant->shape()) <= largest_literal &&
                     std::ranges::all_of(constant->operands_, &Constant::is_literal);
  if (small) {
    const auto literal = std::make_shared<Constant>(*of(constant->value()));
    if (constant->ancestry_ > oldest) return literal;
    literal->origin_ = constant;
    literal->ancestry_ = constant->ancestry_;
    literal->form_ = constant->form_;
    return literal;
  }
  constant->key_ = hashed(recipe);
  if (constant->depth_ > deepest) {
    constant->value_ = constant->value();
    constant->operands_.clear();
    constant->depth_ = 0;
  }
  return constant;
}

bool Constant::is_literal() const { return operands_.empty() && count_of(shape()) <= largest_literal; }

HostTensor Constant::value() const {
  std::map<const Constant*, HostTensor> known;
  return value(known);
}

HostTensor Constant::value(std::map<const Constant*, HostTensor>& known) const {
  if (operands_.empty()) return value_;
  if (const auto found = known.find(this); found != known.end()) return found->second;
  std::vector<HostTensor> operands;
  for (const ConstantPointer& operand : operands_) operands.push_back(operand->value(known));
  return known[this] = function_ ? function_(operands[0]) : evaluate(node_, operands);
}

}  // namespace kiln::graph
