// A constant of a graph. Folding a large one records only how it is made, so that planning touches no weight,
// and plans that make it the same way share one copy on the device.
#pragma once

#include <functional>

#include "compiler/graph/evaluate.h"
#include "compiler/graph/levels.h"

namespace kiln::graph {

class Constant {
 public:
  static ConstantPointer of(HostTensor value);
  static ConstantPointer filled(DType dtype, const Shape& shape, Number value);
  static ConstantPointer folded(Node node, std::vector<ConstantPointer> operands);
  using Transform = std::function<HostTensor(const HostTensor&)>;
  /// For work on whole weights that nodes would do slowly. Transforms of one `name` must be equal.
  static ConstantPointer computed(DType dtype, const Shape& shape, const std::string& name,
                                  ConstantPointer operand, Transform function);
  /// The same matrix, of which it is known how it was made.
  [[nodiscard]] ConstantPointer with_levels(Levels levels) const;

  [[nodiscard]] const Levels* levels() const { return levels_ ? &*levels_ : nullptr; }
  [[nodiscard]] DType dtype() const { return node_.dtype; }
  [[nodiscard]] const Shape& shape() const { return node_.shape; }

  /// Constants with the same key have the same elements.
  [[nodiscard]] const std::string& key() const { return key_; }

  /// How it is made: a node of kind `constant`, or one that was folded from `operands`.
  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] std::span<const ConstantPointer> operands() const { return operands_; }

  /// The same constant with its `node` and `operands`, which a literal has given up.
  [[nodiscard]] const Constant& origin() const { return origin_ ? *origin_ : *this; }
  /// A hash of the steps that made it, without their sizes and values.
  [[nodiscard]] std::uint64_t form() const { return form_; }

  /// Whether it has few elements, and they are at hand.
  [[nodiscard]] bool is_literal() const;

  /// Computes it anew at each call, unless it is at hand.
  [[nodiscard]] HostTensor value() const;

 private:
  static ConstantPointer finished(const std::shared_ptr<Constant>& constant, std::string recipe);
  HostTensor value(std::map<const Constant*, HostTensor>& known) const;

  Node node_;
  std::vector<ConstantPointer> operands_;
  Transform function_;
  std::optional<Levels> levels_;
  HostTensor value_;
  ConstantPointer origin_;
  int depth_ = 0;
  int ancestry_ = 0;  ///< The depth with all origins.
  std::uint64_t form_ = 0;
  std::string key_;
};

}  // namespace kiln::graph
