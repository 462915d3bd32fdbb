// A batch norm with constant statistics goes into the filter and the bias of the convolution before it.
//
//   %c = graph.conv %x, %w                             %c = graph.conv %x, <%w times %scale>
//   %d = graph.pointwise %c, %mean [subtract]          %y = graph.pointwise %c, <-%mean times %scale> [add]
//   %y = graph.pointwise %d, %scale [multiply]
//
// That rounds the filter again, so a factor that no subtraction precedes, such as a tiny layer scale, stays.
#include "compiler/graph/ir/rewrites.h"
#include "compiler/graph/view.h"

namespace kiln::graph::ir {
namespace {

/// One step with a constant for each channel, or a cast between floats.
struct Affine {
  PointwiseOp op;
  Function function;
  Value constant;
};

std::optional<Affine> affine_after(Value value) {
  auto op = llvm::dyn_cast_if_present<PointwiseOp>(only_user(value));
  if (!op || op.getChain().size() != 1 || shape_of(op) != shape_of(value) ||
      !llvm::is_contained({fp32, fp16, bf16}, dtype_of(op)))
    return std::nullopt;
  const StepAttr step = op.getChain()[0];
  const Function function = step.getFunction();
  if (function == Function::cast) return Affine{op, function};
  if (!llvm::is_contained({Function::add, Function::subtract, Function::multiply, Function::divide},
                          function) ||
      op.getInputs()[step.getArguments()[0]] != value)
    return std::nullopt;
  const Value constant = op.getInputs()[step.getArguments()[1]];
  const Shape shape = padded(shape_of(constant), shape_of(value).size());
  if (!is_constant(constant) || count_of(shape) != shape[1]) return std::nullopt;
  return Affine{op, function, constant};
}

LogicalResult fold_norm(ConvOp conv, PatternRewriter& rewriter) {
  const Value filter = conv->getOperand(1);
  Node node = node_of(conv);
  if (!node.chain.empty() || !is_constant(filter) ||
      !llvm::is_contained({fp32, fp16, bf16}, dtype_of(filter)))
    return failure();
  SmallVector<Affine> steps;
  for (auto next = affine_after(conv); next; next = affine_after(next->op)) steps.push_back(*next);
  const auto* centred = std::ranges::find(steps, Function::subtract, &Affine::function);
  const auto scales = [](const Affine& step) {
    return step.function == Function::multiply || step.function == Function::divide;
  };
  if (std::none_of(centred, std::as_const(steps).end(), scales)) return failure();

  SmallVector<Operation*> ops{conv};
  for (const Affine& step : steps) ops.push_back(step.op);
  rewriter.setInsertionPoint(ops.back());
  const Mover mover{rewriter, joint_location(ops)};
  const auto compute = [&](Function function, DType dtype, ArrayRef<Value> inputs) {
    Node one{Kind::pointwise, dtype, {}, {}, {{function, dtype}}};
    for (const auto [index, input] : llvm::enumerate(inputs)) {
      one.shape = broadcast_shape(one.shape, shape_of(input)).value();
      one.chain[0].arguments.push_back(static_cast<int>(index));
    }
    return make(rewriter, mover.location, one, inputs);
  };
  const auto as = [&](DType dtype, Value value) {
    return dtype_of(value) == dtype ? value : compute(Function::cast, dtype, value);
  };
  Shape channels(node.shape.size() - 1, 1);
  channels[0] = node.shape[1];
  Value scale = mover.constant(Constant::filled(fp32, channels, 1));
  Value shift = mover.constant(Constant::filled(fp32, channels, 0));
  for (const Affine& step : steps) {
    if (!step.constant) continue;
    Shape own = channels;
    own[0] = count_of(shape_of(step.constant));
    const Value constant = mover.reshape(as(fp32, step.constant), own);
    shift = compute(step.function, fp32, {shift, constant});
    if (scales(step)) scale = compute(step.function, fp32, {scale, constant});
  }
  channels.push_back(1);
  const Value scaled = compute(Function::multiply, fp32, {as(fp32, filter), mover.reshape(scale, channels)});
  node.dtype = fp32;
  const Value sum = make(rewriter, mover.location, node, {conv->getOperand(0), as(dtype_of(filter), scaled)});
  fired(conv, "fold-norms",
        [&] { return fmt::format("{} went into {}", title(ArrayRef(ops).drop_front()), title(conv)); });
  rewriter.replaceOp(ops.back(), as(dtype_of(steps.back().op), compute(Function::add, fp32, {sum, shift})));
  return success();
}

}  // namespace

void fold_norms(Patterns& patterns, ModuleOp /*module*/) { patterns.add(fold_norm); }

}  // namespace kiln::graph::ir
