#include "compiler/lower/tcgen05.h"

#include <numeric>

#include "compiler/lower/fences.h"
#include "compiler/lower/instruction_text.h"
#include "compiler/lower/wgmma.h"

namespace kiln::compiler {
namespace {

Wrapper allocate(int ctas) {
  return {"allocate_tensor_memory",
          fmt::format(R"(__device__ __forceinline__ void allocate_tensor_memory(int result, int columns) {{
  asm volatile("tcgen05.alloc.cta_group::{0}.sync.aligned.shared::cta.b32 [%0], %1;\n\t"
               "tcgen05.relinquish_alloc_permit.cta_group::{0}.sync.aligned;" ::"r"(result), "r"(columns) : "memory");
}})",
                      ctas),
          Feature::tcgen05};
}

Wrapper deallocate(int ctas) {
  return {"free_tensor_memory",
          fmt::format(R"(__device__ __forceinline__ void free_tensor_memory(int address, int columns) {{
  asm volatile("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 %0, %1;" ::"r"(address), "r"(columns) : "memory");
}})",
                      ctas)};
}

Wrapper commit(int ctas, bool multicast) {
  return {"tcgen05_commit",
          fmt::format(R"(// Arrives on the barrier when this thread's MMAs so far have finished.
__device__ __forceinline__ void tcgen05_commit(int barrier{}) {{
  asm volatile("tcgen05.commit.cta_group::{}.mbarrier::arrive::one.shared::cluster{}.b64 [%0]{};"
               ::"r"(barrier){} : "memory");
}})",
                      multicast ? ", unsigned short ctas" : "", ctas, multicast ? ".multicast::cluster" : "",
                      multicast ? ", %1" : "", multicast ? R"(, "h"(ctas))" : "")};
}

Wrapper mma_instruction(int ctas, DType operand) {
  const std::string_view kind = operand == int8         ? "i8"
                                : operand == tf32       ? "tf32"
                                : size_of(operand) == 2 ? "f16"
                                                        : "f8f6f4";
  const std::string name = fmt::format("tcgen05_mma_{}", kind);
  return {
      name,
      fmt::format(
          R"(__device__ __forceinline__ void {}(int sums, long long a, long long b, int instruction, bool accumulate) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.cta_group::{}.kind::{} [%0], %1, %2, %3, p; }}"
               ::"r"(sums), "l"(a), "l"(b), "r"(instruction), "r"((int)accumulate) : "memory");
}})",
          name, ctas, kind),
      operand == int8 ? Feature::tcgen05_int8 : Feature::tcgen05};
}

/// `block` is how many elements share a scale.
Wrapper scaled_instruction(int ctas, bool four_bits, int block) {
  const std::string_view kind = four_bits ? "mxf4nvf4" : "mxf8f6f4";
  const std::string name = fmt::format("tcgen05_mma_{}_block{}", kind, block);
  return {
      name,
      fmt::format(
          R"(__device__ __forceinline__ void {}(int sums, long long a, long long b, int instruction, bool accumulate, int a_scales, int b_scales) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %4, 0;\n"
               "tcgen05.mma.cta_group::{}.kind::{}.block_scale.block{} [%0], %1, %2, %3, [%5], [%6], p; }}"
               ::"r"(sums), "l"(a), "l"(b), "r"(instruction), "r"((int)accumulate), "r"(a_scales), "r"(b_scales) : "memory");
}})",
          name, ctas, kind, block),
      Feature::tcgen05};
}

/// In a pair, each CTA copies from its own shared memory.
Wrapper copy_to_columns(int ctas) {
  return {"tcgen05_copy",
          fmt::format(R"(// 32 rows of 16 bytes, into four columns of each quarter of the lanes.
__device__ __forceinline__ void tcgen05_copy(int to, long long from) {{
  asm volatile("tcgen05.cp.cta_group::{}.32x128b.warpx4 [%0], %1;" ::"r"(to), "l"(from) : "memory");
}})",
                      ctas)};
}

/// In tensor memory, a column holds four scales of each of 32 rows.
int columns_of(Value scales) {
  return shared_layout_of(llvm::cast<sched::BufferType>(scales.getType())).bytes() / 128;
}

Wrapper load_columns(int count, DType dtype) {
  const std::string name = fmt::format("tcgen05_load{}", count);
  const auto target = [&](int i) { return fmt::format(R"("={}"(d[{}]))", dtype == fp32 ? 'f' : 'r', i); };
  return {name, fmt::format(R"(// Starts reading {1} columns of this thread's row.
__device__ __forceinline__ void {0}({2}& first, int address) {{
  {2}* d = &first;
  asm volatile(
      "tcgen05.ld.sync.aligned.32x32b.x{1}.b32 {{"
      "{3}}}, [%{1}];"
      : {4}
      : "r"(address) : "memory");
}})",
                            name, count, dtype == fp32 ? "float" : "int", operand_numbers(count),
                            listed(count, target, 8, "\n        "))};
}

const Wrapper wait_for_loads = statement("tcgen05_wait_loads", "", "tcgen05.wait::ld.sync.aligned;", "", {});

// The tensor core takes a thread's copies and MMAs in order, so nothing waits in between.
void copy_scales(ThreadCode& t, sched::MmaIntoOp mma) {
  const std::uint64_t fields = tcgen05_descriptor(SharedLayout::of(32, 16, 1), true, 32);
  Int to = t.index(mma.getScales()[2]);
  for (const Value scales : mma.getScales().take_front(2)) {
    const StringRef blocks = buffer_of(scales).getColumnAxis();
    t.repeat(columns_of(scales) / 4, "i", [&](const Int& i) {
      t.call(copy_to_columns(t.cta_group()), {to + i * 4, descriptor(t, scales, blocks, fields, i * 32, 0)});
    });
    to = to + columns_of(scales);
  }
}

}  // namespace

void allocate_tensor_memory(Code& code, const Int& warp, const Int& result, int columns, int ctas) {
  code.call("__syncwarp");
  code.when(warp == 0, [&] { code.call(allocate(ctas), {result, columns}); });
  fence_tcgen05(code, sched::FenceKind::tcgen05_before);
}

void free_tensor_memory(Code& code, const Int& warp, const Int& address, int columns, int ctas) {
  code.when(warp == 0, [&] {
    fence_tcgen05(code, sched::FenceKind::tcgen05_after);
    code.call(deallocate(ctas), {address, columns});
  });
}

void commit_tcgen05(ThreadCode& t, const Int& barrier, bool clustered) {
  SmallVector<Input> inputs{barrier};
  if (clustered) inputs.push_back((1 << t.phase.clusterSize()) - 1);
  t.call(commit(t.cta_group(), clustered), inputs);
}

void lower(ThreadCode& t, sched::MmaIntoOp mma) {
  constexpr int lanes = 128;
  const sched::BufferType a = mma.getA().getType();
  const sched::BufferType b = mma.getB().getType();
  const sched::BufferType acc = mma.getAcc().getType();
  const StringRef k = mma.getK();
  const ValueRange scales = mma.getScales();
  const Tcgen05Instruction shape{
      dtype_of(a),           dtype_of(b), lanes * t.cta_group(), acc.getColumns(), a.getColumnAxis() == k,
      b.getColumnAxis() == k};
  const auto instruction =
      static_cast<int>(scales.empty() ? instruction_descriptor(shape)
                                      : instruction_descriptor(shape, dtype_of(scales[0].getType())));
  const int steps = size_of_axis(t.kernel, k) * element_bytes(a) / 32;
  const auto slice = [&](Value buffer, int extent, const Int& mn, const Int& step) {
    const auto type = buffer_of(buffer);
    return descriptor(t, buffer, k,
                      tcgen05_descriptor(shared_layout_of(type), type.getColumnAxis() == k, extent), mn,
                      step);
  };
  t.when(t.acts_for(sched::Agent::tcgen05), [&] {
    if (!scales.empty()) copy_scales(t, mma);
    t.repeat(steps, "step", [&](const Int& step) {
      t.repeat(acc.getRows() / lanes, "i", [&](const Int& i) {
        SmallVector<Input> inputs{
            t.index(mma.getAcc()) + i * acc.getColumns(),
            named(slice(mma.getA(), lanes, i * lanes, step), "left"),
            named(slice(mma.getB(), acc.getColumns() / t.cta_group(), 0, step), "right"), instruction,
            Value(arith::OrIOp::create(t.builder, t.truth(step > 0), t.scalar(mma.getAccumulate())))};
        if (scales.empty()) return t.call(mma_instruction(t.cta_group(), shape.a), inputs);
        const int per_step = buffer_of(scales[0]).getColumns() / steps;
        const Int first = step * per_step;
        inputs[3] = first % 4 * next_scale_byte + instruction;
        inputs.push_back(t.index(scales[2]) + first / 4 * (acc.getRows() / 32) + i * 4);
        inputs.push_back(t.index(scales[2]) + columns_of(scales[0]) + first / 4 * (acc.getColumns() / 32));
        t.call(scaled_instruction(t.cta_group(), shape.a == uint8, (shape.a == uint8 ? 64 : 32) / per_step),
               inputs);
      });
    });
  });
}

void lower(ThreadCode& t, sched::ReadOp read) {
  const sched::BufferType buffer = read.getBuffer().getType();
  const tile::TileType type = read.getType();
  const Layout layout = type.getLayout();
  const AxisLayout& rows = layout.at(buffer.getRowAxis().strref());
  const AxisLayout& columns = layout.at(buffer.getColumnAxis().strref());
  const Runs runs{columns.axis, std::gcd(columns.registers(), 32)};
  const Value array = t.new_array(type, "acc");
  const auto load = [&] {
    t.for_each(
        layout,
        [&](const Registers& at) {
          // An address is a lane in its high half and a column in its low one. Each 128 rows take columns of
          // their own.
          const Int row = t.warp_part(rows) + rows.register_part(at.at(rows.axis));
          const Int column = row / 128 * buffer.getColumns() + t.warp_part(columns) + at.at(columns.axis);
          t.call(load_columns(runs.run, dtype_of(type)),
                 {t.reference(array, position(type, at)),
                  t.index(read.getBuffer()) + row % 128 * 65536 + column});
        },
        runs);
    t.call(wait_for_loads);
    pin(t, array);
  };
  t.when(t.index(read.getWritten()), load, [&] {
    t.for_each(layout, [&](const Registers& at) {
      t.set(array, position(type, at), create_zeros(t.builder, type.getElement()));
    });
  });
  t.arrays[read] = array;
}

}  // namespace kiln::compiler
