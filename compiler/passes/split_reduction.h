// The part of `distribute-work` that joins the pieces of a split tile. Nobody waits: each piece saves its
// result and counts itself, and the last to arrive merges all of them in K order and finishes the tile. The
// first piece looks before it saves, since it is usually the last.
//
//   %acc = scf.for ... iter_args(%init)      %own = scf.for ... iter_args(zeros)
//   epilogue(%acc)                           if (pieces > 1) { save_partial %own; %last = arrive }
//                                            if (%last) epilogue(%init + merged pieces)
#pragma once

#include "compiler/analysis/merges.h"

namespace kiln::compiler {

struct PieceOfTile {
  Value counter;
  Value first_slot;
  Value index;
  Value count;
};

void join_pieces(const SplittableLoop& reduction, const PieceOfTile& piece);

}  // namespace kiln::compiler
