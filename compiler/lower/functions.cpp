// The functions of fp32 values, in their accurate and their fast forms.
#include "compiler/lower/math.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

/// A function that is one PTX instruction.
Wrapper instruction(const std::string& name, std::string_view ptx, bool binary = false) {
  return {name, fmt::format(R"(__device__ __forceinline__ float {}(float x{}) {{
  asm("{} %0, %0{};" : "+f"(x){});
  return x;
}})",
                            name, binary ? ", float y" : "", ptx, binary ? ", %1" : "",
                            binary ? R"( : "f"(y))" : "")};
}

const Wrapper fast_exp2 = instruction("fast_exp2", "ex2.approx.ftz.f32");
const Wrapper fast_reciprocal = instruction("fast_reciprocal", "rcp.approx.ftz.f32");

const Wrapper fast_exp{"fast_exp",
                       R"(// The square keeps the subnormal results that the instruction would flush.
__device__ __forceinline__ float fast_exp(float x) {
  const float root = fast_exp2(x * 0.7213475204f);
  return __fmul_rn(root, root);
})"};

const Wrapper fast_sigmoid{"fast_sigmoid",
                           R"(// Scaled by 2^-24, so that the sum stays finite where the result is subnormal.
__device__ __forceinline__ float fast_sigmoid(float x) {
  return __fmul_rn(fast_reciprocal(fast_exp2(fmaf(x, -1.442695041f, -24.0f)) + 0x1p-24f), 0x1p-24f);
})"};

const Wrapper sigmoid{"sigmoid", R"(__device__ __forceinline__ float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  const float sum = __fadd_rn(1.0f, small);
  const float rough = fast_reciprocal(sum);
  return __fmul_rn(fmaf(fmaf(-sum, rough, 1.0f), rough, rough), x < 0 ? small : 1.0f);
})"};

const Wrapper reduce_angle{
    "reduce_angle",
    R"(// To [-pi, pi], where the hardware's sine is accurate; 2 pi is subtracted in two parts.
__device__ __forceinline__ float reduce_angle(float x) {
  const float turns = rintf(x * 0.15915494f);
  return fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, x));
})"};

// CUDA's `sinf` keeps a table in local memory, and a stack frame counts as a failed schedule.
const Wrapper sine{"sine", R"(// The sine of x plus that many quarter turns.
__device__ __forceinline__ float sine(float x, int quarters) {
  const float turns = rintf(x * 0.63661977f);
  float rest = fmaf(turns, 1.7151245e-15f, fmaf(turns, 4.3711388e-8f, fmaf(turns, -1.5707964f, x)));
  int quadrant = (int)turns;
  if (fabsf(x) > 1e5f) {
    // The mantissa times those 96 bits of 2 / pi that decide the product modulo 4.
    using u64 = unsigned long long;
    const int first = (__float_as_int(x) >> 23 & 0xff) - 120;
    const u64 mantissa = (__float_as_int(x) & 0x7fffff) | 0x800000;
    const u64 a = first < 64 ? 0xa2f9836eULL : first < 128 ? 0x4e441529fc2757d1ULL : 0xf534ddc0db629599ULL;
    const u64 b = first < 64 ? 0x4e441529fc2757d1ULL : first < 128 ? 0xf534ddc0db629599ULL : 0x3c439041fe5163abULL;
    const u64 c = first < 64 ? 0xf534ddc0db629599ULL : 0x3c439041fe5163abULL;
    const int shift = first % 64;
    const u64 low = (b << shift | c >> 1 >> (63 - shift)) >> 32;
    const u64 fixed = mantissa * (a << shift | b >> 1 >> (63 - shift)) + (mantissa * low >> 32);
    const u64 angle = x < 0 ? 0 - fixed : fixed;
    quadrant = (int)((angle + (1ULL << 61)) >> 62);
    rest = isinf(x) ? x - x : (float)((double)(long long)(angle << 2) * 0x1.921fb54442d18p-64);
  }
  quadrant = (quadrant & 3) + quarters;
  const float square = rest * rest;
  const float odd = fmaf(fmaf(fmaf(1.0f / 362880, square, -1.0f / 5040), square, 1.0f / 120), square, -1.0f / 6);
  const float even = fmaf(fmaf(fmaf(-1.0f / 3628800, square, 1.0f / 40320), square, -1.0f / 720), square, 1.0f / 24);
  const float y = quadrant & 1 ? fmaf(fmaf(even, square, -0.5f), square, 1.0f) : fmaf(odd * square, rest, rest);
  return quarters == 0 && x == 0 ? x : quadrant & 2 ? -y : y;
})"};

}  // namespace

Value float_function(Code& code, Fn function, ArrayRef<Value> inputs) {
  const Type real = code.builder.getF32Type();
  const auto of = [&](StringRef name) {
    return code.apply(real, name, SmallVector<Input>(inputs.begin(), inputs.end()));
  };
  /// The last wrapper is called, and it calls the others.
  const auto by = [&](std::initializer_list<Wrapper> wrappers) {
    std::string name;
    for (const Wrapper& wrapper : wrappers) name = code.use(wrapper);
    return of(name);
  };
  switch (function) {
    case Fn::multiply_add: return of("fmaf");
    case Fn::divide: return arith::DivFOp::create(code.builder, inputs[0], inputs[1]);
    case Fn::minimum: return by({instruction("min_or_nan", "min.NaN.f32", true)});
    case Fn::maximum: return by({instruction("max_or_nan", "max.NaN.f32", true)});
    case Fn::negate: return arith::NegFOp::create(code.builder, inputs[0]);
    case Fn::abs: return of("fabsf");
    case Fn::floor: return of("floorf");
    case Fn::exp: return of("expf");
    case Fn::exp2: return of("exp2f");
    case Fn::log: return of("logf");
    case Fn::log2: return of("log2f");
    case Fn::sqrt: return of("sqrtf");
    case Fn::rsqrt: return of("rsqrtf");
    case Fn::sin: return code.apply(real, code.use(sine), {inputs[0], 0});
    case Fn::cos: return code.apply(real, code.use(sine), {inputs[0], 1});
    case Fn::tanh: return of("tanhf");
    case Fn::erf: return of("erff");
    case Fn::sigmoid: return by({fast_reciprocal, sigmoid});
    case Fn::fast_divide: return by({instruction("fast_divide", "div.full.f32", true)});
    case Fn::fast_sqrt: return by({instruction("fast_sqrt", "sqrt.approx.f32")});
    case Fn::fast_exp: return by({fast_exp2, fast_exp});
    case Fn::fast_exp2: return by({fast_exp2});
    case Fn::fast_sigmoid: return by({fast_exp2, fast_reciprocal, fast_sigmoid});
    case Fn::fast_tanh: return by({instruction("fast_tanh", "tanh.approx.f32")});
    case Fn::fast_sin:
      return by({reduce_angle, one_line("fast_sin", "float", "float x", "__sinf(reduce_angle(x))")});
    case Fn::fast_cos:
      return by({reduce_angle, one_line("fast_cos", "float", "float x", "__cosf(reduce_angle(x))")});
    default: throw InternalError("no float form of " + stringifyEnum(function).str());
  }
}

}  // namespace kiln::compiler
