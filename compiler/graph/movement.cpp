// The builder's operations that only move elements.
#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/graph/builder.h"
#include "compiler/graph/constant.h"

namespace kiln::graph {

using Call = Builder::Call;

Value slice(const Operand& operand, int given_axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
  const Call call("slice", {&operand});
  Value x = call->value_of(operand);
  Shape shape = x.shape();
  const std::int64_t axis = call->resolve(given_axis, shape.size());
  if (step == 0) call->refuse("the step is 0");
  const std::int64_t size = shape[axis];
  const std::int64_t lowest = step > 0 ? 0 : -1;
  Trail& trail = call->trail();
  const auto clamped = [&](std::int64_t at) {
    return trail.least(trail.most(trail.least(at, 0) < 0 ? at + size : at, lowest), lowest + size);
  };
  begin = clamped(begin);
  step = std::clamp<std::int64_t>(step, -INT32_MAX, INT32_MAX);
  const std::int64_t span = trail.most(step > 0 ? clamped(end) - begin : begin - clamped(end), 0);
  const std::int64_t length = shape[axis] = trail.quotient(span + std::abs(step) - 1, std::abs(step));
  if (length <= 1) step = 1;
  if (length == size && step == 1) return x;
  if (step > 0) return call->add({Kind::slice, x.dtype(), shape, {axis, begin, step}}, {&x, 1});
  // No tensor has a negative stride.
  std::vector<Number> indices;
  for (std::int64_t i = 0; i < length; ++i) indices.push_back(static_cast<Number>(begin + i * step));
  return gather(x, call->add(Constant::of(HostTensor::from(int32, {length}, indices))), given_axis);
}

std::vector<Value> split(const Operand& operand, int axis, const Shape& sizes) {
  const Call call("split", {&operand});
  const Value x = call->value_of(operand);
  const std::int64_t size = x.shape()[call->resolve(axis, x.rank())];
  const auto fits = [&](std::int64_t part) { return part >= 0 && part <= size; };
  if (!std::ranges::all_of(sizes, fits) || std::reduce(sizes.begin(), sizes.end()) != size)
    call->refuse("axis {} of {} cannot be cut into [{}]", axis, type_of(x), fmt::join(sizes, ","));
  std::vector<Value> parts;
  std::int64_t start = 0;
  for (const std::int64_t part : sizes) {
    parts.push_back(slice(x, axis, start, start + part));
    start += part;
  }
  return parts;
}

Value concat(const std::vector<Value>& parts, int given_axis, Operand::Here here) {
  const Operand first(parts.empty() ? Value() : parts[0], here);
  const Call call("concat", {&first});
  Shape shape = parts[0].shape();
  const std::int64_t axis = call->resolve(given_axis, shape.size());
  shape[axis] = 0;
  std::vector<Value> kept;
  for (const Value& part : parts) {
    Shape sizes = call->value_of(part).shape();
    if (sizes.size() == shape.size()) {
      if (sizes[axis] > 0) kept.push_back(part);
      sizes[axis] = shape[axis] += sizes[axis];
    }
    if (sizes != shape || part.dtype() != parts[0].dtype())
      call->refuse("{} and {} may differ only along axis {}", type_of(parts[0]), type_of(part), axis);
  }
  if (kept.size() <= 1) return kept.empty() ? parts[0] : kept[0];
  return call->add({Kind::concat, parts[0].dtype(), shape, {axis}}, kept);
}

Value reshape(const Operand& operand, const Shape& sizes) {
  const Call call("reshape", {&operand});
  Value x = call->value_of(operand);
  const std::int64_t count = count_of(x.shape());
  Shape shape = sizes;
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  call->check(shape);
  if (open != shape.end() && count_of(shape) > 0) *open = call->trail().quotient(count, count_of(shape));
  if (count_of(shape) != count)
    call->refuse("{} cannot take the shape [{}]", type_of(x), fmt::join(sizes, ","));
  return shape == x.shape() ? x : call->add({Kind::reshape, x.dtype(), shape}, {&x, 1});
}

Value transpose(const Operand& operand, const Shape& permutation) {
  const Call call("transpose", {&operand});
  Value x = call->value_of(operand);
  Node node{Kind::transpose, x.dtype()};
  for (const std::int64_t axis : permutation) {
    node.numbers.push_back(call->resolve(axis, x.rank()));
    node.shape.push_back(x.shape()[node.numbers.back()]);
  }
  Shape identity(x.rank());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(identity, node.numbers))
    call->refuse("[{}] is no permutation of the axes of {}", fmt::join(permutation, ","), type_of(x));
  return node.numbers == identity ? x : call->add(std::move(node), {&x, 1});
}

Value squeeze(const Operand& operand, const Shape& axes) {
  const Call call("squeeze", {&operand});
  const Value x = call->value_of(operand);
  Shape shape = x.shape();
  for (const std::int64_t given : axes) {
    if (std::exchange(shape[call->resolve(given, shape.size())], -1) > 1 ||
        x.size(static_cast<int>(given)) == 0)
      call->refuse("axis {} of {} does not have size 1", given, type_of(x));
  }
  std::erase(shape, -1);
  return reshape(x, shape);
}

Value unsqueeze(const Operand& operand, const Shape& axes) {
  const Call call("unsqueeze", {&operand});
  const Value x = call->value_of(operand);
  Shape shape(x.rank() + axes.size(), -1);
  for (const std::int64_t given : axes)
    if (std::exchange(shape[call->resolve(given, shape.size())], 1) == 1)
      call->refuse("axis {} is named twice", given);
  for (const std::int64_t size : x.shape()) *std::ranges::find(shape, -1) = size;
  return reshape(x, shape);
}

Value expand(const Operand& operand, const Shape& sizes) {
  const Call call("expand", {&operand});
  Value x = call->value_of(operand);
  const auto shape = broadcast_shape(x.shape(), sizes);
  if (!shape) call->refuse("{} does not broadcast to [{}]", type_of(x), fmt::join(sizes, ","));
  return *shape == x.shape() ? x : call->add({Kind::broadcast, x.dtype(), *shape}, {&x, 1});
}

Value gather(const Operand& operand, const Operand& positions, int given_axis) {
  const Call call("gather", {&operand, &positions});
  const Value x = call->value_of(operand);
  const Value indices = call->value_of(positions);
  if (indices.dtype() != int32 && indices.dtype() != int64)
    call->refuse("the indices must be int32 or int64, not {}", type_of(indices));
  const std::int64_t axis = call->resolve(given_axis, x.rank());
  Shape shape = x.shape();
  const std::int64_t size = shape[axis];
  const Shape inserted = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), inserted.begin(), inserted.end());
  if (const ConstantPointer known = Builder::node_of(indices).constant;
      known && (!call->any_size || count_of(inserted) == 1)) {
    call->trail().read(known);
    Shape list;
    for (const Number index : known->value().values()) {
      const auto at = static_cast<std::int64_t>(index);
      if (at < -size || at >= size) call->refuse("axis {} of {} has no index {}", axis, type_of(x), at);
      list.push_back((call->any_size ? call->trail().least(at, 0) : at) < 0 ? at + size : at);
    }
    const auto jumps = [](std::int64_t a, std::int64_t b) { return b != a + 1; };
    if (!list.empty() && std::ranges::adjacent_find(list, jumps) == list.end())
      return reshape(slice(x, given_axis, list.front(), list.back() + 1), shape);
  }
  if (size == 0) return call->filled(x.dtype(), shape, 0);
  return call->add({Kind::gather, x.dtype(), shape, {axis}}, std::array{x, indices});
}

}  // namespace kiln::graph
