// Reads and checks an ONNX model once, and builds its nodes for each set of input shapes. The shapes are
// known by then, so the arithmetic on them that exporters emit folds like any other constant.
#include <onnx.pb.h>

#include <algorithm>

#include "compiler/graph/constant.h"
#include "compiler/graph/onnx/body.h"
#include "compiler/graph/onnx/promotions.h"
#include "compiler/graph/onnx/weights.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::graph {
namespace {

/// Before it, operators broadcast by rules of their own, and Dropout trains by default.
constexpr std::int64_t oldest_opset = 7;

Port port_of(const onnx::ValueInfoProto& value) {
  const auto& type = value.type().tensor_type();
  Port port{value.name(), dtype_from_onnx(type.elem_type()).value_or(fp32)};
  for (const auto& dimension : type.shape().dim()) {
    port.shape.push_back(dimension.has_dim_value() ? std::max<std::int64_t>(dimension.dim_value(), -1) : -1);
    port.sizes.push_back(dimension.dim_param());
  }
  return port;
}

class OnnxModel final : public Source {
 public:
  OnnxModel(const std::string& bytes, const std::filesystem::path& path, const CustomOperators& operators)
      : operators_(std::make_shared<CustomOperators>(operators)),
        custom_(std::make_shared<Table>(table_of(*operators_))) {
    if (!model_->ParseFromString(bytes)) throw UserError("it is truncated, or is no ONNX model");
    for (const auto& set : model_->opset_import())
      if (is_standard(set.domain())) opset_ = set.version();
    if (!model_->has_graph() || model_->opset_import().empty())
      throw UserError("it is truncated, or is no ONNX model: it lacks a graph or an opset");
    inline_functions(*model_, *custom_);
    for (const auto& function : model_->functions()) {
      for (const auto& set : function.opset_import())
        if (opset_ == 0 && is_standard(set.domain())) opset_ = set.version();
    }
    if (std::cmp_greater(graph().node_size(), most_nodes))
      throw UserError(fmt::format("it has {} nodes, and the limit is {}", graph().node_size(), most_nodes));
    check_support();
    files.push_back(path);
    body_ = std::make_shared<Body>(*model_->mutable_graph(), *custom_, files, false);
    for (const auto& input : graph().input()) {
      if (body_->weights.contains(input.name())) {
        add_optional(input);
      } else {
        inputs.push_back(port_of(input));
      }
      if (is_nibble_type(input.type().tensor_type().elem_type())) nibble_inputs_.insert(input.name());
    }
    for (const auto& output : graph().output()) outputs.push_back(port_of(output));
    find_shape_inputs();
  }

  [[nodiscard]] std::shared_ptr<Source> with_inputs(const std::vector<Port>& ports) const override {
    const auto copy = std::make_shared<OnnxModel>(*this);
    for (const Port& port : ports) {
      std::erase_if(copy->optional_inputs, [&](const Port& other) { return other.name == port.name; });
      copy->inputs.push_back(port);
    }
    copy->find_shape_inputs();
    return copy;
  }

  [[nodiscard]] Listing specialize(std::span<const Shape> shapes, const std::map<int, HostTensor>& given,
                                   bool any_size) const override {
    const auto builder = std::make_shared<Builder>();
    builder->origin = "the model";
    builder->any_size = any_size;
    Import import{*builder, opset_, given, *narrow_weights_};
    Scope scope(import, *body_);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Value input = builder->input(inputs[i].name, inputs[i].dtype, shapes[i]);
      if (nibble_inputs_.contains(inputs[i].name)) import.nibbles.insert(Builder::index_of(input));
      scope.set(inputs[i].name, input);
    }
    const Values results = scope.run();
    builder->origin = "the model";
    for (std::size_t i = 0; i < outputs.size(); ++i) builder->output(outputs[i].name, results[i]);
    return std::move(builder->listing);
  }

 private:
  [[nodiscard]] const onnx::GraphProto& graph() const { return model_->graph(); }

  /// What its declaration leaves out is the initializer's.
  void add_optional(const onnx::ValueInfoProto& input) {
    const Constant& usual = *body_->weights.at(input.name()).constant;
    Port port = port_of(input);
    port.dtype = usual.dtype();
    if (!input.type().tensor_type().has_shape()) port.shape = usual.shape();
    port.sizes.resize(port.shape.size());
    if (port.dtype != fp64 && port.shape.size() <= max_rank) optional_inputs.push_back(std::move(port));
  }

  /// Why a node is not supported; empty if it is.
  [[nodiscard]] std::string objection_to(const onnx::NodeProto& node) const {
    std::string type = in_quotes(type_of(node));
    const Operator* known = find_operator(type_of(node), *custom_);
    if (!known) return type;
    const auto is_plain = [](const auto& attribute) { return !attribute.has_t() && !attribute.has_g(); };
    if (known->is_custom)
      return std::ranges::all_of(node.attribute(), is_plain)
                 ? ""
                 : type + " with a tensor or a graph as an attribute";
    const bool is_old = is_standard(node.domain()) && opset_ < oldest_opset;
    if (is_old && (node.input_size() > 1 || node.op_type() == "Dropout"))
      return fmt::format("{} of opset {}, which is older than {}", type, opset_, oldest_opset);
    for (const auto& attribute : node.attribute()) {
      // The first opsets' hint at working in place.
      if (attribute.name() == "consumed_inputs" && is_old) continue;
      if (std::ranges::count(words(known->attributes), attribute.name()) == 0)
        return fmt::format("{} with the attribute {}", type, in_quotes(attribute.name()));
      const std::int64_t element = attribute.has_t() ? attribute.t().data_type() : attribute.i();
      const bool converts = attribute.name() == "to";
      if (((attribute.has_t() || converts) && !dtype_from_onnx(element)) ||
          (converts && is_nibble_type(element)))
        return fmt::format("{} with the type {}", type, onnx_type_name(element));
    }
    return {};
  }

  /// By objection, the names that it applies to.
  using Objections = std::map<std::string, std::vector<std::string>>;

  void collect(const onnx::GraphProto& body, Objections& objections) const {
    for (const auto& node : body.node()) {
      if (const std::string objection = objection_to(node); !objection.empty())
        objections[objection].push_back(name_of(node));
      for (const auto& attribute : node.attribute())
        if (attribute.has_g()) collect(attribute.g(), objections);
    }
    for (const auto& tensor : body.initializer())
      if (!dtype_from_onnx(tensor.data_type()))
        objections["weights of the type " + onnx_type_name(tensor.data_type())].push_back(tensor.name());
    for (const auto& tensor : body.sparse_initializer())
      objections["sparse weights"].push_back(tensor.values().name());
  }

  void check_support() const {
    Objections objections;
    collect(graph(), objections);
    std::unordered_set<std::string_view> weights;
    for (const auto& tensor : graph().initializer()) weights.insert(tensor.name());
    for (const auto& input : graph().input()) {
      if (weights.contains(input.name())) continue;
      const auto& type = input.type().tensor_type();
      if (!input.type().has_tensor_type()) {
        objections["inputs that are no tensors"].push_back(input.name());
      } else if (dtype_from_onnx(type.elem_type()).value_or(fp64) == fp64) {
        objections["inputs of the type " + onnx_type_name(type.elem_type())].push_back(input.name());
      } else if (!type.has_shape() || type.shape().dim_size() > max_rank) {
        objections["inputs whose rank is unknown, or above 6"].push_back(input.name());
      }
    }
    for (const auto& output : graph().output())
      if (output.type().has_sequence_type())
        objections["outputs that are sequences"].push_back(output.name());
    if (objections.empty()) return;
    std::string message = "Kiln does not support:";
    for (const auto& [objection, names] : objections)
      message += fmt::format("\n  {}: {}", objection, name_list(names, names.size()));
    throw UserError(message);
  }

  void find_shape_inputs() {
    std::unordered_set<std::string_view> needed;
    body_->add_shape_needs(needed);
    for (Port& input : inputs) input.gives_shape = needed.contains(input.name);
  }

  std::shared_ptr<const CustomOperators> operators_;
  std::shared_ptr<const Table> custom_;
  std::shared_ptr<onnx::ModelProto> model_ = std::make_shared<onnx::ModelProto>();
  std::int64_t opset_ = 0;
  std::shared_ptr<const Body> body_;
  std::set<std::string_view> nibble_inputs_;
  std::shared_ptr<NarrowWeights> narrow_weights_ = std::make_shared<NarrowWeights>();
};

}  // namespace

std::shared_ptr<Source> read_onnx(const std::filesystem::path& path, const CustomOperators& operators) {
  // Protobuf reads no more. Larger models keep their weights in files of their own.
  const std::string bytes = read_file(path, INT32_MAX);
  try {
    return std::make_shared<OnnxModel>(bytes, path, operators);
  } catch (const UserError& error) {
    throw UserError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace kiln::graph
