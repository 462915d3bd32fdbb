#include "compiler/lower/fma.h"

#include <numeric>

#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

/// The elements along k of one step.
constexpr int depth = 4;

/// A thread's part of an operand in one step, as an array of [registers along `side`][depth].
Value load_fragment(ThreadCode& t, const llvm::Twine& name, Value buffer, const AxisLayout& side,
                    const Int& step) {
  const Type real = t.builder.getF32Type();
  const SharedLayout shared = shared_layout_of(buffer_of(buffer));
  const bool along_k = buffer_of(buffer).getRowAxis() == side.axis;
  const int run = along_k ? depth : std::gcd(side.vector(), 4);
  const Value fragment = t.variable(name, real, {side.registers(), depth});
  t.repeat(along_k ? 1 : depth, "k", [&](const Int& k) {
    t.repeat(side.registers() / (along_k ? 1 : run), "i", [&](const Int& i) {
      const Int first = along_k ? i : i * run;
      const Int own = side.register_part(first);
      // The swizzle repeats every eight rows, so most addresses differ by constants.
      const Int offset = along_k
                             ? shared.offset((t.thread_part(side) + (own % 8)).named("row"), step * depth) +
                                   (own / 8 * shared.alignment())
                             : shared.offset((step * depth) + k, t.thread_part(side) + own);
      const Value packed = named(load_shared(t, vector_type(t, real, run), t.index(buffer) + offset), "run");
      t.repeat(run, "e", [&](const Int& e) {
        t.set(fragment, {along_k ? first : first + e, along_k ? e : k},
              run == 1 ? packed : t.expression(real, "$0.at($1)", {packed, e}));
      });
    });
  });
  return fragment;
}

}  // namespace

void lower_fma(ThreadCode& t, tile::MmaOp mma) {
  const Layout layout = mma.getType().getLayout();
  const AxisLayout& rows = layout.at(mma.getM());
  const AxisLayout& columns = layout.at(mma.getN());
  const Value acc = take_array(t, mma.getAcc(), mma);
  const auto add_step = [&](const Int& step) {
    const Value left = load_fragment(t, "left", mma.getA(), rows, step);
    const Value right = load_fragment(t, "right", mma.getB(), columns, step);
    t.repeat(depth, "k", [&](const Int& k) {
      t.repeat(rows.registers(), "i", [&](const Int& i) {
        t.repeat(columns.registers(), "j", [&](const Int& j) {
          const auto at = position(mma.getType(), {{rows.axis, i}, {columns.axis, j}});
          t.set(acc, at,
                t.apply(t.builder.getF32Type(), "fmaf",
                        {t.get(left, {i, k}), t.get(right, {j, k}), t.get(acc, at)}));
        });
      });
    });
  };
  // With a plain buffer, ptxas finds registers with fewer bank conflicts if it sees two steps.
  const bool is_plain =
      buffer_of(mma.getA()).getRowAxis() == mma.getK() || buffer_of(mma.getB()).getRowAxis() == mma.getK();
  t.repeat(size_of_axis(t.kernel, mma.getK()) / depth, "step", add_step, is_plain ? 2 : 1);
  t.arrays[mma] = acc;
}

}  // namespace kiln::compiler
