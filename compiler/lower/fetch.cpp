#include "compiler/lower/fetch.h"

#include <numeric>

#include "compiler/analysis/quotients.h"
#include "compiler/analysis/scalars.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

const Wrapper pick_byte{"pick_byte",
                        R"(__device__ __forceinline__ unsigned pick_byte(int word, int position) {
  unsigned byte;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(byte) : "r"(word), "r"(0x4440 + position));
  __builtin_assume(byte < 256);
  return byte;
})"};

const Wrapper repeat_byte =
    one_line("repeat_byte", "int", "int word, int position", "__byte_perm(word, 0, 0x1111 * position)");

/// Where a thread's elements lie along one side of the buffer.
struct Side {
  AxisLayout layout;
  int run = 1;      ///< Neighbouring registers of the result that share one.
  int divisor = 1;  ///< Of the layout's coordinates, if runs do not end where its digits do.
};

Side side_of(sched::FetchOp fetch, StringRef axis, int length) {
  if (axis.empty()) return {};
  const AxisLayout whole = fetch.getType().getLayout().at(axis);
  Side side{{whole.axis, {}}, length == 1 ? whole.registers() : 1};
  if (length == 1) return side;
  int ratio = whole.size() / length;
  for (const Digit& digit : whole.digits) {
    const int shared = std::gcd(digit.size, ratio);
    if (shared != digit.size && shared != ratio) return {whole, 1, whole.size() / length};
    ratio /= shared;
    if (digit.in_registers()) side.run *= shared;
    side.layout.digits.push_back({digit.size / shared, digit.thread_stride * shared});
  }
  side.layout = Layout({side.layout}).axes()[0];
  return side;
}

std::array<Side, 2> sides_of(sched::FetchOp fetch) {
  const auto buffer = llvm::cast<sched::BufferType>(fetch.getSource().getType());
  return {side_of(fetch, fetch.getRows(), buffer.getRows()),
          side_of(fetch, fetch.getColumns(), buffer.getColumns())};
}

/// Whether four lanes take turns along 16 bytes, as in an MMA's operand of two elements to a byte. One wide
/// read for all four takes less of shared memory's time than a read for each byte, so each keeps the words.
bool lanes_take_turns(sched::FetchOp fetch) {
  const Side columns = sides_of(fetch)[1];
  const auto& digits = columns.layout.digits;
  return element_bytes(fetch.getType()) == 1 && columns.divisor == 1 && digits.size() >= 2 &&
         digits[0] == Digit{4, 1} && digits[1].in_registers() && digits[1].size % 4 == 0 &&
         llvm::count_if(digits, std::mem_fn(&Digit::in_lanes)) == 1;
}

/// Whether a thread holds 16-bit elements as in an MMA's blocks of 16 by 16.
bool lies_in_blocks(const Side& rows, const Side& columns, int bytes) {
  const std::vector<Digit>& down = rows.layout.digits;
  const std::vector<Digit>& across = columns.layout.digits;
  const auto is_even = [](const Digit& digit) { return digit.in_registers() && digit.size % 2 == 0; };
  return bytes == 2 && rows.divisor == 1 && columns.divisor == 1 && down.size() >= 2 &&
         down[0] == Digit{8, 4} && is_even(down[1]) && across.size() >= 3 && across[0] == Digit{2} &&
         across[1] == Digit{4, 1} && is_even(across[2]);
}

/// How many neighbours a thread reads, and keeps, as one vector. They are unpacked only where they are used.
int vector_length(const Side& columns, int bytes) {
  const int held = columns.divisor > 1 || bytes > 4 ? 1 : std::gcd(columns.layout.vector(), 16 / bytes);
  return held * bytes < 4 ? 1 : held;
}

void fetch_blocks(ThreadCode& t, sched::FetchOp fetch, Value array) {
  const auto [rows, columns] = sides_of(fetch);
  t.repeat(rows.layout.registers() / 2, "i", [&](const Int& i) {
    t.repeat(columns.layout.registers() / 4, "j", [&](const Int& j) {
      const Int row =
          (t.warp_part(rows.layout) + rows.layout.register_part(i * 2) + t.lane() % 16).named("row");
      const Int column =
          t.warp_part(columns.layout) + columns.layout.register_part(j * 4) + t.lane() / 16 * 8;
      SmallVector<Input> inputs{t.index(fetch.getSource()) +
                                shared_layout_of(buffer_of(fetch.getSource())).offset(row, column)};
      for (int block = 0; block < 4; ++block)
        inputs.push_back(
            t.expression(t.i32(), "$0.word[0]", t.reference(array, {i * 2 + block % 2, j * 2 + block / 2})));
      t.call(load_matrices(4, false), inputs);
    });
  });
}

/// Whether a thread holds bytes in pairs, as in a 16-bit operand, and shares none.
bool lies_in_pairs(sched::FetchOp fetch, const Side& rows, const Side& columns) {
  const auto is_whole = [](const Side& side) { return side.run == 1 && side.divisor == 1; };
  return element_bytes(fetch.getType()) == 1 && is_whole(rows) && is_whole(columns) &&
         columns.layout.vector() == 2;
}

void fetch_pairs(ThreadCode& t, sched::FetchOp fetch, const Side& rows, const Side& columns) {
  const Type type = vector_type(t, element_of(fetch.getType()), 4);
  keep_packed(t, fetch, "fetched", {columns.layout.axis, 2}, 1, [&](const Registers& at) {
    const Int row = rows.layout.digits.empty() ? Int(0) : t.coordinate(rows.layout, at);
    const Int offset = shared_layout_of(buffer_of(fetch.getSource()))
                           .offset(row.named("row"), t.coordinate(columns.layout, at));
    const Value pair = load_shared(t, t.c_type("unsigned short"), t.index(fetch.getSource()) + offset);
    return t.expression(type, spelling_of(type) + "{{$0}}", pair);
  });
}

SmallVector<Int> indices_of(sched::FetchOp fetch, const Registers& at) {
  SmallVector<Int> indices;
  for (const Side& side : sides_of(fetch)) {
    const auto found = at.find(side.layout.axis);
    indices.push_back(found == at.end() || side.layout.registers() == 1 ? Int(0) : found->second / side.run);
  }
  return indices;
}

}  // namespace

void lower(ThreadCode& t, sched::FetchOp fetch) {
  const auto buffer = buffer_of(fetch.getSource());
  const auto [rows, columns] = sides_of(fetch);
  if (lies_in_pairs(fetch, rows, columns)) return fetch_pairs(t, fetch, rows, columns);
  const Type type = buffer.getElement();
  const int bytes = element_bytes(type);
  const bool in_turns = lanes_take_turns(fetch);
  const int length = vector_length(columns, bytes);
  const int run = in_turns ? 4 : length;
  const auto place = [&](const Side& side, const Int& i) {
    if (side.layout.digits.empty()) return Int(0);
    return t.coordinate(side.layout, {{side.layout.axis, i}}) / side.divisor;
  };

  const Value array = t.variable("fetched", in_turns ? t.i32() : vector_type(t, type, length),
                                 {rows.layout.registers(), columns.layout.registers() / length});
  t.fetched[fetch] = array;
  if (lies_in_blocks(rows, columns, bytes)) return fetch_blocks(t, fetch, array);
  t.repeat(rows.layout.registers(), "i", [&](const Int& i) {
    t.repeat(columns.layout.registers() / run, "j", [&](const Int& j) {
      const Int column = in_turns ? t.warp_part(columns.layout) + columns.layout.register_part(j * run)
                                  : place(columns, j * run);
      const Int address =
          t.index(fetch.getSource()) + shared_layout_of(buffer).offset(place(rows, i).named("row"), column);
      const Value packed = load_shared(t, vector_type(t, type, in_turns ? 16 : run), address);
      if (!in_turns) return t.set(array, {i, j}, packed);
      t.repeat(run, "e", [&](const Int& e) {
        t.set(array, {i, j * run + e}, t.expression(t.i32(), "$0.word[$1]", {named(packed, "run"), e}));
      });
    });
  });
}

Value fetched_element(ThreadCode& t, sched::FetchOp fetch, const Registers& at) {
  const SmallVector<Int> indices = indices_of(fetch, at);
  const Type type = element_of(fetch.getType());
  if (lanes_take_turns(fetch)) {
    return t.expression(type, fmt::format("({}){}($0, $1)", spelling_of(type), t.use(pick_byte)),
                        {t.get(t.fetched[fetch], indices), t.lane() % 4});
  }
  const int length = vector_length(sides_of(fetch)[1], element_bytes(type));
  if (length == 1) return t.get(t.fetched[fetch], indices);
  return t.expression(type, "$0.at($1)",
                      {t.get(t.fetched[fetch], {indices[0], indices[1] / length}), indices[1] % length});
}

Value repeated_byte(ThreadCode& t, Value tile, const Registers& at) {
  auto fetch = tile.getDefiningOp<sched::FetchOp>();
  if (!fetch || !lanes_take_turns(fetch)) return {};
  return t.apply(t.i32(), t.use(repeat_byte), {t.get(t.fetched[fetch], indices_of(fetch, at)), t.lane() % 4});
}

Value fetched_word(ThreadCode& t, sched::FetchOp fetch, const Registers& at, StringRef axis) {
  const auto [rows, columns] = sides_of(fetch);
  const int bytes = element_bytes(fetch.getType());
  const int length = vector_length(columns, bytes);
  if (length == 1 || columns.layout.axis != axis || columns.run > 1) return {};
  const Int row = rows.layout.registers() == 1 ? Int(0) : at.at(rows.layout.axis) / rows.run;
  const Int column = at.at(columns.layout.axis);
  return t.expression(t.i32(), "$0.word[$1]",
                      {t.get(t.fetched[fetch], {row, column / length}), column % length * bytes / 4});
}

bool repeats_in_pairs(Value tile, StringRef axis) {
  if (!has_axis(tile.getType(), axis)) return true;
  if (auto fetch = tile.getDefiningOp<sched::FetchOp>()) {
    return llvm::any_of(sides_of(fetch),
                        [&](const Side& side) { return side.layout.axis == axis && side.run % 2 == 0; });
  }
  auto load = tile.getDefiningOp<tile::LoadOp>();
  return load && layout_of(tile.getType()).at(axis).vector() % 2 == 0 &&
         llvm::all_of(load.getIndices(), [&](Value index) {
           const auto quotient = quotient_of(index);
           return !has_axis(index.getType(), axis) ||
                  (quotient && quotient->divisor > 1 && known_divisor(quotient->start) > 1 &&
                   known_not_negative(quotient->start));
         });
}

}  // namespace kiln::compiler
