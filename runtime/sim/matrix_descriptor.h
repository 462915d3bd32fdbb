// The descriptors of wgmma and tcgen05, and where they put each element. ptxas checks none of their fields.
#pragma once

#include <string>
#include <string_view>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

enum class Major : std::uint8_t { k, mn };

/// An operand in shared memory.
struct MatrixDescriptor {
  static MatrixDescriptor from_wgmma(u64 bits);
  static MatrixDescriptor from_tcgen05(u64 bits);

  /// The shared address of an element, where `mn` is a row of A or a column of B.
  [[nodiscard]] u32 address_of(Major major, u32 element_bytes, u32 mn, u32 k) const;

  u32 start = 0;
  u32 leading_bytes = 0;
  u32 stride_bytes = 0;
  u32 base_offset = 0;
  u32 swizzle_bytes = 0;
  std::string error;  ///< Why the bits are invalid; empty if they are not.
};

enum class MmaKind : std::uint8_t { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4, mxf4nvf4 };

inline bool is_block_scaled(MmaKind kind) { return kind >= MmaKind::mxf8f6f4; }

/// The 32 bits that give a `tcgen05.mma` its shape and types.
struct InstructionDescriptor {
  static InstructionDescriptor from_bits(u32 bits, MmaKind kind, u32 cta_group);

  Type a, b, d;
  Major a_major = Major::k;
  Major b_major = Major::k;
  bool negate_a = false;
  bool negate_b = false;
  bool saturate = false;
  u32 m = 0;
  u32 n = 0;
  bool exponent_scales = false;  ///< ue8m0, not ue4m3.
  u32 a_scale_byte = 0;          ///< Where the first scale lies in its cell.
  u32 b_scale_byte = 0;
  std::string error;
};

struct TensorCell {
  u32 cta = 0;  ///< Within the pair.
  u32 lane = 0;
  u32 column = 0;
  bool operator==(const TensorCell&) const = default;
};

/// Where element (row, column) of an M x N accumulator lies, relative to its address.
TensorCell accumulator_cell(u32 cta_group, u32 m, u32 n, u32 row, u32 column);

enum class MoveShape : std::uint8_t { s32x32b, s16x64b, s16x128b, s16x256b, s16x32bx2 };

/// The cell that `tcgen05.ld` or `st` moves for one register of one thread, relative to its address.
TensorCell moved_cell(MoveShape shape, u32 thread, u32 index);

}  // namespace kiln::sim
