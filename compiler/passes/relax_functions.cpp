// A result that is only rounded to 16 bits or fewer and stored cannot show the last places of an fp32, so it
// takes its function's fast form:
//
//   %q = tile.map divide(%a, %b)         %q = tile.map fast_divide(%a, %b)
//   tile.store cast(%q) : bf16           tile.store cast(%q) : bf16
//
// An exponential or a sigmoid may also be multiplied, divided or rounded on the way, as in a softmax or a
// SiLU. That keeps a relative error as it is, and their fast forms keep subnormal results. So may the
// `erf(x) + 1` of a GELU, whose shorter form has the absolute error of the long one.
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

bool is_rounded_and_stored(Operation* user) {
  auto rounding = dyn_cast<tile::MapOp>(user);
  if (!rounding || rounding.getFunction() != Fn::cast) return false;
  const DType dtype = dtype_of(rounding.getType());
  return is_float(dtype) && size_of(dtype) <= 2 &&
         llvm::all_of(user->getUsers(), llvm::IsaPred<tile::StoreOp>);
}

/// The erf to which `sum` adds 1, if nothing else uses it.
tile::MapOp erf_of(tile::MapOp sum) {
  if (sum.getFunction() != Fn::add || number_of(sum.getInputs()[1]) != 1.0 || dtype_of(sum.getType()) != fp32)
    return {};
  auto erf = sum.getInputs()[0].getDefiningOp<tile::MapOp>();
  return erf && erf.getFunction() == Fn::erf && erf->hasOneUse() && erf.getType() == sum.getType() ? erf
                                                                                                   : nullptr;
}

/// erf(x) + 1 is erfc(-x). The polynomial is a fit of log2(erfc(x)) / x, which leaves an error of 2e-7 in
/// erfc; from 4 on, erfc is less than that.
Value shifted_erf(Builder& builder, Value x) {
  constexpr std::array coefficients{4.05448918e-05F, -9.11633979e-05F, -0.0031566727F, 0.0303723421F,
                                    -0.149437279F,   -0.918223023F,    -1.6279211F};
  const Type type = x.getType(), flags = with_element(type, builder.getI1Type());
  const auto number = [&](float value) -> Value {
    return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
  };
  const auto map = [&](Type result, Fn function, ValueRange inputs) -> Value {
    return tile::MapOp::create(builder, result, function, inputs, StringAttr());
  };
  const Value size = map(type, Fn::abs, x);
  Value slope = number(coefficients[0]);
  for (const float next : ArrayRef(coefficients).drop_front())
    slope = map(type, Fn::multiply_add, {size, slope, number(next)});
  const Value power = map(type, Fn::where,
                          {map(flags, Fn::less_equal, {number(4), size}), number(-INFINITY),
                           map(type, Fn::multiply, {size, slope})});
  const Value tail = map(type, Fn::fast_exp2, power);
  return map(type, Fn::where,
             {map(flags, Fn::less, {x, number(0)}), tail, map(type, Fn::subtract, {number(2), tail})});
}

}  // namespace

void relax_functions(tile::KernelOp kernel) {
  // Products, quotients and roundings that lead to such stores alone. Users come first in this order.
  llvm::DenseSet<Operation*> scalings;
  SmallVector<tile::MapOp> gates;
  const auto maps = collect<tile::MapOp>(kernel);
  for (auto map : llvm::reverse(maps)) {
    const auto is_coarse = [&](Operation* user) {
      return scalings.contains(user) || is_rounded_and_stored(user);
    };
    if (!is_float(dtype_of(map.getType())) || !llvm::all_of(map->getUsers(), is_coarse)) continue;
    const Fn function = map.getFunction();
    if (llvm::is_contained({Fn::multiply, Fn::divide, Fn::negate, Fn::cast}, function)) scalings.insert(map);
    if (erf_of(map)) gates.push_back(map);
    if (function == Fn::exp) map.setFunction(Fn::fast_exp);
    if (function == Fn::sigmoid) map.setFunction(Fn::fast_sigmoid);
    if (!llvm::all_of(map->getUsers(), is_rounded_and_stored)) continue;
    if (function == Fn::divide) map.setFunction(Fn::fast_divide);
    if (function == Fn::sqrt) map.setFunction(Fn::fast_sqrt);
  }
  for (tile::MapOp gate : gates) {
    tile::MapOp erf = erf_of(gate);
    Builder builder(gate.getLoc(), gate);
    gate.replaceAllUsesWith(shifted_erf(builder, erf.getInputs()[0]));
    gate.erase();
    erf.erase();
  }
}

}  // namespace kiln::compiler
