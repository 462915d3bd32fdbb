#include "compiler/graph/onnx/promotions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/graph/constant.h"

namespace kiln::graph {
namespace {

constexpr float largest_fp16 = 65504, least_normal_fp16 = 0x1p-14F;

std::optional<std::uint16_t> exact_bits(float number, DType dtype) {
  const auto bits = std::bit_cast<std::uint32_t>(number);
  if (dtype == bf16) return (bits & 0xffff) == 0 ? std::optional<std::uint16_t>(bits >> 16) : std::nullopt;
  const float size = std::abs(number);
  if ((bits & 0x1fff) != 0 || !(size <= largest_fp16)) return std::nullopt;
  const std::uint32_t sign = bits >> 16 & 0x8000;
  if (size >= least_normal_fp16) return sign | (((bits & INT32_MAX) >> 13) - ((127 - 15) << 10));
  const float steps = size * 0x1p24F;
  if (steps != std::floor(steps)) return std::nullopt;
  return sign | static_cast<std::uint32_t>(steps);
}

bool is_widening(const Node& node) {
  return node.kind == Kind::pointwise && node.dtype == fp32 && node.chain.size() == 1 &&
         node.chain[0].function == Function::cast;
}

/// The 16-bit float of which `value` is a cast.
std::optional<Value> source_of(const std::optional<Value>& value) {
  if (!value || !is_widening(Builder::node_of(*value))) return std::nullopt;
  const Value source = Builder::operand_of(*value, 0);
  return source.dtype() == fp16 || source.dtype() == bf16 ? std::optional(source) : std::nullopt;
}

}  // namespace

ConstantPointer NarrowWeights::operator()(const Constant& weight, DType dtype) {
  const std::scoped_lock lock(mutex_);
  const auto [place, is_new] = known_.try_emplace({weight.key(), dtype});
  if (!is_new) return place->second;
  const HostTensor wide = weight.value().packed();
  const HostTensor narrow = HostTensor::make(dtype, weight.shape());
  for (std::int64_t i = 0, count = count_of(weight.shape()); i < count; ++i) {
    float number = 0;
    std::memcpy(&number, wide.memory.get() + (i * sizeof number), sizeof number);
    const std::optional<std::uint16_t> bits = exact_bits(number, dtype);
    if (!bits) return nullptr;
    std::memcpy(narrow.memory.get() + (i * sizeof *bits), &*bits, sizeof *bits);
  }
  return place->second = Constant::of(narrow);
}

Promotions::Role Promotions::role_of(const Body::Entry& entry, std::size_t input) const {
  const auto found = input < entry.inputs.size() ? roles_.find(entry.inputs[input]) : roles_.end();
  return found == roles_.end() ? Role::none : found->second;
}

/// The exporter writes MatMul(Softmax(Add(Cast(scores), Where(mask, 0, -inf))), Cast(values)), and may clear
/// the NaN of hidden rows before the product.
Promotions::Role Promotions::role_after(const Body::Entry& entry, const Inputs& inputs) const {
  const auto is = [&](std::size_t i, Number number) {
    return i < inputs.size() && inputs[i] && inputs[i]->dtype() == fp32 &&
           Builder::uniform_value(*inputs[i]) == number;
  };
  if (entry.type == "Where" && is(1, 0) && is(2, -INFINITY)) return Role::mask;
  const bool are_scores = (entry.type == "Add" && role_of(entry, 1) == Role::mask && source_of(inputs[0])) ||
                          (entry.type == "Softmax" && role_of(entry, 0) == Role::scores) ||
                          (entry.type == "Where" && is(1, 0) && role_of(entry, 2) == Role::scores);
  return are_scores ? Role::scores : Role::none;
}

std::optional<Value> Promotions::narrowed(const Value& value, DType dtype) const {
  if (const std::optional<Value> source = source_of(value))
    return source->dtype() == dtype ? source : std::nullopt;
  const ConstantPointer constant = Builder::node_of(value).constant;
  if (!constant) return std::nullopt;
  // Python's numbers are rounded, as the exporter rounds those that it does not promote.
  if (const std::optional<Number> number = Builder::uniform_value(value); number && value.rank() == 0) {
    const Number size = std::abs(*number);
    const bool fits = size == 0 || std::isinf(size) || (size >= least_normal_fp16 && size <= largest_fp16);
    return fits ? std::optional(cast(value, dtype)) : std::nullopt;
  }
  const Constant& made = constant->origin();
  if (is_widening(made.node()) && made.operands()[0]->dtype() == dtype)
    return import_.builder.add(made.operands()[0]);
  // What is computed from sizes could be exact for some of them only.
  const ConstantPointer narrow = made.operands().empty() ? import_.narrow_weights(made, dtype) : nullptr;
  return narrow ? std::optional(import_.builder.add(narrow)) : std::nullopt;
}

std::optional<Promotions::Inputs> Promotions::narrowed(const Body::Entry& entry, Inputs inputs,
                                                       DType& dtype) const {
  if (entry.type == "Cast" || entry.type == "CastLike" || entry.known->is_custom) return std::nullopt;
  const bool attends = entry.type == "MatMul" && role_of(entry, 0) == Role::scores;
  std::optional<Value> witness;
  for (std::size_t i = 0; i < inputs.size() && !witness; ++i)
    if (role_of(entry, i) == Role::promoted || (attends && i == 1)) witness = source_of(inputs[i]);
  if (!witness) return std::nullopt;
  dtype = witness->dtype();
  if (attends) inputs[0] = cast(inputs[0].value(), dtype);
  for (std::optional<Value>& input : inputs)
    if (input && input->dtype() == fp32 && !(input = narrowed(*input, dtype))) return std::nullopt;
  return inputs;
}

Values Promotions::build(const Body::Entry& entry, Inputs inputs) {
  DType dtype = fp32;
  const Role role = role_after(entry, inputs);
  std::optional<Inputs> narrow = role == Role::none ? narrowed(entry, inputs, dtype) : std::nullopt;
  Values results = import_.build(entry, import_.enter(entry, std::move(narrow ? *narrow : inputs)));
  if (role != Role::none) roles_[entry.outputs[0]] = role;
  for (std::size_t i = 0; narrow && i < std::min(results.size(), entry.outputs.size()); ++i) {
    if (results[i].dtype() != dtype) continue;
    results[i] = cast(results[i], fp32);
    roles_[entry.outputs[i]] = Role::promoted;
  }
  return results;
}

}  // namespace kiln::graph
