#include "compiler/phases/programs.h"

#include <fmt/format.h>

#include "compiler/dialect/launch.h"
#include "compiler/emit/cuda.h"
#include "compiler/lower/joined_phases.h"
#include "compiler/phases/keys.h"
#include "compiler/phases/waits.h"
#include "compiler/trace/scratch.h"

namespace kiln::compiler {
namespace {

Program printed(thread::KernelOp kernel) {
  auto [entry, source] = print_cuda(kernel);
  return {std::move(entry), std::move(source), launch_of(kernel)};
}

Program lower_alone(const Phase& phase, const Schedule& schedule, Target target, const IrObserver& observer,
                    const std::string& suffix = "") {
  Unit unit;
  phase.open(unit, schedule, target, observer);
  run_scheduling_passes(unit, observer);
  thread::KernelOp kernel = run_lowering_passes(unit, observer);
  // An entry's name keeps only the start of a long title.
  constexpr std::size_t longest = 48;
  if (!suffix.empty()) kernel.setTitle(kernel.getTitle().take_front(longest).str() + suffix);
  return printed(kernel);
}

/// Two phases may define one wrapper differently, so each has a namespace.
Program several_launches(const Sequence& sequence, const Schedule& schedule, Target target,
                         const IrObserver& observer) {
  Program program;
  program.launch.loops = sequence.whole.loops;
  for (const auto& [index, keys] : llvm::enumerate(keys_by_phase(schedule, sequence.phases))) {
    const std::string name = fmt::format("phase{}", index + 1);
    Program own = lower_alone(sequence.phases[index], keys, target, observer, "_" + name);
    program.source += fmt::format("{0}namespace {1} {{\n\n{2}\n}}  // namespace {1}\n",
                                  index == 0 ? "" : "\n", name, own.source);
    program.launch.cluster = std::max(program.launch.cluster, own.launch.cluster);
    program.launch.steps.push_back({std::move(own.entry), std::move(own.launch)});
  }
  program.entry = program.launch.steps.front().entry;
  return program;
}

/// Lets two last parameters say which CTA of how many a worker stands in for.
void take_grid_as_parameters(tile::KernelOp kernel) {
  const Type word = mlir::IntegerType::get(kernel.getContext(), 32);
  const Value worker = add_parameter(kernel, kernel.getLoc(), "worker", word);
  const Value workers = add_parameter(kernel, kernel.getLoc(), "workers", word);
  for (Operation* op : collect<Operation*>(kernel)) {
    if (!isa<sched::WorkerOp, sched::WorkersOp>(op)) continue;
    op->replaceAllUsesWith(ValueRange(isa<sched::WorkerOp>(op) ? worker : workers));
    op->erase();
  }
}

/// Warps without a role may fill up a phase's last warpgroup. A further one would keep registers that
/// `setmaxnreg` waits for.
void share_block_size(ArrayRef<tile::KernelOp> kernels) {
  const int most = *llvm::max_element(llvm::map_to_vector(kernels, threads_of));
  for (tile::KernelOp kernel : kernels) {
    if (most > static_cast<int>(llvm::alignTo(threads_of(kernel), warp_size * warpgroup_warps)))
      refuse(kernel.getLoc(),
             "launches=one needs as many warpgroups here as in the other phases; use specialize=off");
    if (most > threads_of(kernel))
      kernel->setAttr(block_size, mlir::Builder(kernel.getContext()).getI32IntegerAttr(most));
  }
}

JoinedPhase describe(tile::KernelOp kernel) {
  JoinedPhase phase{
      .line = line_of(kernel.getLoc()), .raster = raster_of(kernel), .group = phase_of(kernel).getGroup()};
  for (auto channel : collect<sched::ChannelOp>(kernel)) {
    if (const auto first = channel.getBarriers())
      phase.barriers.emplace_back(static_cast<int>(*first), 2 * static_cast<int>(channel.getSlots()));
  }
  phase.stores_by_tma = llvm::any_of(collect<tile::StoreOp>(kernel),
                                     [](tile::StoreOp store) { return store.getPath() == tile::Path::tma; });
  return phase;
}

Program one_launch(const Sequence& sequence, const Schedule& schedule, Target target,
                   const IrObserver& observer) {
  Unit unit;
  JoinedLaunch launch{.title = sequence.title, .loops = sequence.whole.loops};
  SmallVector<tile::KernelOp> kernels;
  std::vector<Touches> touches;
  for (const auto& [index, keys] : llvm::enumerate(keys_by_phase(schedule, sequence.joined))) {
    sequence.joined[index].open(unit, keys, target, observer);
    tile::KernelOp kernel = kernels.emplace_back(unit.kernel<tile::KernelOp>());
    launch.has_roles = team_of(kernel).getSpecialize();
    if (!launch.has_roles) kernel->setAttr(shared_launch, mlir::UnitAttr::get(kernel.getContext()));
    touches.push_back(touches_of(kernel));
    run_scheduling_passes(unit, observer);
    launch.phases.push_back(describe(kernel));
    launch.phases.back().serial = sequence.joined[index].is_serial();
    launch.phases.back().worker = static_cast<int>(kernel.getBody()->getNumArguments());
    launch.shared_bytes = std::max(launch.shared_bytes, memory_of(kernel).getSharedBytes());
    if (!launch.has_roles)
      launch.tensor_columns = std::max(launch.tensor_columns, memory_of(kernel).getTensorColumns());
  }
  share_block_size(kernels);
  const std::vector<std::vector<Wait>> waits =
      launch.has_roles ? std::vector<std::vector<Wait>>(kernels.size()) : waits_of(touches, sequence);
  for (auto [phase, kernel, own] : llvm::zip(launch.phases, kernels, waits)) {
    const tile::MemoryAttr memory = memory_of(kernel);
    kernel.setMemoryAttr(tile::MemoryAttr::get(
        kernel.getContext(), memory.getSharedBytes(), memory.getTensorColumns(),
        launch.has_roles ? memory.getTensorAddress() : launch.tensor_address(), memory.getPartialBytes()));
    take_grid_as_parameters(kernel);
    unit.select(kernel);
    phase.code = run_lowering_passes(unit, observer);
    phase.waits = own;
  }
  unit.select(join_phases(launch));
  unit.verify("joining the phases");
  return printed(unit.kernel<thread::KernelOp>());
}

Program lower_phases(const Sequence& sequence, const Schedule& schedule, Target target,
                     const IrObserver& observer) {
  std::vector<std::pair<std::string_view, std::string>> history;
  const IrObserver collector = [&](std::string_view pass, std::string_view ir) {
    auto entry = llvm::find_if(history, [&](const auto& known) { return known.first == pass; });
    (entry == history.end() ? history.emplace_back(pass, "") : *entry).second += ir;
  };
  const auto tell = [&] {
    for (const auto& [pass, ir] : history) observer(pass, ir);
  };
  const auto lower = schedule.launches == Schedule::Launches::one ? one_launch : several_launches;
  Program program;
  try {
    program = lower(sequence, schedule, target, observer ? collector : IrObserver());
  } catch (...) {
    tell();
    throw;
  }
  tell();
  return program;
}

}  // namespace

Program program_of(const Sequence& sequence, const Schedule& schedule, Target target,
                   const IrObserver& observer) {
  Program program =
      sequence.is_single()
          ? lower_alone(sequence.phases[0], keys_by_phase(schedule, sequence.phases)[0], target, observer)
          : lower_phases(sequence, schedule, target, observer);
  program.launch.scratch = sequence.whole.scratch;
  program.launch.requirements.insert(program.launch.requirements.begin(), sequence.whole.requirements.begin(),
                                     sequence.whole.requirements.end());
  if (!sequence.is_single()) program.launch.in_place = sequence.whole.in_place;
  return program;
}

}  // namespace kiln::compiler
