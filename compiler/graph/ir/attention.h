// What the rewrites of attention share.
#pragma once

#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {

/// The part of `fuse_attention` that improves a fused operation.
void refine_attention(Patterns& patterns);

inline Shape matrix_of(const Shape& shape) {
  const Shape wide = padded(shape, std::max<std::size_t>(shape.size(), 2));
  return {wide.end() - 2, wide.end()};
}

inline Shape batch_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int>(static_cast<int>(shape.size()), 2)};
}

/// The permutation that swaps the last two dimensions.
inline Shape turning(const Shape& shape) {
  Shape order = range(0, std::ssize(shape));
  std::swap(order.back(), order.end()[-2]);
  return order;
}

/// What `value` is a reshape of, and whether nothing else uses either.
inline std::pair<Value, bool> source_of(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  if (!reshape) return {value, value.hasOneUse()};
  return {reshape.getSource(), value.hasOneUse() && reshape.getSource().hasOneUse()};
}

/// The shape of one of `op`'s operands, if the leading sizes of `op` were reshaped to `batch`.
inline std::optional<Shape> rebatched(Value operand, Operation* op, const Shape& batch) {
  const Shape shape = shape_of(operand), own = batch_of(shape_of(op->getResult(0)));
  if (own == batch) return shape;
  std::optional<Shape> result = reshaped_operand(batch_of(shape), own, batch);
  if (result) llvm::append_range(*result, matrix_of(shape));
  return result;
}

}  // namespace kiln::graph::ir
