// Pointwise work on two halves that were joined along the last axis reads them where they lie, as a rotary
// embedding does. The halves get an axis of their own, and a mask chooses between them.
//
//   %n = graph.pointwise %b [<negate(0) : f32>]       %y = graph.pointwise %first, %b, %a, %sin
//   %c = graph.concat %n, %a axis 1                            [negate, where, multiply]
//   %y = graph.pointwise %c, %sin [multiply]
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

using Term = Splice::Term;

PointwiseOp private_chain(Value part) {
  return part.hasOneUse() ? part.getDefiningOp<PointwiseOp>() : nullptr;
}

/// Parts that are computed are written straight into their concatenation, so only a view is worth it.
bool fits(ConcatOp concat, PointwiseOp user) {
  const Shape shape = shape_of(user);
  const ValueRange parts = concat.getParts();
  if (only_user(concat) != user || shape_of(concat) != shape || shape.size() >= max_rank ||
      parts.size() != 2 || parts[0].getType() != parts[1].getType() || concat.getAxis() + 1 != shape.size() ||
      llvm::none_of(parts, [](Value part) { return part.getDefiningOp<SliceOp>(); }))
    return false;
  std::size_t steps = user.getChain().size() + 1, operands = user->getNumOperands() + 2;
  for (const Value part : parts) {
    if (PointwiseOp chain = private_chain(part)) {
      steps += chain.getChain().size();
      operands += chain->getNumOperands();
    }
  }
  return steps <= most_steps && operands <= most_operands;
}

void fuse(ConcatOp concat, PointwiseOp user, PatternRewriter& rewriter) {
  SmallVector<Operation*> ops{concat, user};
  const Mover mover{rewriter, user.getLoc()};
  const auto split = [](Shape shape, std::int64_t halves) {
    if (shape.empty()) return shape;
    const std::int64_t count = std::min(halves, shape.back());
    shape.back() /= count;
    shape.insert(shape.end() - 1, count);
    return shape;
  };
  Splice splice;
  const auto input = [&](Value value, std::int64_t halves) {
    return splice.input(mover.reshape(value, split(shape_of(value), halves)));
  };
  const std::vector<Number> is_first{1, 0};
  SmallVector<Term> choice{
      splice.input(mover.constant(Constant::of(HostTensor::from(boolean, {2, 1}, is_first))))};
  for (const Value part : concat.getParts()) {
    PointwiseOp chain = private_chain(part);
    if (chain) ops.push_back(chain);
    const auto half = [&](Value value) { return input(value, 1); };
    choice.push_back(chain ? splice.append(node_of(chain).chain, llvm::map_to_vector(chain.getInputs(), half))
                           : half(part));
  }
  const Term joined = splice.step(Function::where, dtype_of(concat), choice);
  const auto whole = [&](Value value) { return value == concat ? joined : input(value, 2); };
  Node node = node_of(user);
  const Term result = splice.append(node.chain, llvm::map_to_vector(user.getInputs(), whole));
  SmallVector<Value> operands;
  static_cast<void>(splice.finish(result, node, operands));
  node.shape = split(node.shape, 2);
  fired(user, "fuse-halves");
  rewriter.replaceOp(user,
                     mover.reshape(make(rewriter, joint_location(ops), node, operands), shape_of(user)));
}

LogicalResult halves_into_pointwise(PointwiseOp user, PatternRewriter& rewriter) {
  for (const Value input : user.getInputs()) {
    if (auto concat = input.getDefiningOp<ConcatOp>(); concat && fits(concat, user)) {
      fuse(concat, user, rewriter);
      return success();
    }
  }
  return failure();
}

}  // namespace

void fuse_halves(Patterns& patterns, ModuleOp /*module*/) { patterns.add(halves_into_pointwise); }

}  // namespace kiln::graph::ir
