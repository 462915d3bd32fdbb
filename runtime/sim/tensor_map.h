// The simulator's tensor maps, and the pieces into which one TMA copy falls.
#pragma once

#include <functional>
#include <optional>

#include "kiln/device.h"
#include "runtime/sim/number_format.h"

namespace kiln::sim {

/// Throws `UserError` for whatever `cuTensorMapEncodeTiled` refuses.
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

u64 box_bytes(const TensorMapFields& map);

/// Visits the box whose first element is at `start`, laid out from the shared address `shared`.
void for_each_piece(const TensorMapFields& map, const std::array<i64, 5>& start, u32 shared,
                    const std::function<void(const BoxPiece&)>& visit);

}  // namespace kiln::sim
