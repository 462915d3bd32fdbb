// A product with one matrix treats its rows alike. Where a chain takes them in another order, as a residual
// does behind PyTorch's MultiheadAttention, the product takes them in that order too, and the chain can be
// its epilogue.
//
//   %d = graph.dot %x, %w                          %t = graph.transpose %x [1, 0, 2]
//   %t = graph.transpose %d [1, 0, 2]              %d = graph.dot %t, %w
//   %y = graph.pointwise %t, %residual             %y = graph.pointwise %d, %residual
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

bool keeps_rows(TransposeOp op) { return op.getPermutation().back() + 1 == std::ssize(op.getPermutation()); }

/// `value`, reshaped to `rows` and transposed as `like`, but for its last dimension.
Value reordered(Value value, Shape rows, TransposeOp like, const Mover& mover) {
  Node node = node_of(like);
  node.dtype = dtype_of(value);
  node.shape.back() = rows.back() = shape_of(value).back();
  return make(mover.builder, mover.location, node, mover.reshape(value, rows));
}

LogicalResult reorder_operand(TransposeOp op, PatternRewriter& rewriter) {
  auto reshape = op.getSource().getDefiningOp<ReshapeOp>();
  auto dot = (reshape ? reshape.getSource() : op.getSource()).getDefiningOp<DotOp>();
  auto user = llvm::dyn_cast_if_present<PointwiseOp>(only_user(op));
  if (!dot || !user || shape_of(user) != shape_of(op) || !keeps_rows(op) || !op.getSource().hasOneUse() ||
      !dot->hasOneUse() || shape_of(dot.getB()).size() != 2 || shape_of(dot).back() != shape_of(op).back())
    return failure();
  const auto is_by_column = [](Value extra) { return shape_of(extra).size() <= 1; };
  if (!llvm::all_of(dot.getExtras(), is_by_column)) return failure();
  SmallVector<Value> operands(dot->getOperands());
  operands[0] = reordered(dot.getA(), shape_of(op.getSource()), op, {rewriter, op.getLoc()});
  Node node = node_of(dot);
  node.shape = shape_of(op);
  rewriter.replaceOp(op, make(rewriter, dot.getLoc(), node, operands));
  return success();
}

/// Rows that are merged from heads between two transposes are merged after one, so that whatever computes the
/// heads can write them in their final order.
LogicalResult transpose_before_merging(TransposeOp op, PatternRewriter& rewriter) {
  auto reshape = op.getSource().getDefiningOp<ReshapeOp>();
  auto inner = reshape ? reshape.getSource().getDefiningOp<TransposeOp>() : TransposeOp();
  if (!inner || !reshape->hasOneUse() || !inner->hasOneUse() || !keeps_rows(op)) return failure();
  const Shape merged = shape_of(reshape), heads = shape_of(inner);
  if (heads.size() <= merged.size() || !std::equal(merged.begin(), merged.end() - 1, heads.begin()))
    return failure();
  Node node{Kind::transpose, dtype_of(op), {}, op.getPermutation().vec()};
  llvm::append_range(node.numbers, range(std::ssize(merged), std::ssize(heads)));
  for (const std::int64_t axis : node.numbers) node.shape.push_back(heads[axis]);
  const Value turned = make(rewriter, op.getLoc(), node, inner.getResult());
  rewriter.replaceOp(op, Mover{rewriter, op.getLoc()}.reshape(turned, shape_of(op)));
  return success();
}

}  // namespace

void reorder_rows(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add(reorder_operand).add(transpose_before_merging);
}

}  // namespace kiln::graph::ir
