// A result that is only rounded to 16 bits or fewer and stored cannot show the last places of an fp32, so it
// takes its function's fast form:
//
//   %q = tile.map divide(%a, %b)         %q = tile.map fast_divide(%a, %b)
//   tile.store cast(%q) : bf16           tile.store cast(%q) : bf16
//
// An exponential or a sigmoid may also be multiplied, divided or rounded on the way, as in a softmax or a
// SiLU. That keeps a relative error as it is, and their fast forms keep subnormal results. So may the
// `erf(x) + 1` or `tanh(x) + 1` of a GELU, whose shorter forms are good to 16 bits. A residual that was
// loaded in 16 bits may be added, too.
#include <numbers>

#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

bool is_narrow(Type type) { return is_float(dtype_of(type)) && size_of(dtype_of(type)) <= 2; }

bool is_rounded_and_stored(Operation* user) {
  auto rounding = dyn_cast<tile::MapOp>(user);
  return rounding && rounding.getFunction() == Fn::cast && is_narrow(rounding.getType()) &&
         llvm::all_of(user->getUsers(), llvm::IsaPred<tile::StoreOp>);
}

/// Whether it adds a tile that was loaded in 16 bits or fewer, whose own rounding is far coarser.
bool adds_residual(tile::MapOp sum) {
  if (sum.getFunction() != Fn::add && sum.getFunction() != Fn::multiply_add) return false;
  return llvm::any_of(sum.getInputs().take_back(sum.getFunction() == Fn::add ? 2 : 1), [&](Value term) {
    auto widened = term.getDefiningOp<tile::MapOp>();
    if (!widened || widened.getFunction() != Fn::cast) return false;
    const Value source = widened.getInputs()[0];
    return source.getDefiningOp<tile::LoadOp>() && is_narrow(source.getType()) &&
           term.getType() == sum.getType();
  });
}

bool is_mask(Operation* op) {
  auto map = dyn_cast<tile::MapOp>(op);
  return map && map.getFunction() == Fn::where && number_of(map.getInputs()[2]) == 0.0;
}

/// Whether it is only added up or `rounded` to 16 bits or fewer, as attention's weights are.
bool is_weights(Value value, bool& rounded) {
  return llvm::all_of(value.getUsers(), [&](Operation* user) {
    if (auto reduce = dyn_cast<tile::ReduceOp>(user)) return reduce.getFunction() == Fn::add;
    auto map = dyn_cast<tile::MapOp>(user);
    if (is_mask(user)) return is_weights(map, rounded);
    if (!map || map.getFunction() != Fn::cast || !is_narrow(map.getType())) return false;
    rounded = true;
    return true;
  });
}

/// Beside the weight 1 of the maximum that was subtracted, a subnormal one counts for nothing.
void relax_weights(tile::MapOp weights) {
  auto difference = weights.getInputs()[0].getDefiningOp<tile::MapOp>();
  Operation* top = difference && difference.getFunction() == Fn::subtract
                       ? difference.getInputs()[1].getDefiningOp()
                       : nullptr;
  const bool is_maximum = top != nullptr && llvm::TypeSwitch<Operation*, bool>(top)
                                                .Case<tile::MapOp, tile::ReduceOp>(
                                                    [](auto op) { return op.getFunction() == Fn::maximum; })
                                                .Default(false);
  weights.setFunction(is_maximum ? Fn::fast_exp2 : Fn::fast_exp);
  if (!is_maximum) return;
  Builder builder(weights.getLoc(), weights);
  const Value scale =
      arith::ConstantOp::create(builder, builder.getF32FloatAttr(std::numbers::log2e_v<float>));
  weights->setOperand(0, tile::MapOp::create(builder, weights.getType(), Fn::multiply,
                                             ValueRange{difference, scale}, StringAttr()));
}

/// The erf or tanh to which `sum` adds 1, if nothing else uses it.
tile::MapOp curve_of(tile::MapOp sum) {
  if (sum.getFunction() != Fn::add || dtype_of(sum.getType()) != fp32) return {};
  const int side = number_of(sum.getInputs()[0]) == 1.0 ? 1 : 0;
  auto curve = sum.getInputs()[side].getDefiningOp<tile::MapOp>();
  const bool is_gate = curve && (curve.getFunction() == Fn::erf || curve.getFunction() == Fn::tanh) &&
                       number_of(sum.getInputs()[1 - side]) == 1.0;
  return is_gate && curve->hasOneUse() && curve.getType() == sum.getType() ? curve : nullptr;
}

/// tanh(x) + 1 is 2 sigmoid(2x).
Value shifted_tanh(Builder& builder, Value x) {
  const Value two = arith::ConstantOp::create(builder, builder.getF32FloatAttr(2));
  const auto map = [&](Fn function, ValueRange inputs) -> Value {
    return tile::MapOp::create(builder, x.getType(), function, inputs, StringAttr());
  };
  return map(Fn::multiply, {map(Fn::fast_sigmoid, map(Fn::multiply, {x, two})), two});
}

/// erf(x) + 1 is erfc(-x). The polynomial is a fit of log2(erfc(x)) / x, which leaves erfc an error of 2^-16
/// of itself plus 2^-23. It falls without bound.
Value shifted_erf(Builder& builder, Value x) {
  constexpr std::array coefficients{-0.00252222409F, 0.0276421085F, -0.145633489F, -0.92033118F,
                                    -1.62755477F};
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
  const Value tail = map(type, Fn::fast_exp2, map(type, Fn::multiply, {size, slope}));
  return map(type, Fn::where,
             {map(flags, Fn::less, {x, number(0)}), tail, map(type, Fn::subtract, {number(2), tail})});
}

}  // namespace

void relax_functions(tile::KernelOp kernel) {
  // Products, quotients and roundings that lead to such stores alone. Users come first in this order.
  llvm::DenseSet<Operation*> scalings;
  SmallVector<tile::MapOp> gates;
  const bool stores_narrow = !collect<tile::MmaOp>(kernel).empty() &&
                             llvm::all_of(collect<tile::StoreOp>(kernel), [](tile::StoreOp store) {
                               return is_narrow(store.getValue().getType());
                             });
  const auto maps = collect<tile::MapOp>(kernel);
  for (auto map : llvm::reverse(maps)) {
    const auto is_coarse = [&](Operation* user) {
      return scalings.contains(user) || is_rounded_and_stored(user);
    };
    // A sum of exponentials keeps their relative error too.
    const auto is_coarse_sum = [&](Operation* user) {
      auto sum = dyn_cast<tile::ReduceOp>(is_mask(user) && user->hasOneUse() ? *user->user_begin() : user);
      return is_coarse(user) ||
             (sum && sum.getFunction() == Fn::add && llvm::all_of(sum->getUsers(), is_coarse));
    };
    if (map.getFunction() == Fn::exp && llvm::all_of(map->getUsers(), is_coarse_sum))
      map.setFunction(Fn::fast_exp);
    if (bool rounded = false;
        map.getFunction() == Fn::exp && stores_narrow && is_weights(map, rounded) && rounded)
      relax_weights(map);
    if (!is_float(dtype_of(map.getType())) || !llvm::all_of(map->getUsers(), is_coarse)) continue;
    const Fn function = map.getFunction();
    if (llvm::is_contained({Fn::multiply, Fn::divide, Fn::negate, Fn::cast}, function) || adds_residual(map))
      scalings.insert(map);
    if (curve_of(map)) gates.push_back(map);
    if (function == Fn::sigmoid) map.setFunction(Fn::fast_sigmoid);
    if (!llvm::all_of(map->getUsers(), is_rounded_and_stored)) continue;
    if (function == Fn::divide) map.setFunction(Fn::fast_divide);
    if (function == Fn::sqrt) map.setFunction(Fn::fast_sqrt);
  }
  for (tile::MapOp gate : gates) {
    tile::MapOp curve = curve_of(gate);
    Builder builder(gate.getLoc(), gate);
    const auto shifted = curve.getFunction() == Fn::erf ? shifted_erf : shifted_tanh;
    gate.replaceAllUsesWith(shifted(builder, curve.getInputs()[0]));
    gate.erase();
    curve.erase();
  }
}

}  // namespace kiln::compiler
