// Folds constants, and shortens chains of views. Adjacent slices that are joined again are a view:
//
//   %a = graph.slice %x axis 1 from 0        %y = graph.slice %x axis 1 from 0
//   %b = graph.slice %x axis 1 from 4
//   %y = graph.concat %a, %b axis 1
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

LogicalResult replace(Operation* op, Value value, PatternRewriter& rewriter) {
  fired(op, "simplify");
  rewriter.replaceOp(op, value);
  return success();
}

LogicalResult remake(Operation* op, const Node& node, ValueRange operands, PatternRewriter& rewriter) {
  return replace(op, make(rewriter, op->getLoc(), node, operands), rewriter);
}

struct FoldConstants final : mlir::RewritePattern {
  explicit FoldConstants(mlir::MLIRContext* context) : RewritePattern(MatchAnyOpTypeTag(), 4, context) {}

  LogicalResult matchAndRewrite(Operation* op, PatternRewriter& rewriter) const override {
    if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
        !llvm::all_of(op->getOperands(), is_constant))
      return failure();
    const Node node = node_of(op);
    return is_single(node) ? remake(op, node, op->getOperands(), rewriter) : failure();
  }
};

/// So that `bias + x` and `x + bias` are the same chain.
LogicalResult put_constant_last(PointwiseOp op, PatternRewriter& rewriter) {
  if (op.getChain().size() != 1) return failure();
  const StepAttr step = op.getChain()[0];
  if (step.getFunction() != Function::add && step.getFunction() != Function::multiply) return failure();
  const Value left = op.getInputs()[step.getArguments()[0]];
  const Value right = op.getInputs()[step.getArguments()[1]];
  if (op.getInputs().size() != 2 || !is_constant(left) || is_constant(right)) return failure();
  Node node = node_of(op);
  node.chain[0].arguments = {0, 1};
  rewriter.replaceOp(op, make(rewriter, op.getLoc(), node, {right, left}));
  return success();
}

LogicalResult simplify_reshape(ReshapeOp op, PatternRewriter& rewriter) {
  const Mover mover{rewriter, op.getLoc()};
  const Shape shape = shape_of(op);
  if (op.getType() == op.getSource().getType()) return replace(op, op.getSource(), rewriter);
  if (auto inner = op.getSource().getDefiningOp<ReshapeOp>())
    return replace(op, mover.reshape(inner.getSource(), shape), rewriter);
  auto piece = Piece::of(op.getSource());
  if (!piece || piece->length != 1) return failure();
  // It drops the sliced axis, or puts that back.
  Shape other = shape_of(piece->source);
  other[piece->axis] = 1;
  piece->dropped = !piece->dropped;
  if (piece->dropped) other.erase(other.begin() + piece->axis);
  return other == shape ? replace(op, mover.slice(*piece), rewriter) : failure();
}

/// Dimensions that are merged, transposed and split again are transposed unmerged, since merging may need a
/// copy.
LogicalResult split_before_transpose(ReshapeOp op, PatternRewriter& rewriter) {
  auto transpose = op.getSource().getDefiningOp<TransposeOp>();
  if (!transpose || !transpose->hasOneUse() || !transpose.getSource().getDefiningOp<ReshapeOp>())
    return failure();
  const Shape shape = shape_of(op), merged = shape_of(transpose);
  // For each dimension before the transpose, those of the result that it is split into.
  std::vector<Shape> parts(merged.size());
  std::int64_t next = 0;
  for (const auto [size, axis] : llvm::zip(merged, transpose.getPermutation())) {
    std::int64_t count = 1;
    for (; next < std::ssize(shape) && (count < size || shape[next] == 1); count *= shape[next++])
      parts[axis].push_back(next);
    if (count != size) return failure();
  }
  Shape split, permutation(shape.size());
  for (const Shape& part : parts) {
    for (const std::int64_t axis : part) {
      permutation[axis] = std::ssize(split);
      split.push_back(shape[axis]);
    }
  }
  const Value source = Mover{rewriter, op.getLoc()}.reshape(transpose.getSource(), split);
  return remake(op, {Kind::transpose, dtype_of(op), shape, permutation}, source, rewriter);
}

LogicalResult simplify_transpose(TransposeOp op, PatternRewriter& rewriter) {
  if (llvm::is_sorted(op.getPermutation())) return replace(op, op.getSource(), rewriter);
  auto inner = op.getSource().getDefiningOp<TransposeOp>();
  if (!inner) return failure();
  Node node = node_of(op);
  for (std::int64_t& axis : node.numbers) axis = inner.getPermutation()[axis];
  return remake(op, node, inner.getSource(), rewriter);
}

LogicalResult simplify_slice(SliceOp op, PatternRewriter& rewriter) {
  if (op.getType() == op.getSource().getType()) return replace(op, op.getSource(), rewriter);
  const auto inner = Piece::of(op.getSource());
  if (!inner || inner->dropped || std::cmp_not_equal(inner->axis, op.getAxis())) return failure();
  Node node = node_of(op);
  node.numbers[1] += inner->start;
  return remake(op, node, inner->source, rewriter);
}

LogicalResult simplify_concat(ConcatOp op, PatternRewriter& rewriter) {
  if (op.getParts().size() == 1) return replace(op, op.getParts()[0], rewriter);
  const auto first = Piece::of(op.getParts()[0]);
  if (!first) return failure();
  Piece last = *first;
  for (const Value part : op.getParts().drop_front()) {
    const auto piece = Piece::of(part);
    if (!piece || !piece->follows(last)) return failure();
    last = *piece;
  }
  const Mover mover{rewriter, op.getLoc()};
  const auto axis = static_cast<std::int64_t>(op.getAxis());
  if (axis == first->axis && !first->dropped)
    return replace(op, mover.slice({first->source, axis, first->start, last.end() - first->start}), rewriter);
  // Parts that are joined along another axis all have one length.
  const Value stacked = mover.stack(*first, static_cast<std::int64_t>(op.getParts().size()), axis);
  return replace(op, mover.reshape(stacked, shape_of(op)), rewriter);
}

/// The same for parts that are views of such slices, and for a run of them among other parts.
LogicalResult join_run(ConcatOp op, PatternRewriter& rewriter) {
  SmallVector<Value> parts(op.getParts());
  const auto follows = [](Value before, Value after) {
    const auto one = Lineage::of(before), other = Lineage::of(after);
    return one && other && other->follows(*one);
  };
  auto* first = std::ranges::adjacent_find(parts, follows);
  if (first == parts.end()) return failure();
  auto* end = first + 1;
  while (end != parts.end() && follows(end[-1], *end)) ++end;
  const Mover mover{rewriter, op.getLoc()};
  const auto axis = static_cast<std::int64_t>(op.getAxis());
  Shape shape = shape_of(*first);
  // The reshape may need a copy, which must not come on top of the concatenation's.
  if (shape[axis] != 1 && end - first < std::ssize(parts)) return failure();
  shape[axis] *= end - first;
  *first = mover.reshape(mover.moved(Lineage::of(*first)->stack(end - first, mover), 0, axis), shape);
  parts.erase(first + 1, end);
  return replace(op, mover.concat(parts, axis), rewriter);
}

}  // namespace

void simplify(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add<FoldConstants>(patterns.getContext());
  patterns.add(put_constant_last, 3).add(split_before_transpose, 2).add(join_run, 2);
  patterns.add(simplify_reshape, 3).add(simplify_transpose, 3).add(simplify_slice, 3).add(simplify_concat, 3);
}

}  // namespace kiln::graph::ir
