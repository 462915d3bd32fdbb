#include "compiler/phases/cut.h"

#include <llvm/ADT/StringSet.h>

#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"
#include "compiler/phases/pruning.h"
#include "compiler/trace/scratch.h"

namespace kiln::compiler {
namespace {

class Cutter {
 public:
  Cutter(tile::KernelOp whole, int counts, Counter counter)
      : kernel_(whole.cloneWithoutRegions()), builder_(whole.getLoc(), whole.getContext()) {
    Block& body = kernel_.getRegion().emplaceBlock();
    for (const BlockArgument parameter : whole.getBody()->getArguments())
      mapping_.map(parameter, body.addArgument(parameter.getType(), parameter.getLoc()));
    builder_.setInsertionPointToEnd(&body);
    for (int depth = 0; depth < counts; ++depth) {
      // The host computes nothing from a 64-bit parameter, so no grid or tensor map then depends on it.
      const Type type = builder_.getIntegerType(counter == Counter::host ? 32 : 64);
      const Value count = add_parameter(kernel_, whole.getLoc(), "trip", type);
      counts_.push_back(counter == Counter::host
                            ? count
                            : Value(arith::TruncIOp::create(builder_, builder_.getI32Type(), count)));
    }
  }

  tile::KernelOp cut(const Stretch& phase) {
    go_to(phase.operations.front());
    if (phase.kind == Stretch::Kind::statements)
      open_one_tile((*llvm::find_if(phase.operations, acts))->getLoc());
    for (Operation* op : phase.operations) builder_.clone(*op, mapping_);
    for (Operation* op : llvm::reverse(context_)) prune(op);
    tile::TilesOp domain = collect<tile::TilesOp>(kernel_).front();
    kernel_->setLoc(domain.getLoc());
    if (phase.kind == Stretch::Kind::serial) {
      auto first = Builder::atBlockBegin(domain.getLoc(), domain.getBody());
      sched::FenceOp::create(first, sched::FenceKind::team);
    }
    return kernel_;
  }

 private:
  /// Copies what gives values before `op`, and leaves the builder at its place.
  void go_to(Operation* op) {
    Operation* parent = op->getParentOp();
    if (!isa<tile::KernelOp>(parent)) go_to(parent);
    builder_.setLoc(parent->getLoc());
    if (auto loop = dyn_cast<scf::ForOp>(parent)) enter(loop);
    if (auto branch = dyn_cast<scf::IfOp>(parent)) {
      const bool otherwise = op->getBlock() != branch.thenBlock();
      auto own = scf::IfOp::create(builder_, mapping_.lookup(branch.getCondition()), otherwise);
      builder_.setInsertionPointToStart(otherwise ? own.elseBlock() : own.thenBlock());
    }
    for (Operation& earlier : llvm::make_range(op->getBlock()->begin(), op->getIterator()))
      if (!earlier.use_empty()) context_.push_back(builder_.clone(earlier, mapping_));
  }

  /// What a loop carries into this trip is computed by running through the trips before it.
  void enter(scf::ForOp loop) {
    const Value count = counts_[depth_++];
    if (loop.getNumResults() > 0) {
      mlir::IRMapping own = mapping_;
      auto earlier = llvm::cast<scf::ForOp>(builder_.clone(*loop, own));
      earlier.setUpperBound(count);
      context_.push_back(earlier);
      mapping_.map(loop.getRegionIterArgs(), earlier.getResults());
    }
    mapping_.map(loop.getInductionVar(), count);
  }

  void open_one_tile(Location location) {
    builder_.setLoc(location);
    SmallVector<mlir::Attribute> axes(kernel_.getAxes().getValue());
    // No axis of the user's starts with a digit.
    const StringAttr name = builder_.getStringAttr("1");
    axes.push_back(tile::AxisAttr::get(builder_.getContext(), name, tile::AxisKind::parallel, 1));
    kernel_.setAxesAttr(builder_.getArrayAttr(axes));
    auto domain = tile::TilesOp::create(builder_, Int(1).value(builder_), builder_.getArrayAttr(name));
    Block& body = domain.getRegion().emplaceBlock();
    body.addArgument(builder_.getI32Type(), builder_.getLoc());
    builder_.setInsertionPointToEnd(&body);
  }

  tile::KernelOp kernel_;
  Builder builder_;
  mlir::IRMapping mapping_;
  SmallVector<Value> counts_;
  int depth_ = 0;
  SmallVector<Operation*> context_;  ///< What was copied from before the phase.
};

/// A `repeat_while` counts as an effect, so `canonicalize` leaves one whose results have fallen out of use.
void drop_unused(tile::KernelOp kernel) {
  for (bool changed = true; std::exchange(changed, false);) {
    canonicalize(kernel);
    kernel.walk([&](scf::ForOp loop) {
      if (!loop->use_empty() || acts(loop) || !collect<tile::TilesOp>(loop).empty()) return;
      loop.erase();
      changed = true;
    });
  }
}

/// The planner would otherwise size the axes of other phases too.
void keep_own_axes(tile::KernelOp kernel) {
  llvm::StringSet<> used;
  kernel.walk([&](Operation* op) {
    for (const Type type : op->getResultTypes())
      for (const StringAttr axis : axes_of(type)) used.insert(axis);
    if (const StringAttr axis = loop_axis(op)) used.insert(axis);
    if (auto step = dyn_cast<tile::StepOp>(op)) used.insert(step.getAxis());
    if (auto domain = dyn_cast<tile::TilesOp>(op))
      for (const StringRef axis : domain.getAxes().getAsValueRange<StringAttr>()) used.insert(axis);
  });
  const auto own = llvm::filter_to_vector(kernel.getAxes(), [&](mlir::Attribute axis) {
    return used.contains(llvm::cast<tile::AxisAttr>(axis).getName());
  });
  kernel.setAxesAttr(mlir::ArrayAttr::get(kernel.getContext(), own));
}

/// A tensor that this phase does not write can come by TMA, and through rings.
void make_read_only(tile::KernelOp kernel) {
  for (BlockArgument parameter : kernel.getBody()->getArguments()) {
    const auto view = dyn_cast<tile::ViewType>(parameter.getType());
    if (!view || llvm::any_of(parameter.getUsers(), llvm::IsaPred<tile::StoreOp>)) continue;
    parameter.setType(tile::ViewType::get(view.getContext(), view.getElement(), view.getRank(),
                                          view.getDense(), view.getAlignment(), view.getWhole(),
                                          view.getMappable(), false));
  }
}

/// Explicit roles are for the phases that send on their channels.
void drop_idle_roles(tile::KernelOp kernel) {
  const auto is_sent = [](tile::LoadOp load) { return load.getChannel().has_value(); };
  if (llvm::any_of(collect<tile::LoadOp>(kernel), is_sent)) return;
  kernel.removeRolesAttr();
  for (auto member : collect<tile::TeamOpInterface>(kernel)) member->removeAttr("team");
}

}  // namespace

tile::KernelOp cut_out(tile::KernelOp whole, const Stretch& phase, int counts, Counter counter) {
  const tile::KernelOp kernel = Cutter(whole, counts, counter).cut(phase);
  drop_unused(kernel);
  keep_own_axes(kernel);
  make_read_only(kernel);
  drop_idle_roles(kernel);
  return kernel;
}

}  // namespace kiln::compiler
