// The host's windows, takes, scatters, scans and sorts. They follow the definitions, and are slow.
#include <algorithm>
#include <cmath>

#include "compiler/graph/evaluate.h"

namespace kiln::graph {
namespace {

/// A tensor's elements, which broadcast to a domain.
class Elements {
 public:
  Elements(const HostTensor& tensor, std::size_t rank)
      : values_(tensor.values()),
        sizes_(padded(tensor.view.sizes, rank)),
        strides_(View::row_major(sizes_).broadcast_to(sizes_).strides) {}

  Number& operator[](const Shape& at) {
    std::int64_t offset = 0;
    for (std::size_t d = 0; d < at.size(); ++d) offset += at[d] * strides_[d];
    return values_[offset];
  }

  /// Moves `at` along an axis to `index`, of which a negative one counts from the end. False if that is
  /// outside.
  bool seek(Shape& at, std::int64_t axis, Number index) const {
    at[axis] = static_cast<std::int64_t>(index < 0 ? index + static_cast<Number>(sizes_[axis]) : index);
    return at[axis] >= 0 && at[axis] < sizes_[axis];
  }

  [[nodiscard]] HostTensor as(DType dtype) const { return HostTensor::from(dtype, sizes_, values_); }

 private:
  std::vector<Number> values_;
  Shape sizes_;
  Shape strides_;
};

template <class Visit>
void for_coordinates(const Shape& shape, Visit visit) {
  Shape at(shape.size());
  for (std::int64_t left = count_of(shape); left > 0; --left) {
    visit(at);
    for (std::size_t d = shape.size(); d-- > 0; at[d] = 0)
      if (++at[d] < shape[d]) break;
  }
}

template <class Element>
HostTensor tabulate(const Node& node, Element element) {
  std::vector<Number> values;
  values.reserve(count_of(node.shape));
  for_coordinates(node.shape, [&](const Shape& at) { values.push_back(element(at)); });
  return HostTensor::from(node.dtype, node.shape, values);
}

HostTensor slide(const Node& node, std::span<const HostTensor> operands) {
  const Geometry window = Geometry::of(node.numbers);
  const Shape& sides = operands[0].view.sizes;
  const bool convolves = node.kind == Kind::conv;
  const Function join = node.join.value_or(Function::sum);
  Elements image(operands[0], sides.size());
  Elements filter(operands.back(), sides.size());
  const std::int64_t channels = convolves ? operands[1].view.sizes[1] : 1;
  const std::int64_t outputs = node.shape[1] / (sides[1] / channels);
  Shape pixel;
  Shape weight;
  return tabulate(node, [&](const Shape& at) {
    Number total = identity_of(join, operands[0].dtype);
    pixel = weight = at;
    weight[0] = at[1];
    for_coordinates(window.size, [&](const Shape& tap) {
      for (std::size_t d = 0; d < tap.size(); ++d) {
        pixel[d + 2] = at[d + 2] * window.stride[d] - window.padding[d] + tap[d] * window.dilation[d];
        weight[d + 2] = tap[d];
        if (pixel[d + 2] < 0 || pixel[d + 2] >= sides[d + 2]) return;
      }
      for (weight[1] = 0; weight[1] < channels; ++weight[1]) {
        pixel[1] = at[1] / outputs * channels + weight[1];
        total = convolves ? total + image[pixel] * filter[weight] : joined(join, total, image[pixel]);
      }
    });
    return total;
  });
}

std::vector<Elements> elements_of(std::span<const HostTensor> tensors, std::size_t rank) {
  std::vector<Elements> all;
  for (const HostTensor& tensor : tensors) all.emplace_back(tensor, rank);
  return all;
}

/// The element of `source` that the indices at `entry` select, from `at`. Null if there is none.
Number* select(const Node& node, Elements& source, Shape at, std::span<Elements> indices,
               const Shape& entry) {
  for (std::size_t i = 0; i < node.numbers.size(); ++i)
    if (!source.seek(at, node.numbers[i], indices[i][entry])) return nullptr;
  return &source[at];
}

HostTensor take(const Node& node, std::span<const HostTensor> operands) {
  std::vector<Elements> all = elements_of(operands, node.shape.size());
  return tabulate(node, [&](const Shape& at) {
    const Number* found = select(node, all[0], at, std::span(all).subspan(1), at);
    return found ? *found : 0;
  });
}

HostTensor bag(const Node& node, std::span<const HostTensor> operands) {
  const std::size_t count = node.numbers.size();
  Elements source(operands[0], node.shape.size());
  std::vector<Elements> entries = elements_of(operands.subspan(1, 2 * count), node.shape.size() + 1);
  std::vector<Elements> bounds = elements_of(operands.last(2), node.shape.size());
  const auto bound = [&](int side, const Shape& at) {
    const auto given = static_cast<std::int64_t>(bounds[side][at]);
    const std::int64_t all = operands[1].view.sizes[0];
    return std::clamp<std::int64_t>(given < 0 ? given + all : given, 0, all);
  };
  return tabulate(node, [&](const Shape& at) {
    Number total = identity_of(*node.join, operands[0].dtype);
    Shape entry = at;
    for (entry.insert(entry.begin(), bound(0, at)); entry[0] < bound(1, at); ++entry[0]) {
      const Number* found = select(node, source, at, entries, entry);
      Number value = found ? *found : 0;
      for (std::size_t i = 0; i < count; ++i) value *= entries[count + i][entry];
      total = joined(*node.join, total, value);
    }
    return total;
  });
}

HostTensor scatter(const Node& node, std::span<const HostTensor> operands) {
  std::vector<Elements> all = elements_of(operands, node.shape.size());
  for_coordinates(operands[1].view.sizes, [&](const Shape& at) {
    if (Number* found = select(node, all[0], at, std::span(all).subspan(2), at))
      *found = node.join ? joined(*node.join, *found, all[1][at]) : all[1][at];
  });
  return all[0].as(node.dtype);
}

HostTensor along_rows(const Node& node, const HostTensor& x) {
  const std::int64_t axis = node.numbers[0];
  Elements source(x, node.shape.size());
  Elements result(HostTensor::make(node.dtype, node.shape), node.shape.size());
  Shape rows = node.shape;
  rows[axis] = 1;
  for_coordinates(rows, [&](Shape at) {
    std::vector<Number> row;
    for (at[axis] = 0; at[axis] < x.view.sizes[axis]; ++at[axis]) row.push_back(source[at]);
    if (node.kind == Kind::scan) {
      for (std::size_t i = 1; i < row.size(); ++i) row[i] = joined(*node.join, row[i - 1], row[i]);
    } else {
      Shape order = range(0, std::ssize(row));
      std::ranges::stable_sort(order, [&](std::int64_t low, std::int64_t high) {
        if (node.join == Function::largest) std::swap(low, high);
        return !std::isnan(row[low]) && (std::isnan(row[high]) || row[low] < row[high]);
      });
      row.assign(order.begin(), order.end());
    }
    for (at[axis] = 0; at[axis] < node.shape[axis]; ++at[axis]) result[at] = row[at[axis]];
  });
  return result.as(node.dtype);
}

}  // namespace

HostTensor evaluate_indexed(const Node& node, std::span<const HostTensor> operands) {
  if (is_window(node.kind)) return slide(node, operands);
  if (node.kind == Kind::take) return take(node, operands);
  if (node.kind == Kind::bag) return bag(node, operands);
  return node.kind == Kind::scatter ? scatter(node, operands) : along_rows(node, operands[0]);
}

}  // namespace kiln::graph
