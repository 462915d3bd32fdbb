// A constant of a graph. Folding a large one records only how it is made, so that planning touches no weight,
// and plans that make it the same way share one copy on the device.
#pragma once

#include "compiler/graph/evaluate.h"

namespace kiln::graph {

class Constant {
 public:
  static ConstantPointer of(HostTensor value);
  static ConstantPointer filled(DType dtype, const Shape& shape, Number value);
  static ConstantPointer folded(Node node, std::vector<ConstantPointer> operands);

  [[nodiscard]] DType dtype() const { return node_.dtype; }
  [[nodiscard]] const Shape& shape() const { return node_.shape; }

  /// Constants with the same key have the same elements.
  [[nodiscard]] const std::string& key() const { return key_; }

  /// Whether it has few elements, and they are at hand.
  [[nodiscard]] bool is_literal() const;

  /// Computes it anew at each call, unless it is at hand.
  [[nodiscard]] HostTensor value() const;

 private:
  HostTensor value(std::map<const Constant*, HostTensor>& known) const;

  Node node_;
  std::vector<ConstantPointer> operands_;
  HostTensor value_;
  int depth_ = 0;
  std::string key_;
};

}  // namespace kiln::graph
