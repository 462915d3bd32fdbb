// Makes a tile's accesses to one tensor take effect in program order, although different threads make them,
// and finds the inputs that an output may overwrite in place.
//
//   %x = tile.load %c[...]           sched.fence team
//   tile.store %y to %c[...]         %x = tile.load %c[...]
//                                    sched.fence team
//                                    tile.store %y to %c[...]
#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

SmallVector<Operation*> accesses_of(Value view) {
  return llvm::filter_to_vector(view.getUsers(), llvm::IsaPred<tile::LoadOp, tile::StoreOp>);
}

}  // namespace

void lift_requirements(tile::KernelOp kernel) {
  LaunchDescription launch = launch_of(kernel);
  for (auto require : collect<tile::RequireOp>(kernel)) {
    const auto left = formula_of(require.getLeft());
    const auto right = formula_of(require.getRight());
    if (!left || !right) {
      refuse(require.getLoc(),
             "require_equal: the host knows only sizes, Scalars, and + - * / % min max of them; use check()");
    }
    launch.requirements.push_back({*left, *right, require.getMessage().str()});
    require.erase();
  }
  kernel->setAttr("launch", encode(kernel.getContext(), launch));
}

void order_memory(tile::KernelOp kernel) {
  lift_requirements(kernel);
  LaunchDescription launch = launch_of(kernel);
  for (const BlockArgument output : kernel.getBody()->getArguments()) {
    const auto view = dyn_cast<tile::ViewType>(output.getType());
    if (!view || !view.getWritable()) continue;
    const auto accesses = accesses_of(output);
    for (Operation* access : accesses) {
      Builder builder(access->getLoc(), access);
      if (!is_only_access(access)) sched::FenceOp::create(builder, sched::FenceKind::team);
    }
    auto store = accesses.size() == 1 ? dyn_cast<tile::StoreOp>(accesses[0]) : tile::StoreOp();
    for (const BlockArgument input : kernel.getBody()->getArguments()) {
      const auto reads = accesses_of(input);
      auto load = reads.size() == 1 ? dyn_cast<tile::LoadOp>(reads[0]) : tile::LoadOp();
      if (store && load && is_elementwise(load, store)) {
        launch.in_place.emplace_back(output.getArgNumber(), input.getArgNumber());
      }
    }
  }
  kernel->setAttr("launch", encode(kernel.getContext(), launch));
}

}  // namespace kiln::compiler
