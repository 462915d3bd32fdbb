#include "compiler/lower/wgmma.h"

#include <numeric>

#include "compiler/analysis/chains.h"
#include "compiler/analysis/scalars.h"
#include "compiler/lower/fences.h"
#include "compiler/lower/instruction_text.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/wgmma_operands.h"
#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

const Wrapper matrix_descriptor{
    "matrix_descriptor",
    R"(// `fields` holds the strides and the swizzle. Only the low word changes from slice to slice.
__device__ __forceinline__ long long matrix_descriptor(long long fields, int buffer, int offset) {
  const unsigned low = (unsigned)fields + ((unsigned)buffer >> 4 & 0x3fff) + ((unsigned)offset >> 4);
  return (fields & 0xffffffff00000000) | low;
})"};

const Wrapper wgmma_begin = statement("wgmma_begin", "", "wgmma.fence.sync.aligned;", "", Feature::wgmma);

const Wrapper wgmma_commit = statement("wgmma_commit", "", "wgmma.commit_group.sync.aligned;", "", {});

const Wrapper wgmma_wait{"wgmma_wait", R"(template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
})"};

const Wrapper pin_registers{
    "pin",
    R"(// Keeps the compiler from moving a use of these registers across an asynchronous instruction's fence or wait.
__device__ __forceinline__ void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
__device__ __forceinline__ void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }
template <class T, int N>
__device__ __forceinline__ void pin(T (&array)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pin(array[i]);
})"};

struct Wgmma {
  int n;
  DType a;
  DType b;
  bool a_in_registers;
  bool a_transposed;
  bool b_transposed;
};

Wrapper wrapper_of(const Wgmma& mma) {
  const DType sum = mma.a == int8 ? int32 : fp32;
  const int count = mma.n / 2;
  const std::string name = fmt::format("wgmma_n{}_{}_{}{}{}", mma.n, name_of(mma.a),
                                       mma.b == mma.a ? "" : fmt::format("{}_", name_of(mma.b)),
                                       mma.a_in_registers ? "r"
                                       : mma.a_transposed ? "t"
                                                          : "k",
                                       mma.b_transposed ? "t" : "k");
  std::string options = sum == fp32 ? ", 1, 1" : "";
  if (size_of(mma.a) == 2 && !mma.a_in_registers) options += mma.a_transposed ? ", 1" : ", 0";
  if (size_of(mma.a) == 2) options += mma.b_transposed ? ", 1" : ", 0";
  const std::string left =
      mma.a_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                         : fmt::format("%{}", count + 2);
  const auto accumulator = [&](int i) {
    return fmt::format(R"("+{}"({}[{}]))", sum == fp32 ? 'f' : 'r', i / 2 % 2 == 0 ? 'd' : 'e',
                       (i / 4 * 2) + (i % 2));
  };
  return {name,
          fmt::format(R"(// A 64x{1} block, of which this thread holds part of two rows, `d` and `e`.
__device__ __forceinline__ void {0}({2}* d, {2}* e, {3} a, long long b, bool accumulate) {{
  asm volatile(
      "{{ .reg .pred p; setp.ne.b32 p, %{4}, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n{1}k{5}.{6}.{7}.{8} {{"
      "{9}}}, "
      "{10}, %{11}, p{12}; }}"
      : {13}
      : "r"((int)accumulate), "l"(b), {14});
}})",
                      name, mma.n, sum == fp32 ? "float" : "int",
                      mma.a_in_registers ? "const int*" : "long long", count, 32 / size_of(mma.a),
                      ptx_type(sum), ptx_type(mma.a), ptx_type(mma.b), operand_numbers(count), left,
                      count + 1, options, listed(count, accumulator, 8, "\n        "),
                      mma.a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))"),
          Feature::wgmma};
}

bool is_transposed(Value operand, StringRef k) {
  auto buffer = dyn_cast<sched::BufferType>(operand.getType());
  return buffer && buffer.getColumnAxis() != k;
}

Int first_row_of(ThreadCode& t, const AxisLayout& rows) {
  return t.integer(t.once("warpgroup " + Layout({rows}).str(), [&] {
    return t.value_of((rows.size() == rows.registers() * 32 ? Int(0) : t.warp_part(rows) / 64 * 64)
                          .named(rows.axis + "_warpgroup"));
  }));
}

}  // namespace

Value descriptor(ThreadCode& t, Value buffer, StringRef k, std::uint64_t fields, const Int& mn,
                 const Int& step) {
  const SharedLayout layout = shared_layout_of(buffer_of(buffer));
  const Int along_k = step * (32 / layout.element_bytes);
  const Int offset =
      is_transposed(buffer, k) ? layout.plain_offset(along_k, mn) : layout.plain_offset(mn, along_k);
  const Type wide = t.builder.getI64Type();
  // The descriptors of a buffer that stays in place would each keep a register.
  sched::ChannelOp channel = channel_of(buffer.getDefiningOp());
  const bool stays = channel && channel.getSlots() == 1;
  return t.apply(wide, t.use(matrix_descriptor),
                 {Int(static_cast<std::int64_t>(fields)).value(t.builder, wide),
                  stays ? t.blurred(t.index(buffer)) : t.index(buffer), offset});
}

void pin(ThreadCode& t, Value array) { t.call(pin_registers, t.reference(array)); }

void Wgmmas::issue(tile::MmaOp mma) {
  const bool from_zero = number_of(mma.getAcc()) == 0.0;
  Value acc = from_zero ? t_.new_array(mma.getType(), "product") : rescaled_sum(t_, mma);
  if (!acc) acc = take_array(t_, mma.getAcc(), mma);
  t_.arrays[mma] = acc;
  if (promotion_in_parts(mma)) {
    in_parts_ = mma;
  } else {
    issue(mma, acc, {.left = kept_left(t_, mma)});
  }
}

bool Wgmmas::promotes(tile::MapOp map) {
  if (!in_parts_ || promotion_of(in_parts_) != map) return false;
  tile::MmaOp mma = std::exchange(in_parts_, {});
  const Type type = map.getType();
  const Layout layout = mma.getType().getLayout();
  const int blocks = layout.at(mma.getM()).registers() / 2;
  const StringRef axis = blocks > 1 ? mma.getM() : mma.getN();
  const int count =
      is_streamed(mma) ? layout.at(axis).registers() * 4 / streamed_columns : std::max(blocks, 2);
  const int length = layout.at(axis).registers() / count;
  std::vector<AxisLayout> axes = layout.axes();
  std::ranges::find(axes, axis, &AxisLayout::axis)->digits = {{length}};
  const Type part_type = with_layout(type, Layout(axes));
  const Value sum = t_.arrays[llvm::cast<scf::ForOp>(map->getParentOp())
                                  .getRegionIterArg(map->use_begin()->getOperandNumber())];
  const auto add = [&](Value part, int index) {
    t_.for_each(layout_of(part_type), [&](const Registers& within) {
      const Registers at = shifted(within, axis, index * length);
      t_.set(t_.arrays[mma], position(type, at), t_.get(part, position(part_type, within)));
      t_.set(sum, position(type, at), element(t_, map, at));
    });
  };
  if (is_streamed(mma)) {
    stream_parts(mma, count, part_type, sum, add);
  } else {
    take_parts_in_turn(mma, count, part_type, add);
  }
  t_.arrays[map] = sum;
  return true;
}

void Wgmmas::take_parts_in_turn(tile::MmaOp mma, int count, Type part_type, AddPart add) {
  const auto add_part = [&](const Int& index) {
    const Value part = t_.new_array(part_type, "part");
    const bool in_turns = pipeline_of(mma->getParentOp()).getTurns();
    if (in_turns) signal_turn(t_, true);
    issue(mma, part, {index, count});
    if (in_turns) signal_turn(t_, false);
    t_.call(t_.use(wgmma_wait, 0));
    pin(t_, part);
    for (int own = 0; own < count; ++own) t_.when(index == own, [&] { add(part, own); });
  };
  // If it were unrolled, ptxas would start each part in registers of its own, and spill.
  t_.repeat(count, "part_index", add_part, 1);
}

// So narrow a wgmma would spend all of shared memory's time on its left operand, so threads load that once.
void Wgmmas::stream_parts(tile::MmaOp mma, int count, Type part_type, Value sum, AddPart add) {
  const std::array parts{t_.new_array(part_type, "part"), t_.new_array(part_type, "part")};
  const Value left = load_left(t_, mma, steps_of(mma));
  issue(mma, parts[0], {0, count, left});
  for (int index = 0; index < count; ++index) {
    const bool has_next = index + 1 < count;
    if (has_next) issue(mma, parts.at((index + 1) % 2), {index + 1, count, left});
    if (index == 0) end_reads(t_);
    t_.call(t_.use(wgmma_wait, has_next ? 1 : 0));
    pin(t_, parts.at(index % 2));
    add(parts.at(index % 2), index);
    pin(t_, sum);
  }
}

void Wgmmas::issue(tile::MmaOp mma, Value acc, Part own) {
  const Layout layout = mma.getType().getLayout();
  const AxisLayout& rows = layout.at(mma.getM());
  const AxisLayout& columns = layout.at(mma.getN());
  const StringRef k = mma.getK();
  const int blocks = rows.registers() / 2;
  const Part of_rows = blocks > 1 ? own : Part(), of_columns = blocks > 1 ? Part() : own;
  const Wgmma shape{columns.registers() * 4 / of_columns.count,
                    dtype_of(mma.getA().getType()),
                    dtype_of(mma.getB().getType()),
                    is_tile(mma.getA()),
                    is_transposed(mma.getA(), k),
                    is_transposed(mma.getB(), k)};
  const bool from_zero = number_of(mma.getAcc()) == 0.0;
  const auto slice = [&](Value buffer, int extent, const Int& mn, const Int& step) {
    const SharedLayout shared = shared_layout_of(buffer_of(buffer));
    return descriptor(t_, buffer, k, wgmma_descriptor(shared, !is_transposed(buffer, k), extent), mn, step);
  };
  const Int first_row = first_row_of(t_, rows);

  // An operand that is made of fetched loads is made in parts, each while the tensor cores work on the last.
  const int steps = steps_of(mma);
  const auto is_fetched = [](Value value) { return value.getDefiningOp<sched::FetchOp>() != nullptr; };
  // The branches between parts would keep an earlier product in its registers for longer.
  const auto is_product = [](Value value) { return value.getDefiningOp<tile::MmaOp>() != nullptr; };
  const bool in_parts = shape.a_in_registers && !t_.arrays.contains(mma.getA()) &&
                        depends_on(mma.getA(), is_fetched) && !depends_on(mma.getA(), is_product);
  const int parts = in_parts ? std::gcd(steps, 4) : 1;
  t_.repeat(parts, "part", [&](const Int& part) {
    const Value held = in_parts               ? packed_words(t_, mma.getA(), mma.getM(), k, part, parts)
                       : shape.a_in_registers ? left_words(t_, mma)
                                              : Value();
    if (held) pin(t_, held);
    if (held && shape.a == tf32 && held == t_.arrays.lookup(mma.getA())) unrounded_operands_.push_back(held);
    if (!from_zero) t_.when(part == 0, [&] { pin(t_, acc); });
    t_.call(wgmma_begin);
    const auto issue_steps = [&](int first, int end, Value words) {
      Wgmma own_shape = shape;
      own_shape.a_in_registers = words != nullptr;
      if (first == end) return;
      t_.repeat(end - first, "step", [&](const Int& within) {
        const Int step = part * (steps / parts) + within + first;
        t_.repeat(blocks / of_rows.count, "i", [&](const Int& i) {
          const Value a =
              words ? t_.reference(words, {within, i})
                    : named(slice(mma.getA(), 64, first_row + (i + of_rows.index) * 64, step), "left");
          const Value b = named(
              slice(mma.getB(), shape.n, t_.warp_part(columns) + of_columns.index * shape.n, step), "right");
          t_.call(wrapper_of(own_shape), {t_.reference(acc, i * 2), t_.reference(acc, i * 2 + 1), a, b,
                                          t_.truth(from_zero ? step > 0 : Int(1))});
        });
      });
    };
    const int loaded =
        own.left ? static_cast<int>(llvm::cast<mlir::ShapedType>(own.left.getType()).getDimSize(0)) : 0;
    issue_steps(0, loaded, own.left);
    issue_steps(loaded, steps / parts, held);
  });
  t_.call(wgmma_commit);
}

void Wgmmas::await(sched::MmaWaitOp wait) {
  t_.call(t_.use(wgmma_wait, wait.getPending()));
  // No instruction packs tf32, so the next operand could otherwise be made in the registers of this one.
  if (wait.getPending() == 0) {
    for (Value held : std::exchange(unrounded_operands_, {})) {
      if (held.getParentRegion()->isAncestor(t_.builder.getBlock()->getParent())) pin(t_, held);
    }
  }
  for (auto [before, after] : llvm::zip(wait.getValues(), wait.getResults())) {
    t_.bind(after, t_.arrays[before]);
    pin(t_, t_.arrays[after]);
  }
}

}  // namespace kiln::compiler
