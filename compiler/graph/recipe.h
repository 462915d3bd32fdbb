// What a kernel computes, apart from its sizes. Tasks with equal recipes share one kernel.
#pragma once

#include <variant>

#include "compiler/graph/layout.h"
#include "kiln/kernel.h"

namespace kiln::graph {

struct Recipe {
  enum class Form : std::uint8_t {
    pointwise,
    rows,    ///< The last `reduced` dimensions are those of the reductions.
    matrix,  ///< A product by `mma`, over the last two dimensions.
    vector,  ///< A product by sums, of which one tile has only columns.
    gather,
    copy,  ///< The tensors are pairs of a source and a target, and the scalars are the domain's sizes.
  };

  struct Parameter {
    Access access = Access::in;
    /// The dimensions of the domain that index it. A product's or a gather's operand has its own after them.
    std::vector<int> dimensions;
    bool constant = false;  ///< Set only for a vector product, which loads such an operand early.
  };

  Form form = Form::pointwise;
  int rank = 0;  ///< Of the domain.
  int reduced = 0;
  int depth = 0;  ///< If not 0, one tile of this size covers a vector product's K.
  Chain chain;
  std::vector<Parameter> parameters;  ///< The node's operands, and then its result.

  [[nodiscard]] std::string key() const;
};

struct Binding {
  Recipe recipe;
  std::vector<std::variant<Slot, Argument>> arguments;
};

/// With `precision` tf32, fp32 products may use tensor cores.
Binding binding_of(const Task& task, std::span<const Buffer> buffers, DType precision, int vector_rows);

/// Writes the recipe in the tile language.
Kernel kernel_of(const Recipe& recipe);

}  // namespace kiln::graph
