#include "compiler/lower/timeline.h"

#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"

namespace kiln::compiler {
namespace {

const Wrapper mark_activity{
    "mark_activity",
    R"(// Activities 0 and 1 are the role's end and start. The last entry is kept for the end. No branch, so that
// wgmmas stay in flight across it.
template <int Activity>
__device__ __forceinline__ void mark_activity(long long* entries, int& used, int room) {
  const int fits = used < room - (Activity != 0);
  if (Activity < 2) {
    asm volatile("{ .reg .pred p; .reg .u64 t; setp.ne.s32 p, %1, 0; mov.u64 t, %%globaltimer; @p st.global.u64 [%0], t; }"
                 ::"l"(entries + 1 - Activity), "r"(fits) : "memory");
  }
  asm volatile("{ .reg .pred p; .reg .u64 t; setp.ne.s32 p, %1, 0; mov.u64 t, %%clock64; mad.lo.u64 t, t, 256, %2;\n"
               "@p st.global.u64 [%0], t; }" ::"l"(entries + used), "r"(fits), "n"(Activity) : "memory");
  used += fits;
})"};

}  // namespace

void lower(ThreadCode& t, sched::MarkOp mark) {
  const BlockArgument view = t.kernel.getBody()->getArguments().back();
  const auto extent = [&](int dimension, StringRef name) {
    const KernelParameter source{KernelParameter::Kind::int32, 0,
                                 formula(Formula::Op::size, view.getArgNumber(), dimension)};
    return t.integer(
        t.parameter(name, t.i32(), encode(t.builder.getContext(), source), std::numeric_limits<int>::max()));
  };
  const auto cta = [&] { return t.integer(t.expression(t.i32(), "(int)blockIdx.x")); };
  const Value entries = t.once("timeline entries", [&] {
    const Int offset = (cta().widened() * t.stride(view, 0)) +
                       (t.stride(view, 1) * (llvm::find(t.roles, t.role) - t.roles.begin()));
    return named(t.expression(t.pointer(view).getType(), "$0 + $1", {t.pointer(view), offset}), "entries");
  });
  const Value room = t.once("timeline room", [&] {
    return named(t.value_of(pick(t.is_leader() && cta() < extent(0, "timeline_ctas"),
                                 extent(2, "timeline_entries"), 0)),
                 "room");
  });
  const Value used = t.once("timeline used", [&] { return t.variable("used", t.i32(), {}, t.value_of(2)); });
  t.call(t.use(mark_activity, mark.getActivity()), {entries, t.reference(used), room});
}

}  // namespace kiln::compiler
