// Where a tensor's elements lie in a buffer, and what slices, reshapes and transposes make of that.
#pragma once

#include "compiler/graph/listing.h"

namespace kiln::graph {

/// In elements. Unlike a `Tensor`, it may have any rank.
struct View {
  Shape sizes;
  Shape strides;
  std::int64_t offset = 0;

  static View row_major(const Shape& sizes);

  [[nodiscard]] View sliced(std::int64_t axis, std::int64_t start, std::int64_t length,
                            std::int64_t step = 1) const;
  [[nodiscard]] View without(std::int64_t axis) const;
  /// With `count` new dimensions of size 1 before `axis`.
  [[nodiscard]] View unsqueezed(std::int64_t axis, std::size_t count = 1) const;
  [[nodiscard]] View permuted(const Shape& permutation) const;
  [[nodiscard]] View broadcast_to(const Shape& shape) const;
  /// Nothing if no strides give that shape.
  [[nodiscard]] std::optional<View> reshaped(const Shape& shape) const;
  /// The result of `node`, which must be a view, if this is its operand.
  [[nodiscard]] std::optional<View> through(const Node& node) const;

  /// Whether each element is the same in both.
  [[nodiscard]] bool same_as(const View& other) const;
};

/// Rewrites views of one rank to as few dimensions as serve them all, but at least one.
void collapse(std::span<View> views);

/// The shape of an operand that is broadcast to `from`, if that is reshaped to `to`.
std::optional<Shape> reshaped_operand(const Shape& operand, const Shape& from, const Shape& to);

/// The dimensions from the largest stride to the smallest.
Shape order_of(const View& view);

/// `shape` with ones in front, up to `rank`.
Shape padded(const Shape& shape, std::size_t rank);

}  // namespace kiln::graph
