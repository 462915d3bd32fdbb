// Elementwise math on one element. Narrow floats are kept as their bits, so that no header is needed.
#include <llvm/Support/DJB.h>

#include "compiler/lower/functions.h"
#include "compiler/lower/lowering.h"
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

/// Rounds two floats at once; the first lands in the low half.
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

bool is_narrow(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }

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

}  // namespace

Value Lowering::convert(Value value, Type type) {
  const DType from = dtype_of(value.getType());
  const DType to = dtype_of(type);
  const Type real = builder.getF32Type();
  if (from == to) return value;
  if (to != uint8 && number_of(value) == 0.0 && !std::signbit(*number_of(value))) {
    return arith::ConstantOp::create(builder, builder.getZeroAttr(type));
  }
  const auto emulated = [&](DType dtype) {
    return (dtype == e4m3 || dtype == e5m2) && !chip_.has(Feature::fp8_mma_sync);
  };
  if (emulated(from)) {
    const Type half = builder.getF16Type();
    return convert(expression(half, fmt::format("(fp16){}($0, 0)", emulate_widening(from)), value), type);
  }
  if (emulated(to)) return apply(type, emulate_narrowing(to), convert(value, real));
  if (is_narrow(from)) return convert(apply(real, use(widen(from)), value), type);
  if (is_narrow(to)) {
    const std::string pair = use(narrow(to));
    const Wrapper single =
        one_line(fmt::format("to_{}", name_of(to)), name_of(to), "float x", pair + "(x, 0)");
    return apply(type, use(single), convert(value, real));
  }
  return expression(type, fmt::format("({})$0", c_name(type)), value);
}

Value Lowering::compute(tile::MapOp map, ArrayRef<Value> inputs) {
  const Type type = element_of(map.getType());
  // No compiler fuses this spelling with an addition, whatever its flags.
  if (map.getFunction() == Fn::multiply && !type.isInteger() && may_be_added(map))
    return apply(type, "__fmul_rn", {inputs[0], inputs[1]});
  return compute(map.getFunction(), inputs, type, map.getCode().value_or(""));
}

Value Lowering::compute(Fn function, ArrayRef<Value> inputs, Type type, StringRef code) {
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
      std::string line = line_of(builder.getLoc());
      std::erase_if(line, [](char c) { return llvm::isASCII(c) && !llvm::isPrint(c); });
      const std::string name = fmt::format(
          "inline_cuda_{:08x}", llvm::djbHash(line + body + signature + std::string(c_name(type))));
      Wrapper wrapper = one_line(name, c_name(type), signature, body + "\n");
      // The JIT finds this comment if the text does not compile.
      wrapper.definition.insert(0, fmt::format("// inline_cuda at {}.\n", line));
      return apply(type, use(wrapper), SmallVector<Input>(inputs.begin(), inputs.end()));
    }
    case Fn::broadcast: return inputs[0];
    case Fn::cast: return convert(inputs[0], type);
    case Fn::bitcast: return apply(type, fmt::format("{}<{}>", use(bit_cast), c_name(type)), inputs[0]);
    case Fn::unpack: return extract_field(inputs);
    case Fn::where: return arith::SelectOp::create(builder, inputs[0], inputs[1], inputs[2]);
    case Fn::add: return arithmetic<arith::AddFOp, arith::AddIOp>(builder, inputs);
    case Fn::subtract: return arithmetic<arith::SubFOp, arith::SubIOp>(builder, inputs);
    case Fn::multiply: return arithmetic<arith::MulFOp, arith::MulIOp>(builder, inputs);
    case Fn::less: return compare(builder, inputs, Real::OLT, Integer::slt);
    case Fn::less_equal: return compare(builder, inputs, Real::OLE, Integer::sle);
    case Fn::equal: return compare(builder, inputs, Real::OEQ, Integer::eq);
    case Fn::not_equal: return compare(builder, inputs, Real::UNE, Integer::ne);
    default: break;
  }
  if (!type.isInteger()) return float_function(*this, function, inputs);
  const Value a = inputs.front();
  const Value b = inputs.back();
  switch (function) {
    case Fn::divide: return arith::DivSIOp::create(builder, a, b);
    case Fn::remainder: return arith::RemSIOp::create(builder, a, b);
    case Fn::minimum: return arith::MinSIOp::create(builder, a, b);
    case Fn::maximum: return arith::MaxSIOp::create(builder, a, b);
    case Fn::bit_and: return arith::AndIOp::create(builder, a, b);
    case Fn::bit_or: return arith::OrIOp::create(builder, a, b);
    case Fn::bit_xor: return arith::XOrIOp::create(builder, a, b);
    case Fn::shift_left: return arith::ShLIOp::create(builder, a, b);
    case Fn::shift_right: return arith::ShRSIOp::create(builder, a, b);
    case Fn::negate: return expression(type, "-$0", a);
    case Fn::abs: return apply(type, type.isInteger(64) ? "llabs" : "abs", a);
    default: throw InternalError("no integer form of " + stringifyEnum(function).str());
  }
}

Value Lowering::word(Value tile, const Registers& at, StringRef axis) {
  const Type bits = builder.getI32Type();
  const DType dtype = dtype_of(tile.getType());
  const int count = 4 / size_of(dtype);
  const auto next = [&](Value of, int i) { return element(of, shifted(at, axis, i)); };
  if (count == 1) return dtype == int32 ? next(tile, 0) : apply(bits, "__float_as_int", next(tile, 0));

  if (const Value packed = packed_word(tile, at, axis)) return packed;
  auto rounding = tile.getDefiningOp<tile::MapOp>();
  if (rounding && rounding.getFunction() == Fn::cast && is_narrow(dtype) && !arrays_.contains(tile) &&
      (count == 2 || chip_.has(Feature::fp8_mma_sync))) {
    const auto wide = [&](int i) { return convert(next(rounding.getInputs()[0], i), builder.getF32Type()); };
    const auto pair = [&](int i) { return apply(bits, use(narrow(dtype)), {wide(i), wide(i + 1)}); };
    return count == 2 ? pair(0) : apply(bits, "(int)__byte_perm", {pair(0), pair(2), 0x5410});
  }
  if (count == 2) {
    const Wrapper pack =
        one_line("pack", "int", "unsigned short a, unsigned short b", "a | (unsigned)b << 16");
    return apply(bits, use(pack), {next(tile, 0), next(tile, 1)});
  }
  const Wrapper pack =
      one_line("pack", "int", "unsigned char a, unsigned char b, unsigned char c, unsigned char d",
               "a | b << 8 | c << 16 | (unsigned)d << 24");
  return apply(bits, use(pack), {next(tile, 0), next(tile, 1), next(tile, 2), next(tile, 3)});
}

}  // namespace kiln::compiler
