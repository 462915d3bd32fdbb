// Gives each value of a graph its place in memory, and lists the work that is left for kernels.
#pragma once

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

/// One launch.
struct Task {
  const Node* node = nullptr;  ///< Without one, each operand is copied to the result of the same position.
  std::vector<Slot> operands;
  std::vector<Slot> results;
  std::vector<std::string> names;
};

struct Layout {
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::size_t scratch_bytes = 0;
};

/// The outputs are row-major. The result points into `listing`.
Layout lay_out(const Listing& listing, std::span<const View> inputs);

}  // namespace kiln::graph
