#include "compiler/graph/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "compiler/graph/callee.h"
#include "compiler/graph/constant.h"
#include "kiln/error.h"
#include "kiln/numbers.h"

namespace kiln::graph {
namespace {

std::int64_t to_integer(Number x) {
  return std::abs(x) <= 0x1p63L && x != 0x1p63L ? static_cast<std::int64_t>(x) : 0;
}

Number load(const HostTensor& tensor, std::int64_t offset) {
  const std::byte* element = tensor.memory.get() + offset * size_of(tensor.dtype);
  if (tensor.dtype != int64) return load_number(tensor.dtype, element);
  std::int64_t value = 0;
  std::memcpy(&value, element, sizeof value);
  return static_cast<Number>(value);
}

/// An integer keeps its low bits, as on the device.
void store(const HostTensor& tensor, std::int64_t offset, Number value) {
  std::byte* element = tensor.memory.get() + offset * size_of(tensor.dtype);
  if (is_float(tensor.dtype) || tensor.dtype == boolean)
    return store_number(tensor.dtype, element, static_cast<double>(value));
  const std::int64_t bits = to_integer(value);
  std::memcpy(element, &bits, size_of(tensor.dtype));
}

/// Calls `visit` with each element's offset in each view, with the last dimension fastest.
template <std::size_t Count, class Visit>
void walk(std::array<View, Count> views, Visit visit) {
  const std::int64_t count = count_of(views[0].sizes);
  if (count == 0) return;
  collapse(views);
  const Shape& sizes = views[0].sizes;
  for (std::int64_t row = 0; row < count / sizes.back(); ++row) {
    std::array<std::int64_t, Count> at{};
    std::array<std::int64_t, Count> step{};
    for (std::size_t v = 0; v < Count; ++v) {
      at[v] = views[v].offset;
      step[v] = views[v].strides.back();
      std::int64_t rest = row;
      for (std::size_t d = sizes.size() - 1; d-- > 0; rest /= sizes[d])
        at[v] += rest % sizes[d] * views[v].strides[d];
    }
    for (std::int64_t i = sizes.back(); i > 0; --i) {
      visit(at);
      for (std::size_t v = 0; v < Count; ++v) at[v] += step[v];
    }
  }
}

Number integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) return base == -1 ? 1 - 2 * (exponent & 1) : static_cast<int>(base == 1);
  std::uint64_t result = 1;
  for (std::uint64_t factor = base; exponent > 0; exponent >>= 1, factor *= factor)
    if (exponent & 1) result *= factor;
  return static_cast<Number>(static_cast<std::int64_t>(result));
}

Number apply(Function function, bool real, Number a, Number b, Number c) {
  const auto x = static_cast<double>(a);
  switch (function) {
    case Function::sum:
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::product:
    case Function::multiply: return a * b;
    case Function::divide:
    case Function::remainder:
      if (!real && b == 0) throw UserError("an integer is divided by zero");
      if (function == Function::remainder) return std::fmod(a, b);
      return real ? a / b : (a - std::fmod(a, b)) / b;
    case Function::smallest:
    case Function::minimum: return std::isnan(a) || a < b ? a : b;
    case Function::largest:
    case Function::maximum: return std::isnan(a) || a > b ? a : b;
    case Function::power:
      return real || b != std::floor(b) ? std::pow(x, static_cast<double>(b))
                                        : integer_power(to_integer(a), to_integer(b));
    case Function::bit_and: return static_cast<Number>(to_integer(a) & to_integer(b));
    case Function::bit_or: return static_cast<Number>(to_integer(a) | to_integer(b));
    case Function::bit_xor: return static_cast<Number>(to_integer(a) ^ to_integer(b));
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::equal: return a == b;
    case Function::where: return a != 0 ? b : c;
    case Function::cast: return a;
    case Function::negate: return -a;
    case Function::abs: return std::abs(a);
    case Function::floor: return std::floor(x);
    case Function::round: return std::nearbyint(x);
    case Function::exp: return std::exp(x);
    case Function::log: return std::log(x);
    case Function::sqrt: return std::sqrt(x);
    case Function::sin: return std::sin(x);
    case Function::cos: return std::cos(x);
    case Function::tanh: return std::tanh(x);
    case Function::erf: return std::erf(x);
    case Function::sigmoid: return 1 / (1 + std::exp(-x));
  }
  throw InternalError("a graph holds an unknown function");
}

void map(const Node& node, std::span<const HostTensor> operands, const HostTensor& result) {
  const Step& step = node.chain[0];
  std::array<const HostTensor*, 3> inputs{};
  std::array<View, 4> views;
  for (std::size_t i = 0; i < 3; ++i) {
    inputs[i] = &operands[step.arguments[std::min(i, step.arguments.size() - 1)]];
    views[i] = inputs[i]->view.broadcast_to(node.shape);
  }
  views[3] = result.view;
  const std::size_t count = step.arguments.size();
  walk(views, [&](const auto& at) {
    store(result, at[3],
          apply(step.function, is_float(node.dtype), load(*inputs[0], at[0]),
                count > 1 ? load(*inputs[1], at[1]) : 0, count > 2 ? load(*inputs[2], at[2]) : 0));
  });
}

HostTensor reduce(const Node& node, const HostTensor& x) {
  const Function function = node.chain[0].function;
  const Number identity = function == Function::sum       ? 0
                          : function == Function::product ? 1
                          : function == Function::largest ? -HUGE_VALL
                                                          : HUGE_VALL;
  std::vector<Number> totals(count_of(node.shape), identity);
  walk<2>({x.view, View::row_major(node.shape).broadcast_to(x.view.sizes)},
          [&](const auto& at) { totals[at[1]] = apply(function, true, totals[at[1]], load(x, at[0]), 0); });
  return HostTensor::from(node.dtype, node.shape, totals);
}

void multiply(const Node& node, const HostTensor& a, const HostTensor& b, const HostTensor& result) {
  const std::int64_t depth = a.view.sizes.back();
  const auto rank = std::ssize(b.view.sizes);
  // With K last in both, each element is the product of two runs of numbers.
  HostTensor columns = b;
  std::swap(columns.view.sizes[rank - 1], columns.view.sizes[rank - 2]);
  std::swap(columns.view.strides[rank - 1], columns.view.strides[rank - 2]);
  View row = View::row_major(a.view.sizes);
  row.sizes.back() = 1;
  View column = View::row_major(columns.view.sizes);
  column.sizes[rank - 2] = 1;
  column.sizes[rank - 1] = node.shape.back();
  column.strides[rank - 1] = depth;
  const std::vector<Number> left = a.values();
  const std::vector<Number> right = columns.values();
  walk<3>({row.broadcast_to(node.shape), column.broadcast_to(node.shape), result.view}, [&](const auto& at) {
    Number total = 0;
    for (std::int64_t k = 0; k < depth; ++k) total += left[at[0] + k] * right[at[1] + k];
    store(result, at[2], total);
  });
}

HostTensor take(const Node& node, const HostTensor& x, const HostTensor& indices) {
  const std::int64_t axis = node.numbers[0];
  Shape flat = x.view.sizes;
  flat[axis] = count_of(indices.view.sizes);
  HostTensor result = HostTensor::make(node.dtype, flat);
  std::int64_t position = 0;
  for (Number index : indices.values()) {
    const auto size = static_cast<Number>(x.view.sizes[axis]);
    if (index < 0) index += size;
    if (index >= 0 && index < size) {
      copy_elements({x.dtype, x.view.sliced(axis, to_integer(index), 1), x.memory},
                    {x.dtype, result.view.sliced(axis, position, 1), result.memory});
    }
    ++position;
  }
  result.view = View::row_major(node.shape);
  return result;
}

template <std::size_t Bytes>
void copy_as(const HostTensor& from, const HostTensor& to) {
  const std::byte* source = from.memory.get();
  std::byte* target = to.memory.get();
  const auto copy = [=](const auto& at) {
    std::memcpy(target + at[1] * Bytes, source + at[0] * Bytes, Bytes);
  };
  if (from.view.sizes.empty()) return walk<2>({from.view, to.view}, copy);
  // A transposing copy stays in the cache if it goes in narrow bands.
  const auto last = std::ssize(from.view.sizes) - 1;
  const std::int64_t width = from.view.sizes[last];
  const std::int64_t band = from.view.strides[last] > 16 ? 128 : width;
  for (std::int64_t start = 0; start < width; start += band) {
    const std::int64_t length = std::min(band, width - start);
    walk<2>({from.view.sliced(last, start, length), to.view.sliced(last, start, length)}, copy);
  }
}

}  // namespace

HostTensor HostTensor::make(DType dtype, const Shape& shape) {
  const std::shared_ptr<std::byte[]> memory(new std::byte[count_of(shape) * size_of(dtype)]());
  return {dtype, View::row_major(shape), {memory, memory.get()}};
}

HostTensor HostTensor::from(DType dtype, const Shape& shape, std::span<const Number> values) {
  HostTensor tensor = make(dtype, shape);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) store(tensor, i, values[i]);
  return tensor;
}

HostTensor HostTensor::around(const Tensor& tensor) {
  return {tensor.dtype,
          {tensor.shape(), {tensor.strides.begin(), tensor.strides.begin() + tensor.rank}},
          {std::shared_ptr<void>(), static_cast<std::byte*>(tensor.data)}};
}

HostTensor HostTensor::packed() const {
  HostTensor copy = make(dtype, view.sizes);
  copy_elements(*this, copy);
  return copy;
}

std::vector<Number> HostTensor::values() const {
  std::vector<Number> all;
  all.reserve(count_of(view.sizes));
  walk<1>({view}, [&](const auto& at) { all.push_back(load(*this, at[0])); });
  return all;
}

void copy_elements(const HostTensor& from, const HostTensor& to) {
  switch (size_of(from.dtype)) {
    case 1: return copy_as<1>(from, to);
    case 2: return copy_as<2>(from, to);
    case 4: return copy_as<4>(from, to);
    default: return copy_as<8>(from, to);
  }
}

Number joined(Function reduction, Number a, Number b) { return apply(reduction, true, a, b, 0); }

bool is_single(const Node& node) {
  if (node.kind == Kind::attention || node.kind == Kind::call || node.kind == Kind::result) return false;
  if (node.kind == Kind::reduce) return node.chain.size() == 1 && is_reduction(node.chain[0].function);
  return node.chain.size() == (node.kind == Kind::pointwise ? 1U : 0U);
}

HostTensor evaluate(const Node& node, std::span<const HostTensor> operands) {
  if (node.callee) return node.callee->evaluate(*node.callee, operands);
  if (node.kind == Kind::result) {
    const std::shared_ptr<std::byte>& rows = operands[0].memory;
    return {
        node.dtype, View::row_major(node.shape), {rows, rows.get() + node.numbers[1] * Callee::row_bytes}};
  }
  if (!is_single(node)) throw InternalError("the host cannot evaluate a fused node");
  if (node.kind == Kind::constant) return node.constant->value();
  if (node.kind == Kind::reduce) return reduce(node, operands[node.chain[0].arguments[0]]);
  if (node.kind == Kind::gather) return take(node, operands[0], operands[1]);
  if (node.kind > Kind::dot && node.kind < Kind::gather) return evaluate_indexed(node, operands);
  if (is_view(node.kind)) {
    if (const auto view = operands[0].view.through(node)) return {node.dtype, *view, operands[0].memory};
    return {node.dtype, View::row_major(node.shape), operands[0].packed().memory};
  }
  HostTensor result = HostTensor::make(node.dtype, node.shape);
  if (node.kind == Kind::pointwise) map(node, operands, result);
  if (node.kind == Kind::dot) multiply(node, operands[0], operands[1], result);
  if (node.kind == Kind::concat) {
    std::int64_t start = 0;
    for (const HostTensor& part : operands) {
      const std::int64_t length = part.view.sizes[node.numbers[0]];
      copy_elements(part, {node.dtype, result.view.sliced(node.numbers[0], start, length), result.memory});
      start += length;
    }
  }
  return result;
}

std::vector<HostTensor> evaluate(const Listing& listing, std::span<const int> roots,
                                 const std::map<int, HostTensor>& inputs) {
  const std::vector<bool> needed = listing.needed_by(roots);
  std::map<int, HostTensor> values;
  const auto values_of = [&](std::span<const int> nodes) {
    std::vector<HostTensor> list;
    for (const int node : nodes) list.push_back(values.at(node));
    return list;
  };
  for (int i = 0; i < std::ssize(needed); ++i) {
    const Node& node = listing.nodes[i];
    if (!needed[i]) continue;
    if (node.kind != Kind::input) {
      values[i] = evaluate(node, values_of(node.operands));
    } else if (const auto given = inputs.find(static_cast<int>(node.numbers[0])); given != inputs.end()) {
      values[i] = given->second;
    } else {
      throw UserError("it needs the values of the input " + name_list(node.names));
    }
  }
  return values_of(roots);
}

}  // namespace kiln::graph
