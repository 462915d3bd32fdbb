#include "compiler/phases/saved_values.h"

#include <fmt/format.h>

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/phases/outline.h"
#include "compiler/phases/pruning.h"
#include "compiler/trace/scratch.h"

namespace kiln::compiler {
namespace {

/// Lets a copy without its `tiles` compute what an unordered loop carries, so that it is a value like any
/// other.
void separate_results(Operation* loop) {
  if (loop->use_empty()) return;
  Operation* copy = mlir::OpBuilder(loop).clone(*loop);
  loop->replaceAllUsesWith(copy);
  prune_inside(copy);
}

/// A run of operations, by their numbers in program order.
struct Span {
  int begin = 0;
  int end = 0;
};

class Saver {
 public:
  Saver(tile::KernelOp kernel, std::vector<LaunchDescription::Scratch>& scratch)
      : kernel_(kernel), scratch_(scratch), outline_(outline_of(kernel)) {
    int number = 0;
    kernel->walk([&](Operation* op, const mlir::WalkStage& stage) {
      if (stage.isBeforeAllRegions()) spans_[op].begin = number++;
      if (stage.isAfterAllRegions()) spans_[op].end = number;
    });
    for (const Stretch& stretch : outline_.stretches)
      for (Operation* op : stretch.operations) stretches_[op] = &stretch;
  }

  void run() {
    // Saving a value also ends the reach of those that it is made from.
    for (const Stretch& stretch : llvm::reverse(outline_.stretches)) {
      for (Operation* op : llvm::reverse(stretch.operations)) {
        if (op->use_empty() || !would_change(op)) continue;
        Builder builder(op->getLoc(), op->getBlock(), std::next(op->getIterator()));
        for (const Value result : op->getResults())
          if (!result.use_empty()) save(builder, result, stretch);
      }
    }
  }

 private:
  /// The operation of a stretch that holds `op`, or else `op` itself.
  Operation* statement_of(Operation* op) const {
    for (Operation* outer = op; outer != nullptr; outer = outer->getParentOp())
      if (stretches_.contains(outer)) return outer;
    return op;
  }

  /// From where to where another stretch may make the results of `source` again; nothing if none does.
  std::optional<Span> reach_of(Operation* source) const {
    Span reach = spans_.lookup(source);
    bool leaves = false;
    llvm::SetVector<Value> values(source->result_begin(), source->result_end());
    for (std::size_t i = 0; i < values.size(); ++i) {
      for (Operation* user : Value(values[i]).getUsers()) {
        Operation* statement = statement_of(user);
        if (isa<scf::YieldOp>(statement)) statement = statement->getParentOp();
        values.insert_range(statement->getResults());
        if (stretches_.lookup(statement) == stretches_.lookup(source)) continue;
        leaves = true;
        if (auto loop = dyn_cast<scf::ForOp>(statement)) {
          values.insert_range(loop.getRegionIterArgs());
          reach.begin = std::min(reach.begin, spans_.lookup(loop).begin);
        }
        // A loop that the source stands outside of uses it in every trip.
        for (Operation* outer = statement; outer == statement || !outer->isAncestor(source);
             outer = outer->getParentOp())
          reach.end = std::max(reach.end, spans_.lookup(outer).end);
      }
    }
    return leaves ? std::optional(reach) : std::nullopt;
  }

  bool would_change(Operation* op) const {
    llvm::SetVector<Value> read;
    for (auto load : collect<tile::LoadOp>(op))
      if (load.getView().getType().getWritable()) read.insert(load.getView());
    const bool exchanges =
        llvm::any_of(collect<tile::StoreOp>(op), [](tile::StoreOp store) { return !store->use_empty(); });
    const std::optional<Span> reach = exchanges || !read.empty() ? reach_of(op) : std::nullopt;
    if (!reach) return false;
    const auto overwrites = [&](Operation* user) {
      const int place = spans_.lookup(user).begin;
      return isa<tile::StoreOp>(user) && place >= reach->begin && place < reach->end;
    };
    return exchanges ||
           llvm::any_of(read, [&](Value view) { return llvm::any_of(view.getUsers(), overwrites); });
  }

  /// Each trip of the loops around it has a place of its own, since a later trip may need them all.
  void save(Builder& builder, Value value, const Stretch& stretch) {
    LaunchDescription::Scratch tensor{"saved", line_of(builder.getLoc()), dtype_of(value.getType())};
    SmallVector<Value> indices;
    for (Operation* outer = value.getDefiningOp();
         (outer = outer->getParentOfType<scf::ForOp>()) != nullptr;) {
      auto loop = llvm::cast<scf::ForOp>(outer);
      const std::optional<Formula> end = formula_of(loop.getUpperBound());
      if (!end) cannot_save(builder.getLoc(), "the extent of a loop around it depends on another loop");
      tensor.sizes.push_back(formula(Formula::Op::maximum, *end, formula(1)));
      indices.push_back(loop.getInductionVar());
    }
    for (const StringAttr axis : axes_of(value.getType())) {
      tensor.sizes.push_back(formula(size_of_axis(kernel_, axis)));
      const Type range = tile::TileType::get(builder.getContext(), axis, builder.getI32Type(), Layout());
      indices.push_back(tile::RangeOp::create(builder, range, Int(0).value(builder)));
    }
    if (indices.empty()) {
      tensor.sizes.push_back(formula(1));
      indices.push_back(Int(0).value(builder));
    }
    if (std::ssize(indices) > max_rank)
      cannot_save(builder.getLoc(), fmt::format("it has more than {} axes and loops around it", max_rank));
    tensor.dense = static_cast<int>(indices.size()) - 1;
    const Value view = add_scratch_parameter(kernel_, builder.getLoc(), tensor, false, false);
    scratch_.push_back(std::move(tensor));

    SmallVector<Value> limits;
    for (unsigned dimension = 0; dimension < indices.size(); ++dimension)
      limits.push_back(tile::SizeOp::create(builder, builder.getI32Type(), view, dimension));
    auto store = tile::StoreOp::create(builder, Type(), view, indices, limits, value, Value(), true,
                                       tile::FunctionAttr(), tile::TransferAttr(), mlir::IntegerAttr(),
                                       mlir::IntegerAttr(), mlir::DenseI32ArrayAttr());
    stretches_[store] = &stretch;
    const Value again = tile::LoadOp::create(builder, value.getType(), view, indices, limits,
                                             create_zeros(builder, element_of(value.getType())), true);
    value.replaceAllUsesExcept(again, store);
  }

  [[noreturn]] static void cannot_save(Location location, const std::string& why) {
    refuse(location, "a later phase needs this value after its tensor has changed, but " + why +
                         "\n  note: store it in a scratch tensor, and load it from there");
  }

  tile::KernelOp kernel_;
  std::vector<LaunchDescription::Scratch>& scratch_;
  Outline outline_;
  llvm::DenseMap<Operation*, Span> spans_;
  llvm::DenseMap<Operation*, const Stretch*> stretches_;
};

}  // namespace

void save_values(tile::KernelOp kernel, std::vector<LaunchDescription::Scratch>& scratch) {
  for (const Stretch& stretch : outline_of(kernel).stretches)
    if (stretch.kind == Stretch::Kind::tiles) separate_results(stretch.operations[0]);
  Saver(kernel, scratch).run();
}

}  // namespace kiln::compiler
