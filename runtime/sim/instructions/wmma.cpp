// `wmma`, and the `mma.sync` shapes that have 8 rows or fp64 elements. PTX leaves the layout of a `wmma`
// fragment open, so these have that of `mma.sync`.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/sim/host_rounding.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/tensor_core.h"

namespace kiln::sim {
namespace {

using Shape = std::array<u32, 3>;

/// A matrix in the registers of a warp. B is held transposed, so the columns of both operands run along K.
struct Fragment {
  /// `role` is the matrix's letter.
  Fragment(Decoder& d, char role, const Shape& shape, Type element)
      : type(element),
        rows(role == 'b' ? shape[1] : shape[0]),
        columns(role < 'c' ? shape[2] : shape[1]),
        packed(std::max(32 / element.bits, 1)),
        run(role < 'c' ? packed : 2),
        held(rows * columns / warp_size / packed) {
    if (element.bits < 8 || element.count != 1 || rows == 0 || columns == 0 || rows > 32 || columns > 32 ||
        rows % 8 != 0 || columns % (4 * run) != 0) {
      d.unsupported();
    }
    // An fp16 operand of `wmma` always has eight registers, some of which repeat others.
    count = d.name() == "wmma" && role < 'c' && element.format == formats::f16 ? std::max(held, 8U) : held;
  }

  /// Calls `visit(register, lane, shift, row, column)` for each element.
  template <class Visit>
  void for_each(Visit visit) const {
    for (u32 i = 0; i < held * packed; ++i) {
      const u32 block = i / run;
      for (u32 lane = 0; lane < warp_size; ++lane) {
        visit(registers[i / packed], static_cast<int>(lane), i % packed * type.bits,
              block % (rows / 8) * 8 + lane / 4, (block / (rows / 8) * 4 + lane % 4) * run + i % run);
      }
    }
  }

  void clear(Warp& warp) const {
    for (const Row row : registers) warp.fill(row, all_lanes, 0);
  }

  /// Row-major.
  [[nodiscard]] std::vector<double> values(const Warp& warp) const {
    std::vector<double> all(std::size_t{rows} * columns);
    for_each([&](Row from, int lane, u32 shift, u32 row, u32 column) {
      const u64 bits = warp.read(from)[lane] >> shift;
      all[row * columns + column] =
          type.is_float() ? decode(type.format == formats::tf32 ? bits >> 13 : bits, type.format)
                          : static_cast<double>(static_cast<i64>(Extend(type)(bits)));
    });
    return all;
  }

  Type type;
  u32 rows, columns;
  u32 packed;  ///< Elements in a register.
  u32 run;     ///< Neighbours in a row that one lane holds.
  u32 held;    ///< Registers that hold different elements.
  u32 count = 0;
  std::vector<Row> registers;
};

Shape take_shape(Decoder& d) {
  d.require({"sync"});
  d.take("aligned");
  return parse_shape(d.take_numbered("m"));
}

// No thread knows which elements it moves, so the accesses are the whole warp's.
void transfer(Decoder& d, bool stores) {
  const char role = stores ? d.require({"d"})[0] : d.require({"a", "b", "c"})[0];
  const bool along_rows = (d.require({"row", "col"}) == "row") != (role == 'b');
  const Shape shape = take_shape(d);
  const Space space = d.space();
  Fragment fragment(d, role, shape, d.type());
  if (!stores) fragment.registers = d.destinations(fragment.count);
  const Address address = d.address(space);
  if (stores)
    fragment.registers = d.sources(fragment.count, fragment.packed == 1 ? fragment.type : types::b32);
  const u32 length = along_rows ? fragment.columns : fragment.rows;
  const Row stride = d.operands_left() != 0 ? d.source() : d.linker.constant(length);
  whole_warp(d, [=](Warp& warp) {
    const u64 bytes = fragment.type.bytes();
    const u64 base =
        warp.uniform(address.base, all_lanes, address.space == Space::shared ? 32 : 64) + address.offset;
    const u64 pitch = warp.uniform(stride, all_lanes) * bytes;
    const u64 line_bytes = length * bytes;
    Access access(warp, 0, stores ? Stamp::write : 0, {warp.joint_slot(), warp.time});
    std::array<Place, 32> lines;
    for (u32 line = 0; line < fragment.rows * fragment.columns / length; ++line) {
      lines[line] = locate(warp, 0, address.space, base + line * pitch,
                           {line_bytes, std::min<u64>(line_bytes, 16), stores});
      access.touch(lines[line], line_bytes);
    }
    if (!stores) fragment.clear(warp);
    fragment.for_each([&](Row held, int lane, u32 shift, u32 row, u32 column) {
      std::byte* element = lines[along_rows ? row : column].data + (along_rows ? column : row) * bytes;
      u64 bits = stores ? warp.read(held)[lane] >> shift : 0;
      if (stores) {
        std::memcpy(element, &bits, bytes);
      } else {
        std::memcpy(&bits, element, bytes);
        warp.write(held)[lane] |= bits << shift;
      }
    });
    for (u32 i = fragment.held; !stores && i < fragment.count; ++i)
      warp.write(fragment.registers[i]) = warp.read(fragment.registers[i - fragment.held]);
    return Flow::next;
  });
}

/// One element of the result, from a row of A and a column of B.
u64 dot(std::span<const double> a, std::span<const double> b, double start, Type type, Rounding rounding,
        bool saturate) {
  if (type.bits == 64) {
    const auto fma = [](double x, double y, double z) { return std::fma(x, y, z); };
    for (std::size_t k = 0; k < a.size(); ++k) start = with_host_rounding(rounding, fma, a[k], b[k], start);
    return std::bit_cast<u64>(start);
  }
  float sum = 0;
  for (std::size_t k = 0; k < a.size(); ++k) sum += static_cast<float>(a[k] * b[k]);
  if (type.is_float()) return encode(start + sum, type.format, Rounding::nearest_even, saturate);
  return add_to_accumulator(static_cast<u32>(static_cast<i64>(start)), type, sum, type, saturate);
}

}  // namespace

void multiply_fragments(Decoder& d, const Shape& shape, const std::array<Type, 4>& types) {
  const Rounding rounding = d.rounding().value_or(Rounding::nearest_even);
  const bool saturate = d.take("satfinite");
  if (!std::ranges::all_of(types, [](Type type) { return type.format == formats::f64; }) &&
      !(can_multiply(types[1], types[2], types[0]) && can_multiply(types[1], types[2], types[3]))) {
    d.unsupported();
  }
  Fragment result(d, 'd', shape, types[0]);
  std::array from{Fragment(d, 'a', shape, types[1]), Fragment(d, 'b', shape, types[2]),
                  Fragment(d, 'c', shape, types[3])};
  result.registers = d.destinations(result.count);
  for (Fragment& one : from) one.registers = d.sources(one.count, one.packed == 1 ? one.type : types::b32);
  whole_warp(d, [=, depth = std::size_t{shape[2]}](Warp& warp) {
    const std::vector<double> a = from[0].values(warp);
    const std::vector<double> b = from[1].values(warp);
    const std::vector<double> c = from[2].values(warp);
    result.clear(warp);
    result.for_each([&](Row to, int lane, u32 shift, u32 row, u32 column) {
      warp.write(to)[lane] |=
          dot(std::span(a).subspan(row * depth, depth), std::span(b).subspan(column * depth, depth),
              c[row * result.columns + column], result.type, rounding, saturate)
          << shift;
    });
    return Flow::next;
  });
}

void add_wmma_opcodes(Opcodes& opcodes) {
  opcodes["wmma.load"] = [](Decoder& d) { transfer(d, false); };
  opcodes["wmma.store"] = [](Decoder& d) { transfer(d, true); };
  opcodes["wmma.mma"] = [](Decoder& d) {
    // The loads have dealt with the layouts.
    d.require({"row", "col"});
    d.require({"row", "col"});
    const Shape shape = take_shape(d);
    const Type result = d.type();
    const Type second = d.type();
    // The form for fp16 operands names only the types of the result and of the addend.
    const std::optional<Type> third = d.optional_type();
    const Type half{Type::floating, 16, 1, formats::f16};
    multiply_fragments(
        d, shape,
        third ? std::array{result, second, *third, d.type()} : std::array{result, half, half, second});
  };
}

}  // namespace kiln::sim
