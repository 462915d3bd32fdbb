// Reads and checks an ONNX model once, and builds its nodes for each set of input shapes. The shapes are
// known by then, so the arithmetic on them that exporters emit folds like any other constant.
#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/constant.h"
#include "compiler/graph/onnx/operators.h"
#include "compiler/graph/onnx/weights.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::graph {
namespace {

/// Before it, operators broadcast by rules of their own, and Dropout trains by default.
constexpr std::int64_t oldest_opset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

const std::string& name_of(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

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
  OnnxModel(const std::string& bytes, const std::filesystem::path& path) {
    if (!model_->ParseFromString(bytes)) throw UserError("it is truncated, or is no ONNX model");
    for (const auto& set : model_->opset_import())
      if (is_standard(set.domain())) opset_ = set.version();
    if (!model_->has_graph() || model_->opset_import().empty())
      throw UserError("it is truncated, or is no ONNX model: it lacks a graph or an opset");
    if (std::cmp_greater(graph().node_size(), most_nodes))
      throw UserError(fmt::format("it has {} nodes, and the limit is {}", graph().node_size(), most_nodes));
    for (const auto& tensor : graph().initializer()) weights_[tensor.name()];
    check_support();
    for (const auto& input : graph().input())
      if (!weights_.contains(input.name())) inputs.push_back(port_of(input));
    files.push_back(path);
    for (const auto& output : graph().output()) outputs.push_back(port_of(output));
    sort_nodes();
    find_shape_inputs();
    for (auto& tensor : *model_->mutable_graph()->mutable_initializer())
      weights_[tensor.name()] = read_tensor(tensor, files);
    for (auto& node : *model_->mutable_graph()->mutable_node()) {
      for (auto& attribute : *node.mutable_attribute())
        if (attribute.has_t()) tensors_[&node] = read_tensor(*attribute.mutable_t(), files);
    }
    for (const auto& input : graph().input())
      if (weights_.contains(input.name())) add_optional(input);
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

  [[nodiscard]] Listing specialize(std::span<const Shape> shapes,
                                   const std::map<int, HostTensor>& given) const override {
    const auto builder = std::make_shared<Builder>();
    builder->origin = "the model";
    std::unordered_map<std::string_view, Value> values;
    const auto value_of = [&](const std::string& name) {
      const auto found = values.find(name);
      return found != values.end() ? found->second : values[name] = builder->add(weights_.at(name));
    };
    for (std::size_t i = 0; i < inputs.size(); ++i)
      values[inputs[i].name] = builder->input(inputs[i].name, inputs[i].dtype, shapes[i]);
    for (const onnx::NodeProto* node : order_) {
      builder->label = name_of(*node);
      builder->origin = fmt::format("{} node {}", node->op_type(), in_quotes(name_of(*node)));
      Site site{*builder, *node, opset_, {}, given, tensors_.contains(node) ? tensors_.at(node) : nullptr};
      for (const std::string& input : node->input())
        site.inputs.push_back(input.empty() ? std::nullopt : std::optional(value_of(input)));
      const std::vector<Value> results = find_operator(node->op_type())->build(site);
      for (int i = 0; i < node->output_size(); ++i) {
        if (node->output(i).empty()) continue;
        if (i >= std::ssize(results)) builder->refuse("it has no output {}", i);
        values[node->output(i)] = results[i];
      }
    }
    builder->origin = "the model";
    for (const Port& output : outputs) builder->output(output.name, value_of(output.name));
    return std::move(builder->listing);
  }

 private:
  [[nodiscard]] const onnx::GraphProto& graph() const { return model_->graph(); }

  /// What its declaration leaves out is the initializer's.
  void add_optional(const onnx::ValueInfoProto& input) {
    const Constant& usual = *weights_.at(input.name());
    Port port = port_of(input);
    port.dtype = usual.dtype();
    if (!input.type().tensor_type().has_shape()) port.shape = usual.shape();
    port.sizes.resize(port.shape.size());
    if (port.dtype != fp64 && port.shape.size() <= max_rank) optional_inputs.push_back(std::move(port));
  }

  /// Why a node is not supported; empty if it is.
  [[nodiscard]] std::string objection_to(const onnx::NodeProto& node) const {
    const std::string type =
        in_quotes(is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type());
    const Operator* known = is_standard(node.domain()) ? find_operator(node.op_type()) : nullptr;
    if (!known) return type;
    if (opset_ < oldest_opset && (node.input_size() > 1 || node.op_type() == "Dropout"))
      return fmt::format("{} of opset {}, which is older than {}", type, opset_, oldest_opset);
    for (const auto& attribute : node.attribute()) {
      // The first opsets' hint at working in place.
      if (attribute.name() == "consumed_inputs" && opset_ < oldest_opset) continue;
      if (std::ranges::count(words(known->attributes), attribute.name()) == 0)
        return fmt::format("{} with the attribute {}", type, in_quotes(attribute.name()));
      const std::int64_t element = attribute.has_t() ? attribute.t().data_type() : attribute.i();
      if ((attribute.has_t() || attribute.name() == "to") && !dtype_from_onnx(element))
        return fmt::format("{} with the type {}", type, onnx_type_name(element));
    }
    return {};
  }

  void check_support() const {
    std::map<std::string, std::vector<std::string>> objections;
    for (const auto& node : graph().node())
      if (const std::string objection = objection_to(node); !objection.empty())
        objections[objection].push_back(name_of(node));
    for (const auto& tensor : graph().initializer())
      if (!dtype_from_onnx(tensor.data_type()))
        objections["weights of the type " + onnx_type_name(tensor.data_type())].push_back(tensor.name());
    for (const auto& tensor : graph().sparse_initializer())
      objections["sparse weights"].push_back(tensor.values().name());
    for (const auto& input : graph().input()) {
      if (weights_.contains(input.name())) continue;
      const auto& type = input.type().tensor_type();
      if (!input.type().has_tensor_type()) {
        objections["inputs that are no tensors"].push_back(input.name());
      } else if (dtype_from_onnx(type.elem_type()).value_or(fp64) == fp64) {
        objections["inputs of the type " + onnx_type_name(type.elem_type())].push_back(input.name());
      } else if (!type.has_shape() || type.shape().dim_size() > max_rank) {
        objections["inputs whose rank is unknown, or above 6"].push_back(input.name());
      }
    }
    if (objections.empty()) return;
    std::string message = "Kiln does not support:";
    for (const auto& [objection, names] : objections)
      message += fmt::format("\n  {}: {}", objection, name_list(names, names.size()));
    throw UserError(message);
  }

  /// ONNX asks for nodes in order, but not every tool obeys. Those that are keep theirs.
  void sort_nodes() {
    constexpr int given = -1;
    std::unordered_map<std::string_view, int> producers;
    const auto define = [&](const std::string& name, int producer) {
      if (!producers.try_emplace(name, producer).second)
        throw UserError(fmt::format("it defines {} twice", in_quotes(name)));
    };
    for (const auto& tensor : graph().initializer()) define(tensor.name(), given);
    for (const Port& input : inputs) define(input.name, given);
    const int count = graph().node_size();
    for (int i = 0; i < count; ++i) {
      if (graph().node(i).output().empty())
        throw UserError(fmt::format("the node {} has no output", in_quotes(name_of(graph().node(i)))));
      for (const std::string& output : graph().node(i).output())
        if (!output.empty()) define(output, i);
    }
    for (const Port& output : outputs)
      if (!producers.contains(output.name))
        throw UserError(fmt::format("nothing defines the output {}", in_quotes(output.name)));

    std::vector<std::vector<int>> users(count);
    std::vector<int> waits(count);
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    for (int i = 0; i < count; ++i) {
      for (const std::string& input : graph().node(i).input()) {
        if (input.empty()) continue;
        if (!producers.contains(input))
          throw UserError(fmt::format("the node {} needs {}, which nothing defines",
                                      in_quotes(name_of(graph().node(i))), in_quotes(input)));
        if (producers[input] == given) continue;
        users[producers[input]].push_back(i);
        ++waits[i];
      }
      if (waits[i] == 0) ready.push(i);
    }
    while (!ready.empty()) {
      const int next = ready.top();
      ready.pop();
      order_.push_back(&graph().node(next));
      for (const int user : users[next])
        if (--waits[user] == 0) ready.push(user);
    }
    if (std::ssize(order_) < count) refuse_cycle(users, waits);
  }

  /// Each node that still waits does so for another, so going backward comes round.
  [[noreturn]] void refuse_cycle(const std::vector<std::vector<int>>& users,
                                 const std::vector<int>& waits) const {
    std::vector<int> awaited(waits.size());
    int node = 0;
    for (int i = 0; i < std::ssize(waits); ++i) {
      if (waits[i] == 0) continue;
      for (const int user : users[i]) awaited[node = user] = i;
    }
    for (std::size_t step = 0; step < waits.size(); ++step) node = awaited[node];
    std::vector<std::string> names{name_of(graph().node(node))};
    for (int other = awaited[node]; other != node; other = awaited[other])
      names.push_back(name_of(graph().node(other)));
    std::ranges::reverse(names);
    throw UserError("it has a cycle through the nodes " + name_list(names, 16));
  }

  void find_shape_inputs() {
    std::unordered_set<std::string_view> needed;
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      const std::string& type = (*node)->op_type();
      const bool wanted = std::ranges::any_of((*node)->output(),
                                              [&](const std::string& name) { return needed.contains(name); });
      const unsigned own = find_operator(type)->shape_inputs;
      for (int i = 0; i < (*node)->input_size(); ++i) {
        const bool only_its_type = type == "Shape" || type == "Size" || (type == "CastLike" && i == 1);
        if (((wanted && !only_its_type) || (i < 8 && (own >> i & 1) != 0)) && !(*node)->input(i).empty())
          needed.insert((*node)->input(i));
      }
    }
    for (Port& input : inputs) input.gives_shape = needed.contains(input.name);
  }

  std::shared_ptr<onnx::ModelProto> model_ = std::make_shared<onnx::ModelProto>();
  std::int64_t opset_ = 0;
  std::vector<const onnx::NodeProto*> order_;
  std::unordered_map<std::string, ConstantPointer> weights_;
  std::unordered_map<const onnx::NodeProto*, ConstantPointer> tensors_;
};

}  // namespace

std::shared_ptr<Source> read_onnx(const std::filesystem::path& path) {
  // Protobuf reads no more. Larger models keep their weights in files of their own.
  const std::string bytes = read_file(path, INT32_MAX);
  try {
    return std::make_shared<OnnxModel>(bytes, path);
  } catch (const UserError& error) {
    throw UserError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace kiln::graph
