#include "compiler/layout/shared_layout.h"

#include <bit>
#include <numeric>

namespace kiln::compiler {
namespace {

/// Bits 16-29 and 32-45: the leading and the stride byte offset, which both generations share.
std::uint64_t offset_fields(const SharedLayout& layout, bool k_major, int instruction_mn) {
  const int instruction_k = 32 / layout.element_bytes;
  // A step to the next atom is written as 0 where one instruction never takes it.
  const int down = (k_major ? instruction_mn : instruction_k) > 8 ? layout.alignment() : 0;
  const int across =
      (k_major ? instruction_k : instruction_mn) > layout.panel_columns() ? layout.panel_bytes() : 0;
  const int along_mn = k_major ? down : across;
  const int along_k = k_major ? across : down;

  int leading = along_k;
  int stride = along_mn;
  if (layout.swizzle_bytes > 16) {
    leading = k_major ? 16 : along_mn;
    stride = k_major ? along_mn : along_k;
  }
  return (static_cast<std::uint64_t>(leading / 16) << 16U) | (static_cast<std::uint64_t>(stride / 16) << 32U);
}

/// 0 for none, 1 for 128 bytes, 2 for 64 and 3 for 32.
std::uint64_t swizzle_code(const SharedLayout& layout) {
  return (8 - std::countr_zero(static_cast<unsigned>(layout.swizzle_bytes))) % 4;
}

std::uint32_t type_code(DType type) {
  if (type == tf32) return 2;
  return type == bf16 || type == e5m2 || type == int8 ? 1 : 0;
}

}  // namespace

SharedLayout SharedLayout::of(int rows, int columns, int element_bytes) {
  return {rows, columns, element_bytes, std::gcd(columns * element_bytes, 128)};
}

std::uint64_t wgmma_descriptor(const SharedLayout& layout, bool k_major, int instruction_mn) {
  return offset_fields(layout, k_major, instruction_mn) | (swizzle_code(layout) << 62U);
}

std::uint64_t tcgen05_descriptor(const SharedLayout& layout, bool k_major, int instruction_mn) {
  constexpr std::uint64_t version = 1ULL << 46U;
  return wgmma_descriptor(layout, k_major, instruction_mn) | version;
}

std::uint32_t instruction_descriptor(const Tcgen05Instruction& instruction) {
  const std::uint32_t accumulator = is_float(instruction.a) ? 1 : 2;
  return (accumulator << 4U) | (type_code(instruction.a) << 7U) | (type_code(instruction.b) << 10U) |
         (instruction.a_k_major ? 0 : 1U << 15U) | (instruction.b_k_major ? 0 : 1U << 16U) |
         (static_cast<std::uint32_t>(instruction.n / 8) << 17U) |
         (static_cast<std::uint32_t>(instruction.m / 16) << 24U);
}

std::uint32_t instruction_descriptor(const Tcgen05Instruction& instruction, DType scale) {
  // The sum is always fp32, so its bits name a scale. The 4-bit kinds give e2m1 the code of e5m2.
  Tcgen05Instruction floats = instruction;
  if (instruction.a == uint8) floats.a = floats.b = e5m2;
  return (instruction_descriptor(floats) & ~(3U << 4U)) | (scale == uint8 ? 1U << 23U : 0);
}

}  // namespace kiln::compiler
