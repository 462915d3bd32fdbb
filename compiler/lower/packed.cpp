// Elements narrower than a byte, math on pairs of 16-bit floats, and fp8 where no instruction converts it.
//
// A small integer becomes a 16-bit float without a conversion: its bits go into the mantissa of a power of
// two whose last place is 1, and that power is subtracted again. One fused multiply-add then scales both
// halves of a word. Its operands are exact, and it rounds once.
#include "compiler/analysis/scalars.h"
#include "compiler/lower/lowering.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

Wrapper fused_multiply_add(DType dtype) {
  const std::string name = fmt::format("fma_{}x2", name_of(dtype));
  return {name, fmt::format(R"(__device__ __forceinline__ int {}(int a, int b, int c) {{
  asm("fma.rn.{}x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}})",
                            name, dtype == bf16 ? "bf16" : "f16")};
}

const Wrapper mask_and_flip{"mask_and_flip",
                            R"(// (x & mask) ^ flip, which the compiler would leave as two instructions.
__device__ __forceinline__ int mask_and_flip(int x, int mask, int flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flip));
  return x;
})"};

int in_both_halves(int half) { return static_cast<int>(static_cast<unsigned>(half) * 0x10001U); }

/// Nothing if `dtype` would round the number.
std::optional<int> pair_of(double number, DType dtype) {
  llvm::APFloat value(number);
  bool rounded = false;
  value.convert(dtype == bf16 ? llvm::APFloat::BFloat() : llvm::APFloat::IEEEhalf(),
                llvm::APFloat::rmNearestTiesToEven, &rounded);
  if (rounded) return std::nullopt;
  return in_both_halves(static_cast<int>(value.bitcastToAPInt().getZExtValue()));
}

tile::MapOp map_of(Value value, Fn function) {
  auto map = value.getDefiningOp<tile::MapOp>();
  return map && map.getFunction() == function && is_tile(value) ? map : tile::MapOp();
}

int width_of(tile::MapOp unpack) { return static_cast<int>(constant_of(unpack.getInputs()[2]).value_or(1)); }

/// `(unpack ^ flip) + offset`
struct SmallInteger {
  tile::MapOp unpack;
  int flip = 0;
  int offset = 0;
};

std::optional<SmallInteger> small_integer(Value value) {
  if (auto unpack = map_of(value, Fn::unpack)) return SmallInteger{unpack};
  auto map = value.getDefiningOp<tile::MapOp>();
  const auto number = map && map.getInputs().size() == 2 ? constant_of(map.getInputs()[1]) : std::nullopt;
  auto inner = number ? small_integer(map.getInputs()[0]) : std::nullopt;
  // The sums on the way must stay within 256, up to which bf16 holds every integer.
  constexpr int largest_offset = 100;
  if (!number || !inner || std::abs(*number) + std::abs(inner->offset) > largest_offset) return std::nullopt;
  const int constant = static_cast<int>(*number);
  if (map.getFunction() == Fn::add || map.getFunction() == Fn::subtract) {
    inner->offset += map.getFunction() == Fn::add ? constant : -constant;
    return inner;
  }
  if (map.getFunction() != Fn::bit_xor || inner->offset != 0 || constant >> width_of(inner->unpack) != 0)
    return std::nullopt;
  inner->flip ^= constant;
  return inner;
}

/// Whether `exact_pair` can give `value` as `dtype`, with nothing rounded.
bool is_exact(Value value, DType dtype) {
  if (dtype_of(value.getType()) == dtype || small_integer(value)) return true;
  if (const auto number = number_of(value)) return pair_of(*number, dtype).has_value();
  auto map = value.getDefiningOp<tile::MapOp>();
  if (map && map.getFunction() == Fn::cast && dtype_of(value.getType()) == fp32)
    return is_exact(map.getInputs()[0], dtype);
  return map_of(value, Fn::subtract) && llvm::all_of(map.getInputs(), small_integer);
}

}  // namespace

Value Lowering::extract_field(ArrayRef<Value> inputs) {
  const auto bits = static_cast<int>(constant_of(inputs[2]).value_or(1));
  const int fields = 8 * element_bytes(inputs[0].getType()) / bits;
  return expression(builder.getI32Type(),
                    fmt::format("((int)$0 >> ($1 & {}) * {} & {})", fields - 1, bits, (1 << bits) - 1),
                    {inputs[0], inputs[1]});
}

/// The two fields, at the bottom of each half of a word. Other bits may hold anything.
Value Lowering::field_pair(tile::MapOp unpack, const Registers& at, StringRef axis) {
  const Value container = unpack.getInputs()[0];
  const Value position = unpack.getInputs()[1];
  const bool neighbours = range_axis(position) && range_axis(position) == axis &&
                          known_divisor(start_of(position)) > 1 && repeats_in_pairs(container, axis) &&
                          layout_of(position.getType()).at(axis).vector() % 2 == 0;
  if (!neighbours)
    return value_of(integer(element(unpack, at)) + (integer(element(unpack, shifted(at, axis, 1))) << 16));
  const int bits = width_of(unpack);
  const bool fills_container = 2 * bits == 8 * element_bytes(container.getType());
  const Value both = extract_field({element(container, at),
                                    value_of(fills_container ? Int(0) : integer(element(position, at)) / 2),
                                    value_of(2 * bits)});
  return value_of(integer(both) * (1 + (1 << (16 - bits))));
}

Value Lowering::exact_pair(Value tile, DType dtype, const Registers& at, StringRef axis) {
  const Type bits = builder.getI32Type();
  const auto constant = [&](double number) { return pair_of(number, dtype).value_or(0); };
  if (dtype_of(tile.getType()) == dtype) return word(tile, at, axis);
  if (const auto number = number_of(tile)) return value_of(constant(*number));
  if (const auto small = small_integer(tile)) {
    const int base = dtype == bf16 ? 128 : 1024;
    const Value biased =
        apply(bits, use(mask_and_flip),
              {field_pair(small->unpack, at, axis), in_both_halves((1 << width_of(small->unpack)) - 1),
               constant(base) | in_both_halves(small->flip)});
    return apply(bits, use(fused_multiply_add(dtype)), {biased, constant(1), constant(small->offset - base)});
  }
  const ValueRange inputs = tile.getDefiningOp<tile::MapOp>().getInputs();
  const Value first = exact_pair(inputs[0], dtype, at, axis);
  if (inputs.size() == 1) return first;
  return apply(bits, use(fused_multiply_add(dtype)),
               {exact_pair(inputs[1], dtype, at, axis), constant(-1), first});
}

bool Lowering::masks_words(tile::MaskOp mask) {
  const auto fill = number_of(mask.getFill());
  if (!mask->hasOneUse() || element_bytes(mask.getType()) != 2 || fill != 0.0 ||
      std::signbit(fill.value_or(0)))
    return false;
  Operation* user = *mask->user_begin();
  if (user->getBlock() != mask->getBlock()) return false;
  auto write = dyn_cast<sched::WriteOp>(user);
  if (!write) return isa<tile::MmaOp>(user);
  return mask.getType().getLayout().at(write.getBuffer().getType().getColumnAxis().strref()).vector() % 2 ==
         0;
}

Value Lowering::masked_word(Value whole, tile::MaskOp mask, const Registers& at, StringRef axis) {
  return expression(builder.getI32Type(), "$0 & (($1 ? 0xffff : 0) | ($2 ? ~0xffff : 0))",
                    {whole, element(mask.getKeep(), at), element(mask.getKeep(), shifted(at, axis, 1))});
}

Value Lowering::packed_word(Value tile, const Registers& at, StringRef axis) {
  if (auto mask = tile.getDefiningOp<tile::MaskOp>(); mask && masks_words(mask))
    return masked_word(word(mask.getValue(), at, axis), mask, at, axis);
  const DType dtype = dtype_of(tile.getType());
  auto rounding = map_of(tile, Fn::cast);
  if (!rounding || size_of(dtype) != 2 || arrays_.contains(tile)) return {};
  const Value wide = rounding.getInputs()[0];
  const auto exact = [&](Value value) { return is_exact(value, dtype); };
  const auto pair = [&](Value value) { return exact_pair(value, dtype, at, axis); };
  if (!depends_on(wide, [](Value value) { return map_of(value, Fn::unpack) != nullptr; })) return {};
  if (exact(wide)) return pair(wide);

  auto product = map_of(wide, Fn::multiply);
  if (!product) product = map_of(wide, Fn::multiply_add);
  if (!product || dtype_of(wide.getType()) != fp32 || !llvm::all_of(product.getInputs(), exact)) return {};
  const Value addend = product.getInputs().size() > 2 ? product.getInputs()[2] : Value();
  return apply(builder.getI32Type(), use(fused_multiply_add(dtype)),
               {pair(product.getInputs()[0]), pair(product.getInputs()[1]),
                addend ? pair(addend) : value_of(pair_of(-0.0, dtype).value_or(0))});
}

std::string Lowering::emulate_widening(DType from) {
  if (from == e5m2) {
    return use({"widen_e5m2", R"(// Two bytes of a word, from byte `first` on, as two fp16.
__device__ __forceinline__ int widen_e5m2(int word, int first) { return __byte_perm(word, 0, 0x1404 + first * 0x1010); })"});
  }
  return use({"widen_e4m3", fmt::format(R"(// Two bytes of a word, from byte `first` on, as two fp16.
__device__ __forceinline__ int widen_e4m3(int word, int first) {{
  const unsigned high = __byte_perm(word, 0, 0x1404 + first * 0x1010);
  const unsigned magnitude = high >> 1 & 0x3f803f80;
  const unsigned nan = (magnitude + 0x00800080) & 0x40004000;
  // Times 256, for the difference of the exponents' biases.
  return {}(magnitude | nan | (high & 0x80008000), 0x5c005c00, 0x80008000);
}})",
                                        use(fused_multiply_add(fp16)))});
}

std::string Lowering::emulate_narrowing(DType to) {
  const int mantissa = to == e4m3 ? 3 : 2;
  const std::string name = fmt::format("to_{}", name_of(to));
  return use({name, fmt::format(R"(__device__ __forceinline__ {1} {0}(float x) {{
  const float magnitude = fminf(fabsf(x), {2}.0f);
  const int exponent = max(__float_as_int(magnitude) >> 23, {3});
  // Adding a power of two whose last place is the result's rounds to nearest even.
  const int places = __float_as_int(magnitude + __int_as_float((exponent + {4}) << 23)) & 0xff;
  return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | (((exponent - {3}) << {5}) + places);
}})",
                                name, name_of(to), to == e4m3 ? 448 : 57344, to == e4m3 ? 121 : 113,
                                23 - mantissa, mantissa)});
}

}  // namespace kiln::compiler
