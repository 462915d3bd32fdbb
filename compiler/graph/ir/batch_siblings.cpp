// Equal operations on adjacent slices become one with a leading axis that counts them. Each of their other
// operands is shared, a constant, or the next slice too. It serves any kind of node but windows and scatters.
//
//   %p = graph.reduce %a along [1] [<sum...>]      %s = <%a and %b, stacked as a view>
//   %q = graph.reduce %b along [1] [<sum...>]      %y = graph.reduce %s along [2] [<sum...>]
//                                                  %p = graph.slice %y axis 0 from 0
//                                                  %q = graph.slice %y axis 0 from 1
//
// The new operation needs only tensors that every sibling needed, so it cannot close a cycle.
#include <map>

#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

/// The first operand that is a view of a slice.
std::optional<Lineage> leading_slice(Operation* op) {
  for (const Value operand : op->getOperands())
    if (auto lineage = Lineage::of(operand)) return lineage;
  return std::nullopt;
}

/// `hoist` has the chains that take their slices as they are, and `batch-dots` the products with weights.
bool can_batch(Operation* op, const Lineage& lineage) {
  if (op->getNumResults() != 1 || shape_of(op->getResult(0)).size() >= max_rank) return false;
  if (auto gather = llvm::dyn_cast<GatherOp>(op)) return !shape_of(gather.getIndices()).empty();
  if (llvm::isa<DotOp>(op)) return llvm::none_of(op->getOperands().take_front(2), is_constant);
  if (llvm::isa<PointwiseOp>(op)) return !lineage.views.empty();
  return llvm::isa<ReduceOp, TakeOp, BagOp, ScanOp, SortOp>(op);
}

bool continues(ArrayRef<Operation*> run, Operation* next) {
  Operation* last = run.back();
  if (next->getName() != last->getName() || next->getAttrDictionary() != last->getAttrDictionary() ||
      next->getOperandTypes() != last->getOperandTypes() || next->getResultTypes() != last->getResultTypes())
    return false;
  for (const auto [first, before, after] :
       llvm::zip(run[0]->getOperands(), last->getOperands(), next->getOperands())) {
    if (is_constant(before) && is_constant(after)) continue;
    if (run.size() > 1 && (first == before) != (before == after)) return false;
    const auto one = Lineage::of(before), other = Lineage::of(after);
    if (before != after && !(one && other && other->follows(*one))) return false;
  }
  return true;
}

/// The siblings' operands at position `i`, with a leading axis. They get `rank` dimensions after it.
Value stacked(ArrayRef<Operation*> ops, unsigned i, std::size_t rank, const Mover& mover) {
  const auto values = llvm::map_to_vector(ops, [i](Operation* op) { return op->getOperand(i); });
  Shape shape = padded(shape_of(values[0]), rank + 1);
  if (llvm::all_equal(values))
    return shape_of(values[0]).empty() ? values[0] : mover.reshape(values[0], shape);
  if (is_constant(values[0]))
    return mover.concat(llvm::map_to_vector(values, [&](Value one) { return mover.reshape(one, shape); }), 0);
  shape[0] = std::ssize(ops);
  return mover.reshape(Lineage::of(values[0])->stack(std::ssize(ops), mover), shape);
}

/// A gather has no axis for its siblings, so it becomes a take.
Value batched_gather(ArrayRef<Operation*> ops, const Mover& mover) {
  auto gather = llvm::cast<GatherOp>(ops[0]);
  const auto axis = static_cast<std::int64_t>(gather.getAxis()) + 1;
  const std::size_t rank = shape_of(gather.getSource()).size();
  const std::size_t added = shape_of(gather.getIndices()).size() - 1;
  const Value tables = stacked(ops, 0, rank, mover), indices = stacked(ops, 1, added + 1, mover);
  Shape rows = shape_of(tables), places = shape_of(indices), shape = shape_of(gather);
  rows.insert(rows.begin() + axis + 1, added, 1);
  places.insert(places.begin() + 1, axis - 1, 1);
  places.resize(rows.size(), 1);
  shape.insert(shape.begin(), std::ssize(ops));
  return make(mover.builder, mover.location, {Kind::take, dtype_of(gather), shape, {axis}},
              {mover.reshape(tables, rows), mover.reshape(indices, places)});
}

Value batched(ArrayRef<Operation*> ops, const Mover& mover) {
  Node node = node_of(ops[0]);
  if (node.kind == Kind::gather) return batched_gather(ops, mover);
  SmallVector<Value> operands;
  for (unsigned i = 0; i < ops[0]->getNumOperands(); ++i) {
    // A bag's entries stay in front.
    const bool has_entries = node.kind == Kind::bag && i > 0 && i <= 2 * node.numbers.size();
    const Value all = stacked(ops, i, node.shape.size() + (has_entries ? 1 : 0), mover);
    operands.push_back(has_entries && !shape_of(all).empty() ? mover.moved(all, 0, 1) : all);
  }
  node.shape.insert(node.shape.begin(), std::ssize(ops));
  for (std::int64_t& axis : node.numbers) ++axis;
  return make(mover.builder, mover.location, node, operands);
}

void add_users(Value value, llvm::SetVector<Operation*>& users) {
  for (Operation* user : value.getUsers())
    if (users.insert(user) && llvm::isa<ReshapeOp, TransposeOp>(user)) add_users(user->getResult(0), users);
}

void explain_apart(Operation* earlier, Operation* op) {
  if (earlier->getName() != op->getName()) return;
  static_cast<void>(missed(op, "batch-siblings", [&] {
    const char* reason = earlier->getOperandTypes() != op->getOperandTypes() ? "their shapes or types differ"
                         : earlier->getAttrDictionary() != op->getAttrDictionary()
                             ? "they compute different things"
                             : "an operand is neither shared, nor constant, nor the next slice";
    return fmt::format("{} stays apart from {}: {}", title(op), title(earlier), reason);
  }));
}

/// Among the users of the slices of `source`.
std::vector<SmallVector<Operation*>> runs_of(Value source) {
  llvm::SetVector<Operation*> users;
  for (Operation* slice : source.getUsers())
    if (llvm::isa<SliceOp>(slice)) add_users(slice->getResult(0), users);
  SmallVector<std::pair<Piece, Operation*>> all;
  for (Operation* user : users) {
    const auto lineage = leading_slice(user);
    if (lineage && lineage->piece.source == source && can_batch(user, *lineage))
      all.emplace_back(lineage->piece, user);
  }
  std::ranges::stable_sort(all, {}, [](const auto& entry) { return entry.first.start; });
  std::vector<SmallVector<Operation*>> runs;
  std::multimap<std::int64_t, std::size_t> open;  // By where their last slice ends.
  for (const auto& [piece, op] : all) {
    auto [entry, end] = open.equal_range(piece.start);
    for (; entry != end && !continues(runs[entry->second], op); ++entry)
      explain_apart(runs[entry->second].back(), op);
    const std::size_t run = entry == end ? runs.size() : entry->second;
    if (entry == end) runs.emplace_back();
    if (entry != end) open.erase(entry);
    runs[run].push_back(op);
    open.emplace(piece.end(), run);
  }
  std::erase_if(runs, [](const auto& run) { return run.size() < 2; });
  return runs;
}

/// Anchored on the sliced tensor, so that its slices are read once and not once for each.
struct BatchSiblings final : mlir::RewritePattern {
  explicit BatchSiblings(mlir::MLIRContext* context) : RewritePattern(MatchAnyOpTypeTag(), 3, context) {}

  LogicalResult matchAndRewrite(Operation* source, PatternRewriter& rewriter) const override {
    if (source->getNumResults() != 1) return failure();
    const auto runs = runs_of(source->getResult(0));
    if (runs.empty()) return failure();
    // One run may feed another, so the next is found anew.
    const ArrayRef<Operation*> ops = runs.front();
    rewriter.setInsertionPoint(ops[0]);
    Piece piece{batched(ops, {rewriter, joint_location(ops)}), 0, 0, 1, true};
    fired(ops[0], "batch-siblings", [&] {
      return fmt::format("{} of the kind {} became one: {}", ops.size(), name_of(node_of(ops[0]).kind),
                         title(ops));
    });
    for (Operation* op : ops) {
      rewriter.replaceOp(op, Mover{rewriter, op->getLoc()}.slice(piece));
      ++piece.start;
    }
    rewriter.modifyOpInPlace(source, [] {});
    return success();
  }
};

}  // namespace

void batch_siblings(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add<BatchSiblings>(patterns.getContext());
}

}  // namespace kiln::graph::ir
