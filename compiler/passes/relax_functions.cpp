// A result that is only rounded to 16 bits or fewer and stored cannot show the last places of an fp32, so it
// takes its function's fast form:
//
//   %q = tile.map divide(%a, %b)         %q = tile.map fast_divide(%a, %b)
//   tile.store cast(%q) : bf16           tile.store cast(%q) : bf16
//
// An exponential or a sigmoid may also be multiplied, divided or rounded on the way, as in a softmax or a
// SiLU. That keeps a relative error as it is, and their fast forms keep subnormal results.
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

}  // namespace

void relax_functions(tile::KernelOp kernel) {
  // Products, quotients and roundings that lead to such stores alone. Users come first in this order.
  llvm::DenseSet<Operation*> scalings;
  const auto maps = collect<tile::MapOp>(kernel);
  for (auto map : llvm::reverse(maps)) {
    const auto is_coarse = [&](Operation* user) {
      return scalings.contains(user) || is_rounded_and_stored(user);
    };
    if (!is_float(dtype_of(map.getType())) || !llvm::all_of(map->getUsers(), is_coarse)) continue;
    const Fn function = map.getFunction();
    if (llvm::is_contained({Fn::multiply, Fn::divide, Fn::negate, Fn::cast}, function)) scalings.insert(map);
    if (function == Fn::exp) map.setFunction(Fn::fast_exp);
    if (function == Fn::sigmoid) map.setFunction(Fn::fast_sigmoid);
    if (!llvm::all_of(map->getUsers(), is_rounded_and_stored)) continue;
    if (function == Fn::divide) map.setFunction(Fn::fast_divide);
    if (function == Fn::sqrt) map.setFunction(Fn::fast_sqrt);
  }
}

}  // namespace kiln::compiler
