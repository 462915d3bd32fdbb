#include "compiler/analysis/fields.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

std::optional<FieldCast> field_of(Value value) {
  if (const auto small = small_integer(value))
    return FieldCast{small->container(), small->position(), small->width(), small->flip, small->offset};
  if (auto widened = map_of(value, Fn::cast); widened && dtype_of(value.getType()) == int32)
    value = widened.getInputs()[0];
  const DType dtype = dtype_of(value.getType());
  if (dtype == uint8) return FieldCast{.container = value};
  if (dtype == int8) return FieldCast{.container = value, .flip = 128, .offset = -128};
  return std::nullopt;
}

}  // namespace

int SmallInteger::width() const { return static_cast<int>(constant_of(unpack->getOperand(2)).value_or(1)); }

std::optional<SmallInteger> small_integer(Value value) {
  if (auto unpack = map_of(value, Fn::unpack); unpack && is_tile(value)) return SmallInteger{unpack};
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
  if (map.getFunction() != Fn::bit_xor || inner->offset != 0 || constant >> inner->width() != 0)
    return std::nullopt;
  inner->flip ^= constant;
  return inner;
}

std::optional<SmallInteger> e2m1_field(Value value) {
  // These are the steps that `unpack` traces.
  const auto operand = [](Value of, Fn function, double number) {
    auto map = of ? map_of(of, function) : tile::MapOp();
    return map && number_of(map.getInputs()[1]) == number ? map.getInputs()[0] : Value();
  };
  const Value tiny = operand(value, Fn::multiply, 0x1p126);
  auto bits = tiny ? map_of(tiny, Fn::bitcast) : tile::MapOp();
  auto both = bits ? map_of(bits.getInputs()[0], Fn::bit_or) : tile::MapOp();
  if (!both) return std::nullopt;
  const Value field = operand(operand(both.getInputs()[0], Fn::shift_left, 22), Fn::bit_and, 7);
  if (!field || field != operand(operand(both.getInputs()[1], Fn::multiply, INT32_MIN), Fn::shift_right, 3) ||
      !map_of(field, Fn::unpack))
    return std::nullopt;
  const auto small = small_integer(field);
  return small && small->width() == 4 ? small : std::nullopt;
}

std::optional<FieldCast> field_cast(Value integer) {
  if (const auto field = field_of(integer)) return field;
  auto difference = map_of(integer, Fn::subtract);
  if (!difference || dtype_of(integer.getType()) != int32 || !field_of(difference.getInputs()[1]))
    return std::nullopt;
  auto field = field_of(difference.getInputs()[0]);
  if (field) field->zero = difference.getInputs()[1];
  return field;
}

}  // namespace kiln::compiler
