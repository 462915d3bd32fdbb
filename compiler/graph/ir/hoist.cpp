// Where adjacent slices of one tensor feed the same chain, computes it once on their range and slices
// afterwards.
//
//   %a = graph.slice %x axis 1 from 0              %bias = <%bias_a and %bias_b, joined>
//   %b = graph.slice %x axis 1 from 4              %y = graph.pointwise %x, %bias [<add(0, 1) : f32>]
//   %p = graph.pointwise %a, %bias_a [<add...>]    %p = graph.slice %y axis 1 from 0
//   %q = graph.pointwise %b, %bias_b [<add...>]    %q = graph.slice %y axis 1 from 4
//
// The new operation needs only tensors that every sibling needed, so it cannot close a cycle.
#include <map>

#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

/// The ways in which one operand of several siblings can become one operand for their range.
enum Way : std::uint8_t { shared = 1, constants = 2, pieces = 4 };

struct Sibling {
  PointwiseOp op;
  Piece piece;
  unsigned position = 0;  ///< Of the piece among the operands.
  bool stepped = false;
};

/// The ways that hold for operand `i` from one sibling to the next.
unsigned ways_of(const Sibling& first, const Sibling& second, unsigned i) {
  const Value a = first.op->getOperand(i);
  const Value b = second.op->getOperand(i);
  if (dtype_of(a) != dtype_of(b)) return 0;
  unsigned ways = a == b && is_uniform(a, first.piece) ? shared : 0;
  if (is_constant(a) && is_constant(b)) ways |= constants;
  const auto before = Piece::of(a);
  const auto after = Piece::of(b);
  if (!before || !after || !after->follows(*before)) return ways;
  const bool same_rank = shape_of(a).size() == shape_of(first.op->getResult(0)).size();
  const bool matches = first.piece.dropped
                           ? before->length == after->length
                           : !before->dropped && before->axis == first.piece.axis &&
                                 before->length == first.piece.length && after->length == second.piece.length;
  return same_rank && matches ? ways | pieces : ways;
}

/// Why `second` cannot follow `first` in a run; empty if it can. Narrows `ways`, which has those of the run.
std::string obstacle(Sibling first, Sibling second, SmallVector<unsigned>& ways) {
  if (first.op.getChainAttr() != second.op.getChainAttr() || first.position != second.position ||
      first.op->getNumOperands() != second.op->getNumOperands())
    return "their chains differ";
  if (first.stepped || second.stepped) return "a slice has a step";
  if (second.piece.start < first.piece.end()) return "their slices overlap";
  if (second.piece.start > first.piece.end()) return "there is a gap between their slices";
  Shape shape = shape_of(first.op);
  if (!first.piece.dropped) shape[first.piece.axis] = second.piece.length;
  if (shape != shape_of(second.op)) return "they broadcast to different shapes";
  SmallVector<unsigned> narrowed = ways;
  narrowed.resize(first.op->getNumOperands(), shared | constants | pieces);
  for (unsigned i = 0; i < narrowed.size(); ++i) {
    if ((narrowed[i] &= ways_of(first, second, i)) == 0)
      return fmt::format("operand {} is neither a constant, nor shared, nor the next slice of one tensor", i);
  }
  ways = narrowed;
  return {};
}

/// The pointwise users of the slices of `source`, by the axis and whether it is dropped, in order of their
/// starts.
std::map<std::pair<std::int64_t, bool>, SmallVector<Sibling>> siblings_of(Value source) {
  std::map<std::pair<std::int64_t, bool>, SmallVector<Sibling>> families;
  const auto is_own_slice = [&](Value value) {
    auto slice = value.getDefiningOp<SliceOp>();
    return slice && slice.getSource() == source;
  };
  for (Operation* user : source.getUsers()) {
    auto slice = llvm::dyn_cast<SliceOp>(user);
    if (!slice) continue;
    const auto axis = static_cast<std::int64_t>(slice.getAxis());
    const Piece piece =
        Piece::of(slice).value_or(Piece{source, axis, static_cast<std::int64_t>(slice.getStart()), 1});
    const Shape shape = shape_of(slice);
    for (mlir::OpOperand& use : slice->getUses()) {
      auto op = llvm::dyn_cast<PointwiseOp>(use.getOwner());
      if (!op || llvm::any_of(op.getInputs().take_front(use.getOperandNumber()), is_own_slice)) continue;
      const Shape result = shape_of(op);
      if (result.size() != shape.size() || (!piece.dropped && result[axis] != shape[axis])) continue;
      families[{axis, piece.dropped}].push_back({op, piece, use.getOperandNumber(), slice.getStep() != 1});
    }
  }
  for (auto& [key, family] : families)
    std::ranges::stable_sort(family, {}, [](const Sibling& sibling) { return sibling.piece.start; });
  return families;
}

struct Run {
  SmallVector<Sibling> siblings;
  SmallVector<unsigned> ways;
};

/// Each sibling continues a run that ends where it starts, or else starts one.
std::vector<Run> runs_of(ArrayRef<Sibling> family) {
  std::vector<Run> runs;
  std::multimap<std::pair<std::int64_t, const void*>, std::size_t> open;
  for (Sibling sibling : family) {
    const void* chain = sibling.op.getChainAttr().getAsOpaquePointer();
    auto [entry, end] = open.equal_range({sibling.piece.start, chain});
    while (entry != end &&
           !obstacle(runs[entry->second].siblings.back(), sibling, runs[entry->second].ways).empty())
      ++entry;
    const std::size_t run = entry == end ? runs.size() : entry->second;
    if (entry == end) runs.emplace_back();
    if (entry != end) open.erase(entry);
    runs[run].siblings.push_back(sibling);
    open.insert({{sibling.piece.end(), chain}, run});
  }
  return runs;
}

void hoist_run(const Run& run, PatternRewriter& rewriter) {
  const auto ops =
      llvm::map_to_vector(run.siblings, [](const Sibling& sibling) -> Operation* { return sibling.op; });
  const auto slices = llvm::map_to_vector(run.siblings, [](const Sibling& sibling) { return sibling.piece; });
  const Piece& first = slices.front();
  const Piece range{first.source, first.axis, first.start, slices.back().end() - first.start};
  rewriter.setInsertionPoint(ops[0]);
  const Mover mover{rewriter, first.source.getLoc()};
  SmallVector<Value> operands;
  for (const auto& [i, ways] : llvm::enumerate(run.ways)) {
    const Value operand = ops[0]->getOperand(i);
    if (ways & shared) {
      operands.push_back(mover.aligned(operand, first));
    } else if (ways & constants) {
      operands.push_back(mover.spread(
          llvm::map_to_vector(ops, [i](Operation* op) { return op->getOperand(i); }), slices, range));
    } else if (const Piece other = *Piece::of(operand); first.dropped) {
      operands.push_back(mover.stack(other, range.length, range.axis));
    } else {
      operands.push_back(mover.slice({other.source, other.axis, other.start, range.length}));
    }
  }
  Node node = node_of(ops[0]);
  if (first.dropped) node.shape.insert(node.shape.begin() + range.axis, 1);
  node.shape[range.axis] = range.length;
  const Value whole = make(rewriter, joint_location(ops), node, operands);
  fired(ops[0], "hoist", [&] {
    return fmt::format("{} siblings became one on {}:{} of axis {}: {}", ops.size(), range.start, range.end(),
                       range.axis, title(ops));
  });
  for (const auto& [op, piece] : llvm::zip(ops, slices)) {
    const llvm::SmallSetVector<Value, 4> inputs(op->operand_begin(), op->operand_end());
    rewriter.replaceOp(op, Mover{rewriter, op->getLoc()}.slice(
                               {whole, piece.axis, piece.start - range.start, piece.length, piece.dropped}));
    // A slice that lingers would hide from other patterns that its source has one user now.
    for (const Value input : inputs)
      if (input.use_empty() && input.getDefiningOp<SliceOp>()) rewriter.eraseOp(input.getDefiningOp());
  }
}

/// Anchored on the sliced tensor, so that its slices are read once and not once for each.
struct Hoist final : mlir::RewritePattern {
  explicit Hoist(mlir::MLIRContext* context) : RewritePattern(MatchAnyOpTypeTag(), 3, context) {}

  LogicalResult matchAndRewrite(Operation* source, PatternRewriter& rewriter) const override {
    if (source->getNumResults() != 1) return failure();
    bool changed = false;
    for (const auto& [key, family] : siblings_of(source->getResult(0))) {
      for (const Run& run : runs_of(family)) {
        if (run.siblings.size() < 2) continue;
        hoist_run(run, rewriter);
        changed = true;
      }
      for (std::size_t i = 1; !changed && i < family.size(); ++i) {
        static_cast<void>(missed(source, "hoist", [&] {
          SmallVector<unsigned> ways;
          return fmt::format("{} and {} stay apart: {}", title(family[i - 1].op), title(family[i].op),
                             obstacle(family[i - 1], family[i], ways));
        }));
      }
    }
    return success(changed);
  }
};

}  // namespace

void hoist(Patterns& patterns, ModuleOp /*module*/) { patterns.add<Hoist>(patterns.getContext()); }

}  // namespace kiln::graph::ir
