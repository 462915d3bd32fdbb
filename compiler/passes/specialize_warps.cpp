// Gives loads, tcgen05 MMAs and the rest each to warps of their own. Every role keeps the loops, and of their
// contents only its own part. The order of the whole program is a legal order for the roles, so they cannot
// deadlock.
//
//   for k { acquire; copy; commit;        role "compute" { for k { wait; mma; release } store }
//           wait; mma; release }          role "load" { for k { acquire; copy; commit } }
//   store
#include <fmt/format.h>

#include "compiler/analysis/chains.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/channels.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

enum class Job : std::uint8_t { compute, load, mma, everyone };

bool awaits_previous_kernel(Operation* op) {
  auto fence = dyn_cast<sched::FenceOp>(op);
  return fence && fence.getKind() == sched::FenceKind::previous_kernel;
}

Job job_of(Operation* op) {
  if (isa<sched::CopyOp, sched::RequestTileOp>(op)) return Job::load;
  if (isa<sched::MmaIntoOp>(op)) return Job::mma;
  if (auto prefetch = dyn_cast<sched::PrefetchOp>(op)) return prefetch.getStaged() ? Job::load : Job::compute;
  if (isa<sched::NextTileOp>(op) || awaits_previous_kernel(op)) return Job::everyone;
  sched::ChannelOp channel = channel_of(op);
  if (!channel) return Job::compute;
  const bool answers = channel.getWriter() == sched::Agent::launch_control;
  if (isa<sched::WaitOp, sched::ReleaseOp>(op)) {
    if (answers) return Job::everyone;
    return channel.getReader() == sched::Agent::tcgen05 ? Job::mma : Job::compute;
  }
  if (channel.getWriter() == sched::Agent::tcgen05) return Job::mma;
  return answers || is_copied_into(channel) ? Job::load : Job::compute;
}

bool has_effect(Operation* op) {
  return op->getNumRegions() == 0 && !mlir::wouldOpBeTriviallyDead(op) && !isa<tile::AgainOp>(op) &&
         !op->hasTrait<mlir::OpTrait::IsTerminator>();
}

/// The channel that a producer's operation fills.
sched::ChannelOp filled_by(Operation* op) {
  if (!isa<sched::CopyOp, sched::WriteOp, sched::RequestTileOp>(op)) return channel_of(op);
  return channel_of(op->getOperands().back().getDefiningOp());
}

/// The teams that run an operation of those that compute. Each has barriers of its own.
unsigned teams_of(Operation* op) {
  if (sched::ChannelOp channel = filled_by(op)) return channel.getTeams();
  return isa<sched::FenceOp>(op) ? ~0U : team_bit(op);
}

/// Drops the effects that `owns` does not claim, and with them what only they need.
void keep_only(sched::RoleOp role, Job job, llvm::function_ref<bool(Operation*)> owns) {
  const auto all = collect<Operation*>(role);
  const auto foreign = [&](Operation* op) {
    return has_effect(op) && !owns(op) && job_of(op) != Job::everyone;
  };
  llvm::DenseSet<Value> live;
  const auto mark = [&](Value value) {
    Operation* op = value.getDefiningOp();
    live.insert(value);
    if (op != nullptr && role->isProperAncestor(op) &&
        (foreign(op) || (job != Job::compute && is_computed(value)))) {
      throw InternalError(line_of(op->getLoc()) +
                          ": the plan gives other warps work that depends on this result");
    }
    return false;
  };
  for (Operation* op : all) {
    if ((!has_effect(op) && !isa<scf::ConditionOp>(op)) || foreign(op)) continue;
    for (const Value operand : op->getOperands()) depends_on(operand, mark);
    controlled_by(op, mark);
  }
  // What is dead may feed itself around a loop, so its uses are cut before it is erased.
  Builder builder = Builder::atBlockBegin(role.getLoc(), role.getBody());
  for (Operation* op : llvm::reverse(all)) {
    // A loop goes on by its condition in each role that has a part in it.
    const ValueRange used =
        isa<tile::AgainOp>(op) ? ValueRange(op->getOperands()) : ValueRange(op->getResults());
    const bool needed = llvm::any_of(used, [&](Value value) { return live.contains(value); });
    const bool holds_code = op->getNumRegions() > 0;
    if (!holds_code &&
        (op->hasTrait<mlir::OpTrait::IsTerminator>() || needed || (has_effect(op) && !foreign(op))))
      continue;
    for (Value result : op->getResults()) {
      if (result.use_empty() || live.contains(result)) continue;
      result.replaceAllUsesWith(
          mlir::UnrealizedConversionCastOp::create(builder, result.getType(), ValueRange()).getResult(0));
    }
    if (!holds_code) op->erase();
  }
  // The warp that issues MMAs touches global memory only to find the lengths of its loops.
  if (job != Job::mma || !collect<tile::LoadOp>(role).empty()) return;
  for (auto fence : collect<sched::FenceOp>(role))
    if (awaits_previous_kernel(fence)) fence.erase();
}

/// `setmaxnreg` moves registers from the warpgroups that load to those that compute.
void share_registers(ArrayRef<sched::RoleOp> roles, const Chip& chip, bool splits) {
  sched::RoleOp compute = roles.front();
  const int groups = static_cast<int>(sched::RoleOp(roles.back()).getFirst()) / warpgroup_warps + 1;
  if (!chip.has(Feature::setmaxnreg) || groups < 3 || compute.getWarps() % warpgroup_warps != 0) return;
  int sums = 0;
  for (auto mma : collect<tile::MmaOp>(compute))
    sums += layout_of(mma.getType()).registers() * (is_streamed(mma) ? 2 : 1);
  const bool issues = llvm::all_of(roles.drop_front(), [](sched::RoleOp role) { return role.getElected(); });
  if (sums > 0 && issues && keeps_launch_registers(static_cast<int>(compute.getWarps()), sums)) return;
  const bool busy = splits || collect<sched::MmaIntoOp>(kernel_of(compute)).size() > 1;
  SmallVector<int> others;
  for (sched::RoleOp role : roles.drop_front()) {
    const bool is_lean = issues && !busy && sums > crowded_sums && collect<tile::LoadOp>(role).empty();
    role.setRegisters(
        is_lean ? fewest_registers
                : serving_registers(static_cast<int>(compute.getWarps()), !role.getElected(), busy));
    if (role.getFirst() % warpgroup_warps == 0) others.push_back(static_cast<int>(role.getRegisters()));
  }
  compute.setRegisters(computing_registers(static_cast<int>(compute.getWarps()), others));
}

/// A budget beyond what the CTA starts with would make `setmaxnreg` wait for ever.
void apply_budgets(ArrayRef<sched::RoleOp> roles, ArrayRef<DeclaredRole> declared, tile::KernelOp kernel) {
  const int groups = static_cast<int>(sched::RoleOp(roles.back()).getFirst()) / warpgroup_warps + 1;
  int wanted = 0;
  int budget = 0;
  for (sched::RoleOp role : roles) {
    const auto* own =
        llvm::find_if(declared, [&](const DeclaredRole& other) { return other.name == role.getTitle(); });
    // The warp that issues tcgen05 MMAs is Kiln's own, and shares the budget of its warpgroup.
    if (role.getFirst() % warpgroup_warps == 0) {
      budget = own != declared.end() ? own->registers : 24;
      wanted += budget * static_cast<int>(llvm::divideCeil(role.getWarps(), warpgroup_warps));
    }
    if (chip_of(kernel).has(Feature::setmaxnreg) && groups > 2) role.setRegisters(budget);
  }
  if (const int pool = launch_registers(groups) * groups; wanted > pool) {
    refuse(kernel.getLoc(),
           fmt::format("the roles' registers add up to {} over {} warpgroups, but they share {}", wanted,
                       groups, pool));
  }
}

/// The next kernel prefetches as it starts, which is best done as this one's last loads are under way.
void admit_next_kernel(ArrayRef<sched::RoleOp> roles, std::size_t teams, tile::PhaseAttr phase) {
  if (!phase.getDependent()) return;
  sched::RoleOp role = roles[roles.size() > teams ? teams : 0];
  Builder builder = roles.size() > teams ? Builder::atBlockEnd(role.getLoc(), role.getBody())
                                         : Builder::atBlockBegin(role.getLoc(), role.getBody());
  sched::FenceOp::create(builder, builder.getUnknownLoc(), sched::FenceKind::next_kernel);
}

}  // namespace

void specialize_warps(tile::KernelOp kernel) {
  const tile::PhaseAttr phase = phase_of(kernel);
  const int warps = team_of(kernel).getWarps();
  auto builder = Builder::atBlockEnd(kernel.getLoc(), kernel.getBody());
  auto compute = sched::RoleOp::create(builder, "compute", 0, warps, 0);
  Block& body = compute.getRegion().emplaceBlock();
  for (Operation& op : llvm::make_early_inc_range(*kernel.getBody())) {
    if (!isa<sched::ChannelOp, sched::RoleOp>(op)) op.moveBefore(&body, body.end());
  }
  if (!team_of(kernel).getSpecialize()) return admit_next_kernel({compute}, 1, phase);

  const SmallVector<DeclaredRole> declared = declared_roles(kernel);
  const int teams = team_of(kernel).getCount();
  SmallVector<sched::RoleOp> roles{compute};
  for (int team = 1; team < teams; ++team) {
    roles.push_back(llvm::cast<sched::RoleOp>(builder.clone(*compute)));
    roles.back().setFirst(team * warps);
  }
  SmallVector<StringRef> loaders;
  for (const auto& [index, role] : llvm::enumerate(declared))
    role.computes ? roles[index].setTitle(role.name) : loaders.push_back(role.name);
  if (loaders.empty()) loaders.push_back("load");

  const auto all = collect<Operation*>(compute);
  int first = teams * warps;
  const auto add_role = [&](StringRef title, Job job) {
    const auto owns = [&](Operation* op) {
      if (job_of(op) != job || job != Job::load) return job_of(op) == job;
      auto prefetch = dyn_cast<sched::PrefetchOp>(op);
      return title == (prefetch ? prefetch.getProducer() : filled_by(op).getProducer()).value_or(loaders[0]);
    };
    if (llvm::none_of(all, owns)) return;
    const bool elected = llvm::none_of(all, [&](Operation* op) {
      return isa<sched::CopyOp>(op) && owns(op) && written_by_threads(filled_by(op));
    });
    if (job == Job::load || std::ssize(roles) == teams)
      first = static_cast<int>(llvm::alignTo(first, warpgroup_warps));
    auto role = llvm::cast<sched::RoleOp>(builder.clone(*compute));
    role.setTitle(title);
    role.setFirst(first);
    role.setWarps(elected ? 1 : warpgroup_warps);
    role.setElected(elected);
    first += static_cast<int>(role.getWarps());
    keep_only(role, job, owns);
    roles.push_back(role);
  };
  for (const StringRef loader : loaders) add_role(loader, Job::load);
  add_role("mma", Job::mma);
  for (int team = 0; team < teams; ++team) {
    keep_only(roles[team], Job::compute,
              [&](Operation* op) { return job_of(op) == Job::compute && (teams_of(op) >> team & 1) != 0; });
  }
  if (declared.empty()) {
    share_registers(roles, chip_of(kernel), phase.splitsLoop());
  } else {
    apply_budgets(roles, declared, kernel);
  }
  admit_next_kernel(roles, teams, phase);
  canonicalize(kernel);
}

}  // namespace kiln::compiler
