// The simulator's tensor maps, and the pieces into which one TMA copy falls.
#pragma once

#include <functional>
#include <optional>

#include "kiln/device.h"
#include "runtime/sim/number_format.h"

namespace kiln::sim {

/// Throws `UserError` for whatever `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col` refuses.
void encode_tensor_map(const TensorMapFields& fields, TensorMap& map);

/// Nothing if these 128 bytes were not made by `encode_tensor_map`.
std::optional<TensorMapFields> decode_tensor_map(const std::byte* bytes);

/// Moves each 16 bytes within its row of `swizzle_bytes`, by the address's bits from 7 up.
constexpr u32 swizzle(u32 address, u32 swizzle_bytes, u32 first_row = 0) {
  return swizzle_bytes <= 16 ? address
                             : address ^ ((((address >> 7) - first_row) & (swizzle_bytes / 16 - 1)) << 4);
}

/// 16 bytes of a box, of which the first `inside` lie within the tensor.
struct BoxPiece {
  u32 shared = 0;
  u64 global = 0;
  u32 inside = 0;
};

/// The bits of an im2col corner or offset.
constexpr int im2col_bits(int rank) { return 16 / (rank - 2); }

u64 box_bytes(const TensorMapFields& map);

struct Box {
  TensorMapFields map;
  std::array<i64, 5> start{};
  std::array<i64, 3> offsets{};  ///< In im2col mode, from each pixel of the walk to the one that is read.
};

/// Visits a box, laid out from the shared address `shared`.
void for_each_piece(const Box& box, u32 shared, const std::function<void(const BoxPiece&)>& visit);

}  // namespace kiln::sim
