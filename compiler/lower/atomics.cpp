#include "compiler/lower/atomics.h"

#include "compiler/lower/instruction_text.h"
#include "compiler/lower/math.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

/// For what no instruction does. `step` makes %0 from the element %1 and the operand %2.
Wrapper by_swapping(const std::string& name, DType dtype, const std::string& step) {
  const bool narrow = is_narrow(dtype);
  return {name,
          fmt::format(R"(// Swaps the result in, unless another thread came between or nothing would change.
__device__ __forceinline__ {1} {0}({1}* to, {1} x) {{
  {2} old, next;
  asm volatile("ld.relaxed.gpu.b{3} %0, [%1];" : "={4}"(old) : "l"(to) : "memory");
  while (true) {{
    asm("{5}" : "={4}"(next) : "{4}"(old), "{4}"({6}));
    const {2} seen = next == old ? old : atomicCAS(({2}*)to, old, next);
    if (seen == old) return {7};
    old = seen;
  }}
}})",
                      name, narrow ? name_of(dtype) : "float", narrow ? name_of(dtype) : "unsigned",
                      narrow ? 16 : 32, narrow ? 'h' : 'r', step, narrow ? "x" : "__float_as_uint(x)",
                      narrow ? "old" : "__uint_as_float(old)")};
}

/// For a sum of 16-bit floats, or an extreme of any.
Wrapper float_update(const ThreadCode& t, Fn function, DType dtype) {
  const std::string_view verb = function == Fn::add ? "add" : function == Fn::maximum ? "max" : "min";
  const std::string name = fmt::format("atomic_{}_{}", verb, ptx_type(dtype));
  if (function != Fn::add)
    return by_swapping(name, dtype, fmt::format("{}.NaN.{} %0, %1, %2;", verb, ptx_type(dtype)));
  // The instruction for bf16 came with TMA.
  if (dtype == bf16 && !t.chip.has(Feature::tma))
    return by_swapping(name, dtype, "{ .reg .b16 one; mov.b16 one, 0x3f80; fma.rn.bf16 %0, %1, one, %2; }");
  return {name, fmt::format(R"(__device__ __forceinline__ {1} {0}({1}* to, {1} x) {{
  asm volatile("atom.add.noftz.{2} %0, [%1], %0;" : "+h"(x) : "l"(to) : "memory");
  return x;
}})",
                            name, name_of(dtype), ptx_type(dtype))};
}

std::string_view builtin_for(Fn function) {
  switch (function) {
    case Fn::maximum: return "atomicMax";
    case Fn::minimum: return "atomicMin";
    case Fn::exchange: return "atomicExch";
    case Fn::compare_swap: return "atomicCAS";
    default: return "atomicAdd";
  }
}

}  // namespace

Value update_atomically(ThreadCode& t, Fn function, Value pointer, Value value, Value expected) {
  const Type type = value.getType();
  const DType dtype = dtype_of(type);
  const bool compares = function == Fn::maximum || function == Fn::minimum;
  if (is_narrow(dtype) || (is_float(dtype) && compares))
    return t.call(t.use(float_update(t, function, dtype)), {pointer, value}, type);
  const std::string builtin(builtin_for(function));
  if (is_float(dtype) && expected) {
    return t.call(
        t.use(one_line("compare_swap", "float", "float* to, float expected, float x",
                       "__int_as_float(atomicCAS((int*)to, __float_as_int(expected), __float_as_int(x)))")),
        {pointer, expected, value}, type);
  }
  // CUDA has most forms of 64 bits only without a sign.
  if (dtype == int64 && !compares)
    pointer = t.expression(t.c_type("unsigned long long*"), "(unsigned long long*)$0", pointer);
  return t.call(builtin, expected ? Inputs{pointer, expected, value} : Inputs{pointer, value}, type);
}

bool adds_vectors(const ThreadCode& t, DType dtype) { return is_float(dtype) && t.chip.has(Feature::tma); }

void add_vector(ThreadCode& t, DType dtype, int length, Value pointer, Value packed, const Int& count) {
  const bool narrow = is_narrow(dtype);
  const int words = length * size_of(dtype) / 4;
  const auto operand = [](int i) { return fmt::format("%{}", i + 1); };
  const auto input = [&](int i) {
    return narrow ? fmt::format(R"("r"(v.word[{}]))", i) : fmt::format(R"("f"(v.at({})))", i);
  };
  const std::string name = narrow ? fmt::format("add_{}_vector", name_of(dtype)) : "add_vector";
  const std::string values = listed(words, operand, words, "");
  const Wrapper wrapper{
      name,
      fmt::format(R"(// Adds each element atomically. Only the first `count` exist.
__device__ __forceinline__ void {0}({1}* to, Vector<{1}, {2}> v, int count) {{
  if (count >= {2}) {{
    asm volatile("red.global.add{3}{4}.{5}{6} [%0], {7};" ::"l"(to), {8} : "memory");
    return;
  }}
#pragma unroll
  for (int i = 0; i < {2} - 1; ++i)
    if (i < count) {9}(to + i, v.at(i));
}})",
                  name, narrow ? name_of(dtype) : "float", length, narrow ? ".noftz" : "",
                  words > 1 ? fmt::format(".v{}", words) : "", ptx_type(dtype), narrow ? "x2" : "",
                  words > 1 ? "{" + values + "}" : values, listed(words, input, words, ""),
                  narrow ? t.use(float_update(t, Fn::add, dtype)) : "atomicAdd"),
      Feature::tma};
  t.call(wrapper, {pointer, packed, count});
}

}  // namespace kiln::compiler
