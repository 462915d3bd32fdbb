// Computes nodes on the host: for constants, for shapes, and as a reference.
#pragma once

#include <map>

#include "compiler/graph/view.h"

namespace kiln::graph {

/// Holds any element exactly, an int64 too.
using Number = long double;

struct HostTensor {
  DType dtype = fp32;
  View view;
  std::shared_ptr<std::byte> memory;

  /// Row-major and zero.
  static HostTensor make(DType dtype, const Shape& shape);
  /// `values` has the last dimension fastest.
  static HostTensor from(DType dtype, const Shape& shape, std::span<const Number> values);
  /// Refers to the memory of `tensor`, and does not own it.
  static HostTensor around(const Tensor& tensor);

  /// A row-major copy.
  [[nodiscard]] HostTensor packed() const;
  [[nodiscard]] std::vector<Number> values() const;
  [[nodiscard]] std::size_t bytes() const { return count_of(view.sizes) * size_of(dtype); }
};

void copy_elements(const HostTensor& from, const HostTensor& to);

/// Whether constants fold through the node: it does no fused work, and is no kernel's.
bool is_single(const Node& node);

HostTensor evaluate(const Node& node, std::span<const HostTensor> operands);

/// `evaluate`, for the kinds from conv to sort.
HostTensor evaluate_indexed(const Node& node, std::span<const HostTensor> operands);

/// Two elements, joined by a reduction.
Number joined(Function reduction, Number a, Number b);

/// The values of `roots`, given those of the inputs that they need, by position.
std::vector<HostTensor> evaluate(const Listing& listing, std::span<const int> roots,
                                 const std::map<int, HostTensor>& inputs);

}  // namespace kiln::graph
