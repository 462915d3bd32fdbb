#include "compiler/lower/cluster.h"

#include "compiler/analysis/staging.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/saved.h"
#include "compiler/lower/vectors.h"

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

void for_each_sent(ThreadCode& t, Type type, const Int& slot, int mailbox, RunVisitor body) {
  const Layout layout = layout_of(type);
  const Int start = t.shared + (mailbox + mailbox_header_bytes) + slot * sent_bytes(t.kernel, type);
  // Where no two threads hold one element, they go in register order, whose vectors meet no bank conflict.
  if (layout.owners() == t.team && element_count(t.kernel, type) % t.team == 0) {
    return in_register_order(t, type, [&](const Registers& at, const Runs& runs, const Int& offset) {
      body(at, runs, start + offset);
    });
  }
  t.for_each(layout, [&](const Registers& at) {
    Int flat = 0;
    for (const AxisLayout& axis : layout.axes()) flat = flat * axis.size() + t.coordinate(axis, at);
    body(at, {}, start + flat * 4);
  });
}

}  // namespace

void open_mailboxes(ThreadCode& t) {
  for (auto send : collect<sched::SendOp>(t.kernel)) {
    const int bytes = static_cast<int>(send.getSlots()) * sent_bytes(t.kernel, send.getValue().getType());
    t.when(t.thread == 0,
           [&] { t.call(open_mailbox, {t.shared + static_cast<int>(send.getMailbox()), bytes}); });
  }
}

void lower(ThreadCode& t, sched::SendOp send) {
  const Value value = send.getValue();
  const int mailbox = static_cast<int>(send.getMailbox());
  const auto post = [&](const Registers& at, const Runs& runs, const Int& to) {
    t.repeat(static_cast<int>(send.getCtas()), "cta", [&](const Int& cta) {
      SmallVector<Input> inputs{cta, to, t.shared + mailbox};
      for (int i = 0; i < runs.run; ++i)
        inputs.push_back(word(t, value, shifted(at, runs.axis, i), runs.axis));
      t.call(send_words(runs.run), inputs);
    });
  };
  t.when(t.is_owner(layout_of(value.getType())),
         [&] { for_each_sent(t, value.getType(), t.index(send.getSlot()), mailbox, post); });
}

void lower(ThreadCode& t, sched::ReceiveOp receive) {
  const Type type = receive.getType();
  const int mailbox = static_cast<int>(receive.getMailbox());
  const Value array = t.new_array(type, "received");
  if (!receive.getFull()) await_barrier(t, t.shared + mailbox, 0, true);
  for_each_sent(t, type, t.index(receive.getSlot()), mailbox,
                [&](const Registers& at, const Runs& runs, const Int& from) {
                  unpack(t, array, type, at, runs,
                         load_shared(t, vector_type(t, element_of(type), runs.run), from));
                });
  t.bind(receive, array);
}

}  // namespace kiln::compiler
