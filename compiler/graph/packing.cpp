#include "compiler/graph/packing.h"

#include <algorithm>
#include <map>

#include "compiler/jit/repack.h"

namespace kiln::graph {
namespace {

/// Without gaps, and with the last of `order` fastest.
View in_order(const Shape& shape, const Shape& order) {
  View view{shape, Shape(shape.size())};
  std::int64_t stride = 1;
  for (auto d = order.rbegin(); d != order.rend(); stride *= shape[*d++]) view.strides[*d] = stride;
  return view;
}

/// That of the largest operand that has one. A product starts anew, since its rows are what its users load.
std::optional<View> inherited(const Node& node, std::span<const std::optional<View>> orders) {
  if (is_product(node.kind)) return std::nullopt;
  const View* largest = nullptr;
  for (const int operand : node.operands) {
    const std::optional<View>& view = orders[operand];
    if (!view || view->sizes.size() != node.shape.size() ||
        std::ranges::count(view->broadcast_to(view->sizes).strides, 0) != std::ranges::count(view->sizes, 1))
      continue;
    if (!largest || count_of(view->sizes) > count_of(largest->sizes)) largest = &*view;
  }
  if (!largest) return std::nullopt;
  return in_order(node.shape, order_of(*largest));
}

}  // namespace

Shape pixels_first(std::int64_t rank) {
  Shape order = range(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

View channels_last(const Shape& shape) { return in_order(shape, pixels_first(std::ssize(shape))); }

View filter_packing(const Shape& image, const Shape& filter, DType dtype) {
  if (!is_matrix_conv(image, filter, dtype)) {
    Shape order = range(2, std::ssize(filter));
    order.insert(order.end(), {1, 0});
    return in_order(filter, order);
  }
  Shape room = filter;
  if (!has_few_channels(filter)) room[1] = detail::aligned_pitch(filter[1], dtype);
  View view = channels_last(room);
  view.sizes = filter;
  view.strides[0] = detail::aligned_pitch(view.strides[0], dtype);
  return view;
}

std::vector<std::optional<View>> orders_of(const Listing& listing) {
  const std::vector<Node>& nodes = listing.nodes;
  std::vector<std::optional<View>> orders(nodes.size());
  std::vector<bool> is_image(nodes.size());
  std::vector<std::vector<const Node*>> reshapes(nodes.size());
  for (const Node& node : nodes) {
    if (is_window(node.kind)) is_image[node.operands[0]] = true;
    if (node.kind == Kind::reshape) reshapes[node.operands[0]].push_back(&node);
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    if (node.kind <= Kind::constant || node.kind == Kind::call || node.kind == Kind::result) continue;
    if (is_view(node.kind)) {
      if (const std::optional<View>& source = orders[node.operands[0]]) orders[i] = source->through(node);
      continue;
    }
    const bool wanted = is_image[i] || is_window(node.kind);
    orders[i] = wanted && !is_product(node.kind) ? channels_last(node.shape) : inherited(node, orders);
    // Writing rows costs less than a copy for the reshape.
    const auto needs_copy = [&](const Node* reshape) { return !orders[i]->through(*reshape); };
    if (orders[i] && !is_image[i] && std::ranges::any_of(reshapes[i], needs_copy)) orders[i].reset();
  }
  return orders;
}

void pack_scratch(Layout& layout) {
  constexpr std::size_t buffer_alignment = 256;
  std::vector<std::size_t> uses(layout.buffers.size());
  const auto for_scratch = [&](const std::vector<int>& launch, auto visit) {
    for (const int task : launch)
      for (const auto* slots : {&layout.tasks[task].operands, &layout.tasks[task].results})
        for (const Slot& slot : *slots)
          if (layout.buffers[slot.buffer].role == Buffer::Role::scratch) visit(slot.buffer);
  };
  layout.scratch_bytes = 0;
  for (const std::vector<int>& launch : layout.launches)
    for_scratch(launch, [&](int buffer) { ++uses[buffer]; });
  std::vector<bool> placed(uses.size());
  std::map<std::size_t, std::size_t> taken;
  for (const std::vector<int>& launch : layout.launches) {
    for_scratch(launch, [&](int index) {
      if (placed[index]) return;
      placed[index] = true;
      Buffer& buffer = layout.buffers[index];
      buffer.position = 0;
      const std::size_t bytes = (buffer.bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
      for (const auto& [start, end] : taken) {
        if (buffer.position + bytes <= start) break;
        buffer.position = end;
      }
      taken[buffer.position] = buffer.position + bytes;
      layout.scratch_bytes = std::max(layout.scratch_bytes, buffer.position + bytes);
    });
    for_scratch(launch, [&](int index) {
      if (--uses[index] == 0) taken.erase(layout.buffers[index].position);
    });
  }
}

}  // namespace kiln::graph
