// A small integer becomes a 16-bit float without a conversion: its bits go into the mantissa of a power of
// two whose last place is 1, and that power is subtracted again. One fused multiply-add then scales both
// halves of a word. Its operands are exact, and it rounds once.
#include "compiler/lower/packed.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/fields.h"
#include "compiler/analysis/scalars.h"
#include "compiler/lower/fetch.h"
#include "compiler/lower/math.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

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

tile::MapOp tile_map_of(Value value, Fn function) {
  return is_tile(value) ? map_of(value, function) : tile::MapOp();
}

/// Whether `exact_pair` can give `value` as `dtype`, with nothing rounded.
bool is_exact(Value value, DType dtype) {
  if (dtype_of(value.getType()) == dtype || small_integer(value) || e2m1_field(value)) return true;
  if (const auto number = number_of(value)) return pair_of(*number, dtype).has_value();
  auto map = value.getDefiningOp<tile::MapOp>();
  if (map && map.getFunction() == Fn::cast && dtype_of(value.getType()) == fp32)
    return is_exact(map.getInputs()[0], dtype);
  return tile_map_of(value, Fn::subtract) && llvm::all_of(map.getInputs(), small_integer);
}

/// Whether two neighbours along `axis` are two neighbouring fields of one container.
bool are_neighbours(const SmallInteger& field, StringRef axis) {
  const Value position = field.position();
  return range_axis(position) && range_axis(position) == axis && known_divisor(start_of(position)) > 1 &&
         repeats_in_pairs(field.container(), axis) &&
         layout_of(position.getType()).at(axis).vector() % 2 == 0;
}

/// The two fields, at the bottom of each half of a word. Other bits may hold anything.
Value field_pair(ThreadCode& t, const SmallInteger& field, const Registers& at, StringRef axis) {
  const Value unpack = field.unpack->getResult(0);
  const Value container = field.container();
  const Value position = field.position();
  if (!are_neighbours(field, axis))
    return t.value_of(t.integer(element(t, unpack, at)) +
                      (t.integer(element(t, unpack, shifted(at, axis, 1))) << 16));
  const int bits = field.width();
  const bool fills_container = 2 * bits == 8 * element_bytes(container.getType());
  const Value both =
      extract_field(t, {element(t, container, at),
                        t.value_of(fills_container ? Int(0) : t.integer(element(t, position, at)) / 2),
                        t.value_of(2 * bits)});
  return t.value_of(t.integer(both) * (1 + (1 << (16 - bits))));
}

/// fp16's mantissa has room for a byte, so its upper field needs no shift, only a factor of 1/16. Null for
/// any other pair.
Value nibbles_in_place(ThreadCode& t, const SmallInteger& field, const Registers& at, StringRef axis) {
  const auto halves = [](double low, double high) {
    return (pair_of(low, fp16).value_or(0) & 0xffff) | (pair_of(high, fp16).value_or(0) & ~0xffff);
  };
  if (field.width() != 4 || !are_neighbours(field, axis) || !pair_of(field.offset - 64, fp16)) return {};
  const Value bytes = repeated_byte(t, field.container(), at);
  if (!bytes) return {};
  const Value biased = t.apply(t.i32(), t.use(mask_and_flip()),
                               {bytes, 0x00f0000f, halves(1024, 1024) | field.flip | (field.flip << 20)});
  // An instruction has room for one constant, and ptxas would move a second into a register for each pair.
  // It does not know that the quotient is 0.
  const Value factors = t.once("nibble factors", [&] {
    return named(t.expression(t.i32(), "($0 + $1 / 32)", {halves(1, 1.0 / 16), t.warp}), "factors");
  });
  return t.apply(t.i32(), t.use(fused_multiply_add(fp16)),
                 {biased, factors, halves(field.offset - 1024, field.offset - 64)});
}

Value exact_pair(ThreadCode& t, Value tile, DType dtype, const Registers& at, StringRef axis) {
  const Type bits = t.i32();
  const auto constant = [&](double number) { return pair_of(number, dtype).value_or(0); };
  if (dtype_of(tile.getType()) == dtype) return word(t, tile, at, axis);
  if (const auto number = number_of(tile)) return t.value_of(constant(*number));
  if (const auto small = small_integer(tile)) {
    if (const Value pair = dtype == fp16 ? nibbles_in_place(t, *small, at, axis) : Value()) return pair;
    const int base = dtype == bf16 ? 128 : 1024;
    const Value biased = t.apply(bits, t.use(mask_and_flip()),
                                 {field_pair(t, *small, at, axis), in_both_halves((1 << small->width()) - 1),
                                  constant(base) | in_both_halves(small->flip)});
    return t.apply(bits, t.use(fused_multiply_add(dtype)),
                   {biased, constant(1), constant(small->offset - base)});
  }
  if (const auto field = e2m1_field(tile)) {
    // At the bottom of the wider exponent, its subnormal is a subnormal too, so one factor suits all.
    const int place = dtype == bf16 ? 6 : 9;
    const Int both = t.integer(field_pair(t, *field, at, axis));
    const Value signs = t.apply(bits, t.use(mask_and_flip()), {both << 12, in_both_halves(0x8000), 0});
    const Value tiny =
        t.apply(bits, t.use(mask_and_flip()), {both << place, in_both_halves(7 << place), signs});
    return t.apply(bits, t.use(fused_multiply_add(dtype)),
                   {tiny, constant(dtype == bf16 ? 0x1p126 : 0x1p14), constant(-0.0)});
  }
  const ValueRange inputs = tile.getDefiningOp<tile::MapOp>().getInputs();
  const Value first = exact_pair(t, inputs[0], dtype, at, axis);
  if (inputs.size() == 1) return first;
  return t.apply(bits, t.use(fused_multiply_add(dtype)),
                 {exact_pair(t, inputs[1], dtype, at, axis), constant(-1), first});
}

Value masked_word(ThreadCode& t, Value whole, tile::MaskOp mask, const Registers& at, StringRef axis) {
  return t.expression(
      t.i32(), "$0 & (($1 ? 0xffff : 0) | ($2 ? ~0xffff : 0))",
      {whole, element(t, mask.getKeep(), at), element(t, mask.getKeep(), shifted(at, axis, 1))});
}

/// What `word` gives, if it takes no fp32; otherwise null.
Value packed_word(ThreadCode& t, Value tile, const Registers& at, StringRef axis) {
  if (auto mask = tile.getDefiningOp<tile::MaskOp>(); mask && masks_words(mask))
    return masked_word(t, word(t, mask.getValue(), at, axis), mask, at, axis);
  const DType dtype = dtype_of(tile.getType());
  auto rounding = tile_map_of(tile, Fn::cast);
  if (!rounding || size_of(dtype) != 2 || t.arrays.contains(tile)) return {};
  const Value wide = rounding.getInputs()[0];
  const auto exact = [&](Value value) { return is_exact(value, dtype); };
  const auto is_fetched_as = [&](Value value) {
    auto widened = tile_map_of(value, Fn::cast);
    return widened && widened.getInputs()[0].getDefiningOp<sched::FetchOp>() &&
           dtype_of(widened.getInputs()[0].getType()) == dtype;
  };
  const auto pair = [&](Value value) { return exact_pair(t, value, dtype, at, axis); };
  // The product of two 16-bit floats is exact in fp32 wherever it is not 0 in 16 bits.
  const bool scales_operand =
      tile_map_of(wide, Fn::multiply) && llvm::all_of(wide.getDefiningOp()->getOperands(), is_fetched_as);
  if (!scales_operand &&
      !depends_on(wide, [](Value value) { return tile_map_of(value, Fn::unpack) != nullptr; }))
    return {};
  if (exact(wide)) return pair(wide);

  auto product = tile_map_of(wide, Fn::multiply);
  if (!product) product = tile_map_of(wide, Fn::multiply_add);
  if (!product || dtype_of(wide.getType()) != fp32 || !llvm::all_of(product.getInputs(), exact)) return {};
  const Value addend = product.getInputs().size() > 2 ? product.getInputs()[2] : Value();
  return t.apply(t.i32(), t.use(fused_multiply_add(dtype)),
                 {pair(product.getInputs()[0]), pair(product.getInputs()[1]),
                  addend ? pair(addend) : t.value_of(pair_of(-0.0, dtype).value_or(0))});
}

/// The same, from elements of one or two bytes.
Value join_elements(ThreadCode& t, Value tile, const Registers& at, StringRef axis) {
  const auto next = [&](int i) { return element(t, tile, shifted(at, axis, i)); };
  if (element_bytes(tile.getType()) == 2) {
    const Wrapper pack =
        one_line("pack", "int", "unsigned short a, unsigned short b", "a | (unsigned)b << 16");
    return t.apply(t.i32(), t.use(pack), {next(0), next(1)});
  }
  const Wrapper pack =
      one_line("pack", "int", "unsigned char a, unsigned char b, unsigned char c, unsigned char d",
               "a | b << 8 | c << 16 | (unsigned)d << 24");
  return t.apply(t.i32(), t.use(pack), {next(0), next(1), next(2), next(3)});
}

}  // namespace

Value word(ThreadCode& t, Value tile, const Registers& at, StringRef axis) {
  const Type bits = t.i32();
  const DType dtype = dtype_of(tile.getType());
  const int count = 4 / size_of(dtype);
  const auto next = [&](Value of, int i) { return element(t, of, shifted(at, axis, i)); };
  if (dtype == int32) return next(tile, 0);
  if (count == 1) return t.apply(bits, is_float(dtype) ? "__float_as_int" : "int", next(tile, 0));

  const auto kept = t.packed.find(tile);
  if (kept != t.packed.end()) {
    const PackedTile& own = kept->second;
    const bool is_whole = own.share == 1 && own.runs.axis == axis && own.runs.run >= count;
    return is_whole ? word_around(t, tile, at).word : join_elements(t, tile, at, axis);
  }
  auto fetch = tile.getDefiningOp<sched::FetchOp>();
  if (const Value whole = fetch ? fetched_word(t, fetch, at, axis) : Value()) return whole;
  if (const Value packed = packed_word(t, tile, at, axis)) return packed;
  auto rounding = tile.getDefiningOp<tile::MapOp>();
  if (rounding && rounding.getFunction() == Fn::cast && is_narrow(dtype) && !t.arrays.contains(tile) &&
      (count == 2 || t.chip.has(Feature::fp8_mma_sync))) {
    const auto wide = [&](int i) {
      const Value input = rounding.getInputs()[0];
      const Value fast = widened_in_place(t, input, shifted(at, axis, i));
      return fast ? fast : convert(t, next(input, i), t.builder.getF32Type());
    };
    const auto pair = [&](int i) { return t.apply(bits, t.use(narrow(dtype)), {wide(i), wide(i + 1)}); };
    return count == 2 ? pair(0) : t.apply(bits, "(int)__byte_perm", {pair(0), pair(2), 0x5410});
  }
  return join_elements(t, tile, at, axis);
}

Value vector(ThreadCode& t, Value tile, const Registers& at, const Runs& runs) {
  if (runs.run == 1) return element(t, tile, at);
  const Type type = vector_type(t, element_of(tile.getType()), runs.run);
  SmallVector<Input> words;
  std::vector<std::string> places;
  for (int i = 0; i < runs.run; i += 4 / element_bytes(tile.getType())) {
    places.push_back(fmt::format("${}", words.size()));
    words.push_back(named(word(t, tile, shifted(at, runs.axis, i), runs.axis), "word"));
  }
  return t.expression(type, fmt::format("{}{{{{{}}}}}", spelling_of(type), fmt::join(places, ", ")), words);
}

bool lower_in_pairs(ThreadCode& t, tile::MapOp map) {
  if (!tile_map_of(map, Fn::cast) || !is_narrow(dtype_of(map.getType())) ||
      element_bytes(map.getType()) != 2 || is_lazy(map) ||
      llvm::none_of(map->getUsers(), llvm::IsaPred<tile::MmaOp, tile::MaskOp, sched::PackOp, sched::WriteOp>))
    return false;
  const Layout layout = layout_of(map.getType());
  for (const AxisLayout& axis : llvm::reverse(layout.axes())) {
    if (axis.vector() % 2 != 0) continue;
    const Runs runs{axis.axis, 2};
    keep_packed(t, map, "rounded", runs, 1, [&](const Registers& at) { return vector(t, map, at, runs); });
    return true;
  }
  return false;
}

Value packed_words(ThreadCode& t, Value tile, StringRef m, StringRef k, const Int& part, int parts) {
  const Layout layout = layout_of(tile.getType());
  const int per_word = 4 / element_bytes(tile.getType());
  const int blocks = layout.at(m).registers() / 2;
  const int steps = layout.at(k).registers() / per_word / 2 / parts;
  const Value words = t.variable("left", t.i32(), {steps, blocks, 4});
  const auto assign_words = [&](llvm::function_ref<Value(const Registers&, ArrayRef<Int>)> make) {
    t.repeat(steps, "step", [&](const Int& step) {
      t.repeat(blocks, "i", [&](const Int& block) {
        t.repeat(4, "j", [&](const Int& j) {
          const Registers at{{m.str(), block * 2 + j % 2},
                             {k.str(), ((part * steps + step) * 2 + j / 2) * per_word}};
          t.set(words, {step, block, j}, make(at, {step, block, j}));
        });
      });
    });
  };
  auto mask = tile.getDefiningOp<tile::MaskOp>();
  if (mask && !masks_words(mask)) mask = {};
  assign_words([&](const Registers& at, auto) { return word(t, mask ? mask.getValue() : tile, at, k); });
  t.when(mask ? t.index(mask.getInterior()) == 0 : Int(0), [&] {
    assign_words([&](const Registers& at, ArrayRef<Int> place) {
      return masked_word(t, t.get(words, place), mask, at, k);
    });
  });
  return words;
}

Value left_words(ThreadCode& t, tile::MmaOp mma) {
  const Value array = t.arrays.lookup(mma.getA());
  if (array && llvm::cast<mlir::ShapedType>(array.getType()).getElementType().isInteger(32)) return array;
  return packed_words(t, mma.getA(), mma.getM(), mma.getK());
}

}  // namespace kiln::compiler
