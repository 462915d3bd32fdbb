// A cast to fp32 is exact and costs nothing, so each chain that uses it makes it anew. Otherwise a norm's two
// uses of it would have it stored, in twice the bytes.
//
//   %w = graph.pointwise %x [<cast(0) : f32>]
//   %s = graph.reduce %w along [1] [<sum(0) : f32>]      %s = graph.reduce %x along [1] [cast, sum]
//   %y = graph.pointwise %w, %s [<divide(0, 1) : f32>]   %y = graph.pointwise %x, %s [cast, divide]
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

bool is_move(Operation* op) { return llvm::isa<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(op); }

bool feeds_only_chains(Operation* op) {
  return llvm::all_of(op->getUsers(), [](Operation* user) {
    return llvm::isa<PointwiseOp, ReduceOp>(user) || (is_move(user) && feeds_only_chains(user));
  });
}

LogicalResult repeat_cast(PointwiseOp cast, PatternRewriter& rewriter) {
  const Value narrow = cast.getInputs()[0];
  if (cast.getChain().size() != 1 || cast.getChain()[0].getFunction() != Function::cast ||
      dtype_of(cast) != fp32 || !is_float(dtype_of(narrow)) || size_of(dtype_of(narrow)) >= 4 ||
      cast->use_empty() || !feeds_only_chains(cast))
    return failure();
  Operation* user = *cast->user_begin();
  rewriter.setInsertionPoint(user);
  Node node = node_of(user);
  if (is_move(user)) {
    Node after = node_of(cast);
    after.shape = node.shape;
    node.dtype = dtype_of(narrow);
    rewriter.replaceOp(user,
                       make(rewriter, cast.getLoc(), after, make(rewriter, user->getLoc(), node, narrow)));
    return success();
  }
  Splice splice;
  SmallVector<Value> operands;
  if (mlir::failed(splice.finish(splice.append(user, cast, splice.append(cast)), node, operands)))
    return failure();
  fired(user, "repeat-casts");
  rewriter.replaceOp(user, make(rewriter, joint_location({cast, user}), node, operands));
  return success();
}

}  // namespace

void repeat_casts(Patterns& patterns, ModuleOp /*module*/) { patterns.add(repeat_cast); }

}  // namespace kiln::graph::ir
