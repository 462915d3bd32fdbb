#include "compiler/lower/tiles.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/fields.h"
#include "compiler/analysis/scalars.h"
#include "compiler/lower/fetch.h"
#include "compiler/lower/math.h"
#include "compiler/lower/vectors.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

bool merely_widens(tile::MapOp map) {
  return map.getFunction() == MathFunction::broadcast ||
         (map.getFunction() == MathFunction::cast && dtype_of(map.getInputs()[0].getType()) == bf16);
}

/// Whether `tile` may stand for so much math that each of several users should not evaluate it again.
bool is_long_chain(Value tile) {
  constexpr std::size_t longest = 64;
  SmallVector<Value> terms{tile};
  for (std::size_t i = 0; i < terms.size() && terms.size() <= longest; ++i) {
    auto map = terms[i].getDefiningOp<tile::MapOp>();
    if (map && is_tile(map) && (map->hasOneUse() || merely_widens(map)))
      llvm::append_range(terms, map.getInputs());
  }
  return terms.size() > longest;
}

/// Whether evaluating it again costs about as much as keeping it would.
bool is_cheap(Value tile) {
  if (!is_tile(tile) || tile.getDefiningOp<tile::RangeOp>()) return true;
  auto map = tile.getDefiningOp<tile::MapOp>();
  if (!map || map.getFunction() == MathFunction::cuda || map.getFunction() == MathFunction::random)
    return false;
  if (merely_widens(map)) return tile.hasOneUse() || !is_long_chain(map.getInputs()[0]);
  const auto coordinates = [](Value input) {
    auto inner = input.getDefiningOp<tile::MapOp>();
    return !is_float(dtype_of(input.getType())) && (!inner || inner->hasOneUse()) && is_cheap(input);
  };
  return map.getFunction() != MathFunction::divide && map.getFunction() != MathFunction::remainder &&
         llvm::all_of(map.getInputs(), coordinates);
}

/// `where(condition, f(x), x)`, in which each element of the condition decides for many of a thread's.
bool updates_rows(Value tile) {
  constexpr int least_run = 16;
  auto where = tile.getDefiningOp<tile::MapOp>();
  if (!where || where.getFunction() != MathFunction::where || dtype_of(tile.getType()) != fp32) return false;
  const ValueRange inputs = where.getInputs();
  auto update = inputs[1].getDefiningOp<tile::MapOp>();
  return update && is_tile(inputs[0]) && inputs[2].getType() == tile.getType() &&
         llvm::is_contained(update.getInputs(), inputs[2]) &&
         layout_of(tile.getType()).registers() >= least_run * layout_of(inputs[0].getType()).registers();
}

std::string c_string(StringRef text) {
  std::string literal;
  for (const char c : text) {
    if (c == '%') literal += '%';
    const bool plain = llvm::isPrint(c) && !llvm::is_contained(StringRef("\"\\?$"), c);
    literal += plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal;
}

/// Whether only TMA copies use this tile of indices. They work from its corner, and never read it.
bool only_describes_copies(Value tile) {
  return llvm::all_of(tile.getUsers(), [](Operation* user) {
    if (auto copy = dyn_cast<sched::CopyOp>(user))
      return channel_of(copy.getBuffer().getDefiningOp()).getWriter() == sched::Agent::tma;
    return isa<tile::MapOp>(user) && only_describes_copies(user->getResult(0));
  });
}

// A warp in which the condition holds nowhere skips the update.
void lower_row_update(ThreadCode& t, tile::MapOp where) {
  const Value condition = where.getInputs()[0];
  const Value array = t.new_array(where.getType(), "updated");
  fill_array(t, array, where.getInputs()[2]);
  if_any_in_warp(
      t, layout_of(condition.getType()), [&](const Registers& at) { return element(t, condition, at); },
      [&] { fill_array(t, array, where); });
  t.arrays[where] = array;
}

Value masked(ThreadCode& t, tile::MaskOp mask, Value own, const Registers& at) {
  return arith::SelectOp::create(t.builder, element(t, mask.getKeep(), at), own, t.scalar(mask.getFill()));
}

const Wrapper field_as_float{
    "field_as_float",
    R"(// The bits from `first` on, flipped, less `zero`. They stay in place, under a float's exponent that makes them count from 1.
template <int Bits>
__device__ __forceinline__ float field_as_float(int word, int first, int flip, float zero) {
  if (first + Bits > 23) word >>= 16, first -= 16;
  const int power = (150 - first) << 23;
  const int biased = mask_and_flip(word, ((1 << Bits) - 1) << first, power | flip << first);
  return __int_as_float(biased) - (__int_as_float(power) + zero);
})"};

Wrapper widen_from_pair(DType from) {
  const std::string name = fmt::format("{}_at", name_of(from));
  return {name,
          fmt::format(R"(// The byte at that bit. It shares its first instruction with its neighbour.
__device__ __forceinline__ float {}(int word, int bit) {{
  unsigned pair;
  float x;
  asm("cvt.rn.f16x2.{}x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)(word >> bit / 16 * 16)));
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)(pair >> bit % 16 * 2)));
  return x;
}})",
                      name, name_of(from)),
          Feature::fp8_mma_sync};
}

Value cast_field(ThreadCode& t, const FieldCast& field, const Registers& at) {
  PlaceInWord place = t.packed.contains(field.container)
                          ? word_around(t, field.container, at)
                          : PlaceInWord{convert(t, element(t, field.container, at), t.i32()), 0};
  if (field.position) {
    const int fields = 8 * element_bytes(field.container.getType()) / field.width;
    const StringAttr axis = range_axis(field.position);
    const bool follows_registers = axis && known_divisor(start_of(field.position)) % fields == 0 &&
                                   layout_of(field.position.getType()).axes()[0].vector() % fields == 0;
    const Int within =
        follows_registers
            ? at.at(axis.str()) % fields
            : t.integer(t.expression(t.i32(), "($0 & $1)", {element(t, field.position, at), fields - 1}));
    place.bit = place.bit + within * field.width;
  }
  const Int zero = (field.zero ? t.integer(element(t, field.zero, at)) : Int(0)) - field.offset;
  t.use(mask_and_flip());
  return t.apply(t.builder.getF32Type(), t.use(field_as_float, field.width),
                 {place.word, place.bit, field.flip, zero});
}

/// Whether the sum that takes a masked product leaves out the masked terms itself, and so can fuse the
/// others.
bool masks_terms(tile::MaskOp mask) {
  auto sum = mask->hasOneUse() ? dyn_cast<tile::ReduceOp>(*mask->user_begin()) : tile::ReduceOp();
  auto product = mask.getValue().getDefiningOp<tile::MapOp>();
  return sum && sum->getBlock() == mask->getBlock() && sum.getFunction() == MathFunction::add &&
         dtype_of(mask.getType()) == fp32 && number_of(mask.getFill()) == 0.0 && product &&
         product.getFunction() == MathFunction::multiply && is_lazy(product);
}

}  // namespace

bool is_lazy(Value tile) {
  if (is_cheap(tile))
    return llvm::none_of(tile.getUsers(), llvm::IsaPred<scf::YieldOp>) || !is_tile(tile) ||
           tile.getDefiningOp<tile::RangeOp>();
  if (!tile.getDefiningOp<tile::MapOp>() || !tile.hasOneUse() || updates_rows(tile)) return false;
  Operation* user = *tile.user_begin();
  const auto larger = [&](Type type) {
    return layout_of(type).registers() > layout_of(tile.getType()).registers();
  };
  return user->getBlock() == tile.getParentBlock() &&
         !isa<scf::YieldOp, sched::CopyOp, sched::PrefetchOp>(user) &&
         (isa<tile::MmaOp, scf::ForOp>(user) ||
          (llvm::none_of(user->getResultTypes(), larger) && llvm::none_of(user->getOperandTypes(), larger)));
}

Value widened_in_place(ThreadCode& t, Value tile, const Registers& at) {
  if (!is_tile(tile)) return {};
  // The conversion of an integer has an eighth of the lanes.
  if (const auto field = field_cast(tile)) return cast_field(t, *field, at);
  const DType dtype = dtype_of(tile.getType());
  if ((dtype != e4m3 && dtype != e5m2) || !t.packed.contains(tile) || !t.chip.has(Feature::fp8_mma_sync))
    return {};
  const auto [word, bit] = word_around(t, tile, at);
  return t.apply(t.builder.getF32Type(), t.use(widen_from_pair(dtype)), {word, bit});
}

Value element(ThreadCode& t, Value tile, const Registers& at) {
  if (!is_tile(tile)) return t.scalar(tile);
  if (const Value array = t.arrays.lookup(tile)) return t.get(array, position(tile.getType(), at));
  if (t.packed.contains(tile)) return packed_element(t, tile, at);
  if (auto mask = tile.getDefiningOp<tile::MaskOp>())
    return masked(t, mask, element(t, mask.getValue(), at), at);
  if (auto fetch = tile.getDefiningOp<sched::FetchOp>()) return fetched_element(t, fetch, at);
  if (auto range = tile.getDefiningOp<tile::RangeOp>()) {
    return t.value_of(t.index(range.getStart()) + t.coordinate(range.getType().getLayout().axes()[0], at));
  }
  auto map = llvm::cast<tile::MapOp>(tile.getDefiningOp());
  if (map.getFunction() == MathFunction::cast && is_float(dtype_of(tile.getType()))) {
    if (const Value wide = widened_in_place(t, map.getInputs()[0], at))
      return convert(t, wide, element_of(tile.getType()));
  }
  const auto inputs =
      llvm::map_to_vector(map.getInputs(), [&](Value input) { return element(t, input, at); });
  const Location user = t.builder.getLoc();
  if (map.getCode()) t.builder.setLoc(map.getLoc());
  const Value result = compute(t, map, inputs);
  t.builder.setLoc(user);
  return result;
}

void fill_array(ThreadCode& t, Value array, Value tile) {
  t.for_each(layout_of(tile.getType()),
             [&](const Registers& at) { t.set(array, position(tile.getType(), at), element(t, tile, at)); });
}

void if_any_in_warp(ThreadCode& t, const Layout& layout, llvm::function_ref<Value(const Registers&)> test,
                    llvm::function_ref<void()> body) {
  const Value any = t.variable("any", t.builder.getI1Type(), {}, t.truth(0));
  t.for_each(layout, [&](const Registers& at) {
    t.set(any, {}, arith::OrIOp::create(t.builder, t.get(any), test(at)));
  });
  const Value all_lanes = t.expression(t.c_type("unsigned"), "0xffffffff");
  t.when(t.integer(t.call("__any_sync", {all_lanes, t.get(any)}, t.builder.getI1Type())), body);
}

Value take_array(ThreadCode& t, Value tile, Operation* user) {
  if (t.arrays.contains(tile) && tile.hasOneUse() && tile.getParentBlock() == user->getBlock())
    return t.arrays[tile];
  const Value array = t.new_array(tile.getType(), isa<tile::MmaOp>(user) ? "acc" : "masked");
  fill_array(t, array, tile);
  return array;
}

bool masks_words(tile::MaskOp mask) {
  const auto fill = number_of(mask.getFill());
  if (!mask->hasOneUse() || element_bytes(mask.getType()) != 2 || fill != 0.0 ||
      std::signbit(fill.value_or(0)))
    return false;
  Operation* user = *mask->user_begin();
  if (user->getBlock() != mask->getBlock()) return false;
  if (!isa<sched::WriteOp>(user)) return isa<tile::MmaOp, sched::PackOp>(user);
  const Layout layout = mask.getType().getLayout();
  return llvm::any_of(layout.axes(), [](const AxisLayout& axis) { return axis.vector() % 2 == 0; });
}

void lower_scalar(ThreadCode& t, Operation* op) {
  if (isa<tile::SizeOp, arith::ConstantOp>(op)) return;
  if (auto map = dyn_cast<tile::MapOp>(op)) return lower(t, map);
  if (!isa<arith::ArithDialect>(op->getDialect()))
    throw InternalError("lower-to-threads cannot lower " + op->getName().getStringRef().str());
  mlir::IRMapping mapping;
  for (const Value operand : op->getOperands()) mapping.map(operand, t.scalar(operand));
  const Value value = t.builder.clone(*op, mapping)->getResult(0);
  const Type type = value.getType();
  t.scalars[op->getResult(0)] =
      op->hasAttr("opaque") ? t.expression(type, opaque_expression(dtype_of(type)), value) : value;
}

void lower(ThreadCode& t, tile::MapOp map) {
  if (!is_tile(map)) {
    const auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) { return t.scalar(input); });
    t.scalars[map] = compute(t, map, inputs);
  } else if (updates_rows(map)) {
    lower_row_update(t, map);
  } else if (!is_lazy(map) && !only_describes_copies(map)) {
    const Value array = t.new_array(map.getType(), stringifyEnum(map.getFunction()) + "_result");
    fill_array(t, array, map);
    t.arrays[map] = array;
  }
}

void lower(ThreadCode& t, tile::MaskOp mask) {
  if (masks_words(mask) || masks_terms(mask)) return;
  const Value array = take_array(t, mask.getValue(), mask);
  t.when(t.index(mask.getInterior()) == 0, [&] {
    t.for_each(mask.getType().getLayout(), [&](const Registers& at) {
      const auto indices = position(mask.getType(), at);
      t.set(array, indices, masked(t, mask, t.get(array, indices), at));
    });
  });
  t.arrays[mask] = array;
}

void lower(ThreadCode& t, tile::ReportOp report) {
  const Layout layout = layout_of(report.getWhen().getType());
  const ValueRange coordinates = report.getValues().drop_back(report.getFatal() ? 0 : 1);
  std::vector<std::string> places;
  for (const Value axis : coordinates) places.push_back(axes_of(axis.getType())[0].str() + "=%d");
  std::string format = c_string(line_of(report.getLoc()) + (report.getFatal() ? ": check failed: " : ": ") +
                                report.getText().str());
  if (!places.empty()) format += fmt::format(" [{}]", fmt::join(places, ", "));
  if (!report.getFatal()) {
    const DType dtype = dtype_of(report.getValues().back().getType());
    format += dtype == fp32 ? " = %g" : dtype == int64 ? " = %lld" : dtype == uint32 ? " = %u" : " = %d";
  }
  t.when(t.is_owner(layout), [&] {
    t.for_each(layout, [&](const Registers& at) {
      t.when(t.integer(element(t, report.getWhen(), at)), [&] {
        SmallVector<Input> inputs{t.expression(t.c_type("const char*"), "\"" + format + "\\n\"")};
        for (const Value value : report.getValues()) inputs.push_back(element(t, value, at));
        t.call("printf", inputs);
        if (report.getFatal()) t.call("__trap");
      });
    });
  });
}

}  // namespace kiln::compiler
