#include "compiler/lower/mma_sync.h"

#include "compiler/lower/instruction_text.h"
#include "compiler/lower/math.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

Wrapper mma_instruction(DType a, DType b, DType sum) {
  const int k = 32 / size_of(a);
  const std::string name = fmt::format("mma_{}_{}", name_of(a), name_of(b));
  return {name,
          fmt::format(R"(// Adds to columns j and j + 1 of a thread's two rows of a 16x8 block.
__device__ __forceinline__ void {0}({1}* top, {1}* bottom, int j, const int* a, const int* b) {{
  asm("mma.sync.aligned.m16n8k{2}.row.col.{3}.{4}.{5}.{3} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+{6}"(top[j]), "+{6}"(top[j + 1]), "+{6}"(bottom[j]), "+{6}"(bottom[j + 1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}})",
                      name, sum == fp32 ? "float" : "int", k, ptx_type(sum), ptx_type(a), ptx_type(b),
                      sum == fp32 ? 'f' : 'r'),
          a == e4m3 || a == e5m2 ? Feature::fp8_mma_sync : Feature::mma_sync};
}

/// The same on a target without it, as two on fp16. Both operands take their elements along k in one order.
Wrapper widened_instruction(DType a, DType b, const std::array<std::string, 3>& calls) {
  const std::string name = fmt::format("mma_{}_{}", name_of(a), name_of(b));
  return {
      name,
      fmt::format(
          R"(__device__ __forceinline__ void {0}(float* top, float* bottom, int j, const int* a, const int* b) {{
#pragma unroll
  for (int i = 0; i < 2; ++i) {{
    const int left[] = {{{1}(a[2 * i], 0), {1}(a[2 * i + 1], 0), {1}(a[2 * i], 2), {1}(a[2 * i + 1], 2)}};
    const int right[] = {{{2}(b[i], 0), {2}(b[i], 2)}};
    {3}(top, bottom, j, left, right);
  }}
}})",
          name, calls[0], calls[1], calls[2])};
}

void load_fragment(ThreadCode& t, Value buffer, StringRef k, const Int& mn, const Int& step, bool left,
                   ArrayRef<Value> words) {
  const auto type = buffer_of(buffer);
  const SharedLayout layout = shared_layout_of(type);
  // Lanes 8q to 8q + 7 give the rows of matrix q. The left operand's matrices run down first, the right one's
  // along K.
  const Int first = t.lane() / 8 % 2;
  const Int second = words.size() == 4 ? t.lane() / 16 : Int(0);
  const Int along_mn = mn + (left ? first : second) * 8;
  const Int along_k = (step * 2 + (left ? second : first)) * (16 / layout.element_bytes);
  const bool k_major = type.getColumnAxis() == k;
  const Int row = ((k_major ? along_mn : along_k) + t.lane() % 8).named("row");
  SmallVector<Input> inputs{t.index(buffer) + layout.offset(row, k_major ? along_k : along_mn)};
  inputs.append(words.begin(), words.end());
  t.call(load_matrices(static_cast<int>(words.size()), !k_major), inputs);
}

}  // namespace

void lower_mma_sync(ThreadCode& t, tile::MmaOp mma) {
  const Layout layout = mma.getType().getLayout();
  const AxisLayout& rows = layout.at(mma.getM());
  const AxisLayout& columns = layout.at(mma.getN());
  const int row_blocks = rows.registers() / 2;
  const int column_blocks = columns.registers() / 2;
  const int together = column_blocks % 2 == 0 ? 2 : 1;
  const Type bits = t.i32();
  const Value acc = take_array(t, mma.getAcc(), mma);
  const Value held = is_tile(mma.getA()) ? left_words(t, mma) : Value();
  const DType a = dtype_of(mma.getA().getType());
  const DType b = dtype_of(mma.getB().getType());
  Wrapper instruction = mma_instruction(a, b, dtype_of(mma.getType()));
  if (instruction.feature && !t.chip.has(*instruction.feature)) {
    instruction = widened_instruction(
        a, b, {emulate_widening(t, a), emulate_widening(t, b), t.use(mma_instruction(fp16, fp16, fp32))});
  }

  const int steps = size_of_axis(t.kernel, mma.getK()) * element_bytes(mma.getA().getType()) / 32;
  t.repeat(steps, "step", [&](const Int& step) {
    const Value left = held ? held : t.variable("left", bits, {row_blocks, 4});
    if (!held) {
      t.repeat(row_blocks, "i", [&](const Int& i) {
        load_fragment(t, mma.getA(), mma.getK(), t.warp_part(rows) + i * 16, step, true,
                      {t.reference(left, {i, 0}), t.reference(left, {i, 1}), t.reference(left, {i, 2}),
                       t.reference(left, {i, 3})});
      });
    }
    t.repeat(column_blocks / together, "j", [&](const Int& j) {
      const Value right = t.variable("right", bits, {together, 2});
      SmallVector<Value> words;
      for (int w = 0; w < 2 * together; ++w) words.push_back(t.reference(right, {w / 2, w % 2}));
      load_fragment(t, mma.getB(), mma.getK(), t.warp_part(columns) + j * (8L * together), step, false,
                    words);
      t.repeat(row_blocks, "i", [&](const Int& i) {
        for (int block = 0; block < together; ++block) {
          t.call(
              instruction,
              {t.reference(acc, i * 2), t.reference(acc, i * 2 + 1), (j * together + block) * 2,
               held ? t.reference(left, {step, i}) : t.reference(left, i), t.reference(right, Int(block))});
        }
      });
    });
  });
  t.arrays[mma] = acc;
}

}  // namespace kiln::compiler
