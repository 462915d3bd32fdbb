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
    copy,     ///< The tensors are pairs of a source and a target, and the scalars are the domain's sizes.
    conv,     ///< A window by `mma`. After its tensors, a scalar for each side gives the window's places.
    window,   ///< The same, element by element. A pool has no filter.
    stencil,  ///< A small `window` without groups. Its tiles are blocks of pixels, whose taps share their
              ///< loads.
    take,
    bag,
    scatter,
    scan,
    sort,
    attention,  ///< The last three dimensions are the queries, the keys and the values' width.
  };

  struct Parameter {
    Access access = Access::in;
    /// The dimensions of the domain that index it. An operand may have its own after them.
    std::vector<int> dimensions;
    bool constant = false;  ///< Set only for a vector product, which loads such an operand early.
    bool is_one = false;    ///< A scalar that the code takes as 1, which lets a GELU have its short form.
  };

  Form form = Form::pointwise;
  int rank = 0;  ///< Of the domain.
  int reduced = 0;
  bool is_planar = false;  ///< A tile spans the last two reduced dimensions, not only the last.
  /// If not 0, a constant extent: the one tile of a row or of a vector product's K, the channels of a filter
  /// whose taps share a tile, or the entries of every bag.
  int depth = 0;
  int own = 0;      ///< How many parameters come before those of the epilogue.
  int parts = 1;    ///< Of a product's columns. Their number is then the weights' last index but one.
  double norm = 1;  ///< A factor of attention's scores, after `scores`.
  std::optional<Function> join;
  std::optional<Unpacking> unpacking;
  Shape geometry;
  bool grouped =
      false;  ///< A window has several groups. Those of `conv` are the domain's last dimension but one.
  bool centred = false;  ///< A window has the same padding before and after, as `im2col` needs.
  Undefined undefined = Undefined::nan;
  Chain scores;
  Chain chain;
  std::vector<Parameter> parameters;  ///< The node's operands, and then its result.

  [[nodiscard]] std::string key() const;
};

/// One launch. With several recipes it has a phase for each, and their parameters follow each other.
struct Binding {
  std::vector<Recipe> recipes;
  std::vector<std::variant<Slot, Argument>> arguments;

  /// For each argument that shares a written buffer with another, the first in that buffer. Otherwise -1.
  [[nodiscard]] std::vector<int> storage() const;
  /// Bindings with one key share a kernel.
  [[nodiscard]] std::string key() const;
};

struct BindOptions {
  DType precision = fp32;  ///< With tf32, fp32 products may use tensor cores.
  int vector_rows = 2;
  bool any_size = false;  ///< The kernel will also serve other sizes, of all but the weights.
  bool tf32_convolutions = false;
  bool is_pinned = false;  ///< The user's `tile` keys count on a loop for each pass over a row.
};

/// A call has no recipe.
Binding binding_of(const Task& task, std::span<const Buffer> buffers, const BindOptions& options);

/// Writes the recipes in the tile language.
Kernel kernel_of(const Binding& binding);

}  // namespace kiln::graph
