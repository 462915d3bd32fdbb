// How a matrix lies in shared memory, and the descriptors by which tensor cores read it there.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::compiler {

/// A matrix whose columns are contiguous, cut into panels one swizzle wide. A panel holds every row, and is
/// what one TMA box fills.
struct SharedLayout {
  /// `plain` is row after row, for too few rows to swizzle. `scales` is what `tcgen05.cp` reads: each four
  /// columns of 128 rows are 512 bytes, in which rows 32 apart lie side by side. In `shifted`, a row starts
  /// as far into its first 16 bytes as it does in global memory.
  enum class Arrangement : std::uint8_t { swizzled, plain, scales, shifted };

  int rows = 0;
  int columns = 0;
  int element_bytes = 0;
  int swizzle_bytes = 0;  ///< 16 (no swizzle), 32, 64 or 128.
  Arrangement arrangement = Arrangement::swizzled;

  /// With the widest swizzle that divides a row.
  static SharedLayout of(int rows, int columns, int element_bytes);

  [[nodiscard]] int row_bytes() const {
    return (columns * element_bytes) + (arrangement == Arrangement::shifted ? 16 : 0);
  }
  [[nodiscard]] int bytes() const { return rows * row_bytes(); }
  [[nodiscard]] int panel_columns() const {
    return arrangement == Arrangement::plain ? columns : swizzle_bytes / element_bytes;
  }
  [[nodiscard]] int panel_bytes() const { return rows * swizzle_bytes; }
  /// The swizzle repeats every eight rows, and acts on the whole address.
  [[nodiscard]] int alignment() const { return 8 * swizzle_bytes; }

  /// Where an element would lie without the swizzle. Descriptors and TMA take this, and swizzle on their own.
  template <class Integer>
  [[nodiscard]] Integer plain_offset(const Integer& row, const Integer& column) const {
    if (columns == panel_columns()) return row * swizzle_bytes + column * element_bytes;
    return column / panel_columns() * panel_bytes() + row * swizzle_bytes +
           column % panel_columns() * element_bytes;
  }

  template <class Integer>
  [[nodiscard]] Integer offset(const Integer& row, const Integer& column) const {
    if (arrangement == Arrangement::plain) return (row * columns + column) * element_bytes;
    if (arrangement == Arrangement::scales)
      return column / 4 * (rows * 4) + row / 128 * 512 + row % 32 * 16 + row / 32 % 4 * 4 + column % 4;
    return plain_offset(row, column) ^ (row / (128 / swizzle_bytes) % (swizzle_bytes / 16) * 16);
  }
};

/// A matrix descriptor for address 0; adding `address / 16` moves it. An operand is K-major when its columns
/// run along K. `instruction_mn` is how much of its other axis one instruction reads.
std::uint64_t wgmma_descriptor(const SharedLayout& layout, bool k_major, int instruction_mn);
std::uint64_t tcgen05_descriptor(const SharedLayout& layout, bool k_major, int instruction_mn);

struct Tcgen05Instruction {
  DType a = bf16;
  DType b = bf16;
  int m = 0;
  int n = 0;
  bool a_k_major = true;
  bool b_k_major = true;
};

/// The instruction descriptor of a dense MMA that accumulates in 32 bits.
std::uint32_t instruction_descriptor(const Tcgen05Instruction& instruction);
/// That of a block-scaled one, in which uint8 stands for a pair of e2m1, or as a `scale` for ue8m0. Its
/// scales start at byte 0 of their columns; adding `next_scale_byte` moves both on by one.
std::uint32_t instruction_descriptor(const Tcgen05Instruction& instruction, DType scale);
inline constexpr int next_scale_byte = (1 << 29) | (1 << 4);

}  // namespace kiln::compiler
