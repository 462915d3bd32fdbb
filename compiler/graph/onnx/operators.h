// ONNX's operators, in terms of the builder's.
#pragma once

#include <functional>
#include <set>

#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"

namespace onnx {
class NodeProto;
}

namespace kiln::graph {

using Values = std::vector<Value>;

/// One node while it is imported.
struct Site {
  static constexpr std::size_t no_input = -1;

  Builder& builder;
  const onnx::NodeProto& node;
  std::int64_t opset = 0;
  std::vector<std::optional<Value>> inputs;
  const std::map<int, HostTensor>& shape_inputs;
  std::set<int>& nibbles;  ///< The builder's nodes whose bytes stand for integers of 4 bits.
  ConstantPointer tensor;  ///< The attribute `value`.

  [[nodiscard]] bool has(std::size_t input) const { return input < inputs.size() && inputs[input]; }
  /// Refuses the node if it lacks that input.
  Value operator[](std::size_t input) const;
  [[nodiscard]] std::optional<Value> optional(std::size_t input) const {
    return has(input) ? inputs[input] : std::nullopt;
  }
  [[nodiscard]] Values all() const;
  [[nodiscard]] bool is_nibbles(std::size_t input) const;
  [[nodiscard]] int outputs() const;
  [[nodiscard]] bool wants(int output) const;
  /// An input's elements, computed on the host.
  [[nodiscard]] std::vector<Number> numbers(std::size_t input) const;
  [[nodiscard]] Number number(std::size_t input) const;
  [[nodiscard]] Shape integers(std::size_t input) const;

  [[nodiscard]] bool has_attribute(std::string_view name) const;
  // Without a default, the attribute is required.
  [[nodiscard]] std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  [[nodiscard]] double real(std::string_view name, double otherwise) const;
  [[nodiscard]] std::vector<Number> reals(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// Which of the words of `choices` the attribute is. The first is the default.
  [[nodiscard]] int choice(std::string_view name, std::string_view choices) const;
  /// A list that older opsets give as an attribute, and newer ones as an input. An empty one counts as none.
  [[nodiscard]] std::optional<Shape> list(std::string_view name, std::size_t input = no_input) const;
  /// The attribute `axis`, counted from the front of the first input.
  [[nodiscard]] int axis(std::int64_t otherwise) const;
};

struct Operator {
  std::function<Values(const Site&)> build;  ///< If and Loop have none.
  std::string_view attributes;               ///< All that it knows, with spaces between.
  unsigned shape_inputs = 0;                 ///< Bit i: it needs the elements of input i on the host.
  bool elementwise = false;
  bool is_custom = false;  ///< It is given every attribute.
};

struct Table {
  void add(std::string_view type, std::function<Values(const Site&)> build, std::string_view attributes = {},
           unsigned shape_inputs = 0);
  /// One that has one output.
  void one(std::string_view type, const std::function<Value(const Site&)>& build,
           std::string_view attributes = {}, unsigned shape_inputs = 0);
  /// One that has several steps, which are done in fp32 at least.
  void composite(std::string_view type, Value (*build)(const Site&, const Value&),
                 std::string_view attributes = {});

  std::map<std::string_view, Operator> operators;
  bool elementwise = false;  ///< Of those that are added.
};

// Each family has a file.
void add_math(Table& table);
void add_reductions(Table& table);
void add_movement(Table& table);
void add_indexing(Table& table);
void add_images(Table& table);
void add_attention(Table& table);
void add_quantization(Table& table);
void add_control(Table& table);

/// An operator outside the standard domain goes by "domain.type".
const Operator* find_operator(std::string_view type, const Table& custom);

/// It points into `operators`.
Table table_of(const CustomOperators& operators);

/// Precise for a small `x` too.
Value log_of_one_plus(const Value& x);

/// The convolution of `x` with `filter` that the node's attributes describe.
Value convolution(const Site& site, const Value& x, const Value& filter, const std::optional<Value>& bias);
inline constexpr std::string_view convolution_attributes =
    "auto_pad dilations group kernel_shape pads strides";

}  // namespace kiln::graph
