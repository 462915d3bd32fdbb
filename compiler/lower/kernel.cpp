#include "compiler/lower/kernel.h"

#include "compiler/dialect/launch.h"
#include "compiler/layout/fragments.h"
#include "compiler/lower/channels.h"
#include "compiler/lower/cluster.h"
#include "compiler/lower/control.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/tcgen05.h"
#include "compiler/lower/tma.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

const Wrapper shared_base{"shared_base", R"(__device__ __forceinline__ int shared_base() {
  extern __shared__ __align__(1024) unsigned char kiln_shared_memory[];
  return (int)__cvta_generic_to_shared(kiln_shared_memory);
})"};

const Wrapper cluster_barrier = statement(
    "cluster_barrier", "", R"(barrier.cluster.arrive.release;\n\tbarrier.cluster.wait.acquire;)", "");

Wrapper set_registers(bool more) {
  const std::string name = more ? "take_registers" : "give_up_registers";
  return {name,
          fmt::format(R"(template <int Budget>
__device__ __forceinline__ void {}() {{
  asm volatile("setmaxnreg.{}.sync.aligned.u32 %0;" ::"n"(Budget));
}})",
                      name, more ? "inc" : "dec"),
          Feature::setmaxnreg};
}

int first_warp(sched::RoleOp role) { return static_cast<int>(role.getFirst()); }
int end_warp(sched::RoleOp role) { return static_cast<int>(role.getFirst() + role.getWarps()); }

void sync_all(ThreadCode& t, bool cluster) { t.call(cluster ? t.use(cluster_barrier) : "__syncthreads"); }

void begin_kernel(ThreadCode& t) {
  const Type word = t.i32();
  if (t.memory.getSharedBytes() > 0)
    t.shared = t.integer(t.apply(word, t.use(shared_base), {})).named("shared");
  t.thread = t.integer(t.expression(word, "(int)threadIdx.x")).named("thread");
  // The shuffle tells the compiler that a warp agrees on this value.
  t.warp =
      t.integer(t.expression(word, "__shfl_sync(0xffffffff, $0, 0)", {t.thread / warp_size})).named("warp");

  const auto channels = collect<sched::ChannelOp>(t.kernel);
  const bool has_barriers =
      llvm::any_of(channels, [](sched::ChannelOp channel) { return channel.getArrivals().has_value(); });
  if (has_barriers || t.phase.getSpread() > 1) {
    if (has_barriers) initialize_barriers(t);
    open_mailboxes(t);
    const bool uses_tensor_memory = t.memory.getTensorColumns() > 0;
    // A pair allocates together, so each CTA must know that the other has started.
    if (uses_tensor_memory && t.cta_group() == 2) t.call(cluster_barrier);
    // A CTA may allocate only once, so a worker of several phases has done that.
    if (uses_tensor_memory && !shares_launch(t.kernel)) {
      allocate_tensor_memory(t, t.warp, t.shared + t.memory.getTensorAddress(), t.memory.getTensorColumns(),
                             t.cta_group());
    }
    sync_all(t, t.phase.clusterSize() > 1);
    if (uses_tensor_memory) {
      fence(t, sched::FenceKind::tcgen05_after);
      t.tensor_memory =
          t.integer(load_shared(t, word, t.shared + t.memory.getTensorAddress())).named("tensor_memory");
    }
  }
}

void end_kernel(ThreadCode& t) {
  const bool uses_tensor_memory = t.memory.getTensorColumns() > 0;
  const bool clustered = llvm::any_of(collect<sched::ChannelOp>(t.kernel),
                                      [](sched::ChannelOp channel) { return channel.getClustered(); });
  if (uses_tensor_memory) {
    t.call("__syncwarp");
    fence(t, sched::FenceKind::tcgen05_before);
    sync_all(t, clustered);
    if (!shares_launch(t.kernel))
      free_tensor_memory(t, t.warp, t.tensor_memory, t.memory.getTensorColumns(), t.cta_group());
  } else if (clustered) {
    // A relaxed barrier would not do: a signal to a peer could still be on its way when the peer exits.
    t.comment("No CTA may exit while a peer can still signal its barriers.");
    t.call(cluster_barrier);
  }
}

void lower_role(ThreadCode& t, sched::RoleOp role) {
  t.in_role(role, [&] {
    // The last warpgroup gives the first its first turn, and the first collects the one that is left over.
    const bool in_turns = role == t.roles[0] && t.kernel.getLoops() &&
                          llvm::any_of(t.kernel.getLoopsAttr().getAsRange<tile::LoopAttr>(),
                                       std::mem_fn(&tile::LoopAttr::getTurns));
    const int last_group = static_cast<int>(role.getWarps()) - warpgroup_warps;
    if (in_turns) t.when(Int(last_group) <= t.warp_in_role(), [&] { signal_turn(t, false); });
    lower_operations(t, *role.getBody());
    if (in_turns) t.when(t.warp_in_role() < warpgroup_warps, [&] { signal_turn(t, true); });
    finish_tma_stores(t);
  });
}

void lower_roles(ThreadCode& t, ArrayRef<sched::RoleOp> roles) {
  sched::RoleOp role = roles[0];
  const Int here = role.getWarps() == 1 ? t.warp == first_warp(role) : t.warp < end_warp(role);
  if (roles.size() == 1) return t.when(here, [&] { lower_role(t, role); });
  t.when(here, [&] { lower_role(t, role); }, [&] { lower_roles(t, roles.drop_front()); });
}

void lower_warpgroups(ThreadCode& t, ArrayRef<sched::RoleOp> roles) {
  // The roles that share warpgroups with the first.
  std::size_t count = 1;
  while (count < roles.size() && first_warp(roles[count]) % warpgroup_warps != 0) ++count;
  const auto these = [&] {
    const int budget = static_cast<int>(sched::RoleOp(roles[0]).getRegisters());
    const int at_launch =
        launch_registers(static_cast<int>(llvm::divideCeil(t.threads, warp_size * warpgroup_warps)));
    if (budget != 0 && budget != at_launch) t.call(t.use(set_registers(budget > at_launch), budget));
    const int end = count < roles.size() ? first_warp(roles[count]) : t.threads / warp_size;
    if (count == 1 && end_warp(roles[0]) == end) return lower_role(t, roles[0]);
    lower_roles(t, roles.take_front(count));
  };
  if (count == roles.size()) return these();
  t.when(t.warp < first_warp(roles[count]), these, [&] { lower_warpgroups(t, roles.drop_front(count)); });
}

/// How many CTAs ptxas must leave room for on an SM, since it takes all the registers that it may; 0 to let
/// it choose.
int least_ctas(ThreadCode& t) {
  const int room = ctas_by_memory(t.chip, t.memory.getSharedBytes());
  const auto mmas = collect<tile::MmaOp>(t.kernel);
  if (const auto kept = collect<sched::KeepOp>(t.kernel); !kept.empty() && mmas.empty()) {
    const int registers = 32 + (layout_of(sched::KeepOp(kept[0]).getValue().getType()).registers() * 3 / 2);
    return room * t.threads * registers <= registers_per_sm ? room : 0;
  }
  const auto is_wgmma = [](tile::MmaOp mma) { return mma.getInstruction() == tile::Instruction::wgmma; };
  if (t.roles.size() == 1 && llvm::none_of(mmas, is_wgmma) && t.memory.getTensorColumns() == 0) return 0;
  const bool small = mmas.size() == 1 && t.threads == warp_size * (warpgroup_warps + 1) &&
                     can_share_sm(warpgroup_warps, layout_of(tile::MmaOp(mmas[0]).getType()).registers());
  return small && room > 1 ? 2 : 1;
}

}  // namespace

thread::KernelOp lower_kernel(tile::KernelOp kernel) {
  ThreadCode t(kernel);
  begin_kernel(t);
  lower_warpgroups(t, t.roles);
  t.builder.setLoc(t.builder.getUnknownLoc());
  end_kernel(t);
  thread::KernelOp lowered = t.finish();
  if (const int ctas = least_ctas(t); ctas > 0) lowered.setCtas(ctas);
  return lowered;
}

}  // namespace kiln::compiler
