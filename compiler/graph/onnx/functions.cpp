// Inlines a model's own functions, so that nothing after it knows of them.
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx.pb.h>

#include <algorithm>

#include "compiler/graph/onnx/body.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Fields that some copies of onnx.proto lack, by their numbers.
constexpr int node_overload = 8;
constexpr int function_defaults = 11;
constexpr int function_overload = 13;

constexpr int deepest = 64;
constexpr std::size_t most_bytes = 1 << 30;

/// Each occurrence of a field that is a string or a message.
std::vector<std::string> fields_of(const google::protobuf::MessageLite& message, int number) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const std::string bytes = message.SerializeAsString();
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  std::vector<std::string> found;
  for (std::uint32_t tag = stream.ReadTag(); tag != 0; tag = stream.ReadTag()) {
    const bool is_wanted = tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
    if (!(is_wanted ? Wire::ReadBytes(&stream, &found.emplace_back()) : Wire::SkipField(&stream, tag))) break;
  }
  return found;
}

std::string overload_of(const google::protobuf::MessageLite& message, int number) {
  const std::vector<std::string> all = fields_of(message, number);
  return all.empty() ? "" : all.back();
}

/// One call of a function, while a copy of its nodes is made the caller's.
struct Call {
  const onnx::NodeProto& node;
  std::map<std::string, const onnx::AttributeProto*> attributes;
  std::map<std::string, std::string> inputs;
  std::string suffix;

  void rename(std::string& name) const {
    if (name.empty()) return;
    const auto input = inputs.find(name);
    name = input != inputs.end() ? input->second : name + suffix;
  }

  void adopt(onnx::GraphProto& graph) const {
    for (auto* values : {graph.mutable_input(), graph.mutable_output()})
      for (auto& value : *values) rename(*value.mutable_name());
    for (auto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
    adopt(*graph.mutable_node());
  }

  void adopt(Nodes& nodes) const {
    for (onnx::NodeProto& own : nodes) {
      own.set_name(name_of(node) + "/" + name_of(own));
      for (auto* names : {own.mutable_input(), own.mutable_output()})
        for (std::string& name : *names) rename(name);
      auto& all = *own.mutable_attribute();
      for (int i = all.size(); i-- > 0;) {
        if (all[i].has_g()) adopt(*all[i].mutable_g());
        if (all[i].ref_attr_name().empty()) continue;
        if (const auto given = attributes.find(all[i].ref_attr_name()); given != attributes.end()) {
          const std::string name = all[i].name();
          (all[i] = *given->second).set_name(name);
        } else {
          all.DeleteSubrange(i, 1);
        }
      }
    }
  }
};

class Inliner {
 public:
  Inliner(const onnx::ModelProto& model, const Table& custom) {
    for (const onnx::FunctionProto& proto : model.functions()) {
      const std::string type =
          is_standard(proto.domain()) ? proto.name() : proto.domain() + "." + proto.name();
      if (custom.operators.contains(type)) continue;
      Local& function = functions_[type][overload_of(proto, function_overload)] = {&proto};
      for (const std::string& bytes : fields_of(proto, function_defaults))
        if (!function.defaults.emplace_back().ParseFromString(bytes))
          throw UserError(fmt::format("the function {} is damaged", in_quotes(type)));
    }
  }

  /// How many nodes these become. Refuses too many before any is made.
  std::size_t count(const Nodes& nodes, int depth) {
    std::size_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      check_depth(node, depth);
      Local* function = find(node);
      if (function && !function->count) function->count = count(function->proto->node(), depth + 1);
      total += function ? *function->count + node.output_size() : 1;
      for (const auto& attribute : node.attribute())
        if (attribute.has_g()) total += count(attribute.g().node(), depth + 1);
      if (total > most_nodes)
        throw UserError(
            fmt::format("with its functions inlined it has more than {} nodes, the limit", most_nodes));
    }
    return total;
  }

  void expand(Nodes nodes, Nodes& result, int depth) {
    for (onnx::NodeProto& node : nodes) {
      check_depth(node, depth);
      if (const Local* function = find(node)) {
        expand(body_of(*function, node), result, depth + 1);
        continue;
      }
      for (auto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        Nodes& inner = *attribute.mutable_g()->mutable_node();
        expand(std::exchange(inner, {}), inner, depth + 1);
      }
      result.Add(std::move(node));
    }
  }

 private:
  struct Local {
    const onnx::FunctionProto* proto = nullptr;
    std::vector<onnx::AttributeProto> defaults;
    std::optional<std::size_t> count;
  };

  static void check_depth(const onnx::NodeProto& node, int depth) {
    if (depth > deepest)
      throw UserError(fmt::format("a {} node lies in more than {} calls, or in a function that calls itself",
                                  in_quotes(type_of(node)), deepest));
  }

  Local* find(const onnx::NodeProto& node) {
    const auto overloads = functions_.find(type_of(node));
    if (overloads == functions_.end()) return nullptr;
    const auto found = overloads->second.find(overload_of(node, node_overload));
    return found == overloads->second.end() ? nullptr : &found->second;
  }

  Nodes body_of(const Local& function, const onnx::NodeProto& node) {
    const onnx::FunctionProto& proto = *function.proto;
    if (node.input_size() > proto.input_size() || node.output_size() > proto.output_size())
      throw UserError(
          fmt::format("the node {} has more inputs or outputs than its function", in_quotes(name_of(node))));
    Call call{node, {}, {}, fmt::format(" (call {})", ++calls_)};
    for (const auto& attribute : function.defaults) call.attributes[attribute.name()] = &attribute;
    for (const auto& attribute : node.attribute()) call.attributes[attribute.name()] = &attribute;
    for (int i = 0; i < proto.input_size(); ++i)
      call.inputs[proto.input(i)] = i < node.input_size() ? node.input(i) : "";
    Nodes nodes = proto.node();
    call.adopt(nodes);
    // `count` sees neither the tensors that are copied, nor the graphs that are passed as attributes.
    for (const onnx::NodeProto& own : nodes) bytes_ += own.ByteSizeLong();
    if (bytes_ > most_bytes)
      throw UserError(
          fmt::format("its functions come to more than {} bytes when inlined, the limit", most_bytes));
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      onnx::NodeProto& result = *nodes.Add();
      result.set_op_type("Identity");
      result.set_name(name_of(node));
      result.add_output(node.output(i));
      call.rename(*result.add_input() = proto.output(i));
    }
    return nodes;
  }

  /// By type, and then by overload.
  std::map<std::string, std::map<std::string, Local>> functions_;
  std::size_t calls_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

void inline_functions(onnx::ModelProto& model, const Table& custom) {
  if (model.functions().empty()) return;
  Inliner inliner(model, custom);
  Nodes& nodes = *model.mutable_graph()->mutable_node();
  inliner.count(nodes, 0);
  inliner.expand(std::exchange(nodes, {}), nodes, 0);
}

}  // namespace kiln::graph
