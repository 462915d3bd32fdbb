// The part of `distribute-work` that joins the pieces of a split tile. Nobody waits: each piece saves its
// result and counts itself, and the last to arrive merges all of them in K order and finishes the tile. The
// first piece looks before it saves, since it is usually the last.
//
//   %acc = scf.for ... iter_args(%init)      %own = scf.for ... iter_args(zeros)
//   epilogue(%acc)                           if (pieces > 1) { save_partial %own; %last = arrive }
//                                            if (%last) epilogue(%init + merged pieces)
#pragma once

#include "compiler/analysis/merges.h"
#include "compiler/dialect/integer.h"

namespace kiln::compiler {

/// How many trips a loop makes.
Int blocks_of(Builder& builder, scf::ForOp loop);
/// Leaves a loop its trips from `begin` to before `end`.
void keep_blocks(Builder& builder, scf::ForOp loop, const Int& begin, const Int& end);

/// Puts the merge of a loop's parts between the loop and the rest of its block.
class Joint {
 public:
  /// Each part starts from zero, so that an initial sum counts once.
  explicit Joint(const SplittableLoop& reduction);

  /// At first, it stands after the loop.
  Builder& builder() { return builder_; }
  /// The results of this part.
  [[nodiscard]] ValueRange own() const { return own_; }
  /// How many parts, up to `most`, the registers can hold at once.
  [[nodiscard]] int batch(int most) const;
  /// Merges `first` with parts 1 to `count` - 1, and moves the rest of the block behind that. `batch` parts
  /// are fetched before the first of them is merged. Or else `part` itself merges `stack` of them.
  void finish(ValueRange first, const Int& count, llvm::function_ref<SmallVector<Value>(const Int&)> part,
              int batch = 1, int stack = 1);

 private:
  SplittableLoop reduction_;
  Builder builder_;
  SmallVector<Value> own_;
  SmallVector<Value> initial_;
  SmallVector<Operation*> rest_;
};

struct PieceOfTile {
  Value counter;
  Value first_slot;
  Value index;
  Value count;
};

/// How many pieces' results are read as one tile; 0 if each is read by itself.
int stack_size(const SplittableLoop& reduction);

void join_pieces(const SplittableLoop& reduction, const PieceOfTile& piece);

}  // namespace kiln::compiler
