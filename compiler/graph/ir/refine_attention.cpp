// Takes more into a fused attention: the scales of its queries and keys, and the repetition of shared heads.
//
//   %s = graph.pointwise %q, %c [multiply]         %y = graph.attention %q, %k, %v, %c scores [multiply]
//   %y = graph.attention %s, %k, %v
#include <cmath>

#include "compiler/graph/ir/attention.h"

namespace kiln::graph::ir {
namespace {

using Term = Splice::Term;

/// A factor of all queries or of all keys becomes one of their product.
LogicalResult absorb_scale(AttentionOp op, PatternRewriter& rewriter) {
  for (Value value : op.getInputs().take_front(2)) {
    while (value.hasOneUse() && llvm::isa<ReshapeOp, TransposeOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    auto scaled = value.getDefiningOp<PointwiseOp>();
    if (!scaled || !value.hasOneUse() || scaled.getInputs().size() != 2) continue;
    const Value plain = scaled.getInputs()[0], factor = scaled.getInputs()[1];
    // It may be computed in fp32.
    const Chain chain = node_of(scaled).chain;
    const bool widens = chain.size() == 3 && chain[0].function == Function::cast && chain[0].dtype == fp32 &&
                        chain[0].arguments[0] == 0 && chain[2].function == Function::cast;
    const Step& step = chain[widens ? 1 : 0];
    if ((chain.size() != 1 && !widens) ||
        (step.function != Function::multiply && step.function != Function::divide) ||
        step.arguments != std::vector{widens ? 2 : 0, 1} || plain.getType() != value.getType() ||
        !is_constant(factor) || count_of(shape_of(factor)) != 1 ||
        shape_of(factor).size() > shape_of(op).size())
      continue;
    Node node = node_of(op);
    const ValueRange own = op.getInputs().take_front(op.getOwn());
    Splice splice;
    const Term sum = splice.input(op);
    SmallVector<Term> inputs{splice.step(step.function, fp32, {sum, splice.input(factor)})};
    for (const Value input : own.drop_front(3)) inputs.push_back(splice.input(input));
    SmallVector<Value> operands(own.take_front(3));
    if (mlir::failed(splice.finish(splice.append(node.scores, inputs), node, operands, sum))) continue;
    node.scores = std::exchange(node.chain, node_of(op).chain);
    node.numbers[0] = std::ssize(operands);
    llvm::append_range(operands, op.getInputs().drop_front(own.size()));
    rewriter.replaceOp(op, make(rewriter, joint_location({scaled, op}), node, operands));
    rewriter.replaceOp(scaled, plain);
    return success();
  }
  return failure();
}

/// The factors and roundings that the scores start with become one factor in fp32.
LogicalResult fold_scales(AttentionOp op, PatternRewriter& rewriter) {
  Node node = node_of(op);
  const ValueRange own = op.getInputs().take_front(op.getOwn());
  const auto inputs = static_cast<int>(own.size()) - 2;
  Number factor = 1;
  int folded = 0;
  for (int scaled = 0; folded < std::ssize(node.scores); scaled = inputs + folded++) {
    const Step& step = node.scores[folded];
    const auto uses = [&](const Step& other) { return llvm::is_contained(other.arguments, scaled); };
    if (step.arguments[0] != scaled || !is_float(step.dtype) || llvm::count_if(node.scores, uses) != 1) break;
    if (step.function == Function::cast) continue;
    if (step.function != Function::multiply && step.function != Function::divide) break;
    const int other = step.arguments[1];
    if (other == 0 || other >= inputs || !is_constant(own[other + 2]) ||
        count_of(shape_of(own[other + 2])) != 1)
      break;
    const Number number = constant_of(own[other + 2])->value().values()[0];
    factor = step.function == Function::multiply ? factor * number : factor / number;
  }
  if (folded < 2 || !std::isnormal(static_cast<float>(factor))) return failure();
  Splice splice;
  const Term sum = splice.input(op);
  const Value scale = Mover{rewriter, op.getLoc()}.constant(Constant::filled(fp32, {}, factor));
  SmallVector<Term> terms{sum};
  for (const Value input : own.drop_front(3)) terms.push_back(splice.input(input));
  terms.append(folded, splice.step(Function::multiply, fp32, {sum, splice.input(scale)}));
  SmallVector<Value> operands(own.take_front(3));
  const Term scores = splice.append({node.scores.begin() + folded, node.scores.end()}, terms);
  static_cast<void>(splice.finish(scores, node, operands, sum));
  node.scores = std::exchange(node.chain, node_of(op).chain);
  node.numbers[0] = std::ssize(operands);
  llvm::append_range(operands, op.getInputs().drop_front(own.size()));
  rewriter.replaceOp(op, make(rewriter, op.getLoc(), node, operands));
  return success();
}

/// Keys and values that were repeated for the heads that share them are read where they lie. For that the
/// heads get two axes, as in the repetition.
LogicalResult share_heads(AttentionOp op, PatternRewriter& rewriter) {
  const auto repeated = [](Value value) -> Value {
    const Value source = source_of(value).first;
    const bool fits =
        source.getDefiningOp<BroadcastOp>() && matrix_of(shape_of(source)) == matrix_of(shape_of(value));
    return fits ? source : Value();
  };
  auto turned = op.getInputs()[1].getDefiningOp<TransposeOp>();
  if (!turned || turned.getPermutation().vec() != turning(shape_of(turned))) return failure();
  const Value keys = repeated(turned.getSource()), values = repeated(op.getInputs()[2]);
  if (!keys || !values) return failure();
  Node node = node_of(op);
  const Shape batch = batch_of(shape_of(keys));
  if (batch != batch_of(shape_of(values)) || batch.size() <= batch_of(node.shape).size() ||
      batch.size() + 2 > max_rank || batch_of(shape_of(turned)) != batch_of(node.shape) ||
      batch_of(shape_of(op.getInputs()[2])) != batch_of(node.shape) ||
      !llvm::all_of(op.getInputs(), [&](Value input) { return rebatched(input, op, batch).has_value(); }))
    return failure();
  const Mover mover{rewriter, op.getLoc()};
  SmallVector<Value> operands;
  for (const Value input : op.getInputs())
    operands.push_back(mover.reshape(input, *rebatched(input, op, batch)));
  operands[1] = make(rewriter, turned.getLoc(),
                     {Kind::transpose, dtype_of(keys), shape_of(operands[1]), turning(shape_of(keys))}, keys);
  operands[2] = values;
  node.shape = batch;
  llvm::append_range(node.shape, matrix_of(shape_of(op)));
  rewriter.replaceOp(op, mover.reshape(make(rewriter, op.getLoc(), node, operands), shape_of(op)));
  return success();
}

}  // namespace

void refine_attention(Patterns& patterns) { patterns.add(absorb_scale).add(fold_scales).add(share_heads); }

}  // namespace kiln::graph::ir
