// Vectors of up to 16 bytes, and plain reads and writes of them.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// `ldmatrix` of that many 8x8 blocks.
Wrapper load_matrices(int count, bool transposed);
std::string spelling_of(Type type);
Type vector_type(ThreadCode& t, Type element, int length);
void unpack(ThreadCode& t, Value array, Type type, const Registers& at, const Runs& runs, Value packed);
/// Lets `tile` be the vectors that `make` gives for its runs.
void keep_packed(ThreadCode& t, Value tile, const llvm::Twine& name, const Runs& runs, int share,
                 llvm::function_ref<Value(const Registers&)> make);
Value packed_element(ThreadCode& t, Value tile, const Registers& at);

struct PlaceInWord {
  Value word;
  Int bit;
};
/// Where that element lies.
PlaceInWord word_around(ThreadCode& t, Value tile, const Registers& at);

Value load_vector(ThreadCode& t, Value pointer, Type element, int length);
void store_vector(ThreadCode& t, Value pointer, Value packed);
Value load_shared(ThreadCode& t, Type type, const Int& address);
void store_shared(ThreadCode& t, const Int& address, Value value);

}  // namespace kiln::compiler
