// PyTorch's TorchScript exporter writes the mask of a 16-bit attention in fp32. Its type promotion then turns
// all that follows into fp32, weights included, and often leaves types that disagree. This finds that mask,
// and computes what follows in the model's own type. A Cast that the model asks for still widens.
#pragma once

#include <mutex>

#include "compiler/graph/onnx/body.h"

namespace kiln::graph {

/// The 16-bit forms of a model's fp32 weights. They are made once for all its plans.
class NarrowWeights {
 public:
  /// Null unless `dtype` holds every element exactly.
  ConstantPointer operator()(const Constant& weight, DType dtype);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, DType>, ConstantPointer> known_;
};

/// Follows the nodes of one body in their order. Every value keeps the type that the file gives it: a
/// promoted one is a cast of a 16-bit value.
class Promotions {
 public:
  using Inputs = std::vector<std::optional<Value>>;

  explicit Promotions(Import& import) : import_(import) {}

  /// `Import::build`, in 16 bits where the entry is in fp32 only by promotion.
  Values build(const Body::Entry& entry, Inputs inputs);

 private:
  enum class Role : std::uint8_t { none, mask, scores, promoted };

  [[nodiscard]] Role role_of(const Body::Entry& entry, std::size_t input) const;
  [[nodiscard]] Role role_after(const Body::Entry& entry, const Inputs& inputs) const;
  [[nodiscard]] std::optional<Value> narrowed(const Value& value, DType dtype) const;
  [[nodiscard]] std::optional<Inputs> narrowed(const Body::Entry& entry, Inputs inputs, DType& dtype) const;

  Import& import_;
  std::unordered_map<std::string_view, Role> roles_;
};

}  // namespace kiln::graph
