// A role's leader writes a record at each mark, as `MarkedProgram` describes.
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/launch.h"
#include "compiler/lower/lowering.h"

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

void Lowering::lower_mark(sched::MarkOp mark) {
  const BlockArgument view = source_.getBody()->getArguments().back();
  const auto extent = [&](int dimension, StringRef name) {
    const KernelParameter source{KernelParameter::Kind::int32, 0,
                                 formula(Formula::Op::size, view.getArgNumber(), dimension)};
    return integer(parameter(name, builder.getI32Type(), encode(builder.getContext(), source),
                             std::numeric_limits<int>::max()));
  };
  const auto cta = [&] { return integer(expression(builder.getI32Type(), "(int)blockIdx.x")); };
  const Value entries = once("timeline entries", [&] {
    const Int offset = (cta().widened() * stride(view, 0)) +
                       (stride(view, 1) * (llvm::find(roles_, role_) - roles_.begin()));
    return named(expression(pointer(view).getType(), "$0 + $1", {pointer(view), offset}), "entries");
  });
  const Value room = once("timeline room", [&] {
    return named(
        value_of(pick(is_leader() && cta() < extent(0, "timeline_ctas"), extent(2, "timeline_entries"), 0)),
        "room");
  });
  const Value used =
      once("timeline used", [&] { return variable("used", builder.getI32Type(), {}, value_of(2)); });
  call(fmt::format("{}<{}>", use(mark_activity), mark.getActivity()), {entries, reference(used), room});
}

}  // namespace kiln::compiler
