// Filling swizzled buffers in shared memory, from registers or from global memory.
#include <numeric>

#include "compiler/lower/lowering.h"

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

Wrapper Lowering::copy_async(int bytes) {
  const std::string name = fmt::format("copy_async{}", bytes);
  return {name,
          fmt::format(R"(// Reads `bytes` bytes, and fills the rest with zeros.
__device__ __forceinline__ void {}(int to, const void* from, int bytes) {{
  asm volatile("cp.async.{}.shared.global [%0], [%1], {}, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}})",
                      name, bytes == 16 ? "cg" : "ca", bytes),
          Feature::mma_sync};
}

Value Lowering::load_shared(Type type, const Int& address) {
  return load_vector(apply(c_type("void*"), "__cvta_shared_to_generic", address), type, 1);
}

void Lowering::store_shared(const Int& address, Value value) {
  store_vector(apply(c_type("void*"), "__cvta_shared_to_generic", address), value);
}

void Lowering::write_shared(Value tile, const Int& address, const SharedLayout& layout, const Window& rows,
                            const Window& columns) {
  const std::string& down = rows.axis->axis;
  const std::string& across = columns.axis->axis;
  const auto in_buffer = [](const Int& part, const AxisLayout& axis, int extent) {
    return axis.size() == extent ? part : part % extent;
  };
  // An accumulator goes out in 16x16 blocks through `stmatrix`, which can also transpose them.
  const auto is_accumulator = [&](const Window& m, const Window& n) {
    return chip_.has(Feature::tma) && layout.element_bytes == 2 && starts_with(*m.axis, {{8, 4}}) &&
           starts_with(*n.axis, {{2}, {4, 1}}) && m.count % 2 == 0 && n.count % 4 == 0;
  };
  const bool transposed = is_accumulator(columns, rows);
  const bool fragments = transposed || is_accumulator(rows, columns);
  const int held = std::gcd(std::gcd(columns.axis->vector(), columns.count), 16 / layout.element_bytes);
  int row_run = 1;
  int run = held * layout.element_bytes < 4 || layout.element_bytes > 4 ? 1 : held;
  Int first_row = thread_part(*rows.axis);
  Int first_column = thread_part(*columns.axis);
  if (fragments) {
    row_run = transposed ? 4 : 2;
    run = transposed ? 2 : 4;
    first_row = warp_part(*rows.axis) + (transposed ? lane() / 16 * 8 + lane() % 8 : lane() % 16);
    first_column = warp_part(*columns.axis) + (transposed ? lane() / 8 % 2 : lane() / 16) * 8;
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
  repeat(rows.count / row_run, "i", [&](const Int& i) {
    repeat(columns.count / run, "j", [&](const Int& j) {
      const Registers at{{down, rows.first + i * row_run}, {across, columns.first + j * run}};
      const Int row = (first_row + rows.axis->register_part(i * row_run)).named("row");
      const Int column = columns.axis->register_part(j * run);
      if (staggered) {
        const Int odd = (lane() / 4 % 2).named("odd_row");
        const Registers other{{down, at.at(down)}, {across, columns.first + (j ^ 2) * run}};
        const Value own = vector(tile, at, {across, run});
        return store_shared(
            address + layout.offset(row, first_column + (column ^ (odd * 16))),
            expression(own.getType(), "($0 ? $1 : $2)", {odd, vector(tile, other, {across, run}), own}));
      }
      const Int to = address + layout.offset(row, first_column + column);
      if (!fragments) return store_shared(to, vector(tile, at, {across, run}));
      SmallVector<Input> inputs{to};
      for (int matrix = 0; matrix < 4; ++matrix) {
        inputs.push_back(
            named(word(tile, shifted(shifted(at, m, matrix % 2), n, matrix / 2 * 2), n), "pair"));
      }
      call(store_matrices(transposed), inputs);
    });
  });
}

void Lowering::lower_write(sched::WriteOp write) {
  const sched::BufferType buffer = write.getBuffer().getType();
  const Layout layout = write.getValue().getType().getLayout();
  const AxisLayout& rows = layout.at(buffer.getRowAxis().strref());
  const AxisLayout& columns = layout.at(buffer.getColumnAxis().strref());
  const auto write_all = [&](Value tile) {
    write_shared(tile, index(write.getBuffer()), shared_layout_of(buffer), {&rows, 0, rows.registers()},
                 {&columns, 0, columns.registers()});
  };
  auto mask = write.getValue().getDefiningOp<tile::MaskOp>();
  when(is_owner(layout), [&] {
    when(
        mask && masks_words(mask) ? index(mask.getInterior()) : Int(0), [&] { write_all(mask.getValue()); },
        [&] { write_all(write.getValue()); });
  });
}

void Lowering::lower_thread_copy(sched::CopyOp copy, bool asynchronous) {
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
    return index(copy.getBuffer()) +
           shared_layout_of(buffer).offset(coordinate(rows, at).named("row"), coordinate(columns, at));
  };
  // A loop that stays rolled needs few registers, but cannot index an array of them.
  const bool may_roll = llvm::all_of(access.indices, [](Value index) { return start_of(index) != nullptr; });
  const auto through_registers = [&](bool surrounded) {
    const int batch = std::gcd(count, bytes == 16 ? 4 : 8);
    repeat(
        count / batch, "i",
        [&](const Int& i) {
          SmallVector<Value> runs;
          for (int j = 0; j < batch; ++j)
            runs.push_back(
                named(load_run(access, copy.getFill(), registers_at(i * batch + j), run, surrounded), "run"));
          for (int j = 0; j < batch; ++j) store_shared(destination(registers_at(i * batch + j)), runs[j]);
        },
        may_roll ? 1 : 0);
  };
  const auto directly = [&] {
    use(copy_async(bytes));
    const Value last = access.whole_vectors(bytes) ? Value() : last_element(access);
    repeat(
        count, "i",
        [&](const Int& i) {
          const Registers at = registers_at(i);
          const Address from = address(access, at, run);
          if (!last)
            return call(copy_async(bytes), {destination(at), from.pointer, pick(from.inside, bytes, 0)});
          call(copy_ragged(bytes),
               {destination(at), from.pointer, min(from.count, run) * element_bytes(buffer), last});
        },
        may_roll && count > 8 ? 4 : 0);
  };
  when(is_owner(layout),
       [&] { asynchronous ? directly() : by_surroundings(access, run, through_registers); });
}

}  // namespace kiln::compiler
