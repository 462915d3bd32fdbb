#include "compiler/graph/onnx/body.h"

#include <onnx.pb.h>

#include <algorithm>
#include <queue>

#include "compiler/graph/onnx/promotions.h"
#include "compiler/graph/onnx/weights.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

using Entry = Body::Entry;

Weight weight_of(onnx::TensorProto& tensor, std::vector<std::filesystem::path>& files) {
  return {read_tensor(tensor, files), is_nibble_type(tensor.data_type())};
}

Entry entry_of(onnx::NodeProto& node, const Table& custom, std::vector<std::filesystem::path>& files) {
  if (node.output().empty())
    throw UserError(fmt::format("the node {} has no output", in_quotes(name_of(node))));
  Entry entry{&node,
              find_operator(type_of(node), custom),
              type_of(node),
              name_of(node),
              {node.input().begin(), node.input().end()},
              {node.output().begin(), node.output().end()}};
  for (auto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) entry.tensor = weight_of(*attribute.mutable_t(), files);
    if (!attribute.has_g()) continue;
    const auto body = std::make_shared<Body>(*attribute.mutable_g(), custom, files, true);
    entry.captured.insert(entry.captured.end(), body->captured.begin(), body->captured.end());
    entry.bodies[attribute.name()] = body;
  }
  return entry;
}

/// Each node that still waits does so for another, so going backward comes round.
[[noreturn]] void refuse_cycle(std::span<const Entry> entries, const std::vector<std::vector<int>>& users,
                               const std::vector<int>& waits) {
  std::vector<int> awaited(waits.size());
  int node = 0;
  for (int i = 0; i < std::ssize(waits); ++i) {
    if (waits[i] == 0) continue;
    for (const int user : users[i]) awaited[node = user] = i;
  }
  for (std::size_t step = 0; step < waits.size(); ++step) node = awaited[node];
  std::vector<std::string> names{std::string(entries[node].name)};
  for (int other = awaited[node]; other != node; other = awaited[other])
    names.emplace_back(entries[other].name);
  std::ranges::reverse(names);
  throw UserError("it has a cycle through the nodes " + name_list(names, 16));
}

/// ONNX asks for nodes in order, but not every tool obeys. Those that are keep theirs.
std::vector<Entry> sorted(std::vector<Entry> entries, const std::vector<std::vector<int>>& users) {
  std::vector<int> waits(entries.size());
  for (const std::vector<int>& all : users)
    for (const int user : all) ++waits[user];
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(waits); ++i)
    if (waits[i] == 0) ready.push(i);
  std::vector<Entry> order;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    order.push_back(std::move(entries[next]));
    for (const int user : users[next])
      if (--waits[user] == 0) ready.push(user);
  }
  if (order.size() < entries.size()) refuse_cycle(entries, users, waits);
  return order;
}

}  // namespace

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string type_of(const onnx::NodeProto& node) {
  return is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

const std::string& name_of(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

Body::Body(onnx::GraphProto& graph, const Table& custom, std::vector<std::filesystem::path>& files,
           bool is_nested) {
  constexpr int given = -1;
  std::unordered_map<std::string_view, int> producers;
  const auto define = [&](std::string_view name, int producer) {
    if (!producers.try_emplace(name, producer).second)
      throw UserError(fmt::format("it defines {} twice", in_quotes(name)));
  };
  for (auto& tensor : *graph.mutable_initializer()) {
    define(tensor.name(), given);
    weights[tensor.name()] = weight_of(tensor, files);
  }
  for (const auto& input : graph.input())
    if (!weights.contains(input.name())) define(inputs.emplace_back(input.name()), given);
  for (auto& node : *graph.mutable_node()) {
    for (const std::string_view output : entries.emplace_back(entry_of(node, custom, files)).outputs)
      if (!output.empty()) define(output, static_cast<int>(entries.size()) - 1);
  }
  const auto is_known = [&](std::string_view name) {
    if (is_nested && producers.try_emplace(name, given).second) captured.push_back(name);
    return producers.contains(name);
  };
  for (const auto& output : graph.output())
    if (!is_known(outputs.emplace_back(output.name())))
      throw UserError(fmt::format("nothing defines the output {}", in_quotes(output.name())));
  std::vector<std::vector<int>> users(entries.size());
  for (int i = 0; i < std::ssize(entries); ++i) {
    const auto use = [&](std::string_view name) {
      if (!is_known(name))
        throw UserError(fmt::format("the node {} needs {}, which nothing defines", in_quotes(entries[i].name),
                                    in_quotes(name)));
      if (producers[name] != given) users[producers[name]].push_back(i);
    };
    for (const std::string_view input : entries[i].inputs)
      if (!input.empty()) use(input);
    std::ranges::for_each(entries[i].captured, use);
  }
  entries = sorted(std::move(entries), users);
}

void Body::add_shape_needs(std::unordered_set<std::string_view>& needed, bool in_loop) const {
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    const std::string& type = entry->type;
    const bool wanted =
        std::ranges::any_of(entry->outputs, [&](std::string_view name) { return needed.contains(name); });
    for (const auto& [attribute, body] : entry->bodies) {
      // A loop's first output is its condition.
      for (std::size_t i = 0; i < body->outputs.size(); ++i)
        if (wanted || (type == "Loop" && i == 0)) needed.insert(body->outputs[i]);
      body->add_shape_needs(needed, in_loop || type == "Loop");
    }
    unsigned own = entry->known->shape_inputs;
    // In a loop, a slice's bounds and a branch's condition stay on the device.
    if (in_loop) own &= type == "Slice" ? 0b11000 : type == "If" ? 0 : own;
    for (std::size_t i = 0; i < entry->inputs.size(); ++i) {
      const bool only_its_type = type == "Shape" || type == "Size" || (type == "CastLike" && i == 1);
      if (((wanted && !only_its_type) || (i < 32 && (own >> i & 1) != 0)) && !entry->inputs[i].empty())
        needed.insert(entry->inputs[i]);
    }
  }
}

Value Import::add(const Weight& weight) {
  Value value = builder.add(weight.constant);
  if (weight.nibbles) nibbles.insert(Builder::index_of(value));
  return value;
}

Site Import::enter(const Entry& entry, std::vector<std::optional<Value>> inputs) {
  builder.label = entry.name;
  builder.origin = fmt::format("{} node {}", entry.node->op_type(), in_quotes(entry.name));
  return {builder, *entry.node, opset, std::move(inputs), shape_inputs, nibbles, entry.tensor.constant};
}

Values Import::build(const Entry& entry, const Site& site) {
  const Operator& known = *entry.known;
  Values results = known.build(site);
  for (const Value& result : results) {
    const bool moved = site.is_nibbles(0) && !known.elementwise && result.dtype() == site[0].dtype();
    if (moved || entry.tensor.nibbles) nibbles.insert(Builder::index_of(result));
  }
  return results;
}

const Body& Import::body_of(const Entry& entry, std::string_view attribute) const {
  const auto found = entry.bodies.find(attribute);
  if (found == entry.bodies.end()) builder.refuse("it needs a graph for the attribute {}", attribute);
  if (entry.type == "If" && !found->second->inputs.empty()) builder.refuse("a branch has no inputs");
  return *found->second;
}

Value Scope::operator[](std::string_view name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  const auto weight = body_.weights.find(name);
  return weight == body_.weights.end() ? (*outer_)[name] : values_[name] = import_.add(weight->second);
}

Values Scope::run() {
  Promotions promotions(import_);
  for (const Entry& entry : body_.entries) {
    std::vector<std::optional<Value>> inputs;
    for (const std::string_view input : entry.inputs)
      inputs.push_back(input.empty() ? std::nullopt : std::optional((*this)[input]));
    const Site site = import_.enter(entry, inputs);
    Values results;
    if (entry.type == "If") {
      results =
          Scope(import_, import_.body_of(entry, site.number(0) != 0 ? "then_branch" : "else_branch"), this)
              .run();
    } else {
      results = entry.type == "Loop" ? build_loop(import_, entry, site, *this)
                                     : promotions.build(entry, std::move(inputs));
    }
    for (std::size_t i = 0; i < entry.outputs.size(); ++i) {
      if (entry.outputs[i].empty()) continue;
      if (i >= results.size()) import_.enter(entry, {}).builder.refuse("it has no output {}", i);
      values_[entry.outputs[i]] = results[i];
    }
  }
  Values outputs;
  for (const std::string_view output : body_.outputs) outputs.push_back((*this)[output]);
  return outputs;
}

}  // namespace kiln::graph
