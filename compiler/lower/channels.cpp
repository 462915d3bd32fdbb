#include "compiler/lower/channels.h"

#include "compiler/dialect/protocol.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/tcgen05.h"

namespace kiln::compiler {
namespace {

using sched::Agent;
using Signal = Protocol::Signal;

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
const Wrapper publish_to_leader = statement("publish_to_leader", "int barrier",
                                            "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, 0; "
                                            "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a]; }",
                                            R"("r"(barrier) )");
const Wrapper barrier_expect =
    statement("barrier_expect", "int barrier, int bytes",
              "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", R"("r"(barrier), "r"(bytes) )");
// The second arrival publishes the thread's ordinary stores. compute-sanitizer miscounts without `noinc`.
const Wrapper arrive_after_copies = statement(
    "arrive_after_copies", "int barrier",
    R"(cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];\n\tmbarrier.arrive.shared::cta.b64 _, [%0];)",
    R"("r"(barrier) )");
const Wrapper commit_copies = statement("commit_copies", "", "cp.async.commit_group;", "", Feature::mma_sync);

const Wrapper wait_for_copies{"wait_for_copies", R"(template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
})"};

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

struct Cursor {
  Value slot;
  Value phase;
};

int slots_of(sched::ChannelOp channel) { return static_cast<int>(channel.getSlots()); }

Cursor cursor(ThreadCode& t, sched::ChannelOp channel, StringRef side) {
  const auto counter = [&](StringRef kind, int initial) {
    return t.once(fmt::format("{} {} {}", fmt::ptr(channel.getOperation()), side.str(), kind.str()), [&] {
      return t.variable(channel.getTitle() + "_" + side + "_" + kind, t.i32(), {}, t.value_of(initial));
    });
  };
  Cursor cursor;
  if (slots_of(channel) > 1) cursor.slot = counter("slot", 0);
  // A fresh barrier counts as having finished phase 1, so the producer's first pass does not wait.
  if (channel.getArrivals() && side != "free") cursor.phase = counter("phase", side == "fill" ? 1 : 0);
  return cursor;
}

Int slot_of(ThreadCode& t, const Cursor& cursor) {
  return cursor.slot ? t.integer(t.get(cursor.slot)) : Int(0);
}

void advance(ThreadCode& t, sched::ChannelOp channel, const Cursor& cursor) {
  if (cursor.slot) t.call(t.use(next_slot, slots_of(channel)), t.reference(cursor.slot));
  if (cursor.phase)
    t.when(slot_of(t, cursor) == 0,
           [&] { t.set(cursor.phase, {}, t.value_of(t.integer(t.get(cursor.phase)) ^ 1)); });
}

Int full_barrier(ThreadCode& t, sched::ChannelOp channel, const Int& slot) {
  return t.integer(t.scalars[channel]) + slot * 8;
}

Int empty_barrier(ThreadCode& t, sched::ChannelOp channel, const Int& slot) {
  return full_barrier(t, channel, slot + slots_of(channel));
}

void bind_buffers(ThreadCode& t, sched::ChannelOp channel, const Cursor& cursor, ValueRange buffers) {
  const Int memory = space_of(channel) == sched::Space::tensor ? t.tensor_memory : t.shared;
  const Int slot =
      (memory + static_cast<int>(channel.getOffset().value_or(0)) + slot_of(t, cursor) * slot_size(channel))
          .named(channel.getTitle() + "_slot");
  for (const auto& [position, buffer] : llvm::enumerate(buffers)) {
    t.scalars[buffer] = t.value_of(slot + offset_in_slot(channel, position));
  }
}

}  // namespace

void initialize_barriers(ThreadCode& t) {
  const auto channels =
      llvm::filter_to_vector(collect<sched::ChannelOp>(t.kernel),
                             [](sched::ChannelOp channel) { return channel.getArrivals().has_value(); });
  t.comment("Each channel has a full barrier for every slot, then an empty one for every slot.");
  for (sched::ChannelOp channel : channels) {
    t.scalars[channel] = t.value_of((t.shared + static_cast<int>(channel.getBarriers().value_or(0)))
                                        .named(channel.getTitle() + "_barriers"));
  }
  t.when(t.thread == 0, [&] {
    for (sched::ChannelOp channel : channels) {
      const ArrayRef<int> arrivals = channel.getArrivalsAttr();
      t.repeat(slots_of(channel), "slot", [&](const Int& slot) {
        t.call(barrier_init, {full_barrier(t, channel, slot), arrivals[0]});
        t.call(barrier_init, {empty_barrier(t, channel, slot), arrivals[1]});
      });
    }
    t.call(publish_barriers);
    t.setup = &*std::prev(t.builder.getInsertionPoint());
  });
}

Int filling_barrier(ThreadCode& t, sched::ChannelOp channel) {
  return full_barrier(t, channel, slot_of(t, cursor(t, channel, "fill")));
}

void lower(ThreadCode& t, sched::AcquireOp acquire) {
  sched::ChannelOp channel = channel_of(acquire);
  const Cursor at = cursor(t, channel, "fill");
  if (!channel.getArrivals() && !acquire.getFree()) t.team_barrier();
  if (channel.getArrivals()) {
    t.when(t.acts_for(channel.getWriter()), [&] {
      await_barrier(t, empty_barrier(t, channel, slot_of(t, at)), t.get(at.phase));
      if (protocol_of(channel).full != Signal::bytes) return;
      const int ctas = channel.getWriter() == Agent::tma ? t.cta_group() : 1;
      int bytes = 0;
      for (const sched::BufferType buffer : buffers_of(channel))
        bytes += shared_layout_of(buffer).bytes() * ctas;
      t.when(ctas == 2 ? t.cluster_rank() == 0 : Int(1),
             [&] { t.call(barrier_expect, {filling_barrier(t, channel), bytes}); });
    });
  }
  bind_buffers(t, channel, at, acquire.getBuffers());
}

void lower_commit(ThreadCode& t, sched::ChannelOp channel, bool filled) {
  const Signal signal = protocol_of(channel).full;
  if (signal == Signal::copy_group) t.call(commit_copies);
  if (!filled) return;
  if (signal == Signal::threads) t.call(barrier_arrive, filling_barrier(t, channel));
  if (signal == Signal::threads_of_pair) t.call(publish_to_leader, filling_barrier(t, channel));
  if (signal == Signal::threads_after_copies) t.call(arrive_after_copies, filling_barrier(t, channel));
  if (signal == Signal::tensor_cores) {
    t.when(t.acts_for(Agent::tcgen05),
           [&] { commit_tcgen05(t, filling_barrier(t, channel), channel.getClustered()); });
  }
  // The leader has been on its own.
  if (!written_by_threads(channel) && !t.role.getElected()) t.call("__syncwarp");
  advance(t, channel, cursor(t, channel, "fill"));
}

void lower(ThreadCode& t, sched::WaitOp wait) {
  sched::ChannelOp channel = channel_of(wait);
  const Cursor at = cursor(t, channel, "use");
  if (channel.getArrivals()) {
    const bool from_peer = protocol_of(channel).full == Signal::threads_of_pair;
    t.when(t.acts_for(channel.getReader()),
           [&] { await_barrier(t, full_barrier(t, channel, slot_of(t, at)), t.get(at.phase), from_peer); });
  } else {
    if (protocol_of(channel).full == Signal::copy_group) t.call(t.use(wait_for_copies, wait.getAhead()));
    t.team_barrier();
  }
  bind_buffers(t, channel, at, wait.getBuffers());
  advance(t, channel, at);
}

void lower_release(ThreadCode& t, sched::ChannelOp channel) {
  const Signal signal = protocol_of(channel).empty;
  if (signal == Signal::team_barrier) return;
  const Cursor at = cursor(t, channel, "free");
  const Int barrier = empty_barrier(t, channel, slot_of(t, at));
  const int ctas = channel.getClustered() ? t.phase.clusterSize() : 1;
  const auto arrive = [&](const Int& cta) {
    ctas == 1 ? t.call(barrier_arrive, barrier) : t.call(barrier_arrive_at, {barrier, cta});
  };
  if (signal == Signal::tensor_cores) {
    t.when(t.acts_for(Agent::tcgen05), [&] { commit_tcgen05(t, barrier, channel.getClustered()); });
  } else if (t.role.getElected()) {
    t.repeat(ctas, "cta", arrive);
  } else {
    if (signal == Signal::warps_after_meeting) t.call("__syncwarp");
    t.when(t.lane() < ctas, [&] { arrive(t.lane()); });
  }
  advance(t, channel, at);
}

void lower(ThreadCode& t, sched::RequestTileOp request) {
  sched::ChannelOp channel = channel_of(request.getBuffer().getDefiningOp());
  t.when(t.is_leader() && t.cluster_rank() == 0, [&] {
    t.call(request_tile(channel.getClustered()), {t.index(request.getBuffer()), filling_barrier(t, channel)});
  });
}

void lower(ThreadCode& t, sched::NextTileOp next) {
  const Int cta =
      t.integer(t.call(t.use(read_next_tile), t.index(next.getBuffer()), t.i32())).named("cancelled");
  const int ctas = t.phase.clusterSize();
  t.scalars[next] = t.value_of(ctas == 1 ? cta : pick(cta < 0, cta, cta / ctas));
}

}  // namespace kiln::compiler
