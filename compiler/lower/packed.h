// The elements of a tile, packed into words, into vectors and into the left operand of an MMA.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// The 32 bits of the elements from `at` on along `axis`.
Value word(ThreadCode& t, Value tile, const Registers& at, StringRef axis);
Value vector(ThreadCode& t, Value tile, const Registers& at, const Runs& runs);
/// Those of one of `parts` equal runs of steps along k.
Value packed_words(ThreadCode& t, Value tile, StringRef m, StringRef k, const Int& part = 0, int parts = 1);
Value left_words(ThreadCode& t, tile::MmaOp mma);

}  // namespace kiln::compiler
