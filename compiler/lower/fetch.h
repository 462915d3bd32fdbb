// Reading a staged load from shared memory into registers, where each element that repeats is held once.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower(ThreadCode& t, sched::FetchOp fetch);
Value fetched_element(ThreadCode& t, sched::FetchOp fetch, const Registers& at);
/// The word that starts there along `axis`, if it was read as one; otherwise null.
Value fetched_word(ThreadCode& t, sched::FetchOp fetch, const Registers& at, StringRef axis);
/// Whether registers 2i and 2i + 1 of `tile` along `axis` are known to hold the same element.
bool repeats_in_pairs(Value tile, StringRef axis);
/// A word that holds an element of one byte four times, if that takes no more than the element; else null.
Value repeated_byte(ThreadCode& t, Value tile, const Registers& at);

}  // namespace kiln::compiler
