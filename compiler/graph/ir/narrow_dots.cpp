// With `dtype=fp16` or `bf16`, rounds the operands of each fp32 product. The sum and all else stay fp32.
//
//   %y = graph.dot %x, %w        %h = graph.pointwise %x [<cast(0) : f16>]
//                                %y = graph.dot %h, <%w in f16>
//
// Most such casts then fuse into what computes their operand. One that is left before a product of few rows
// is not worth a launch, and `absorb-casts` leaves it to the product.
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

/// Casts above reshapes and transposes, where the cast can fuse.
Value narrowed(Value value, DType dtype, Location location, PatternRewriter& rewriter) {
  Operation* op = value.getDefiningOp();
  if (!llvm::isa<ReshapeOp, TransposeOp>(op))
    return make(rewriter, location,
                {Kind::pointwise, dtype, shape_of(value), {}, {{Function::cast, dtype, {0}}}}, value);
  Node node = node_of(op);
  node.dtype = dtype;
  return make(rewriter, op->getLoc(), node, narrowed(op->getOperand(0), dtype, location, rewriter));
}

LogicalResult narrow(Operation* dot, PatternRewriter& rewriter) {
  const DType dtype = session_of(dot->getContext()).options.dtype;
  if (size_of(dtype) != 2 || dtype_of(dot->getOperand(1)) != fp32) return failure();
  const Value a = narrowed(dot->getOperand(0), dtype, dot->getLoc(), rewriter);
  const Value b = narrowed(dot->getOperand(1), dtype, dot->getLoc(), rewriter);
  fired(dot, "narrow-dots");
  rewriter.modifyOpInPlace(dot, [&] { dot->setOperands(0, 2, {a, b}); });
  return success();
}

LogicalResult narrow_dot(DotOp dot, PatternRewriter& rewriter) { return narrow(dot, rewriter); }

LogicalResult narrow_conv(ConvOp conv, PatternRewriter& rewriter) {
  const Value filter = conv.getInputs()[1];
  if (!is_matrix_conv(shape_of(conv.getInputs()[0]), shape_of(filter), dtype_of(filter))) return failure();
  return narrow(conv, rewriter);
}

LogicalResult absorb(DotOp dot, PatternRewriter& rewriter) {
  auto cast = dot.getA().getDefiningOp<PointwiseOp>();
  if (!cast || !cast->hasOneUse() || cast.getChain().size() != 1 ||
      cast.getChain()[0].getFunction() != Function::cast || cast.getInputs().size() != 1 ||
      dtype_of(cast) != dtype_of(dot.getB()))
    return failure();
  const Shape shape = shape_of(cast);
  if (count_of(shape) / shape.back() > session_of(dot.getContext()).options.vector_rows) return failure();
  fired(dot, "absorb-casts");
  rewriter.modifyOpInPlace(dot, [&] { dot->setOperand(0, cast.getInputs()[0]); });
  return success();
}

}  // namespace

void narrow_dots(Patterns& patterns, ModuleOp /*module*/) { patterns.add(narrow_dot).add(narrow_conv); }

void absorb_casts(Patterns& patterns, ModuleOp /*module*/) { patterns.add(absorb); }

}  // namespace kiln::graph::ir
