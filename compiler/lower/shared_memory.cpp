#include "compiler/lower/shared_memory.h"

#include <numeric>

#include "compiler/analysis/access.h"
#include "compiler/lower/global_memory.h"
#include "compiler/lower/packed.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

Wrapper store_matrices(bool transposed) {
  const std::string name = transposed ? "store_matrices_transposed" : "store_matrices";
  return {name,
          fmt::format(
              R"(// Four 8x8 matrices in the MMA's register layout. Each lane gives the address of one row.
__device__ __forceinline__ void {}(int address, int a, int b, int c, int d) {{
  asm volatile("stmatrix.sync.aligned.m8n8.x4{}.shared.b16 [%0], {{%1, %2, %3, %4}};"
               ::"r"(address), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}})",
              name, transposed ? ".trans" : ""),
          Feature::tma};
}

Wrapper copy_ragged(int bytes) {
  const std::string name = fmt::format("copy_ragged{}", bytes);
  return {
      name,
      fmt::format(
          R"(// compute-sanitizer holds all {1} bytes against the tensor's end, so its last elements go one by one.
template <class T>
__device__ __forceinline__ void {0}(int to, const T* from, int bytes, const T* last) {{
  constexpr int length = {1} / sizeof(T);
  if (bytes == 0 || bytes == {1} || from + (length - 1) <= last) return copy_async{1}(to, from, bytes);
#pragma unroll 1
  for (int i = 0; i < length; ++i) ((T*)__cvta_shared_to_generic(to))[i] = i * (int)sizeof(T) < bytes ? from[i] : T();
}})",
          name, bytes)};
}

bool starts_with(const AxisLayout& axis, const std::vector<Digit>& digits) {
  return axis.digits.size() > digits.size() &&
         std::equal(digits.begin(), digits.end(), axis.digits.begin()) &&
         axis.digits[digits.size()].in_registers() && axis.digits[digits.size()].size % 2 == 0;
}

}  // namespace

void write_shared(ThreadCode& t, Value tile, const Int& address, const SharedLayout& layout,
                  const Window& rows, const Window& columns) {
  const std::string& down = rows.axis->axis;
  const std::string& across = columns.axis->axis;
  const auto in_buffer = [](const Int& part, const AxisLayout& axis, int extent) {
    return axis.size() == extent ? part : part % extent;
  };
  // An accumulator goes out in 16x16 blocks through `stmatrix`, which can also transpose them.
  const auto is_accumulator = [&](const Window& m, const Window& n) {
    return t.chip.has(Feature::tma) && layout.element_bytes == 2 && starts_with(*m.axis, {{8, 4}}) &&
           starts_with(*n.axis, {{2}, {4, 1}}) && m.count % 2 == 0 && n.count % 4 == 0;
  };
  const bool transposed = is_accumulator(columns, rows);
  const bool fragments = transposed || is_accumulator(rows, columns);
  const int held = std::gcd(std::gcd(columns.axis->vector(), columns.count), 16 / layout.element_bytes);
  int row_run = 1;
  int run = held * layout.element_bytes < 4 || layout.element_bytes > 4 ? 1 : held;
  Int first_row = t.thread_part(*rows.axis);
  Int first_column = t.thread_part(*columns.axis);
  if (fragments) {
    row_run = transposed ? 4 : 2;
    run = transposed ? 2 : 4;
    first_row = t.warp_part(*rows.axis) + (transposed ? t.lane() / 16 * 8 + t.lane() % 8 : t.lane() % 16);
    first_column = t.warp_part(*columns.axis) + (transposed ? t.lane() / 8 % 2 : t.lane() / 16) * 8;
  }
  first_row = in_buffer(first_row, *rows.axis, layout.rows);
  first_column = in_buffer(first_column, *columns.axis, layout.columns);
  // Half a warp writes 32 bytes of each of four rows of an fp32 accumulator, and the swizzle puts two rows on
  // the same banks. So odd rows take their groups of 8 columns in another order.
  const bool staggered = layout.element_bytes == 4 && layout.swizzle_bytes == 128 && run == 2 &&
                         starts_with(*rows.axis, {{8, 4}}) && starts_with(*columns.axis, {{2}, {4, 1}}) &&
                         columns.axis->digits[2].size % 4 == 0 && columns.count % 8 == 0;
  const std::string& m = transposed ? across : down;
  const std::string& n = transposed ? down : across;
  t.repeat(rows.count / row_run, "i", [&](const Int& i) {
    t.repeat(columns.count / run, "j", [&](const Int& j) {
      const Registers at{{down, rows.first + i * row_run}, {across, columns.first + j * run}};
      const Int row = (first_row + rows.axis->register_part(i * row_run)).named("row");
      const Int column = columns.axis->register_part(j * run);
      if (staggered) {
        const Int odd = (t.lane() / 4 % 2).named("odd_row");
        const Registers other{{down, at.at(down)}, {across, columns.first + (j ^ 2) * run}};
        const Value own = vector(t, tile, at, {across, run});
        return store_shared(
            t, address + layout.offset(row, first_column + (column ^ (odd * 16))),
            t.expression(own.getType(), "($0 ? $1 : $2)", {odd, vector(t, tile, other, {across, run}), own}));
      }
      const Int to = address + layout.offset(row, first_column + column);
      if (!fragments) return store_shared(t, to, vector(t, tile, at, {across, run}));
      SmallVector<Input> inputs{to};
      for (int matrix = 0; matrix < 4; ++matrix) {
        inputs.push_back(
            named(word(t, tile, shifted(shifted(at, m, matrix % 2), n, matrix / 2 * 2), n), "pair"));
      }
      t.call(store_matrices(transposed), inputs);
    });
  });
}

Wrapper copy_async(int bytes) {
  const std::string name = fmt::format("copy_async{}", bytes);
  return {name,
          fmt::format(R"(// Reads `bytes` bytes, and fills the rest with zeros.
__device__ __forceinline__ void {}(int to, const void* from, int bytes) {{
  asm volatile("cp.async.{}.shared.global [%0], [%1], {}, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}})",
                      name, bytes == 16 ? "cg" : "ca", bytes),
          Feature::mma_sync};
}

void lower(ThreadCode& t, sched::WriteOp write) {
  const sched::BufferType buffer = write.getBuffer().getType();
  const Layout layout = write.getValue().getType().getLayout();
  const AxisLayout& rows = layout.at(buffer.getRowAxis().strref());
  const AxisLayout& columns = layout.at(buffer.getColumnAxis().strref());
  const auto write_all = [&](Value tile) {
    write_shared(t, tile, t.index(write.getBuffer()), shared_layout_of(buffer), {&rows, 0, rows.registers()},
                 {&columns, 0, columns.registers()});
  };
  auto mask = write.getValue().getDefiningOp<tile::MaskOp>();
  t.when(t.is_owner(layout), [&] {
    t.when(
        mask && masks_words(mask) ? t.index(mask.getInterior()) : Int(0), [&] { write_all(mask.getValue()); },
        [&] { write_all(write.getValue()); });
  });
}

void lower_thread_copy(ThreadCode& t, sched::CopyOp copy, bool asynchronous) {
  const TensorAccess access = TensorAccess::of(copy);
  const sched::BufferType buffer = copy.getBuffer().getType();
  const Layout layout = layout_of(access.shape);
  const AxisLayout& rows = layout.at(buffer.getRowAxis().strref());
  const AxisLayout& columns = layout.at(buffer.getColumnAxis().strref());
  const bool transposes = access.dense_axis() != buffer.getColumnAxis();
  const int run = transposes ? 1 : runs_of(access, number_of(copy.getFill()) == 0.0).run;
  const int bytes = run * element_bytes(buffer);
  const int per_row = columns.registers() / run;
  const int count = rows.registers() * per_row;

  const auto registers_at = [&](const Int& i) {
    return Registers{{rows.axis, i / per_row}, {columns.axis, i % per_row * run}};
  };
  const auto destination = [&](const Registers& at) {
    return t.index(copy.getBuffer()) +
           shared_layout_of(buffer).offset(t.coordinate(rows, at).named("row"), t.coordinate(columns, at));
  };
  // A loop that stays rolled needs few registers, but cannot index an array of them.
  const bool may_roll = llvm::all_of(access.indices, [](Value index) { return start_of(index) != nullptr; });
  const auto through_registers = [&](bool surrounded) {
    const int batch = std::gcd(count, bytes == 16 ? 4 : 8);
    t.repeat(
        count / batch, "i",
        [&](const Int& i) {
          SmallVector<Value> runs;
          for (int j = 0; j < batch; ++j)
            runs.push_back(named(
                load_run(t, access, copy.getFill(), registers_at(i * batch + j), run, surrounded), "run"));
          for (int j = 0; j < batch; ++j) store_shared(t, destination(registers_at(i * batch + j)), runs[j]);
        },
        may_roll ? 1 : 0);
  };
  const auto directly = [&] {
    t.use(copy_async(bytes));
    const Value last = access.whole_vectors(bytes) ? Value() : last_element(t, access);
    t.repeat(
        count, "i",
        [&](const Int& i) {
          const Registers at = registers_at(i);
          const GlobalAddress from = address(t, access, at, run);
          if (!last)
            return t.call(copy_async(bytes), {destination(at), from.pointer, pick(from.inside, bytes, 0)});
          t.call(copy_ragged(bytes),
                 {destination(at), from.pointer, min(from.count, run) * element_bytes(buffer), last});
        },
        may_roll && count > 8 ? 4 : 0);
  };
  t.when(t.is_owner(layout),
         [&] { asynchronous ? directly() : by_surroundings(t, access, run, through_registers); });
}

}  // namespace kiln::compiler
