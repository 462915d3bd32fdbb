#include "compiler/lower/fences.h"

#include "compiler/dialect/launch.h"

namespace kiln::compiler {
namespace {

const Wrapper fence_async_proxy = statement("fence_async_proxy", "", "fence.proxy.async.shared::cta;", "");
const Wrapper fence_before =
    statement("tcgen05_fence_before", "", "tcgen05.fence::before_thread_sync;", "", Feature::tcgen05);
const Wrapper fence_after =
    statement("tcgen05_fence_after", "", "tcgen05.fence::after_thread_sync;", "", Feature::tcgen05);
const Wrapper await_previous_kernel =
    statement("await_previous_kernel", "", "griddepcontrol.wait;", "", Feature::dependent_launch);
const Wrapper admit_next_kernel =
    statement("admit_next_kernel", "", "griddepcontrol.launch_dependents;", "", Feature::dependent_launch);

const Wrapper issue_loads{
    "issue_loads",
    R"(// Short of registers, ptxas starts each load only near its first use, but it moves no math up across a loop.
// The grid has one dimension, so this one never repeats.
__device__ __forceinline__ void issue_loads() {
  unsigned depth;
  do {
    asm volatile("mov.u32 %0, %%nctaid.z;" : "=r"(depth)::"memory");
  } while (depth > 1);
})"};

Wrapper barrier_wait(bool from_cluster) {
  const std::string name = from_cluster ? "cluster_barrier_wait" : "barrier_wait";
  return {name,
          fmt::format(R"(__device__ __forceinline__ void {}(int barrier, int phase) {{
  asm volatile("{{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity{}.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }}" ::"r"(barrier), "r"(phase) : "memory");
}})",
                      name, from_cluster ? ".acquire.cluster" : ""),
          Feature::tma};
}

}  // namespace

void fence(ThreadCode& t, sched::FenceKind kind) {
  switch (kind) {
    case sched::FenceKind::team: return t.team_barrier();
    case sched::FenceKind::previous_kernel:
      t.call(shares_launch(t.kernel) ? await_earlier_tiles.str() : t.use(await_previous_kernel));
      return;
    case sched::FenceKind::next_kernel:
      if (!shares_launch(t.kernel)) t.call(admit_next_kernel);
      return;
    case sched::FenceKind::loads: return t.call(issue_loads);
    case sched::FenceKind::take_turn: return signal_turn(t, true);
    case sched::FenceKind::pass_turn: return signal_turn(t, false);
    case sched::FenceKind::async_proxy: return t.call(fence_async_proxy);
    case sched::FenceKind::tcgen05_before:
    case sched::FenceKind::tcgen05_after: return fence_tcgen05(t, kind);
  }
}

void fence_tcgen05(Code& code, sched::FenceKind kind) {
  code.call(kind == sched::FenceKind::tcgen05_before ? fence_before : fence_after);
}

void follow_kernel(Code& code, sched::FenceKind kind) {
  code.call(kind == sched::FenceKind::previous_kernel ? await_previous_kernel : admit_next_kernel);
}

void await_barrier(ThreadCode& t, const Int& barrier, const Input& phase, bool from_cluster) {
  t.call(barrier_wait(from_cluster), {barrier, phase});
}

void signal_turn(ThreadCode& t, bool take) {
  const int groups = static_cast<int>(t.role.getWarps()) / warpgroup_warps;
  const Int own = t.warp_in_role() / warpgroup_warps;
  const Wrapper barrier =
      statement(take ? "take_turn" : "pass_turn", "int warpgroup",
                take ? "bar.sync %0, 256;" : "bar.arrive %0, 256;", R"("r"(8 + warpgroup) )", {});
  t.call(barrier, take ? own : (own + 1) % groups);
}

}  // namespace kiln::compiler
