// Joins products with constant weights. Those that share an input become one wide product, and independent
// ones of one shape become a batched one. Only the products move; `hoist` then joins what follows them.
//
//   %p = graph.dot %x, %v        %y = graph.dot %x, <%v beside %w>
//   %q = graph.dot %x, %w        %p = graph.slice %y axis 1 from 0
//                                %q = graph.slice %y axis 1 from 256
#include <llvm/Support/SaveAndRestore.h>

#include <deque>
#include <map>
#include <set>

#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

using Group = SmallVector<Operation*>;

/// Which operand of a plain product is its constant weight, if one is.
std::optional<unsigned> weight_of(Operation* op) {
  auto dot = llvm::dyn_cast<DotOp>(op);
  if (!dot || dot.getChainAttr() || is_constant(dot.getA()) == is_constant(dot.getB())) return std::nullopt;
  return is_constant(dot.getA()) ? 0 : 1;
}

/// The dimension of a weight, counted from the end, along which a product widens.
std::int64_t from_end(unsigned weight) { return weight == 0 ? 2 : 1; }

void widen(const Group& dots, PatternRewriter& rewriter) {
  const unsigned weight = *weight_of(dots[0]);
  rewriter.setInsertionPoint(dots[0]);
  const Mover mover{rewriter, joint_location(dots)};
  SmallVector<Value> operands(dots[0]->getOperands());
  operands[weight] =
      mover.concat(llvm::map_to_vector(dots, [&](Operation* dot) { return dot->getOperand(weight); }),
                   std::ssize(shape_of(operands[weight])) - from_end(weight));
  Node node = node_of(dots[0]);
  const std::int64_t axis = std::ssize(node.shape) - from_end(weight);
  node.shape[axis] = shape_of(operands[weight]).end()[-from_end(weight)];
  Piece piece{make(rewriter, mover.location, node, operands), axis};
  fired(dots[0], "widen-dots",
        [&] { return fmt::format("{} products became one {}: {}", dots.size(), node.type(), title(dots)); });
  for (Operation* dot : dots) {
    piece.length = shape_of(dot->getResult(0))[axis];
    rewriter.replaceOp(dot, Mover{rewriter, dot->getLoc()}.slice(piece));
    piece.start = piece.end();
  }
}

/// Anchored on the shared input, so that its users are read once.
class Widen final : public mlir::RewritePattern {
 public:
  explicit Widen(ModuleOp module) : RewritePattern(MatchAnyOpTypeTag(), 1, module.getContext()) {
    for (DotOp dot : module.getOps<DotOp>()) positions_.try_emplace(dot, positions_.size());
  }

  LogicalResult matchAndRewrite(Operation* input, PatternRewriter& rewriter) const override {
    if (input->getNumResults() != 1 || is_constant(input->getResult(0))) return failure();
    Group dots(llvm::make_filter_range(input->getUsers(),
                                       [](Operation* user) { return weight_of(user).has_value(); }));
    if (dots.size() < 2) return failure();
    std::ranges::stable_sort(dots, {}, [&](Operation* dot) { return positions_.lookup(dot); });
    std::map<std::tuple<unsigned, DType, DType, Shape>, Group> groups;
    for (Operation* dot : dots) {
      const unsigned weight = *weight_of(dot);
      Shape shape = shape_of(dot->getOperand(weight));
      shape.end()[-from_end(weight)] = 0;
      groups[{weight, dtype_of(dot->getOperand(weight)), dtype_of(dot->getResult(0)), shape}].push_back(dot);
    }
    std::erase_if(groups, [](const auto& entry) { return entry.second.size() < 2; });
    for (const auto& [key, group] : groups) widen(group, rewriter);
    return success(!groups.empty());
  }

 private:
  llvm::DenseMap<Operation*, std::size_t>
      positions_;  ///< Asking the block would renumber it after each change.
};

/// Orders a graph so that products which can be batched stand together. Everything else goes as early as it
/// can. When only products are ready, one kind of them goes: one of which none is still to come, or else the
/// oldest. Those are independent, and joining them leaves the order valid.
class Timetable {
 public:
  explicit Timetable(ModuleOp module) : body_(module.getBody()) {
    for (Operation& op : *body_) {
      waits_[&op] = op.getNumOperands();
      positions_.try_emplace(&op, positions_.size());
      if (llvm::isa<DotOp>(op)) ++kinds_[kind_of(&op)].to_come;
      if (op.getNumOperands() == 0) ready_.push_back(&op);
    }
    for (run_ready(); !waiting_.empty(); run_ready()) release();
  }

  llvm::DenseMap<Operation*, Group> groups;  ///< By their first product.

 private:
  struct Sort {
    int to_come = 0;
    Group ready;
    Operation* previous = nullptr;  ///< One that went earlier.
    std::size_t since = 0;
  };
  using Key = std::tuple<mlir::Type, mlir::Type, mlir::Type, int>;

  static Key kind_of(Operation* dot) {
    const auto weight = weight_of(dot);
    return {dot->getOperand(0).getType(), dot->getOperand(1).getType(), dot->getResult(0).getType(),
            weight ? static_cast<int>(*weight) : -1};
  }

  void finish(Operation* op) {
    op->moveBefore(body_, body_->end());
    done_.try_emplace(op, done_.size());
    Group users;
    for (Operation* user : op->getUsers())
      if (--waits_[user] == 0) users.push_back(user);
    std::ranges::sort(users, {}, [&](Operation* user) { return positions_.at(user); });
    llvm::append_range(ready_, users);
  }

  void run_ready() {
    for (; !ready_.empty(); ready_.pop_front()) {
      Operation* op = ready_.front();
      if (!llvm::isa<DotOp>(op)) {
        finish(op);
        continue;
      }
      Sort& kind = kinds_[kind_of(op)];
      if (kind.ready.empty()) kind.since = ++clock_;
      waiting_.erase({true, kind.since, &kind});
      kind.ready.push_back(op);
      // Nothing is gained by holding back a product that cannot be batched.
      waiting_.insert({--kind.to_come > 0 && weight_of(op), kind.since, &kind});
    }
  }

  void release() {
    Sort& kind = *std::get<Sort*>(*waiting_.begin());
    waiting_.erase(waiting_.begin());
    Group group = std::exchange(kind.ready, {});
    std::ranges::sort(group, {}, [&](Operation* dot) { return positions_.at(dot); });
    explain(kind, group);
    kind.previous = group[0];
    for (Operation* dot : group) finish(dot);
    if (group.size() > 1 && weight_of(group[0])) groups[group[0]] = group;
  }

  [[nodiscard]] bool depends(Operation* later, Operation* earlier) const {
    llvm::SetVector<Operation*> needed;
    needed.insert(later);
    for (std::size_t i = 0; i < needed.size(); ++i) {
      for (const Value operand : needed[i]->getOperands())
        if (done_.at(operand.getDefiningOp()) >= done_.at(earlier)) needed.insert(operand.getDefiningOp());
    }
    return needed.contains(earlier);
  }

  void explain(const Sort& kind, const Group& group) const {
    Operation* dot = group[0];
    Session& session = session_of(dot->getContext());
    const llvm::SaveAndRestore final_word(session.explaining, true);
    const auto miss = [&](Text reason) { static_cast<void>(missed(dot, "batch-dots", reason)); };
    if (!weight_of(dot)) {
      if (group.size() > 1)
        miss([&] { return fmt::format("{} stay apart: their weights are not constant", title(group)); });
      return;
    }
    if (kind.previous) {
      miss([&] {
        return fmt::format(
            "{} stays apart from {}: it {}", title(dot), title(kind.previous),
            depends(dot, kind.previous) ? "depends on it" : "waits for a product that comes later");
      });
    }
    if (group.size() > 1 || waiting_.empty()) return;
    Operation* other = std::get<Sort*>(*waiting_.begin())->ready[0];
    miss([&] {
      const auto shapes = [](Operation* op) {
        const auto type = [&](unsigned i) {
          return Node{.dtype = dtype_of(op->getOperand(i)), .shape = shape_of(op->getOperand(i))}.type();
        };
        return type(0) + " by " + type(1);
      };
      return fmt::format("{} stays apart from {}: {}", title(dot), title(other),
                         weight_of(other) ? fmt::format("their shapes or types differ: {}, and {}",
                                                        shapes(dot), shapes(other))
                                          : "the weights of that one are not constant");
    });
  }

  mlir::Block* body_;
  llvm::DenseMap<Operation*, unsigned> waits_;
  llvm::DenseMap<Operation*, std::size_t> positions_;
  llvm::DenseMap<Operation*, std::size_t> done_;
  llvm::DenseMap<Key, Sort> kinds_;
  std::deque<Operation*> ready_;
  std::set<std::tuple<bool, std::size_t, Sort*>> waiting_;
  std::size_t clock_ = 0;
};

/// The slice from which a product's input comes through chains, if there is one.
std::optional<Piece> origin_of(Value input) {
  constexpr int farthest = 8;
  for (int i = 0; i < farthest && llvm::isa<PointwiseOp, ReduceOp>(input.getDefiningOp()); ++i) {
    const auto inputs = input.getDefiningOp()->getOperands();
    const auto computed = llvm::find_if_not(inputs, is_constant);
    if (computed != inputs.end()) input = *computed;
  }
  return Piece::of(input);
}

class Batch final : public mlir::OpRewritePattern<DotOp> {
 public:
  explicit Batch(ModuleOp module)
      : OpRewritePattern(module.getContext()), groups_(Timetable(module).groups) {}

  LogicalResult matchAndRewrite(DotOp first, PatternRewriter& rewriter) const override {
    const auto found = groups_.find(first);
    if (found == groups_.end()) return failure();
    Group dots = std::move(found->second);
    groups_.erase(found);
    // Stacked, quantized weights would have to be loaded as floats.
    const auto is_quantized = [](Operation* dot) {
      return is_constant(dot->getOperand(1)) && constant_of(dot->getOperand(1))->levels();
    };
    if (llvm::any_of(dots, is_quantized)) return failure();
    // In the order of their inputs' slices, the stacked inputs will be a view.
    const auto origin = [](Operation* dot) {
      return origin_of(dot->getOperand(1 - weight_of(dot).value_or(1)));
    };
    if (llvm::all_of(dots, [&](Operation* dot) {
          return origin(dot) && origin(dot)->source == origin(first)->source;
        }))
      std::ranges::stable_sort(dots, {}, [&](Operation* dot) { return origin(dot)->start; });

    const Mover mover{rewriter, joint_location(dots)};
    Node node = node_of(first);
    SmallVector<Value> operands;
    for (const unsigned side : {0, 1}) {
      Shape shape = padded(shape_of(first->getOperand(side)), node.shape.size());
      shape.insert(shape.begin(), std::ssize(dots));
      const auto parts = llvm::map_to_vector(dots, [&](Operation* dot) { return dot->getOperand(side); });
      operands.push_back(mover.reshape(mover.concat(parts, 0), shape));
    }
    node.shape.insert(node.shape.begin(), std::ssize(dots));
    Piece piece{make(rewriter, mover.location, node, operands), 0, 0, 1, true};
    fired(first, "batch-dots", [&] {
      return fmt::format("{} products became one {}: {}", dots.size(), node.type(), title(dots));
    });
    for (Operation* dot : dots) {
      rewriter.replaceOp(dot, Mover{rewriter, dot->getLoc()}.slice(piece));
      ++piece.start;
    }
    return success();
  }

 private:
  mutable llvm::DenseMap<Operation*, Group> groups_;
};

}  // namespace

void widen_dots(Patterns& patterns, ModuleOp module) { patterns.add<Widen>(module); }

void batch_dots(Patterns& patterns, ModuleOp module) {
  mlir::Block* body = module.getBody();
  const Group written(llvm::make_pointer_range(*body));
  patterns.add<Batch>(module);
  // In training no weight is constant. The timetable would only make all layers' early values live at once.
  const auto has_weight = [](Operation* op) { return weight_of(op).has_value(); };
  if (module.getOps<DotOp>().empty() || llvm::any_of(written, has_weight)) return;
  for (Operation* op : written) op->moveBefore(body, body->end());
}

}  // namespace kiln::graph::ir
