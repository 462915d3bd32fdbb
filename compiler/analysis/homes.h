// In which layout each tile of a kernel will be made, as far as the MMAs dictate it, and where a tile must go
// from one layout to another. `assign-layouts` follows the same rule.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

/// The tiles that come only from loads and coordinates. They are made anew in each layout that wants them.
llvm::DenseSet<Value> recomputable_tiles(tile::KernelOp kernel);

/// The tile in whose layout an operand is taken; null for the usual layout of its axes.
Value model_of(OpOperand& use);

/// A layout is named by the position of the MMA that dictates it, or is -1 if the memory accesses do.
class Homes {
 public:
  explicit Homes(tile::KernelOp kernel)
      : mmas_(collect<tile::MmaOp>(kernel)), recomputable_(recomputable_tiles(kernel)) {}

  [[nodiscard]] ArrayRef<tile::MmaOp> mmas() const { return mmas_; }
  [[nodiscard]] bool is_recomputable(Value tile) const { return recomputable_.contains(tile); }
  /// That of the first MMA whose result has all these axes.
  [[nodiscard]] int covering(Type type) const;
  [[nodiscard]] int of(Value tile) const;

  /// The layout in which its user takes a tile, if that may differ from the one in which it is made. An MMA's
  /// `a` and `b` are left to the plan.
  [[nodiscard]] std::optional<int> wanted_elsewhere(OpOperand& use) const;

 private:
  SmallVector<tile::MmaOp> mmas_;
  llvm::DenseSet<Value> recomputable_;
};

}  // namespace kiln::compiler
