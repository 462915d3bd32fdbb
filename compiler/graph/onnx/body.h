// An ONNX graph, or a branch or a loop's body within one, as it is turned into the builder's nodes.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/onnx/operators.h"

namespace onnx {
class GraphProto;
class ModelProto;
}  // namespace onnx

namespace kiln::graph {

using Names = std::vector<std::string_view>;

struct Weight {
  ConstantPointer constant;
  bool nibbles = false;
};

/// Its names point into the model.
struct Body {
  struct Entry {
    const onnx::NodeProto* node = nullptr;
    const Operator* known = nullptr;
    std::string type;
    std::string_view name;
    Names inputs;  ///< One that is left out is empty.
    Names outputs;
    Names captured;  ///< What its bodies use from outside.
    Weight tensor;
    std::map<std::string_view, std::shared_ptr<const Body>> bodies;  ///< By their attributes.
  };

  /// Sorts the nodes, and takes the tensors out of `graph`. Only a body that `is_nested` may use a name that
  /// it does not define. Throws `UserError`.
  Body(onnx::GraphProto& graph, const Table& custom, std::vector<std::filesystem::path>& files,
       bool is_nested);

  /// Adds the names whose elements must be known on the host, given those that `needed` has.
  void add_shape_needs(std::unordered_set<std::string_view>& needed, bool in_loop = false) const;

  Names inputs;
  Names outputs;
  Names captured;
  std::vector<Entry> entries;  ///< Each after those that it uses.
  std::unordered_map<std::string_view, Weight> weights;
};

class NarrowWeights;

/// What all bodies share while a model is built for one set of inputs.
struct Import {
  Builder& builder;
  std::int64_t opset = 0;
  const std::map<int, HostTensor>& shape_inputs;
  NarrowWeights& narrow_weights;
  std::set<int> nibbles;

  Value add(const Weight& weight);
  /// From now on, messages and new nodes name the entry.
  Site enter(const Body::Entry& entry, std::vector<std::optional<Value>> inputs);
  /// For any entry but If and Loop.
  Values build(const Body::Entry& entry, const Site& site);
  [[nodiscard]] const Body& body_of(const Body::Entry& entry, std::string_view attribute) const;
};

/// The values of a body's names.
class Scope {
 public:
  Scope(Import& import, const Body& body, Scope* outer = nullptr)
      : import_(import), body_(body), outer_(outer) {}

  void set(std::string_view name, const Value& value) { values_[name] = value; }
  Value operator[](std::string_view name);
  /// Builds all nodes, and gives the outputs.
  Values run();

 private:
  Import& import_;
  const Body& body_;
  Scope* outer_;
  std::unordered_map<std::string_view, Value> values_;
};

Values build_loop(Import& import, const Body::Entry& entry, const Site& site, Scope& outer);

/// Replaces each call of one of the model's own functions by that function's nodes, unless `custom` has it.
/// Throws `UserError`.
void inline_functions(onnx::ModelProto& model, const Table& custom);

bool is_standard(const std::string& domain);
/// As `find_operator` takes it.
std::string type_of(const onnx::NodeProto& node);
const std::string& name_of(const onnx::NodeProto& node);

}  // namespace kiln::graph
