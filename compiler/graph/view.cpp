#include "compiler/graph/view.h"

#include <algorithm>

namespace kiln::graph {

View View::row_major(const Shape& sizes) {
  View view{sizes, Shape(sizes.size(), 1)};
  for (std::size_t i = sizes.size(); i-- > 1;) view.strides[i - 1] = view.strides[i] * sizes[i];
  return view;
}

View View::sliced(std::int64_t axis, std::int64_t start, std::int64_t length, std::int64_t step) const {
  View view = *this;
  view.offset += start * strides[axis];
  view.sizes[axis] = length;
  view.strides[axis] *= step;
  return view;
}

View View::without(std::int64_t axis) const {
  View view = *this;
  view.sizes.erase(view.sizes.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
  return view;
}

View View::unsqueezed(std::int64_t axis, std::size_t count) const {
  View view = *this;
  view.sizes.insert(view.sizes.begin() + axis, count, 1);
  view.strides.insert(view.strides.begin() + axis, count, 0);
  return view;
}

View View::permuted(const Shape& permutation) const {
  View view{.offset = offset};
  for (const std::int64_t axis : permutation) {
    view.sizes.push_back(sizes[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::broadcast_to(const Shape& shape) const {
  View view{shape, Shape(shape.size()), offset};
  const std::size_t added = shape.size() - sizes.size();
  for (std::size_t i = 0; i < sizes.size(); ++i) view.strides[added + i] = sizes[i] == 1 ? 0 : strides[i];
  return view;
}

std::optional<View> View::reshaped(const Shape& shape) const {
  View view{shape, Shape(shape.size()), offset};
  if (count_of(shape) == 0) return view;
  // From the last dimension on, each new one takes its elements from a run of old ones with no gap between.
  std::size_t next = sizes.size();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    while (left % shape[i] != 0) {
      if (sizes[--next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return std::nullopt;
      left *= sizes[next];
    }
    view.strides[i] = stride;
    stride *= shape[i];
    left /= shape[i];
  }
  return view;
}

std::optional<View> View::through(const Node& node) const {
  if (node.kind == Kind::reshape) return reshaped(node.shape);
  if (node.kind == Kind::transpose) return permuted(node.numbers);
  if (node.kind == Kind::broadcast) return broadcast_to(node.shape);
  const std::int64_t axis = node.numbers[0];
  if (node.shape.size() < sizes.size()) return sliced(axis, node.numbers[1], 1).without(axis);
  return sliced(axis, node.numbers[1], node.shape[axis], node.numbers[2]);
}

bool View::same_as(const View& other) const {
  return offset == other.offset && sizes == other.sizes &&
         broadcast_to(sizes).strides == other.broadcast_to(sizes).strides;
}

void collapse(std::span<View> views) {
  // A kernel's sizes have 32 bits.
  constexpr std::int64_t longest = std::int64_t{1} << 30;
  for (View& view : views)
    if (view.sizes.empty()) view = view.broadcast_to({1});
  for (std::size_t i = views[0].sizes.size() - 1; i > 0; --i) {
    const auto joins = [&](const View& view) {
      return view.sizes[i - 1] == 1 || view.sizes[i] == 1 ||
             (view.strides[i - 1] == view.strides[i] * view.sizes[i] &&
              view.sizes[i - 1] * view.sizes[i] <= longest);
    };
    if (!std::ranges::all_of(views, joins)) continue;
    for (View& view : views) {
      if (view.sizes[i] > 1) view.strides[i - 1] = view.strides[i];
      view.sizes[i - 1] *= view.sizes[i];
      view = view.without(static_cast<std::int64_t>(i));
    }
  }
}

std::optional<Shape> reshaped_operand(const Shape& operand, const Shape& from, const Shape& to) {
  const auto view = View::row_major(operand).broadcast_to(from).reshaped(to);
  if (!view || count_of(to) == 0) return std::nullopt;
  Shape shape = to;
  for (std::size_t i = 0; i < to.size(); ++i)
    if (view->strides[i] == 0) shape[i] = 1;
  return shape;
}

Shape order_of(const View& view) {
  Shape order = range(0, std::ssize(view.sizes));
  std::ranges::sort(order, {}, [&](std::int64_t d) { return std::pair(-view.strides[d], d); });
  return order;
}

Shape padded(const Shape& shape, std::size_t rank) {
  Shape result(rank - shape.size(), 1);
  result.insert(result.end(), shape.begin(), shape.end());
  return result;
}

}  // namespace kiln::graph
