// Gives each value of a graph its place in memory, and lists the work that is left for kernels.
#pragma once

#include <map>

#include "compiler/graph/view.h"

namespace kiln::graph {

struct Buffer {
  enum class Role : std::uint8_t { input, output, constant, scratch };
  Role role = Role::scratch;
  std::size_t position = 0;  ///< Among the inputs or outputs; of scratch, the offset in bytes.
  std::size_t bytes = 0;
  ConstantPointer constant;
  View packing;  ///< Where the constant's elements lie.
};

struct Slot {
  int buffer = 0;
  DType dtype = fp32;
  View view;
};

/// How a product makes its weights. The stored numbers, their scales and any zeros are its operands from 1
/// on.
struct Unpacking {
  DType dtype = fp32;
  int bits = 8;
  bool is_signed = false;
  int block = 0;  ///< Along K, or 0 if one covers it.
  bool has_zeros = false;
  int offset = 0;  ///< The zero of every block.
};

/// A launch, or a phase of one.
struct Task {
  const Node* node = nullptr;  ///< Without one, each operand is copied to the result of the same position.
  std::vector<Slot> operands;
  std::vector<Slot> results;
  std::vector<std::string> names;
  std::optional<Unpacking> unpacking;
};

struct Layout {
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<std::vector<int>> launches;  ///< Each one's tasks.
  std::size_t scratch_bytes = 0;
};

/// Where a graph's inputs and outputs lie.
struct Ends {
  struct Output {
    View view;
    int home = -1;  ///< The input that starts at the same address.
  };

  std::vector<View> inputs;
  std::map<int, Output> outputs;  ///< Any other is row-major, in memory of its own.
  /// Further inputs, which are constants that must not be folded.
  std::vector<ConstantPointer> tables;
  bool any_size = false;  ///< The launches will also serve other sizes.
};

/// How an output can be written over the input at `position`, with no copy.
struct Overwrite {
  std::int64_t position = 0;
  std::int64_t growth = -1;  ///< The axis along which it is appended to. Otherwise it is scattered into.
};
std::optional<Overwrite> overwrite_of(const Listing& listing, int output);

/// Leaves `launches` and the places of scratch open. The result points into `listing`.
Layout lay_out(const Listing& listing, const Ends& ends);

}  // namespace kiln::graph
