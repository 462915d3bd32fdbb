// Elements that share an integer.
#include <fmt/format.h>

#include "compiler/trace/tracer.h"

namespace kiln {

Tile unpack(const Operand& packed, const Operand& position, Field field) {
  using compiler::Traced;
  compiler::Tracer& tracer = compiler::Tracer::at(packed.here());
  const Traced container = tracer.read(packed);
  const Traced index = tracer.read(position);
  const DType dtype = compiler::dtype_of(container.value.getType());
  if (dtype != uint8 && dtype != int8 && dtype != int32) {
    tracer.refuse("unpack: elements are packed into uint8, int8 or int32, but " +
                  tracer.describe(container, "the first operand"));
  }
  if (compiler::dtype_of(index.value.getType()) != int32)
    tracer.refuse("unpack: the position must be an int32, but " + tracer.describe(index, "it"));
  const Traced width = tracer.read(Operand(field == Field::uint2 ? 2 : 4));
  const Tile bits = tracer.make(tracer.map(compiler::MathFunction::unpack, {container, index, width}, int32));

  const auto line = [&](const Tile& tile) { return Operand(tile, packed.here()); };
  if (field == Field::int4) return line(line(bits) ^ 8) - 8;
  if (field != Field::e2m1) return bits;
  // At the bottom of an fp32's exponent, its subnormal is a subnormal too, so one factor suits all.
  const Tile placed = line(line(line(bits) & 7) << 22) | line(line(line(bits) >> 3) * INT32_MIN);
  return line(bitcast(line(placed), fp32)) * 0x1p126;
}

}  // namespace kiln
