#include "compiler/graph/doubles.h"

#include "compiler/graph/constant.h"

namespace kiln::graph {

Listing without_doubles(const Listing& listing) {
  const std::vector<bool> needed = listing.needed_by(listing.outputs);
  std::vector<bool> exact(listing.nodes.size());
  for (const int output : listing.outputs) exact[output] = listing.nodes[output].dtype == fp64;
  for (std::size_t i = listing.nodes.size(); i-- > 0;) {
    const Node& node = listing.nodes[i];
    const bool counts = node.kind == Kind::pointwise && (node.dtype == int32 || node.dtype == int64);
    for (const int operand : node.operands)
      if (needed[i] && (exact[i] || counts) && listing.nodes[operand].dtype == fp64) exact[operand] = true;
  }
  Listing result = listing;
  std::vector<int> stand_in(listing.nodes.size());
  for (std::size_t i = 0; i < result.nodes.size(); ++i) {
    Node& node = result.nodes[i];
    stand_in[i] = static_cast<int>(i);
    for (int& operand : node.operands) operand = stand_in[operand];
    if (!needed[i]) continue;
    if (node.dtype == fp64 && !exact[i] && node.kind != Kind::input) {
      node.dtype = fp32;
      for (Step& step : node.chain) step.dtype = fp32;
      if (node.constant)
        node.constant = Constant::folded(
            {Kind::pointwise, fp32, node.shape, {}, {{Function::cast, fp32, {0}}}}, {node.constant});
    }
    if (node.kind == Kind::pointwise && node.chain[0].function == Function::cast &&
        result.nodes[node.operands[0]].dtype == node.dtype)
      stand_in[i] = node.operands[0];
  }
  for (int& output : result.outputs) output = stand_in[output];
  return result;
}

}  // namespace kiln::graph
