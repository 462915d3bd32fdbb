// Decides every fused multiply-add, before any schedule has changed the kernel. An addition takes a product
// of its own shape unrounded, and of two products the right one:
//
//   %p = tile.map multiply(%a, %b)       %s = tile.map multiply_add(%a, %b, %c)
//   %s = tile.map add(%p, %c)
//
// A subtraction fuses nothing. In `x * s - max(x) * s` both products must be rounded alike, or the largest x
// does not give 0.
#include "compiler/passes/passes.h"

namespace kiln::compiler {

void fuse_products(tile::KernelOp kernel) {
  for (auto sum : collect<tile::MapOp>(kernel)) {
    if (sum.getFunction() != MathFunction::add || dtype_of(sum.getType()) != fp32) continue;
    for (const unsigned side : {1, 0}) {
      auto product = sum.getInputs()[side].getDefiningOp<tile::MapOp>();
      // A product from outside a loop would keep both its factors alive through it.
      if (!product || product.getFunction() != MathFunction::multiply || product.getType() != sum.getType() ||
          product->getBlock() != sum->getBlock()) {
        continue;
      }
      const SmallVector<Value> inputs{product.getInputs()[0], product.getInputs()[1],
                                      sum.getInputs()[1 - side]};
      sum.setFunction(MathFunction::multiply_add);
      sum.getInputsMutable().assign(inputs);
      if (product->use_empty()) product.erase();
      break;
    }
  }
}

}  // namespace kiln::compiler
