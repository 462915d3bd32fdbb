// The builder's operations that go by indices, and those that order a row.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"

namespace kiln::graph {
namespace {

using Call = Builder::Call;

Value index_of(const Call& call, const Operand& operand) {
  Value index = call->value_of(operand);
  if (index.dtype() != int32 && index.dtype() != int64)
    call->refuse("the indices must be int32 or int64, not {}", type_of(index));
  return index;
}

Shape indexed_axes(const Call& call, const Value& x, const Shape& axes, const std::vector<Value>& indices) {
  if (axes.empty() || axes.size() != indices.size())
    call->refuse("it needs an index for each axis, and has {} for {}", indices.size(), axes.size());
  return call->resolve(axes, x.rank());
}

std::optional<Function> reduction_of(Join join) {
  switch (join) {
    case Join::sum:
    case Join::mean: return Function::sum;
    case Join::product: return Function::product;
    case Join::max: return Function::largest;
    case Join::min: return Function::smallest;
    default: return std::nullopt;
  }
}

/// `gather_nd` as a `take`: the tensor gets axes of size 1 for those of the indices, and they for its.
struct Tuples {
  Value x;
  Shape axes;
  std::vector<Value> indices;
  Shape domain;
  Shape result;

  Tuples(const Call& call, const Value& tensor, const Value& tuples, int batch) {
    const Shape sizes = tensor.shape();
    Shape lead = tuples.shape();
    const std::int64_t length = lead.empty() ? 0 : lead.back();
    if (batch < 0 || batch >= tuples.rank() || length < 1 || batch + length > tensor.rank() ||
        broadcast_shape({sizes.begin(), sizes.begin() + batch}, {lead.begin(), lead.begin() + batch}) !=
            Shape(lead.begin(), lead.begin() + batch))
      call->refuse("{} does not hold coordinates in {} after {} axes", type_of(tuples), type_of(tensor),
                   batch);
    lead.pop_back();
    axes = range(batch, batch + length);
    x = unsqueeze(tensor, range(batch + length, length + std::ssize(lead)));
    result = lead;
    result.insert(result.end(), sizes.begin() + batch + length, sizes.end());
    domain = result;
    domain.insert(domain.begin() + batch, length, 1);
    Shape shape = domain;
    std::fill(shape.begin() + length + std::ssize(lead), shape.end(), 1);
    for (std::int64_t i = 0; i < length; ++i) indices.push_back(reshape(slice(tuples, -1, i, i + 1), shape));
  }
};

/// Where a coordinate reads, on an axis of this size. `size` itself stands for the constant.
std::int64_t inside(std::int64_t at, std::int64_t size, Border border) {
  if (border == Border::constant) return at < 0 ? size : std::min(at, size);
  if (border == Border::edge || size == 1) return std::clamp<std::int64_t>(at, 0, size - 1);
  if (border == Border::wrap) return (at % size + size) % size;
  const std::int64_t turned = std::abs(at) % (2 * size - 2);
  return std::min(turned, 2 * size - 2 - turned);
}

Value scan(std::string_view what, Function join, const Operand& operand, int given_axis) {
  const Call call(what, {&operand});
  Value x = call->value_of(operand);
  if (x.dtype() == boolean) call->refuse("it needs numbers, not {}", type_of(x));
  const std::int64_t axis = call->resolve(given_axis, x.rank());
  return x.size(given_axis) == 1 ? x
                                 : call->add({.kind = Kind::scan,
                                              .dtype = x.dtype(),
                                              .shape = x.shape(),
                                              .numbers = {axis},
                                              .join = join},
                                             {&x, 1});
}

}  // namespace

Value take(const Operand& operand, const Shape& axes, const std::vector<Value>& indices) {
  const Call call("take", {&operand});
  const Value x = call->value_of(operand);
  Node node{Kind::take, x.dtype(), x.shape(), indexed_axes(call, x, axes, indices)};
  for (const std::int64_t axis : node.numbers) node.shape[axis] = 1;
  std::vector<Value> operands{x};
  for (const Value& index : indices) {
    const auto shape = broadcast_shape(node.shape, operands.emplace_back(index_of(call, index)).shape());
    if (!shape || index.rank() > x.rank())
      call->refuse("{} does not broadcast with the other axes of {}", type_of(index), type_of(x));
    node.shape = *shape;
  }
  return count_of(x.shape()) == 0 ? call->filled(x.dtype(), node.shape, 0)
                                  : call->add(std::move(node), operands);
}

Value gather_nd(const Operand& x, const Operand& indices, int batch) {
  const Call call("gather_nd", {&x, &indices});
  const Tuples tuples(call, call->value_of(x), index_of(call, indices), batch);
  return reshape(take(tuples.x, tuples.axes, tuples.indices), tuples.result);
}

Value pad(const Operand& operand, const Shape& before, const Shape& after, Border border,
          const Operand& value) {
  const Call call("pad", {&operand});
  Value x = call->value_of(operand);
  const Value fill = call->value_of(value, &operand);
  if (fill.dtype() != x.dtype() || count_of(fill.shape()) != 1)
    call->refuse("{} cannot be padded with {}", type_of(x), type_of(fill));
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank())
    call->refuse("it needs two numbers for each axis of {}", type_of(x));
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const std::int64_t count : {before[axis], after[axis]})
      if (count < -INT32_MAX || count > INT32_MAX) call->refuse("no axis can be padded by {}", count);
    const std::int64_t end = std::max<std::int64_t>(shape[axis] + std::min<std::int64_t>(after[axis], 0), 0);
    x = slice(x, axis, std::max<std::int64_t>(-before[axis], 0), end);
    shape[axis] += before[axis] + after[axis];
  }
  call->check(shape);
  if (count_of(x.shape()) == 0) {
    if (border != Border::constant && count_of(shape) > 0) call->refuse("nothing is left to pad with");
    return expand(reshape(fill, {}), shape);
  }
  Shape axes;
  std::vector<Value> indices;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == x.size(axis)) continue;
    call->trail().fix(x.size(axis));
    Shape own(x.rank() - axis, 1);
    call->check_table(own[0] = shape[axis]);
    Shape sources = range(0, own[0]);
    for (std::int64_t& at : sources)
      at = inside(at - std::max<std::int64_t>(before[axis], 0), x.size(axis), border);
    axes.push_back(axis);
    indices.push_back(call->listed(int32, own, sources));
  }
  if (axes.empty()) return x;
  Value y = take(x, axes, indices);
  const std::optional<Number> known = Builder::uniform_value(fill);
  if (border != Border::constant || (known == 0 && !std::signbit(*known))) return y;
  for (std::size_t i = 0; i < axes.size(); ++i)
    y = where(indices[i] < x.shape()[axes[i]], y, reshape(fill, {}));
  return y;
}

Value scatter(const Operand& target, const Shape& axes, const std::vector<Value>& indices,
              const Operand& values, Join join) {
  const Call call("scatter", {&target, &values});
  Value x = call->value_of(target);
  const Value updates = call->value_of(values, &target);
  const Shape indexed = indexed_axes(call, x, axes, indices);
  bool fits = updates.dtype() == x.dtype() && updates.rank() == x.rank();
  for (int axis = 0; fits && axis < x.rank(); ++axis)
    fits = std::ranges::count(indexed, axis) > 0 || x.size(axis) == 1 || updates.size(axis) <= x.size(axis);
  if (!fits) call->refuse("the updates {} do not fit into {}", type_of(updates), type_of(x));
  for (const Value& index : indices) {
    if (broadcast_shape(index_of(call, index).shape(), updates.shape()) != updates.shape())
      call->refuse("the indices {} do not broadcast to the updates {}", type_of(index), type_of(updates));
  }
  if (count_of(updates.shape()) == 0) return x;
  // Atomics take no narrow integer, and would round a narrow float at each step.
  const DType dtype = x.dtype();
  const bool widens = join == Join::mean ? dtype != fp64 : join != Join::replace && size_of(dtype) < 4;
  const DType wide = !widens ? dtype : is_float(dtype) ? fp32 : join == Join::mean ? int64 : int32;
  std::vector<Value> operands{cast(x, wide), cast(updates, wide)};
  operands.insert(operands.end(), indices.begin(), indices.end());
  const Value y = call->add({.kind = Kind::scatter,
                             .dtype = wide,
                             .shape = x.shape(),
                             .numbers = indexed,
                             .join = reduction_of(join)},
                            operands);
  if (join != Join::mean) return cast(y, dtype);
  const Value count = cast(scatter(call->filled(int32, x.shape(), 1), axes, indices,
                                   call->filled(int32, updates.shape(), 1), Join::sum),
                           wide);
  return cast(is_float(dtype) ? y / count : y / count - cast(y % count < 0, wide), dtype);
}

Value scatter_nd(const Operand& target, const Operand& indices, const Operand& values, Join join) {
  const Call call("scatter_nd", {&target, &indices, &values});
  const Value x = call->value_of(target);
  const Value updates = call->value_of(values, &target);
  const Tuples tuples(call, x, index_of(call, indices), 0);
  if (updates.shape() != tuples.result)
    call->refuse("the updates must have the shape [{}], but are {}", fmt::join(tuples.result, ","),
                 type_of(updates));
  return reshape(scatter(tuples.x, tuples.axes, tuples.indices, reshape(updates, tuples.domain), join),
                 x.shape());
}

Value embedding_bag(const Operand& rows, const Operand& entries, const Operand& starts, const Operand& ends,
                    Join join, const std::optional<Value>& weights) {
  const Call call("embedding_bag", {&rows, &entries, &starts, &ends});
  const Value table = call->value_of(rows);
  const Value indices = index_of(call, entries);
  if (join == Join::replace || table.rank() == 0 || table.dtype() == boolean)
    call->refuse("it needs rows of numbers, and a way to join them");
  if (indices.rank() != 1 || index_of(call, starts).rank() != 1 ||
      index_of(call, starts).shape() != index_of(call, ends).shape())
    call->refuse("the indices must be a list, and the beginnings and the ends two lists of one length");
  if (weights && (call->value_of(*weights).shape() != indices.shape() || weights->dtype() != table.dtype()))
    call->refuse("the weights {} do not fit {} and the indices {}", type_of(*weights), type_of(table),
                 type_of(indices));
  const Value begin = unsqueeze(starts, range(1, table.rank()));
  const Value end = unsqueeze(ends, range(1, table.rank()));
  const DType dtype = table.dtype();
  Node node{.kind = Kind::bag,
            .dtype = join == Join::mean && size_of(dtype) == 2 ? fp32 : dtype,
            .shape = table.shape(),
            .numbers = {0},
            .join = reduction_of(join)};
  node.shape[0] = begin.size(0);
  const std::int64_t count = indices.size(0);
  if (count == 0 || table.size(0) == 0)
    return call->filled(dtype, node.shape, identity_of(*node.join, dtype));
  const Shape ones = range(1, table.rank() + 1);
  Value y = call->add(
      node, std::array{table, unsqueeze(indices, ones),
                       weights ? unsqueeze(*weights, ones) : call->filled(dtype, {}, 1), begin, end});
  if (join != Join::mean) return y;
  const auto bound = [&](const Value& at) {
    return cast(maximum(minimum(where(at < 0, at + count, at), count), 0), int32);
  };
  return cast(y / cast(maximum(bound(end) - bound(begin), 1), node.dtype), dtype);
}

Value one_hot(const Operand& operand, std::int64_t depth, int axis) {
  const Call call("one_hot", {&operand});
  const Value indices = unsqueeze(cast(operand, int64), {axis});
  Shape shape = indices.shape();
  const std::int64_t own = call->resolve(axis, shape.size());
  shape[own] = depth;
  call->check(shape);
  return equal(where(indices < 0, indices + depth, indices), call->coordinates(shape, own));
}

Value cumsum(const Operand& x, int axis) { return scan("cumsum", Function::sum, x, axis); }
Value cumprod(const Operand& x, int axis) { return scan("cumprod", Function::product, x, axis); }

std::array<Value, 2> top_k(const Operand& operand, std::int64_t k, int given_axis, bool largest) {
  constexpr std::int64_t longest = 8192;  // What one tile can sort.
  const Call call("top_k", {&operand});
  const Value x = call->value_of(operand);
  const auto axis = static_cast<int>(call->resolve(given_axis, x.rank()));
  const std::int64_t length = x.size(axis);
  call->trail().fix(length);
  call->trail().fix(k);
  if (k < 0 || k > length) call->refuse("axis {} of {} does not have {} elements", axis, type_of(x), k);
  Shape shape = x.shape();
  shape[axis] = k;
  const Function first = largest ? Function::largest : Function::smallest;
  if (length <= longest || count_of(shape) == 0) {
    const Value keys = size_of(x.dtype()) > 1 ? x : cast(x, is_float(x.dtype()) ? fp32 : int32);
    const Value positions = call->add(
        {.kind = Kind::sort, .dtype = int64, .shape = shape, .numbers = {axis}, .join = first}, {&keys, 1});
    return {take(x, {axis}, {positions}), positions};
  }
  if (k > longest / 2)
    call->refuse("of more than {} elements it selects at most {}, not {}", longest, longest / 2, k);
  // The best of a long row are among the best of its blocks. What fills up the last block loses every tie.
  const auto block = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(8 * k))), 1024, longest);
  Shape after(x.rank());
  after[axis] = (block - length % block) % block;
  const Number worst = is_float(x.dtype()) && !largest ? NAN : identity_of(first, x.dtype());
  Shape blocks = x.shape();
  blocks[axis] = (length + after[axis]) / block;
  blocks.insert(blocks.begin() + axis + 1, block);
  const auto [values, places] =
      top_k(reshape(pad(x, Shape(x.rank()), after, Border::constant, worst), blocks), k, axis + 1, largest);
  shape[axis] = blocks[axis] * k;
  const auto [best, chosen] = top_k(reshape(values, shape), k, axis, largest);
  return {best, take(reshape(places, shape), {axis}, {chosen}) + chosen / k * block};
}

}  // namespace kiln::graph
