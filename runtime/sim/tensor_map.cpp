#include "runtime/sim/tensor_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kiln/error.h"

namespace kiln::sim {
namespace {

constexpr u32 signature = 0x504D544B;

struct Encoded {
  u32 mark;
  std::uint8_t rank;
  DType dtype;
  std::uint8_t swizzle_bytes;
  void* base;
  std::array<u64, 5> sizes;
  std::array<u64, 5> stride_bytes;
  std::array<std::uint16_t, 5> box;
  std::uint16_t pixels;
  std::array<std::array<std::int16_t, 3>, 3> walks;
};
static_assert(sizeof(Encoded) <= sizeof(TensorMap));

std::string objection_to_walks(const TensorMapFields& map) {
  if (map.rank < 3) return fmt::format("its rank is {}, but im2col takes 3 to 5", map.rank);
  if (map.pixels < 0 || map.pixels > 1024) return fmt::format("it has {} pixels, not 1 to 1024", map.pixels);
  const int reach = 1 << (im2col_bits(map.rank) - 1);
  for (int axis = 1; axis + 1 < map.rank; ++axis) {
    const auto& [step, lower, upper] = map.walks.at(axis - 1);
    if (step < 1 || step > 8) return fmt::format("step {} is {}, not 1 to 8", axis, step);
    if (std::min(lower, upper) < -reach || std::max(lower, upper) >= reach)
      return fmt::format("its corners {} and {} are not from {} to {}", lower, upper, -reach, reach - 1);
    if (static_cast<i64>(map.sizes[axis]) + upper <= lower) return "its bounding box is empty";
  }
  return {};
}

/// The coordinates of a box's next row.
void advance(const Box& box, std::array<i64, 5>& at) {
  const TensorMapFields& map = box.map;
  int axis = 1;
  for (; axis + 1 < map.rank; ++axis) {
    const PixelWalk& walk = map.walks.at(axis - 1);
    at[axis] += map.pixels > 0 ? walk.step : 1;
    if (at[axis] <
        (map.pixels > 0 ? static_cast<i64>(map.sizes[axis]) + walk.upper : box.start[axis] + map.box[axis])) {
      return;
    }
    at[axis] = map.pixels > 0 ? walk.lower : box.start[axis];
  }
  ++at[axis];
}

/// Why the driver would refuse these fields; empty if it would not.
std::string objection_to(const TensorMapFields& map) {
  if (map.rank < 1 || map.rank > 5) return fmt::format("its rank is {}, not 1 to 5", map.rank);
  if (size_of(map.dtype) == 0) return "its element type is unknown";
  if (std::bit_cast<u64>(map.base) % 16 != 0) return "its base is not a multiple of 16 bytes";
  for (int axis = 0; axis < map.rank; ++axis) {
    if (map.sizes[axis] == 0 || map.sizes[axis] > u64{1} << 32) {
      return fmt::format("size {} is {}, not 1 to 2^32", axis, map.sizes[axis]);
    }
    if (axis > 0 && (map.stride_bytes[axis] % 16 != 0 || map.stride_bytes[axis] >= u64{1} << 40)) {
      return fmt::format("stride {} is {} bytes, not a multiple of 16 below 2^40", axis,
                         map.stride_bytes[axis]);
    }
    if (map.box[axis] == 0 || map.box[axis] > 256) {
      return fmt::format("side {} of its box is {}, not 1 to 256", axis, map.box[axis]);
    }
  }
  const int row = static_cast<int>(map.box[0]) * size_of(map.dtype);
  if (row % 16 != 0) return fmt::format("a row of its box has {} bytes, not a multiple of 16", row);
  const int width = map.swizzle_bytes;
  if (width != 0 && width != 32 && width != 64 && width != 128) {
    return fmt::format("its swizzle is {} bytes, not 0, 32, 64 or 128", width);
  }
  if (width != 0 && row > width)
    return fmt::format("a row of its box has {} bytes, more than its swizzle of {}", row, width);
  if (box_bytes(map) > u64{256} * 1024)
    return fmt::format("its box of {} bytes exceeds shared memory", box_bytes(map));
  return map.pixels != 0 ? objection_to_walks(map) : "";
}

}  // namespace

void encode_tensor_map(const TensorMapFields& fields, TensorMap& map) {
  if (const std::string objection = objection_to(fields); !objection.empty()) {
    throw UserError("a tensor map is invalid: " + objection);
  }
  Encoded encoded{.mark = signature,
                  .rank = static_cast<std::uint8_t>(fields.rank),
                  .dtype = fields.dtype,
                  .swizzle_bytes = static_cast<std::uint8_t>(fields.swizzle_bytes),
                  .base = fields.base,
                  .sizes = fields.sizes,
                  .stride_bytes = fields.stride_bytes,
                  .pixels = static_cast<std::uint16_t>(fields.pixels)};
  std::ranges::copy(fields.box, encoded.box.begin());
  for (std::size_t i = 0; i < fields.walks.size(); ++i) {
    const auto& [step, lower, upper] = fields.walks[i];
    std::ranges::copy(std::array{step, lower, upper}, encoded.walks[i].begin());
  }
  map = {};
  std::memcpy(map.opaque.data(), &encoded, sizeof encoded);
}

std::optional<TensorMapFields> decode_tensor_map(const std::byte* bytes) {
  Encoded e{};
  std::memcpy(&e, bytes, sizeof e);
  TensorMapFields fields{e.base, e.dtype, e.rank, e.sizes, e.stride_bytes, {}, e.swizzle_bytes, e.pixels};
  std::ranges::copy(e.box, fields.box.begin());
  for (std::size_t i = 0; i < fields.walks.size(); ++i)
    fields.walks[i] = {e.walks[i][0], e.walks[i][1], e.walks[i][2]};
  if (e.mark != signature || !objection_to(fields).empty()) return std::nullopt;
  return fields;
}

u64 box_bytes(const TensorMapFields& map) {
  u64 bytes = size_of(map.dtype);
  if (map.pixels != 0) return bytes * map.box[0] * map.pixels;
  for (int axis = 0; axis < map.rank; ++axis) bytes *= map.box[axis];
  return bytes;
}

void for_each_piece(const Box& box, u32 shared, const std::function<void(const BoxPiece&)>& visit) {
  const TensorMapFields& map = box.map;
  const i64 element = size_of(map.dtype);
  const auto row_bytes = static_cast<u32>(map.box[0] * element);
  // A row that is narrower than the swizzle still takes the swizzle's width.
  const u32 pitch = std::max(row_bytes, static_cast<u32>(map.swizzle_bytes));
  const i64 row_end = static_cast<i64>(map.sizes[0]) * element;
  const auto rows = static_cast<u32>(box_bytes(map) / row_bytes);
  std::array<i64, 5> at = box.start;
  for (u32 row = 0; row < rows; ++row, advance(box, at)) {
    u64 global = std::bit_cast<u64>(map.base);
    bool inside = true;
    for (int axis = 1; axis < map.rank; ++axis) {
      const auto index = static_cast<u64>(at[axis] + (axis + 1 < map.rank ? box.offsets.at(axis - 1) : 0));
      inside = inside && index < map.sizes[axis];
      global += index * map.stride_bytes[axis];
    }
    for (u32 byte = 0; byte < row_bytes; byte += 16) {
      const i64 position = at[0] * element + byte;
      const i64 valid = inside && position >= 0 ? std::clamp<i64>(row_end - position, 0, 16) : 0;
      visit({swizzle(shared + row * pitch + byte, map.swizzle_bytes), global + position,
             static_cast<u32>(valid)});
    }
  }
}

}  // namespace kiln::sim
