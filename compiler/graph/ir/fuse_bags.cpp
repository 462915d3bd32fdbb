// A sum over gathered rows never stores them.
//
//   %r = graph.gather %table, %ids axis 0            %y = graph.bag %table, %ids, ... along [1] by <sum>
//   %y = graph.reduce %r along [1] [<sum(0) : f32>]
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

LogicalResult gather_into_sum(ReduceOp rows, PatternRewriter& rewriter) {
  auto gather = rows.getInputs()[0].getDefiningOp<GatherOp>();
  Node node = node_of(rows);
  if (!gather || node.numbers.size() != 1 || node.shape.size() >= max_rank || !is_float(dtype_of(gather)))
    return failure();
  const auto first = static_cast<std::int64_t>(gather.getAxis());
  const std::int64_t axis = node.numbers[0];
  Shape places = shape_of(gather.getIndices()), table = shape_of(gather.getSource());
  if (axis < first || axis >= first + std::ssize(places)) return failure();
  const auto miss = [&](std::string_view reason) {
    return missed(rows, "fuse-bags", [&] {
      return fmt::format("{} stays apart from {}: {}", title(rows), title(gather), reason);
    });
  };
  if (!gather->hasOneUse()) return miss("the gathered rows have another use");
  const bool widens = node.chain[0].function == Function::cast && node.chain[0].dtype == fp32;
  if (rows.getInputs().size() != 1 || node.chain.size() != (widens ? 2U : 1U) ||
      node.chain.back().function != Function::sum)
    return miss("it is more than a plain sum");

  const Mover mover{rewriter, joint_location({gather, rows})};
  table.insert(table.begin() + first + 1, places.size() - 1, 1);
  std::swap(table[first], table[axis]);
  places.insert(places.begin(), first, 1);
  places.resize(table.size(), 1);
  places.insert(places.begin() + axis + 1, 1);
  const auto number = [&](DType dtype, std::int64_t value) {
    return mover.constant(Constant::filled(dtype, {}, static_cast<Number>(value)));
  };
  const Value operands[] = {mover.reshape(gather.getSource(), table),
                            mover.moved(mover.reshape(gather.getIndices(), places), axis, 0),
                            number(dtype_of(gather), 1), number(int32, 0), number(int32, INT32_MAX)};
  node.kind = Kind::bag;
  node.chain.clear();
  node.join = Function::sum;
  fired(rows, "fuse-bags", [&] { return title({gather, rows}); });
  rewriter.replaceOp(rows, make(rewriter, mover.location, node, operands));
  rewriter.eraseOp(gather);
  return success();
}

}  // namespace

void fuse_bags(Patterns& patterns, ModuleOp /*module*/) { patterns.add(gather_into_sum); }

}  // namespace kiln::graph::ir
