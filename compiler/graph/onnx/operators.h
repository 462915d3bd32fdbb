// ONNX's operators, in terms of the builder's.
#pragma once

#include <onnx.pb.h>

#include "compiler/graph/builder.h"

namespace kiln::graph {

/// One node while it is imported.
struct Site {
  Builder& builder;
  const onnx::NodeProto& node;
  std::int64_t opset = 0;
  std::vector<std::optional<Value>> inputs;
  const std::map<int, HostTensor>& shape_inputs;
  ConstantPointer tensor;  ///< The attribute `value`.

  [[nodiscard]] bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  /// Refuses the node if it lacks that input.
  Value operator[](std::size_t input) const;
  /// An input's elements, computed on the host.
  [[nodiscard]] std::vector<Number> numbers(std::size_t input) const;
  [[nodiscard]] Number number(std::size_t input) const;
  [[nodiscard]] Shape integers(std::size_t input) const;

  [[nodiscard]] const onnx::AttributeProto* attribute(std::string_view name) const;
  /// Without a default, the attribute is required.
  [[nodiscard]] std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  [[nodiscard]] double real(std::string_view name, double otherwise) const;
  /// A list that older opsets give as an attribute, and newer ones as an input. An empty one counts as none.
  [[nodiscard]] std::optional<Shape> list(std::string_view name, std::size_t input) const;
  /// The attribute `axis`, counted from the front of the first input.
  [[nodiscard]] int axis(std::int64_t otherwise) const;
};

struct Operator {
  std::function<std::vector<Value>(const Site&)> build;
  std::string_view attributes;  ///< All that it knows, with spaces between.
  unsigned shape_inputs = 0;    ///< Bit i: it needs the elements of input i on the host.
};

const Operator* find_operator(std::string_view type);

/// Kiln's type for one of `onnx::TensorProto::DataType`.
std::optional<DType> dtype_from_onnx(std::int64_t type);

}  // namespace kiln::graph
