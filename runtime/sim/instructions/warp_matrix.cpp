// `ldmatrix`, `stmatrix`, `movmatrix` and `mma.sync`.
#include <cstring>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/tensor_core.h"

namespace kiln::sim {
namespace {

/// An 8 x 8 matrix of 16-bit elements. In registers, lane t holds two neighbours of row t / 4.
using Square = std::array<std::array<std::uint16_t, 8>, 8>;

Square transposed(const Square& square) {
  Square result{};
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) result[column][row] = square[row][column];
  }
  return result;
}

Square from_lanes(const Lanes& values) {
  std::array<u32, warp_size> words{};
  for (int lane = 0; lane < warp_size; ++lane) words[lane] = static_cast<u32>(values[lane]);
  return std::bit_cast<Square>(words);
}

void to_lanes(const Square& square, Lanes& values) {
  const auto words = std::bit_cast<std::array<u32, warp_size>>(square);
  for (int lane = 0; lane < warp_size; ++lane) values[lane] = words[lane];
}

void take_square_modifiers(Decoder& d) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) d.require({modifier});
}

void load_matrix(Decoder& d) {
  take_square_modifiers(d);
  const bool transpose = d.take("trans");
  const std::vector<Row> results = d.destinations(d.require({"x1", "x2", "x4"})[1] - '0');
  const Address address = d.address(d.space());
  whole_warp(d, [=](Warp& warp) {
    Access access(warp, 0, 0, {warp.joint_slot(), warp.time});
    std::array<Square, 4> squares{};
    for (int lane = 0; lane < 8 * static_cast<int>(results.size()); ++lane) {
      const Place place = locate(warp, lane, address, {16, 16});
      access.move_to(lane);
      access.touch(place, 16);
      std::memcpy(&squares[lane / 8][lane % 8], place.data, 16);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      to_lanes(transpose ? transposed(squares[i]) : squares[i], warp.write(results[i]));
    }
    return Flow::next;
  });
}

void store_matrix(Decoder& d) {
  take_square_modifiers(d);
  const bool transpose = d.take("trans");
  const Address address = d.address(d.space());
  const std::vector<Row> values = d.sources(d.require({"x1", "x2", "x4"})[1] - '0');
  whole_warp(d, [=](Warp& warp) {
    Access access(warp, 0, Stamp::write);
    int lane = 0;
    for (const Row value : values) {
      const Square square = from_lanes(warp.read(value));
      for (const auto& row : transpose ? transposed(square) : square) {
        const Place place = locate(warp, lane, address, {16, 16, true});
        access.move_to(lane++);
        access.same_value = std::memcmp(place.data, row.data(), 16) == 0;
        access.touch(place, 16);
        std::memcpy(place.data, row.data(), 16);
      }
    }
    return Flow::next;
  });
}

void transpose_matrix(Decoder& d) {
  take_square_modifiers(d);
  d.require({"trans"});
  const Row result = d.destination();
  whole_warp(d, [result, value = d.source()](Warp& warp) {
    to_lanes(transposed(from_lanes(warp.read(value))), warp.write(result));
    return Flow::next;
  });
}

void multiply(Decoder& d) {
  for (const char* modifier : {"sync", "aligned", "row", "col"}) d.require({modifier});
  const std::array<u32, 3> shape = parse_shape(d.take_numbered("m"));
  d.take("kind::f8f6f4");
  const Type d_type = d.type();
  const Type a_type = d.type();
  const Type b_type = d.type();
  const Type c_type = d.type();
  if (shape[0] == 8 || d_type.bits == 64)
    return multiply_fragments(d, shape, {d_type, a_type, b_type, c_type});
  const bool saturate = d.take("satfinite");
  const u32 depth_bytes = shape[2] * a_type.bytes();
  if (shape[0] != 16 || shape[1] != 8 || shape[2] > 32 || (depth_bytes != 16 && depth_bytes != 32) ||
      !can_multiply(a_type, b_type, c_type) || !can_multiply(a_type, b_type, d_type)) {
    d.unsupported();
  }
  const std::vector<Row> results = d.destinations(d_type.bits / 8);
  const std::vector<Row> a = d.sources(depth_bytes / 8);
  const std::vector<Row> b = d.sources(depth_bytes / 16);
  const std::vector<Row> c = d.sources(c_type.bits / 8, c_type.bits == 32 ? c_type : types::b32);
  whole_warp(d, [=, read = ElementReader(b_type)](Warp& warp) {
    Product& product = Product::start(16, 8, shape[2]);
    product.read_a(warp, a, a_type);
    const u32 packed = 32 / b_type.bits;
    for (u32 index = 0; index < b.size(); ++index) {
      for (u32 lane = 0; lane < warp_size; ++lane) {
        for (u32 i = 0; i < packed; ++i) {
          product.b[((index * 4 + lane % 4) * packed + i) * 8 + lane / 4] =
              read(static_cast<u32>(warp.read(b[index])[lane] >> (i * b_type.bits)));
        }
      }
    }
    product.multiply();
    product.accumulate(warp, results, d_type, c, c_type, all_lanes, saturate);
    return Flow::next;
  });
}

}  // namespace

void add_warp_matrix_opcodes(Opcodes& opcodes) {
  opcodes["ldmatrix"] = load_matrix;
  opcodes["stmatrix"] = store_matrix;
  opcodes["movmatrix"] = transpose_matrix;
  opcodes["mma"] = multiply;
}

}  // namespace kiln::sim
