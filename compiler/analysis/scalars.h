// What is known about scalars at compile time.
#pragma once

#include "compiler/dialect/queries.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// How the host computes `value`, if it depends on nothing but sizes and integer arguments.
std::optional<Formula> formula_of(Value value);

/// `value` or something no smaller that the host can compute; null if there is none.
Value bound_on_host(Value value);

inline Formula formula(Formula::Op op, std::int64_t value = 0, int dimension = 0) {
  return {{{op, value, dimension}}};
}
inline Formula formula(std::int64_t number) { return formula(Formula::Op::constant, number); }
Formula formula(Formula::Op op, Formula left, const Formula& right);

/// A power of two, up to 1024, that divides `value`. Before tile sizes are known, they count as 16.
int known_divisor(Value value);

bool known_not_negative(Value value);

/// CUDA for the int32 or int64 `$0`, of which NVRTC then knows nothing.
inline StringRef opaque_expression(DType dtype) {
  return dtype == int64 ? R"([](long long x) { asm("" : "+l"(x)); return x; }($0))"
                        : R"([](int x) { asm("" : "+r"(x)); return x; }($0))";
}

/// Whether `test` holds for `value` or for anything that it is computed from, loop bounds included.
bool depends_on(Value value, llvm::function_ref<bool(Value)> test);
/// The same for the bounds and conditions of the loops and branches around `op`.
bool controlled_by(Operation* op, llvm::function_ref<bool(Value)> test);

/// Whether `value` exists only in the threads that compute: it comes from a reduction, an MMA, a tile carried
/// by a loop, or a tensor that the kernel writes.
bool is_computed(Value value);

}  // namespace kiln::compiler
