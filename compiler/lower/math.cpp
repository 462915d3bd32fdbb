#include "compiler/lower/math.h"

#include <llvm/Support/DJB.h>

#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

const Wrapper bit_cast{"bit_cast", R"(template <class To, class From>
__device__ __forceinline__ To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
})"};

Wrapper widen(DType from) {
  const std::string name = fmt::format("from_{}", name_of(from));
  if (from == bf16) return one_line(name, "float", "bf16 x", "__uint_as_float((unsigned)x << 16)");
  const std::string ptx =
      from == fp16 ? "cvt.f32.f16 %0, %1;"
                   : fmt::format(
                         "{{ .reg .b32 p; .reg .b16 l, h; cvt.rn.f16x2.{}x2 p, %1; mov.b32 {{l, h}}, p; "
                         "cvt.f32.f16 %0, l; }}",
                         name_of(from));
  return {name,
          fmt::format(R"(__device__ __forceinline__ float {}({} x) {{
  float y;
  asm("{}" : "=f"(y) : "h"((unsigned short)x));
  return y;
}})",
                      name, name_of(from), ptx),
          from == fp16 ? std::nullopt : std::optional(Feature::fp8_mma_sync)};
}

bool may_be_added(Value product) {
  return llvm::any_of(product.getUsers(), [](Operation* user) {
    auto map = dyn_cast<tile::MapOp>(user);
    if (!map) return !isa<tile::StoreOp>(user);
    return map.getFunction() != Fn::multiply && !is_narrow(dtype_of(map.getType()));
  });
}

template <class FloatOp, class IntegerOp>
Value arithmetic(Builder& builder, ArrayRef<Value> inputs) {
  if (inputs[0].getType().isInteger()) return IntegerOp::create(builder, inputs[0], inputs[1]);
  return FloatOp::create(builder, inputs[0], inputs[1]);
}

Value compare(Builder& builder, ArrayRef<Value> inputs, arith::CmpFPredicate real,
              arith::CmpIPredicate integer) {
  if (inputs[0].getType().isInteger()) return arith::CmpIOp::create(builder, integer, inputs[0], inputs[1]);
  return arith::CmpFOp::create(builder, real, inputs[0], inputs[1]);
}

const Wrapper philox{
    "philox",
    R"(// Word i % 4 of Philox4x32-10 at the counter (i / 4, b, c, d). Neighbours along i share all but the last line.
__device__ __forceinline__ unsigned philox(unsigned key0, unsigned key1, unsigned i, unsigned b, unsigned c, unsigned d) {
  unsigned a = i / 4;
#pragma unroll
  for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9, key1 += 0xbb67ae85) {
    const unsigned long long left = 0xd2511f53ULL * a, right = 0xcd9e8d57ULL * c;
    a = (unsigned)(right >> 32) ^ b ^ key0, b = (unsigned)right;
    c = (unsigned)(left >> 32) ^ d ^ key1, d = (unsigned)left;
  }
  return i & 2 ? (i & 1 ? d : c) : (i & 1 ? b : a);
})"};

/// `arith` has no type for a uint32.
Value of_unsigned(ThreadCode& t, Fn function, ArrayRef<Value> inputs, Type type) {
  static const std::map<Fn, StringRef> spellings{{Fn::add, "$0 + $1"},
                                                 {Fn::subtract, "$0 - $1"},
                                                 {Fn::multiply, "$0 * $1"},
                                                 {Fn::divide, "$0 / $1"},
                                                 {Fn::remainder, "$0 % $1"},
                                                 {Fn::minimum, "min($0, $1)"},
                                                 {Fn::maximum, "max($0, $1)"},
                                                 {Fn::bit_and, "$0 & $1"},
                                                 {Fn::bit_or, "$0 | $1"},
                                                 {Fn::bit_xor, "$0 ^ $1"},
                                                 {Fn::shift_left, "$0 << $1"},
                                                 {Fn::shift_right, "$0 >> $1"},
                                                 {Fn::less, "$0 < $1"},
                                                 {Fn::less_equal, "$0 <= $1"},
                                                 {Fn::equal, "$0 == $1"},
                                                 {Fn::not_equal, "$0 != $1"},
                                                 {Fn::negate, "-$0"},
                                                 {Fn::abs, "$0"},
                                                 {Fn::multiply_high, "__umulhi($0, $1)"}};
  const SmallVector<Input> words(inputs.begin(), inputs.end());
  return function == Fn::random ? t.apply(type, t.use(philox), words)
                                : t.expression(type, spellings.at(function), words);
}

}  // namespace

Wrapper fused_multiply_add(DType dtype) {
  const std::string name = fmt::format("fma_{}x2", name_of(dtype));
  return {name, fmt::format(R"(__device__ __forceinline__ int {}(int a, int b, int c) {{
  asm("fma.rn.{}x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}})",
                            name, dtype == bf16 ? "bf16" : "f16")};
}

Wrapper mask_and_flip() {
  return {"mask_and_flip", R"(// (x & mask) ^ flip, which the compiler would leave as two instructions.
__device__ __forceinline__ int mask_and_flip(int x, int mask, int flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flip));
  return x;
})"};
}

Wrapper narrow(DType to) {
  const std::string name = fmt::format("to_{}x2", name_of(to));
  const bool fp8 = size_of(to) == 1;
  const std::string type = fp8 ? fmt::format("satfinite.{}", name_of(to)) : to == bf16 ? "bf16" : "f16";
  return {name,
          fmt::format(R"(__device__ __forceinline__ int {}(float low, float high) {{
  {} pair;
  asm("cvt.rn.{}x2.f32 %0, %2, %1;" : "={}"(pair) : "f"(low), "f"(high));
  return pair;
}})",
                      name, fp8 ? "unsigned short" : "int", type, fp8 ? 'h' : 'r'),
          fp8 ? std::optional(Feature::fp8_mma_sync) : std::nullopt};
}

Value convert(ThreadCode& t, Value value, Type type) {
  const DType from = dtype_of(value.getType());
  const DType to = dtype_of(type);
  const Type real = t.builder.getF32Type();
  if (from == to) return value;
  if (!type.isUnsignedInteger() && number_of(value) == 0.0 && !std::signbit(*number_of(value))) {
    return arith::ConstantOp::create(t.builder, t.builder.getZeroAttr(type));
  }
  const auto emulated = [&](DType dtype) {
    return (dtype == e4m3 || dtype == e5m2) && !t.chip.has(Feature::fp8_mma_sync);
  };
  if (emulated(from)) {
    const Type half = t.builder.getF16Type();
    return convert(t, t.expression(half, fmt::format("(fp16){}($0, 0)", emulate_widening(t, from)), value),
                   type);
  }
  if (emulated(to)) return t.apply(type, emulate_narrowing(t, to), convert(t, value, real));
  if (is_narrow(from)) return convert(t, t.apply(real, t.use(widen(from)), value), type);
  if (is_narrow(to)) {
    const std::string pair = t.use(narrow(to));
    const Wrapper single =
        one_line(fmt::format("to_{}", name_of(to)), name_of(to), "float x", pair + "(x, 0)");
    return t.apply(type, t.use(single), convert(t, value, real));
  }
  return t.expression(type, fmt::format("({})$0", c_name(type)), value);
}

Value compute(ThreadCode& t, tile::MapOp map, ArrayRef<Value> inputs) {
  const Type type = element_of(map.getType());
  // No compiler fuses this spelling with an addition, whatever its flags.
  if (map.getFunction() == Fn::multiply && !type.isInteger() && may_be_added(map))
    return t.apply(type, "__fmul_rn", {inputs[0], inputs[1]});
  return compute(t, map.getFunction(), inputs, type, map.getCode().value_or(""));
}

Value compute(ThreadCode& t, Fn function, ArrayRef<Value> inputs, Type type, StringRef code) {
  using Real = arith::CmpFPredicate;
  using Integer = arith::CmpIPredicate;
  switch (function) {
    case Fn::cuda: {
      // As a function of its own, the user's text sees none of the kernel's names and can end no statement.
      std::string body = code.str();
      std::vector<std::string> parameters;
      for (const auto& [i, input] : llvm::enumerate(inputs))
        parameters.push_back(fmt::format("{} x{}", c_name(input.getType()), i));
      std::ranges::replace(body, '$', 'x');
      const std::string signature = fmt::format("{}", fmt::join(parameters, ", "));
      std::string line = line_of(t.builder.getLoc());
      std::erase_if(line, [](char c) { return llvm::isASCII(c) && !llvm::isPrint(c); });
      const std::string name = fmt::format(
          "inline_cuda_{:08x}", llvm::djbHash(line + body + signature + std::string(c_name(type))));
      Wrapper wrapper = one_line(name, c_name(type), signature, body + "\n");
      // The JIT finds this comment if the text does not compile.
      wrapper.definition.insert(0, fmt::format("// inline_cuda at {}.\n", line));
      return t.apply(type, t.use(wrapper), SmallVector<Input>(inputs.begin(), inputs.end()));
    }
    case Fn::broadcast: return inputs[0];
    case Fn::cast: return convert(t, inputs[0], type);
    case Fn::bitcast: return t.apply(type, t.use(bit_cast, c_name(type)), inputs[0]);
    case Fn::unpack: return extract_field(t, inputs);
    case Fn::where: return arith::SelectOp::create(t.builder, inputs[0], inputs[1], inputs[2]);
    default: break;
  }
  if (dtype_of(inputs[0].getType()) == uint32) return of_unsigned(t, function, inputs, type);
  switch (function) {
    case Fn::add: return arithmetic<arith::AddFOp, arith::AddIOp>(t.builder, inputs);
    case Fn::subtract: return arithmetic<arith::SubFOp, arith::SubIOp>(t.builder, inputs);
    case Fn::multiply: return arithmetic<arith::MulFOp, arith::MulIOp>(t.builder, inputs);
    case Fn::less: return compare(t.builder, inputs, Real::OLT, Integer::slt);
    case Fn::less_equal: return compare(t.builder, inputs, Real::OLE, Integer::sle);
    case Fn::equal: return compare(t.builder, inputs, Real::OEQ, Integer::eq);
    case Fn::not_equal: return compare(t.builder, inputs, Real::UNE, Integer::ne);
    default: break;
  }
  if (!type.isInteger()) return float_function(t, function, inputs);
  const Value a = inputs.front();
  const Value b = inputs.back();
  switch (function) {
    case Fn::divide: return arith::DivSIOp::create(t.builder, a, b);
    case Fn::remainder: return arith::RemSIOp::create(t.builder, a, b);
    case Fn::minimum: return arith::MinSIOp::create(t.builder, a, b);
    case Fn::maximum: return arith::MaxSIOp::create(t.builder, a, b);
    case Fn::bit_and: return arith::AndIOp::create(t.builder, a, b);
    case Fn::bit_or: return arith::OrIOp::create(t.builder, a, b);
    case Fn::bit_xor: return arith::XOrIOp::create(t.builder, a, b);
    case Fn::shift_left: return arith::ShLIOp::create(t.builder, a, b);
    case Fn::shift_right: return arith::ShRSIOp::create(t.builder, a, b);
    case Fn::multiply_high: return t.apply(type, type.isInteger(64) ? "__mul64hi" : "__mulhi", {a, b});
    case Fn::negate: return t.expression(type, "-$0", a);
    case Fn::abs: return t.apply(type, type.isInteger(64) ? "llabs" : "abs", a);
    default: throw InternalError("no integer form of " + stringifyEnum(function).str());
  }
}

Value extract_field(ThreadCode& t, ArrayRef<Value> inputs) {
  const auto bits = static_cast<int>(constant_of(inputs[2]).value_or(1));
  const int fields = 8 * element_bytes(inputs[0].getType()) / bits;
  return t.expression(t.i32(),
                      fmt::format("((int)$0 >> ($1 & {}) * {} & {})", fields - 1, bits, (1 << bits) - 1),
                      {inputs[0], inputs[1]});
}

std::string emulate_widening(ThreadCode& t, DType from) {
  if (from == e5m2) {
    return t.use({"widen_e5m2", R"(// Two bytes of a word, from byte `first` on, as two fp16.
__device__ __forceinline__ int widen_e5m2(int word, int first) { return __byte_perm(word, 0, 0x1404 + first * 0x1010); })"});
  }
  return t.use({"widen_e4m3", fmt::format(R"(// Two bytes of a word, from byte `first` on, as two fp16.
__device__ __forceinline__ int widen_e4m3(int word, int first) {{
  const unsigned high = __byte_perm(word, 0, 0x1404 + first * 0x1010);
  const unsigned magnitude = high >> 1 & 0x3f803f80;
  const unsigned nan = (magnitude + 0x00800080) & 0x40004000;
  // Times 256, for the difference of the exponents' biases.
  return {}(magnitude | nan | (high & 0x80008000), 0x5c005c00, 0x80008000);
}})",
                                          t.use(fused_multiply_add(fp16)))});
}

std::string emulate_narrowing(ThreadCode& t, DType to) {
  const int mantissa = to == e4m3 ? 3 : 2;
  const std::string name = fmt::format("to_{}", name_of(to));
  return t.use({name, fmt::format(R"(__device__ __forceinline__ {1} {0}(float x) {{
  const float magnitude = fminf(fabsf(x), {2}.0f);
  const int exponent = max(__float_as_int(magnitude) >> 23, {3});
  // Adding a power of two whose last place is the result's rounds to nearest even.
  const int places = __float_as_int(magnitude + __int_as_float((exponent + {4}) << 23)) & 0xff;
  return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | (((exponent - {3}) << {5}) + places);
}})",
                                  name, name_of(to), to == e4m3 ? 448 : 57344, to == e4m3 ? 121 : 113,
                                  23 - mantissa, mantissa)});
}

}  // namespace kiln::compiler
