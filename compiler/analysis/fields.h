// Integers of a few bits that are unpacked from wider ones, as quantized weights are.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// `(unpack ^ flip) + offset`
struct SmallInteger {
  tile::MapOp unpack;
  int flip = 0;
  int offset = 0;

  [[nodiscard]] int width() const;
  [[nodiscard]] Value container() const { return unpack->getOperand(0); }
  [[nodiscard]] Value position() const { return unpack->getOperand(1); }
};

std::optional<SmallInteger> small_integer(Value value);

/// The field of four bits that `value` is made of, if it is that as an e2m1.
std::optional<SmallInteger> e2m1_field(Value value);

/// `(field ^ flip) + offset - zero`, which can become a float with no conversion.
struct FieldCast {
  Value container;
  Value position;  ///< Null if the field is a whole byte.
  int width = 8;
  int flip = 0;
  int offset = 0;
  Value zero;  ///< Null, or an integer of a byte at most.
};

std::optional<FieldCast> field_cast(Value integer);

}  // namespace kiln::compiler
