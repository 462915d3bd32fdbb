// Atomic updates of global or shared memory. All are relaxed.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Updates one element, and gives it as it was. `expected` is for `compare_swap`.
Value update_atomically(ThreadCode& t, MathFunction function, Value pointer, Value value,
                        Value expected = {});

/// Whether `add_vector` takes this type.
bool adds_vectors(const ThreadCode& t, DType dtype);
/// Adds each of the first `count` elements of a vector of `length` atomically.
void add_vector(ThreadCode& t, DType dtype, int length, Value pointer, Value packed, const Int& count);

}  // namespace kiln::compiler
