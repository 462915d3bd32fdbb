// The rules that make a plan's parts agree with each other. The planner keeps them; these catch it if it does
// not.
#include "compiler/dialect/plan_verifiers.h"

namespace kiln::compiler {

using mlir::LogicalResult;
using mlir::success;
using EmitError = llvm::function_ref<mlir::InFlightDiagnostic()>;

LogicalResult tile::PhaseAttr::verify(EmitError error, Work work, int splits, int group, int rows,
                                      int columns, bool pair, int spread, int sms, bool /*dependent*/,
                                      int keep, int prefetch, bool /*stream*/, bool /*invariant*/) {
  if (std::min({group, rows, columns, spread}) < 1 || std::min({sms, keep, prefetch}) < 0)
    return error() << "a phase has a count out of range";
  if ((work == Work::splitk) != (splits > 0))
    return error() << "splits go with work = splitk, and only with it";
  if (pair && (rows != 2 || columns != 1)) return error() << "a pair is a cluster of 2x1";
  if (spread > 1 && (work != Work::grid || rows * columns > 1))
    return error() << "a spread needs work = grid, and no other cluster";
  return success();
}

LogicalResult tile::TeamAttr::verify(EmitError error, int warps, bool specialize, bool /*hoist*/, int count) {
  if (warps < 1 || warps > 32) return error() << "a team has 1 to 32 warps";
  if (count < 1 || (count > 1 && !specialize))
    return error() << "several teams need warps that load for them";
  return success();
}

LogicalResult tile::LoopAttr::verify(EmitError error, StringAttr /*axis*/, int stages, bool overlap,
                                     bool turns) {
  if (stages < (turns && !overlap ? 2 : 1)) return error() << "a loop needs a stage, and two to take turns";
  return success();
}

LogicalResult tile::MmaAttr::verify(EmitError error, int rows, int columns, bool /*swap*/, int left,
                                    int right, bool left_turned, bool right_turned, bool /*shifted*/) {
  if (rows < 1 || columns < 1) return error() << "an mma needs warps";
  for (const int offset : {left, right})
    if (offset != -1 && offset != buffer_bytes(offset))
      return error() << "an operand's offset is not aligned";
  if ((left_turned && left < 0) || (right_turned && right < 0))
    return error() << "only an operand in the pool can be turned";
  return success();
}

LogicalResult tile::TransferAttr::verify(EmitError error, Path path, bool fetched, int rows) {
  if (fetched && path == Path::direct) return error() << "a load that is fetched needs a path into its ring";
  if (rows < 0 || rows % 8 != 0 || (rows > 0 && path != Path::tma))
    return error() << "pages go by TMA, and have a multiple of 8 rows";
  return success();
}

LogicalResult verify_plan(tile::KernelOp kernel) {
  const tile::PhaseAttr phase = phase_of(kernel);
  const tile::TeamAttr team = team_of(kernel);
  if (phase.getClusterRows() * phase.getClusterColumns() > 1 && !team.getSpecialize())
    return kernel.emitOpError("has a cluster, but no warps that load for it");
  for (const mlir::Attribute entry :
       kernel.getLoops().value_or(mlir::ArrayAttr::get(kernel.getContext(), {}))) {
    const auto loop = llvm::cast<tile::LoopAttr>(entry);
    const auto is_named = [&](tile::AxisAttr axis) { return axis.getName() == loop.getAxis(); };
    if (llvm::none_of(kernel.getAxes().getAsRange<tile::AxisAttr>(), is_named))
      return kernel.emitOpError() << "plans a loop along " << loop.getAxis() << ", which is no axis";
    if ((loop.getOverlap() || loop.getTurns()) && !team.getSpecialize())
      return kernel.emitOpError("overlaps or takes turns, but has no warps that load for it");
  }
  for (auto mma : collect<tile::MmaOp>(kernel)) {
    const tile::MmaAttr own = mma.getPlanAttr();
    if (own && own.getRows() * own.getColumns() != team.getWarps())
      return mma.emitOpError() << "must be shared by all " << team.getWarps() << " warps of its team";
    if (own && mma.getInstruction() >= tile::Instruction::wgmma && own.getRows() % warpgroup_warps != 0)
      return mma.emitOpError("needs whole warpgroups along its rows");
  }
  for (auto member : collect<tile::TeamOpInterface>(kernel)) {
    if (kernel.getTeam() && member.getTeamIndex() >= team.getCount())
      return member->emitOpError("names a team that the plan lacks");
  }
  return success();
}

}  // namespace kiln::compiler
