// A tile is a register array with one dimension per axis, or else an expression that its user evaluates
// element by element. The second keeps a chain of math in one loop, with no array between its steps.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// Whether its users evaluate it.
bool is_lazy(Value tile);
Value element(ThreadCode& t, Value tile, const Registers& at);
/// An element of a byte or less as an fp32, if there is a faster way than `convert`; otherwise null.
Value widened_in_place(ThreadCode& t, Value tile, const Registers& at);
void fill_array(ThreadCode& t, Value array, Value tile);
/// Runs `body` in the warps in which `test` holds for any element.
void if_any_in_warp(ThreadCode& t, const Layout& layout, llvm::function_ref<Value(const Registers&)> test,
                    llvm::function_ref<void()> body);
/// An array with the elements of `tile` that `user` may overwrite.
Value take_array(ThreadCode& t, Value tile, Operation* user);
/// Whether the MMA or the write that takes a masked tile applies the mask, to two elements at a time.
bool masks_words(tile::MaskOp mask);
/// For `arith`, a size, or a `tile.map` of scalars.
void lower_scalar(ThreadCode& t, Operation* op);
void lower(ThreadCode& t, tile::MapOp map);
void lower(ThreadCode& t, tile::MaskOp mask);
void lower(ThreadCode& t, tile::ReportOp report);

}  // namespace kiln::compiler
