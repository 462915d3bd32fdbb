// Loads and stores between global memory and registers, in vectors of up to 16 bytes.
#pragma once

#include "compiler/analysis/interleavings.h"
#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

struct GlobalAddress {
  Value pointer;
  Int inside;  ///< In every dimension but the dense one, for a vector.
  Int count;   ///< How many elements from here on lie inside.
};

/// `shifts`, if any, are added to the indices.
GlobalAddress address(ThreadCode& t, const TensorAccess& access, const Registers& at, int length,
                      ArrayRef<Int> shifts = {});
Runs runs_of(const TensorAccess& access, bool loading);
/// The address of the last one below the limits.
Value last_element(ThreadCode& t, const TensorAccess& access);
/// `from` must be a multiple of the vector's size.
Value load_aligned(ThreadCode& t, const TensorAccess& access, const GlobalAddress& from, Value fill,
                   int length);
/// With `surrounded`, the 16 bytes on either side of each row may be read too.
Value load_run(ThreadCode& t, const TensorAccess& access, Value fill, const Registers& at, int length,
               bool surrounded = false);
/// Calls `body` for the tiles that are `surrounded` and for the others, if that makes a difference.
void by_surroundings(ThreadCode& t, const TensorAccess& access, int length,
                     llvm::function_ref<void(bool)> body);
/// An aligned vector. A lone element of one or two bytes gets a word to itself.
Value load_in_words(ThreadCode& t, const TensorAccess& access, Value fill, const Registers& at, int length);
void lower(ThreadCode& t, tile::LoadOp load);
void lower_store(ThreadCode& t, tile::StoreOp store);
/// Makes all its stores, in the place of the last.
void lower_interleaving(ThreadCode& t, const Interleaving& group);
void lower_prefetch(ThreadCode& t, sched::PrefetchOp prefetch);

}  // namespace kiln::compiler
