// Gives loads, tcgen05 MMAs and the rest each to warps of their own. Every role keeps the loops, and of their
// contents only its own part. The order of the whole program is a legal order for the roles, so they cannot
// deadlock.
//
//   for k { acquire; copy; commit;        role "compute" { for k { wait; mma; release } store }
//           wait; mma; release }          role "load" { for k { acquire; copy; commit } }
//   store
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/channels.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

enum class Job : std::uint8_t { compute, load, mma, everyone };

Job job_of(Operation* op) {
  if (isa<sched::CopyOp, sched::RequestTileOp>(op)) return Job::load;
  if (isa<sched::MmaIntoOp>(op)) return Job::mma;
  if (isa<sched::NextTileOp>(op)) return Job::everyone;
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

bool has_effect(Operation* op) { return op->getNumRegions() == 0 && !mlir::wouldOpBeTriviallyDead(op) && !op->hasTrait<mlir::OpTrait::IsTerminator>(); }

/// Drops the effects of other jobs, and with them what only they need.
void keep_only(sched::RoleOp role, Job job) {
  const auto all = collect<Operation*>(role);
  const auto foreign = [&](Operation* op) { return has_effect(op) && job_of(op) != job && job_of(op) != Job::everyone; };
  llvm::DenseSet<Value> live;
  const auto mark = [&](Value value) {
    Operation* op = value.getDefiningOp();
    live.insert(value);
    if (op != nullptr && role->isProperAncestor(op) && (foreign(op) || (job != Job::compute && is_computed(value)))) {
      refuse(op->getLoc(), "this result decides which MMAs or loads run, which other warps cannot know; use specialize=off");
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
    const bool needed = llvm::any_of(op->getResults(), [&](Value result) { return live.contains(result); });
    if (op->getNumRegions() > 0 || op->hasTrait<mlir::OpTrait::IsTerminator>() || needed ||
        (has_effect(op) && !foreign(op))) {
      continue;
    }
    for (Value result : op->getResults()) {
      if (result.use_empty()) continue;
      result.replaceAllUsesWith(mlir::UnrealizedConversionCastOp::create(builder, result.getType(), ValueRange()).getResult(0));
    }
    op->erase();
  }
}

/// `setmaxnreg` moves registers from the warpgroups that load to those that compute.
void share_registers(ArrayRef<sched::RoleOp> roles, const Chip& chip) {
  sched::RoleOp compute = roles.front();
  const int groups = static_cast<int>(sched::RoleOp(roles.back()).getFirst()) / warpgroup_warps + 1;
  const int computing = static_cast<int>(compute.getWarps()) / warpgroup_warps;
  if (!chip.has(Feature::setmaxnreg) || groups < 3 || compute.getWarps() % warpgroup_warps != 0) return;
  int pool = launch_registers(groups) * groups;
  for (sched::RoleOp role : roles.drop_front()) {
    const int to_issue = computing > 2 ? 32 : 40;
    const int to_copy = computing > 2 ? 56 : 88;
    role.setRegisters(role.getElected() ? to_issue : to_copy);
    if (role.getFirst() % warpgroup_warps == 0) pool -= static_cast<int>(role.getRegisters());
  }
  compute.setRegisters(std::min(pool / computing / 8 * 8, 248));
}

}  // namespace

void specialize_warps(tile::KernelOp kernel) {
  const Schedule schedule = schedule_of(kernel);
  const int warps = schedule.warps.value_or(warpgroup_warps);
  auto builder = Builder::atBlockEnd(kernel.getLoc(), kernel.getBody());
  auto compute = sched::RoleOp::create(builder, "compute", 0, warps, 0);
  Block& body = compute.getRegion().emplaceBlock();
  for (Operation& op : llvm::make_early_inc_range(*kernel.getBody())) {
    if (!isa<sched::ChannelOp, sched::RoleOp>(op)) op.moveBefore(&body, body.end());
  }
  if (schedule.specialize != true) return;

  const auto all = collect<Operation*>(compute);
  const bool copies_by_threads = llvm::any_of(collect<sched::ChannelOp>(kernel), [](sched::ChannelOp channel) {
    return written_by_threads(channel) && is_copied_into(channel);
  });
  SmallVector<sched::RoleOp> roles{compute};
  int first = static_cast<int>(llvm::alignTo(warps, warpgroup_warps));
  for (const Job job : {Job::load, Job::mma}) {
    if (llvm::none_of(all, [&](Operation* op) { return job_of(op) == job; })) continue;
    auto role = llvm::cast<sched::RoleOp>(builder.clone(*compute));
    const bool elected = job == Job::mma || !copies_by_threads;
    role.setTitle(job == Job::load ? "load" : "mma");
    role.setFirst(first);
    role.setWarps(elected ? 1 : warpgroup_warps);
    role.setElected(elected);
    first += static_cast<int>(role.getWarps());
    keep_only(role, job);
    roles.push_back(role);
  }
  keep_only(compute, Job::compute);
  share_registers(roles, chip_of(kernel));
  canonicalize(kernel);
}

}  // namespace kiln::compiler
