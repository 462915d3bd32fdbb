// For a timeline: marks where each role turns from one activity to another, and adds the tensor that takes
// the records.
//
//   %from = sched.wait %ring         sched.mark 2    ("wait: a_b to fill")
//   tile.mma %from, ...              %from = sched.wait %ring
//                                    sched.mark 3    ("mma: gemm.cpp:9")
//                                    tile.mma %from, ...
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// Nothing for what takes no time of its own.
std::string activity_of(Operation* op) {
  if (isa<sched::WaitOp, sched::AcquireOp>(op))
    return "wait: " + channel_of(op).getTitle().str() + (isa<sched::WaitOp>(op) ? " to fill" : " to drain");
  if (isa<sched::MmaWaitOp>(op)) return "wait: mma";
  if (isa<sched::ReceiveOp>(op)) return "wait: the cluster";
  if (auto fence = dyn_cast<sched::FenceOp>(op)) {
    if (fence.getKind() == sched::FenceKind::take_turn) return "wait: its turn";
    if (fence.getKind() == sched::FenceKind::previous_kernel) return "wait: the previous kernel";
  }
  if (isa<sched::PrefetchOp>(op)) return "prefetch";
  if (isa<sched::ArriveOp, sched::SavePartialOp, sched::LoadPartialOp, sched::StackPartialsOp, sched::SendOp>(
          op))
    return "join: pieces of a split";
  const auto at_line = [&](const std::string& kind) { return kind + ": " + line_of(op->getLoc()); };
  if (isa<tile::MmaOp, sched::MmaIntoOp>(op)) return at_line("mma");
  if (isa<tile::StoreOp, sched::WriteOp>(op)) return at_line("store");
  if (isa<sched::CopyOp>(op)) return at_line("load");
  if (op->getNumRegions() > 0 || isa<tile::RangeOp>(op) ||
      (llvm::none_of(op->getResults(), is_tile) && llvm::none_of(op->getOperands(), is_tile))) {
    return {};
  }
  if (isa<tile::LoadOp, sched::ReadOp, sched::FetchOp, sched::RecallOp, sched::UnshiftOp>(op))
    return at_line("load");
  // Coordinates are computed where they are used.
  const bool coordinates = isa<tile::MapOp>(op) && !is_float(dtype_of(op->getResult(0).getType()));
  return coordinates || op->hasTrait<mlir::OpTrait::IsTerminator>() ? "" : "math";
}

class Marker {
 public:
  void mark(Builder builder, const std::string& activity) {
    if (!llvm::is_contained(activities, activity)) activities.push_back(activity);
    sched::MarkOp::create(builder, llvm::find(activities, activity) - activities.begin());
  }

  void mark(Block& block) {
    std::string current;
    for (Operation& op : block) {
      for (mlir::Region& region : op.getRegions()) {
        for (Block& inner : region) mark(inner);
        current.clear();
      }
      std::string next = activity_of(&op);
      // A record has 8 bits for its activity.
      if (activities.size() >= 255 && !next.empty() && !llvm::is_contained(activities, next)) next = "other";
      if (!next.empty() && next != current) mark(Builder(op.getLoc(), &op), current = next);
    }
  }

  std::vector<std::string> activities{"end", "start"};
};

}  // namespace

void mark_activities(tile::KernelOp kernel) {
  mlir::Builder attributes(kernel.getContext());
  kernel.getBody()->addArgument(
      tile::ViewType::get(kernel.getContext(), attributes.getI64Type(), 3, 2, 8, true, false, true),
      kernel.getLoc());
  SmallVector<mlir::Attribute> names(kernel.getParameters().getValue());
  names.push_back(attributes.getStringAttr("timeline"));
  kernel.setParametersAttr(attributes.getArrayAttr(names));

  // No other kernel knows the tensor, so records may come before the wait for the previous one.
  LaunchDescription launch = launch_of(kernel);
  launch.unchanging.push_back(static_cast<int>(names.size()) - 1);
  kernel->setAttr("launch", encode(kernel.getContext(), launch));

  Marker marker;
  for (auto role : collect<sched::RoleOp>(kernel)) {
    marker.mark(*role.getBody());
    marker.mark(Builder::atBlockBegin(role.getLoc(), role.getBody()), "start");
    marker.mark(Builder::atBlockEnd(role.getLoc(), role.getBody()), "end");
  }
  kernel.setActivitiesAttr(
      attributes.getStrArrayAttr(SmallVector<StringRef>(marker.activities.begin(), marker.activities.end())));
}

}  // namespace kiln::compiler
