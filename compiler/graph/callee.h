// A kernel that is a node of a graph.
#pragma once

#include "compiler/graph/evaluate.h"
#include "kiln/kernel.h"

namespace kiln::graph {

/// The node's operands are the tensors that the kernel reads. Its own value stands for all that it writes,
/// which `result` nodes select. On the host that is rows of `row_bytes`, with each result from a row's start
/// on.
struct Callee {
  static constexpr std::int64_t row_bytes = 256;

  struct Parameter {
    Argument argument;  ///< A tensor is row-major, and has no memory.
    int operand = -1;   ///< The operand that it reads,
    int result = -1;    ///< and the result that it writes.
  };

  Kernel kernel;
  std::string key;  ///< Calls with one key and the same operands are equal.
  std::vector<Parameter> parameters;
  Shape first_rows;  ///< By result, and then the number of all rows.
  /// Runs it in the simulator.
  HostTensor (*evaluate)(const Callee&, std::span<const HostTensor> operands) = nullptr;
};

}  // namespace kiln::graph
