// Hopper's warpgroup MMA. Each operation becomes one commit group.
#include <numeric>

#include "compiler/analysis/scalars.h"
#include "compiler/lower/instruction_text.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

const Wrapper matrix_descriptor{
    "matrix_descriptor",
    R"(// `fields` holds the strides and the swizzle. Only the low word changes from slice to slice.
__device__ __forceinline__ long long matrix_descriptor(long long fields, int buffer, int offset) {
  const unsigned low = (unsigned)fields + ((unsigned)buffer >> 4 & 0x3fff) + ((unsigned)offset >> 4);
  return (fields & 0xffffffff00000000) | low;
})"};

const Wrapper wgmma_begin{"wgmma_begin", R"(__device__ __forceinline__ void wgmma_begin() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
})",
                          Feature::wgmma};

const Wrapper wgmma_commit{"wgmma_commit", R"(__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
})"};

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

}  // namespace

Value Lowering::descriptor(Value buffer, StringRef k, std::uint64_t fields, const Int& mn, const Int& step) {
  const SharedLayout layout = shared_layout_of(llvm::cast<sched::BufferType>(buffer.getType()));
  const Int along_k = step * (32 / layout.element_bytes);
  const Int offset =
      is_transposed(buffer, k) ? layout.plain_offset(along_k, mn) : layout.plain_offset(mn, along_k);
  const Type wide = builder.getI64Type();
  return apply(wide, use(matrix_descriptor),
               {Int(static_cast<std::int64_t>(fields)).value(builder, wide), index(buffer), offset});
}

void Lowering::pin(Value array) { call(pin_registers, reference(array)); }

void Lowering::lower_wgmma(tile::MmaOp mma) {
  const Layout layout = mma.getType().getLayout();
  const AxisLayout& rows = layout.at(mma.getM());
  const AxisLayout& columns = layout.at(mma.getN());
  const StringRef k = mma.getK();
  const Wgmma shape{columns.registers() * 4, dtype_of(mma.getA().getType()), dtype_of(mma.getB().getType()),
                    is_tile(mma.getA()),     is_transposed(mma.getA(), k),   is_transposed(mma.getB(), k)};
  const bool from_zero = number_of(mma.getAcc()) == 0.0;
  const Value acc = from_zero ? new_array(mma.getType(), "product") : take_array(mma.getAcc(), mma);
  const auto slice = [&](Value buffer, int extent, const Int& mn, const Int& step) {
    const SharedLayout shared = shared_layout_of(llvm::cast<sched::BufferType>(buffer.getType()));
    return descriptor(buffer, k, wgmma_descriptor(shared, !is_transposed(buffer, k), extent), mn, step);
  };
  const Int first_row = integer(once("warpgroup " + Layout({rows}).str(), [&] {
    return value_of((rows.size() == rows.registers() * 32 ? Int(0) : warp_part(rows) / 64 * 64)
                        .named(rows.axis + "_warpgroup"));
  }));

  // An operand that is made of fetched loads is made in parts, each while the tensor cores work on the last.
  const int steps = size_of_axis(source_, k) * size_of(shape.a) / 32;
  const auto is_fetched = [](Value value) { return value.getDefiningOp<sched::FetchOp>() != nullptr; };
  const bool in_parts =
      shape.a_in_registers && !arrays_.contains(mma.getA()) && depends_on(mma.getA(), is_fetched);
  const int parts = in_parts ? std::gcd(steps, 4) : 1;
  repeat(parts, "part", [&](const Int& part) {
    const Value held = in_parts               ? packed_words(mma.getA(), mma.getM(), k, part, parts)
                       : shape.a_in_registers ? left_words(mma)
                                              : Value();
    if (held) pin(held);
    if (held && shape.a == tf32 && held == arrays_.lookup(mma.getA())) unrounded_operands_.push_back(held);
    if (!from_zero) when(part == 0, [&] { pin(acc); });
    call(wgmma_begin);
    repeat(steps / parts, "step", [&](const Int& within) {
      const Int step = part * (steps / parts) + within;
      repeat(rows.registers() / 2, "i", [&](const Int& i) {
        const Value a = held ? reference(held, {within, i})
                             : named(slice(mma.getA(), 64, first_row + i * 64, step), "left");
        const Value b = named(slice(mma.getB(), shape.n, warp_part(columns), step), "right");
        call(wrapper_of(shape),
             {reference(acc, i * 2), reference(acc, i * 2 + 1), a, b, truth(from_zero ? step > 0 : Int(1))});
      });
    });
  });
  call(wgmma_commit);
  arrays_[mma] = acc;
}

void Lowering::lower_mma_wait(sched::MmaWaitOp wait) {
  call(fmt::format("{}<{}>", use(wgmma_wait), wait.getPending()));
  // No instruction packs tf32, so the next operand could otherwise be made in the registers of this one.
  if (wait.getPending() == 0) {
    for (Value held : std::exchange(unrounded_operands_, {})) {
      if (held.getParentRegion()->isAncestor(builder.getBlock()->getParent())) pin(held);
    }
  }
  for (auto [before, after] : llvm::zip(wait.getValues(), wait.getResults())) {
    const Value array = arrays_[before];
    arrays_[after] = array;
    pin(array);
  }
}

}  // namespace kiln::compiler
