// What those who share a tile tell each other: CTAs their parts of a reduction, and warpgroups their turn.
#include "compiler/analysis/staging.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

const Wrapper open_mailbox{"open_mailbox", R"(// Its barrier completes when `bytes` have been sent to it.
__device__ __forceinline__ void open_mailbox(int barrier, int bytes) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n\tmbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n\t"
               "fence.mbarrier_init.release.cluster;" ::"r"(barrier), "r"(bytes) : "memory");
})",
                           Feature::multicast};

Wrapper send_words(int count) {
  std::string parameters;
  std::string constraints;
  std::vector<std::string> places;
  for (int i = 0; i < count; ++i) {
    parameters += fmt::format(", int x{}", i);
    constraints += fmt::format(R"(, "r"(x{}))", i);
    places.push_back(fmt::format("%{}", 3 + i));
  }
  const std::string words = count == 1 ? "%3" : fmt::format("{{{}}}", fmt::join(places, ", "));
  return {"send", fmt::format(R"(__device__ __forceinline__ void send(int cta, int to, int barrier{}) {{
  asm volatile("{{ .reg .b32 a, b; mapa.shared::cluster.u32 a, %1, %0; mapa.shared::cluster.u32 b, %2, %0;\n"
               "st.async.shared::cluster.mbarrier::complete_tx::bytes{}.b32 [a], {}, [b]; }}"
               ::"r"(cta), "r"(to), "r"(barrier){} : "memory");
}})",
                              parameters, count == 1 ? "" : fmt::format(".v{}", count), words, constraints)};
}

Wrapper turn_barrier(bool take) {
  const std::string name = take ? "take_turn" : "pass_turn";
  return {name, fmt::format(R"(__device__ __forceinline__ void {}(int warpgroup) {{
  asm volatile("bar.{} %0, 256;" ::"r"(8 + warpgroup) : "memory");
}})",
                            name, take ? "sync" : "arrive")};
}

}  // namespace

void Lowering::open_mailboxes() {
  for (auto send : collect<sched::SendOp>(source_)) {
    const int bytes = static_cast<int>(send.getSlots()) * sent_bytes(source_, send.getValue().getType());
    when(thread_ == 0, [&] { call(open_mailbox, {shared_ + static_cast<int>(send.getMailbox()), bytes}); });
  }
}

void Lowering::for_each_sent(Type type, const Int& slot, int mailbox, RunVisitor body) {
  const Layout layout = layout_of(type);
  const Int start = shared_ + (mailbox + mailbox_header_bytes) + slot * sent_bytes(source_, type);
  // Where no two threads hold one element, they go in register order, whose vectors meet no bank conflict.
  if (layout.owners() == team_ && element_count(source_, type) % team_ == 0) {
    return in_register_order(type, [&](const Registers& at, const Runs& runs, const Int& offset) {
      body(at, runs, start + offset);
    });
  }
  for_each(layout, [&](const Registers& at) {
    Int flat = 0;
    for (const AxisLayout& axis : layout.axes()) flat = flat * axis.size() + coordinate(axis, at);
    body(at, {}, start + flat * 4);
  });
}

void Lowering::lower_send(sched::SendOp send) {
  const Value value = send.getValue();
  const int mailbox = static_cast<int>(send.getMailbox());
  const auto post = [&](const Registers& at, const Runs& runs, const Int& to) {
    repeat(static_cast<int>(send.getCtas()), "cta", [&](const Int& cta) {
      SmallVector<Input> inputs{cta, to, shared_ + mailbox};
      for (int i = 0; i < runs.run; ++i) inputs.push_back(word(value, shifted(at, runs.axis, i), runs.axis));
      call(send_words(runs.run), inputs);
    });
  };
  when(is_owner(layout_of(value.getType())),
       [&] { for_each_sent(value.getType(), index(send.getSlot()), mailbox, post); });
}

void Lowering::lower_receive(sched::ReceiveOp receive) {
  const Type type = receive.getType();
  const int mailbox = static_cast<int>(receive.getMailbox());
  const Value array = new_array(type, "received");
  if (!receive->hasAttr("full")) await_barrier(shared_ + mailbox, 0, true);
  for_each_sent(type, index(receive.getSlot()), mailbox,
                [&](const Registers& at, const Runs& runs, const Int& from) {
                  unpack(array, type, at, runs, load_shared(vector_type(element_of(type), runs.run), from));
                });
  arrays_[receive] = array;
  if (!is_tile(receive)) scalars_[receive] = get(array);
}

void Lowering::signal_turn(bool take) {
  const int groups = static_cast<int>(role_.getWarps()) / warpgroup_warps;
  const Int own = warp_in_role() / warpgroup_warps;
  call(turn_barrier(take), take ? own : (own + 1) % groups);
}

}  // namespace kiln::compiler
