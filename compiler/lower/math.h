// Elementwise math on one element. Narrow floats are kept as their bits, so that no header is needed.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

inline bool is_narrow(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }
/// Rounds two floats at once; the first lands in the low half.
Wrapper narrow(DType to);
/// On both halves of a word.
Wrapper fused_multiply_add(DType dtype);
Value float_function(Code& code, MathFunction function, ArrayRef<Value> inputs);
Value convert(ThreadCode& t, Value value, Type type);
Value compute(ThreadCode& t, tile::MapOp map, ArrayRef<Value> inputs);
Value compute(ThreadCode& t, MathFunction function, ArrayRef<Value> inputs, Type type, StringRef code = {});
/// `(x & mask) ^ flip`
Wrapper mask_and_flip();
Value extract_field(ThreadCode& t, ArrayRef<Value> inputs);
/// The names of functions: from two fp8 to two fp16, and from an fp32 to an fp8.
std::string emulate_widening(ThreadCode& t, DType from);
std::string emulate_narrowing(ThreadCode& t, DType to);

}  // namespace kiln::compiler
