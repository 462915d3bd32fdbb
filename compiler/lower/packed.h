// The elements of a tile, packed into words, into vectors and into the left operand of an MMA.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// The 32 bits of the elements from `at` on along `axis`.
Value word(ThreadCode& t, Value tile, const Registers& at, StringRef axis);
Value vector(ThreadCode& t, Value tile, const Registers& at, const Runs& runs);
/// If `map` rounds an MMA's operand to 16 bits and must be kept, keeps it two elements to a register.
bool lower_in_pairs(ThreadCode& t, tile::MapOp map);
/// Those of one of `parts` equal runs of steps along k.
Value packed_words(ThreadCode& t, Value tile, StringRef m, StringRef k, const Int& part = 0, int parts = 1);
Value left_words(ThreadCode& t, tile::MmaOp mma);

}  // namespace kiln::compiler
