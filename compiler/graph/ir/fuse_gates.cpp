// A chain that combines the equal parts of a product's columns, as SwiGLU does, becomes its epilogue. A tile
// then has an accumulator for each part.
//
//   %d = graph.dot %x, %w                         %y = graph.dot %x, %w parts 2 then [sigmoid, multiply...]
//   %g = graph.slice %d axis 1 from 0
//   %u = graph.slice %d axis 1 from 64
//   %y = graph.pointwise %g, %u [sigmoid, multiply, multiply]
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

using Term = Splice::Term;

/// More would leave each accumulator too narrow a tile.
constexpr std::int64_t most_parts = 4;

LogicalResult chain_into_parts(DotOp dot, PatternRewriter& rewriter) {
  const Shape whole = shape_of(dot);
  const auto count = static_cast<std::int64_t>(dot->getResult(0).getNumUses());
  if (dot.getParts() != 1 || count < 2 || count > most_parts || whole.back() % count != 0) return failure();
  const std::int64_t axis = std::ssize(whole) - 1, width = whole.back() / count;
  SmallVector<Value> slices(count);
  for (Operation* user : dot->getUsers()) {
    const auto piece = llvm::isa<SliceOp>(user) ? Piece::of(user->getResult(0)) : std::nullopt;
    if (!piece || piece->dropped || piece->axis != axis || piece->length != width ||
        piece->start % width != 0 || slices[piece->start / width])
      return failure();
    slices[piece->start / width] = user->getResult(0);
  }
  auto chain = llvm::dyn_cast_if_present<PointwiseOp>(only_user(slices[0]));
  if (!chain || shape_of(chain) != shape_of(slices[0]) ||
      !llvm::all_of(slices, [&](Value slice) { return only_user(slice) == chain; }))
    return failure();
  if (count * (node_of(dot).chain.size() + 1) + chain.getChain().size() > most_steps ||
      count * (dot.getExtras().size() + 1) + chain->getNumOperands() > most_operands) {
    return missed(dot, "fuse-gates", [&] {
      return fmt::format("{} stays apart from {}: one kernel would hold too many steps or operands",
                         title(dot), title(chain));
    });
  }

  const Mover mover{rewriter, joint_location({dot, chain})};
  Splice splice;
  SmallVector<Term> sums;
  llvm::DenseMap<Value, Term> results;
  for (const auto [part, slice] : llvm::enumerate(slices)) {
    const auto own = [&, start = static_cast<std::int64_t>(part) * width](Value extra) {
      const Shape shape = shape_of(extra);
      const bool varies = !shape.empty() && shape.back() > 1;
      return splice.input(varies ? mover.slice({extra, std::ssize(shape) - 1, start, width}) : extra);
    };
    results[slice] = splice.append_epilogue(dot, sums.emplace_back(splice.input(slice)), own);
  }
  const auto term = [&](Value input) {
    return results.contains(input) ? results[input] : splice.input(input);
  };
  Node node{Kind::dot, dtype_of(chain), shape_of(chain), {count}};
  SmallVector<Value> operands{dot.getA(), dot.getB()};
  const Term result = splice.append(node_of(chain).chain, llvm::map_to_vector(chain.getInputs(), term));
  static_cast<void>(splice.finish(result, node, operands, sums));
  fired(dot, "fuse-gates", [&] { return fmt::format("{} went into {}", title(chain), title(dot)); });
  rewriter.replaceOp(chain, make(rewriter, mover.location, node, operands));
  return success();
}

}  // namespace

void fuse_gates(Patterns& patterns, ModuleOp /*module*/) { patterns.add(chain_into_parts); }

}  // namespace kiln::graph::ir
