#include "runtime/sim/matrix_descriptor.h"

#include <fmt/core.h>

#include <array>

#include "runtime/sim/tensor_map.h"

namespace kiln::sim {
namespace {

u32 field(u64 bits, int first, int count) { return static_cast<u32>(bits >> first & low_bits(count)); }

/// The fields that both generations have. Any bit outside them and `own` must be clear.
MatrixDescriptor shared_fields(u64 bits, u64 own) {
  MatrixDescriptor result{field(bits, 0, 14) << 4, field(bits, 16, 14) << 4, field(bits, 32, 14) << 4,
                          field(bits, 49, 3)};
  if (const u64 stray = bits & ~(0x000E'3FFF'3FFF'3FFF | own); stray != 0) {
    result.error = fmt::format("its reserved bit {} is set", std::countr_zero(stray));
  }
  return result;
}

/// The type that `code` stands for under `kind`, if any.
std::optional<Type> operand_type(MmaKind kind, u32 code) {
  // Only these kinds keep two elements in a byte.
  if (kind >= MmaKind::mxf4)
    return code == 1 ? std::optional(Type{Type::floating, 4, 2, formats::e2m1}) : std::nullopt;
  if (kind == MmaKind::mxf8f6f4) kind = MmaKind::f8f6f4;
  using Names = std::array<std::string_view, 8>;
  constexpr std::array<Names, 4> names{Names{"f16", "bf16"}, Names{"", "", "tf32"},
                                       Names{"e4m3", "e5m2", "", "e2m3x2", "e3m2x2", "e2m1x2"},
                                       Names{"u8", "s8"}};
  auto type = type_named(names[static_cast<int>(kind)][code]);
  // The narrow formats have only packed names, and take a byte of shared memory each.
  if (type && type->count == 2) type = Type{Type::floating, 8, 1, type->format};
  return type;
}

std::string objection_to_types(const InstructionDescriptor& mma, MmaKind kind, u32 d_code) {
  const bool half_allowed = kind == MmaKind::f8f6f4 || (mma.a.format == formats::f16);
  if (kind == MmaKind::i8 ? d_code != 2 : d_code > 1 || (d_code == 0 && !half_allowed)) {
    return fmt::format("the accumulator's type {} does not suit its kind and operands", d_code);
  }
  if (kind == MmaKind::f16 && mma.a.format != mma.b.format) return "it mixes f16 and bf16";
  if (mma.saturate && kind != MmaKind::i8) return "only `kind::i8` saturates";
  if ((mma.negate_a || mma.negate_b) && kind == MmaKind::i8) return "`kind::i8` cannot negate";
  const auto sub_byte = [](Type type) { return type.is_float() && type.format.bits() < 8; };
  if ((sub_byte(mma.a) && mma.a_major == Major::mn) || (sub_byte(mma.b) && mma.b_major == Major::mn)) {
    return "a 4-bit or 6-bit operand must be K-major";
  }
  return {};
}

std::string objection_to_shape(const InstructionDescriptor& mma, MmaKind kind, u32 cta_group) {
  if (is_block_scaled(kind) && cta_group == 1 && mma.m != 128)
    return fmt::format("M is {}, but with scales one CTA takes 128", mma.m);
  if (mma.m != 64 * cta_group && mma.m != 128 * cta_group) {
    return fmt::format("M is {}, but `cta_group::{}` takes {} or {}", mma.m, cta_group, 64 * cta_group,
                       128 * cta_group);
  }
  const bool doubled = (mma.b.bits == 8 && mma.b_major == Major::mn) ||
                       (kind == MmaKind::i8 && (cta_group == 2 || mma.n > 32));
  const u32 step = 8 * cta_group * (doubled ? 2 : 1);
  if (mma.n == 0 || mma.n > 256 || mma.n % step != 0) {
    return fmt::format("N is {}, not a multiple of {} up to 256", mma.n, step);
  }
  return {};
}

}  // namespace

MatrixDescriptor MatrixDescriptor::from_wgmma(u64 bits) {
  MatrixDescriptor result = shared_fields(bits, u64{3} << 62);
  result.swizzle_bytes = std::array<u32, 4>{0, 128, 64, 32}[field(bits, 62, 2)];
  return result;
}

MatrixDescriptor MatrixDescriptor::from_tcgen05(u64 bits) {
  MatrixDescriptor result = shared_fields(bits, u64{7} << 61 | u64{7} << 46);
  const u32 mode = field(bits, 61, 3);
  result.swizzle_bytes = std::array<u32, 4>{0, 128, 64, 32}[mode / 2];
  if (mode % 2 != 0) {
    result.error = mode == 1 ? "the simulator does not model the swizzle with 32-byte units"
                             : fmt::format("its swizzle mode {} does not exist", mode);
  }
  if (field(bits, 46, 3) != 1)
    result.error = fmt::format("its version in bits 46-48 is {}, not 1", field(bits, 46, 3));
  return result;
}

// The operand is built of atoms: eight rows, each as wide as the swizzle.
u32 MatrixDescriptor::address_of(Major major, u32 element_bytes, u32 mn, u32 k) const {
  const bool swizzled = swizzle_bytes != 0;
  const u32 width = swizzled ? swizzle_bytes : 16;
  const u32 row = major == Major::k ? mn : k;
  const u32 byte = (major == Major::k ? k : mn) * element_bytes;
  const bool exchanged = major == Major::mn && !swizzled;
  const u32 between_rows = exchanged ? leading_bytes : stride_bytes;
  const u32 along_row = exchanged ? stride_bytes : leading_bytes;
  return swizzle(start + row / 8 * between_rows + row % 8 * width + byte / width * along_row + byte % width,
                 swizzle_bytes, base_offset);
}

InstructionDescriptor InstructionDescriptor::from_bits(u32 bits, MmaKind kind, u32 cta_group) {
  const auto a = operand_type(kind, field(bits, 7, 3));
  const auto b = operand_type(kind, field(bits, 10, 3));
  const bool scaled = is_block_scaled(kind);
  const u32 d_code = scaled ? 1 : field(bits, 4, 2);
  InstructionDescriptor mma{.a = a.value_or(Type{}),
                            .b = b.value_or(Type{}),
                            .d = *type_named(std::array{"f16", "f32", "s32", "b32"}[d_code]),
                            .a_major = static_cast<Major>(field(bits, 15, 1)),
                            .b_major = static_cast<Major>(field(bits, 16, 1)),
                            .negate_a = field(bits, 13, 1) != 0,
                            .negate_b = field(bits, 14, 1) != 0,
                            .saturate = field(bits, 3, 1) != 0,
                            .m = field(bits, 24, 5) * 16,
                            .n = field(bits, 17, 6) * 8};
  if (scaled) {
    mma.exponent_scales = field(bits, 23, 1) != 0;
    mma.a_scale_byte = field(bits, 29, 2);
    mma.b_scale_byte = field(bits, 4, 2);
  }
  if (const u32 stray = bits & (scaled ? 0x8000'0047 : 0xE080'0047); stray != 0) {
    mma.error = fmt::format("bit {} is set, which a dense MMA leaves clear", std::countr_zero(stray));
  } else if (!a || !b) {
    mma.error = fmt::format("the type of {} does not exist for its kind", a ? "B" : "A");
  } else if (scaled && !mma.exponent_scales && kind != MmaKind::mxf4nvf4) {
    mma.error = "only `kind::mxf4nvf4` takes ue4m3 scales";
  } else {
    mma.error = objection_to_types(mma, kind, d_code);
    if (mma.error.empty()) mma.error = objection_to_shape(mma, kind, cta_group);
  }
  return mma;
}

TensorCell accumulator_cell(u32 cta_group, u32 m, u32 n, u32 row, u32 column) {
  if (m == 128 * cta_group) return {row / 128, row % 128, column};
  if (cta_group == 1) return {0, row / 16 * 32 + row % 16, column};
  return {row / 64, row % 64 + column / (n / 2) * 64, column % (n / 2)};
}

TensorCell moved_cell(MoveShape shape, u32 thread, u32 index) {
  switch (shape) {
    case MoveShape::s16x64b: return {0, thread / 4 + thread % 2 * 8, index * 2 + thread / 2 % 2};
    case MoveShape::s16x128b: return {0, thread / 4 + index % 2 * 8, index / 2 * 4 + thread % 4};
    case MoveShape::s16x256b:
      return {0, thread / 4 + index / 2 % 2 * 8, index / 4 * 8 + thread % 4 * 2 + index % 2};
    case MoveShape::s16x32bx2: return {0, thread % 16, index};
    case MoveShape::s32x32b: break;
  }
  return {0, thread, index};
}

}  // namespace kiln::sim
