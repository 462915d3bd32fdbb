#pragma once

#include "runtime/sim/decoder.h"

namespace kiln::sim {

/// How an atomic, a bulk reduction or `redux` combines a value with the one that is there.
struct Reduction {
  enum Kind : std::uint8_t {
    add,
    min,
    max,
    bit_and,
    bit_or,
    bit_xor,
    increment,
    decrement,
    exchange,
    compare_swap
  };

  /// Takes the operation and the type. Where the instruction names no type, `implied` stands in.
  explicit Reduction(Decoder& decoder, std::optional<Type> implied = std::nullopt);

  [[nodiscard]] u64 apply(u64 old, u64 value, u64 replacement = 0) const;

  Kind kind = add;
  Type type;
  bool flush = false;  ///< `atom.add.f32` flushes subnormal values in global memory.
};

}  // namespace kiln::sim
