// Channels as mbarriers and cursors, the fences beside them, and launch control's answers.
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

using sched::Agent;

/// A function that is one PTX statement.
Wrapper statement(const std::string& name, std::string_view parameters, std::string_view ptx,
                  std::string_view operands, std::optional<Feature> feature = Feature::tma) {
  return {
      name,
      fmt::format("__device__ __forceinline__ void {}({}) {{\n  asm volatile(\"{}\" ::{}: \"memory\");\n}}",
                  name, parameters, ptx, operands),
      feature};
}

const Wrapper barrier_init =
    statement("barrier_init", "int barrier, int arrivals", "mbarrier.init.shared::cta.b64 [%0], %1;",
              R"("r"(barrier), "r"(arrivals) )");
const Wrapper publish_barriers =
    statement("publish_barriers", "", "fence.mbarrier_init.release.cluster;", "");
const Wrapper barrier_arrive = statement("barrier_arrive", "int barrier",
                                         "mbarrier.arrive.shared::cta.b64 _, [%0];", R"("r"(barrier) )");
const Wrapper barrier_arrive_at = statement(
    "barrier_arrive_at", "int barrier, int cta",
    "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }",
    R"("r"(barrier), "r"(cta) )");
const Wrapper barrier_expect =
    statement("barrier_expect", "int barrier, int bytes",
              "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", R"("r"(barrier), "r"(bytes) )");
// The second arrival publishes the thread's ordinary stores. compute-sanitizer miscounts without `noinc`.
const Wrapper arrive_after_copies = statement(
    "arrive_after_copies", "int barrier",
    R"(cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];\n\tmbarrier.arrive.shared::cta.b64 _, [%0];)",
    R"("r"(barrier) )");
const Wrapper commit_copies = statement("commit_copies", "", "cp.async.commit_group;", "", Feature::mma_sync);
const Wrapper fence_async_proxy = statement("fence_async_proxy", "", "fence.proxy.async.shared::cta;", "");
const Wrapper fence_before =
    statement("tcgen05_fence_before", "", "tcgen05.fence::before_thread_sync;", "", Feature::tcgen05);
const Wrapper fence_after =
    statement("tcgen05_fence_after", "", "tcgen05.fence::after_thread_sync;", "", Feature::tcgen05);

const Wrapper wait_for_copies{"wait_for_copies", R"(template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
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

const Wrapper await_previous_kernel =
    statement("await_previous_kernel", "", "griddepcontrol.wait;", "", Feature::dependent_launch);
const Wrapper admit_next_kernel =
    statement("admit_next_kernel", "", "griddepcontrol.launch_dependents;", "", Feature::dependent_launch);

const Wrapper next_slot{"next_slot", R"(template <int Slots>
__device__ __forceinline__ void next_slot(int& slot) {
  slot = slot + 1 == Slots ? 0 : slot + 1;
})"};

const Wrapper read_next_tile{"read_next_tile",
                             R"(// The first CTA of the cluster whose launch was cancelled, or -1.
__device__ __forceinline__ int read_next_tile(int answer) {
  int cta = -1;
  asm volatile("{ .reg .b128 r; .reg .pred p; ld.shared.b128 r, [%1];\n"
               "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r;\n"
               "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, r; }"
               : "+r"(cta) : "r"(answer) : "memory");
  return cta;
})",
                             Feature::launch_control};

Wrapper request_tile(bool multicast) {
  return statement(
      "request_tile", "int answer, int barrier",
      fmt::format(
          "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{}.b128 [%0], [%1];",
          multicast ? ".multicast::cluster::all" : ""),
      R"("r"(answer), "r"(barrier) )", Feature::launch_control);
}

int slots_of(sched::ChannelOp channel) { return static_cast<int>(channel.getSlots()); }

}  // namespace

Lowering::Cursor Lowering::cursor(sched::ChannelOp channel, StringRef side) {
  const auto counter = [&](StringRef kind, int initial) {
    return once(fmt::format("{} {} {}", fmt::ptr(channel.getOperation()), side.str(), kind.str()), [&] {
      return variable(channel.getTitle() + "_" + side + "_" + kind, builder.getI32Type(), {},
                      value_of(initial));
    });
  };
  Cursor cursor;
  if (slots_of(channel) > 1) cursor.slot = counter("slot", 0);
  // A fresh barrier counts as having finished phase 1, so the producer's first pass does not wait.
  if (channel.getArrivals() && side != "free") cursor.phase = counter("phase", side == "fill" ? 1 : 0);
  return cursor;
}

Int Lowering::slot_of(const Cursor& cursor) { return cursor.slot ? integer(get(cursor.slot)) : Int(0); }

void Lowering::advance(sched::ChannelOp channel, const Cursor& cursor) {
  if (cursor.slot) call(fmt::format("{}<{}>", use(next_slot), slots_of(channel)), reference(cursor.slot));
  if (cursor.phase)
    when(slot_of(cursor) == 0, [&] { set(cursor.phase, {}, value_of(integer(get(cursor.phase)) ^ 1)); });
}

Int Lowering::full_barrier(sched::ChannelOp channel, const Int& slot) {
  return integer(scalars_[channel]) + slot * 8;
}

Int Lowering::empty_barrier(sched::ChannelOp channel, const Int& slot) {
  return full_barrier(channel, slot + slots_of(channel));
}

Int Lowering::acts_for(Agent agent) {
  if (agent == Agent::tcgen05) return is_leader() && (cta_group() == 2 ? cluster_rank() == 0 : Int(1));
  return agent == Agent::tma || agent == Agent::launch_control ? is_leader() : Int(1);
}

void Lowering::bind_buffers(sched::ChannelOp channel, const Cursor& cursor, ValueRange buffers) {
  const Int memory = space_of(channel) == sched::Space::tensor ? tensor_memory_ : shared_;
  const Int slot =
      (memory + static_cast<int>(channel.getOffset().value_or(0)) + slot_of(cursor) * slot_size(channel))
          .named(channel.getTitle() + "_slot");
  for (const auto& [position, buffer] : llvm::enumerate(buffers)) {
    scalars_[buffer] = value_of(slot + offset_in_slot(channel, position));
  }
}

void Lowering::initialize_barriers() {
  const auto channels =
      llvm::filter_to_vector(collect<sched::ChannelOp>(source_),
                             [](sched::ChannelOp channel) { return channel.getArrivals().has_value(); });
  comment("Each channel has a full barrier for every slot, then an empty one for every slot.");
  for (sched::ChannelOp channel : channels) {
    scalars_[channel] = value_of((shared_ + static_cast<int>(channel.getBarriers().value_or(0)))
                                     .named(channel.getTitle() + "_barriers"));
  }
  when(thread_ == 0, [&] {
    for (sched::ChannelOp channel : channels) {
      const ArrayRef<int> arrivals = channel.getArrivalsAttr();
      repeat(slots_of(channel), "slot", [&](const Int& slot) {
        call(barrier_init, {full_barrier(channel, slot), arrivals[0]});
        call(barrier_init, {empty_barrier(channel, slot), arrivals[1]});
      });
    }
    call(publish_barriers);
    prefetches_ = &*std::prev(builder.getInsertionPoint());
  });
}

void Lowering::await_barrier(const Int& barrier, const Input& phase, bool from_cluster) {
  call(barrier_wait(from_cluster), {barrier, phase});
}

void Lowering::lower_acquire(sched::AcquireOp acquire) {
  sched::ChannelOp channel = channel_of(acquire);
  const Cursor at = cursor(channel, "fill");
  if (!channel.getArrivals() && !acquire.getFree()) team_barrier();
  if (channel.getArrivals()) {
    when(acts_for(channel.getWriter()), [&] {
      await_barrier(empty_barrier(channel, slot_of(at)), get(at.phase));
      if (channel.getWriter() != Agent::tma && channel.getWriter() != Agent::launch_control) return;
      const int ctas = channel.getWriter() == Agent::tma ? cta_group() : 1;
      int bytes = 0;
      for (const sched::BufferType buffer : buffers_of(channel))
        bytes += shared_layout_of(buffer).bytes() * ctas;
      when(ctas == 2 ? cluster_rank() == 0 : Int(1),
           [&] { call(barrier_expect, {filling_barrier(channel), bytes}); });
    });
  }
  bind_buffers(channel, at, acquire.getBuffers());
}

void Lowering::lower_commit(sched::ChannelOp channel, bool filled) {
  const Agent writer = channel.getWriter();
  if (!channel.getArrivals() && writer == Agent::cp_async) call(commit_copies);
  if (!filled) return;
  if (channel.getArrivals() && written_by_threads(channel)) {
    call(writer == Agent::cp_async ? arrive_after_copies : barrier_arrive, filling_barrier(channel));
  } else if (writer == Agent::tcgen05) {
    when(acts_for(writer), [&] { commit_tcgen05(filling_barrier(channel), channel.getClustered()); });
  }
  // The leader has been on its own.
  if (!written_by_threads(channel) && !role_.getElected()) call("__syncwarp");
  advance(channel, cursor(channel, "fill"));
}

void Lowering::lower_wait(sched::WaitOp wait) {
  sched::ChannelOp channel = channel_of(wait);
  const Cursor at = cursor(channel, "use");
  if (channel.getArrivals()) {
    when(acts_for(channel.getReader()),
         [&] { await_barrier(full_barrier(channel, slot_of(at)), get(at.phase)); });
  } else {
    if (channel.getWriter() == Agent::cp_async)
      call(fmt::format("{}<{}>", use(wait_for_copies), wait.getAhead()));
    team_barrier();
  }
  bind_buffers(channel, at, wait.getBuffers());
  advance(channel, at);
}

void Lowering::lower_release(sched::ChannelOp channel) {
  if (!channel.getArrivals()) return;
  const Cursor at = cursor(channel, "free");
  const Int barrier = empty_barrier(channel, slot_of(at));
  const int ctas = channel.getClustered() ? phase_.clusterSize() : 1;
  const auto arrive = [&](const Int& cta) {
    ctas == 1 ? call(barrier_arrive, barrier) : call(barrier_arrive_at, {barrier, cta});
  };
  if (channel.getReader() == Agent::tcgen05) {
    when(acts_for(Agent::tcgen05), [&] { commit_tcgen05(barrier, channel.getClustered()); });
  } else if (role_.getElected()) {
    repeat(ctas, "cta", arrive);
  } else {
    // One lane speaks for its warp. A wgmma's wait covers all its lanes, but not what they read themselves.
    if (read_by_threads(channel)) call("__syncwarp");
    when(lane() < ctas, [&] { arrive(lane()); });
  }
  advance(channel, at);
}

void Lowering::fence(sched::FenceKind kind) {
  switch (kind) {
    case sched::FenceKind::team: return team_barrier();
    case sched::FenceKind::previous_kernel: return call(await_previous_kernel);
    case sched::FenceKind::next_kernel: return call(admit_next_kernel);
    case sched::FenceKind::take_turn: return signal_turn(true);
    case sched::FenceKind::pass_turn: return signal_turn(false);
    case sched::FenceKind::async_proxy: return call(fence_async_proxy);
    case sched::FenceKind::tcgen05_before: return call(fence_before);
    case sched::FenceKind::tcgen05_after: return call(fence_after);
  }
}

void Lowering::lower_request(sched::RequestTileOp request) {
  sched::ChannelOp channel = channel_of(request.getBuffer().getDefiningOp());
  when(is_leader() && cluster_rank() == 0, [&] {
    call(request_tile(channel.getClustered()), {index(request.getBuffer()), filling_barrier(channel)});
  });
}

void Lowering::lower_next_tile(sched::NextTileOp next) {
  const Int cta =
      integer(call(use(read_next_tile), index(next.getBuffer()), builder.getI32Type())).named("cancelled");
  const int ctas = phase_.clusterSize();
  scalars_[next] = value_of(ctas == 1 ? cta : pick(cta < 0, cta, cta / ctas));
}

}  // namespace kiln::compiler
