// Elements narrower than a byte, math on pairs of 16-bit floats, and fp8 where no instruction converts it.
#include "compiler/lower/lowering.h"

namespace kiln::compiler {

Value Lowering::extract_field(ArrayRef<Value> inputs) {
  const auto bits = static_cast<int>(constant_of(inputs[2]).value_or(1));
  const int fields = 8 * element_bytes(inputs[0].getType()) / bits;
  return expression(builder.getI32Type(),
                    fmt::format("(int)$0 >> ($1 & {}) * {} & {}", fields - 1, bits, (1 << bits) - 1),
                    {inputs[0], inputs[1]});
}

}  // namespace kiln::compiler
