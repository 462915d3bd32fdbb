// The table of operators, and a node's inputs and attributes.
#include <onnx.pb.h>

#include <algorithm>

#include "compiler/graph/constant.h"
#include "compiler/graph/onnx/operators.h"
#include "compiler/graph/onnx/weights.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::graph {

namespace {

const onnx::AttributeProto* attribute(const onnx::NodeProto& node, std::string_view name) {
  for (const onnx::AttributeProto& one : node.attribute())
    if (one.name() == name) return &one;
  return nullptr;
}

CustomNode custom_node(const Site& site) {
  CustomNode node{site.inputs};
  for (const onnx::AttributeProto& given : site.node.attribute()) {
    CustomNode::Attribute& value = node.attributes[given.name()];
    switch (given.type()) {
      case onnx::AttributeProto::INT: value = given.i(); break;
      case onnx::AttributeProto::FLOAT: value = double{given.f()}; break;
      case onnx::AttributeProto::STRING: value = given.s(); break;
      case onnx::AttributeProto::INTS: value = Shape(given.ints().begin(), given.ints().end()); break;
      case onnx::AttributeProto::FLOATS:
        value = std::vector<double>(given.floats().begin(), given.floats().end());
        break;
      default:
        site.builder.refuse("its attribute {} is no number, list of numbers or string",
                            in_quotes(given.name()));
    }
  }
  return node;
}

Table all_operators() {
  Table table;
  for (const auto add : {add_math, add_reductions, add_movement, add_indexing, add_images, add_attention,
                         add_quantization, add_control})
    add(table);
  return table;
}

}  // namespace

void Table::add(std::string_view type, std::function<Values(const Site&)> build, std::string_view attributes,
                unsigned shape_inputs) {
  operators[type] = {std::move(build), attributes, shape_inputs, elementwise};
}

void Table::one(std::string_view type, const std::function<Value(const Site&)>& build,
                std::string_view attributes, unsigned shape_inputs) {
  add(type, [build](const Site& site) { return Values{build(site)}; }, attributes, shape_inputs);
}

void Table::composite(std::string_view type, Value (*build)(const Site&, const Value&),
                      std::string_view attributes) {
  one(
      type, [build](const Site& site) { return cast(build(site, widened(site[0])), site[0].dtype()); },
      attributes);
}

const Operator* find_operator(std::string_view type, const Table& custom) {
  static const Table usual = all_operators();
  for (const Table* table : {&custom, &usual})
    if (const auto found = table->operators.find(type); found != table->operators.end())
      return &found->second;
  return nullptr;
}

Table table_of(const CustomOperators& operators) {
  Table table;
  for (const auto& [type, build] : operators) {
    if (!build || type == "If" || type == "Loop")
      throw UserError(fmt::format("the custom operator {} is empty, or has a graph in it", in_quotes(type)));
    const auto checked = [&build](const Site& site) {
      Values results = build(custom_node(site));
      for (const Value& result : results) site.builder.value_of(result);
      return results;
    };
    table.operators[type] = {.build = checked, .is_custom = true};
  }
  return table;
}

Value Site::operator[](std::size_t input) const {
  if (!has(input)) builder.refuse("it lacks input {}", input);
  return *inputs[input];
}

Values Site::all() const {
  Values values{(*this)[0]};
  for (std::size_t i = 1; i < inputs.size(); ++i) values.push_back((*this)[i]);
  return values;
}

bool Site::is_nibbles(std::size_t input) const {
  return has(input) && nibbles.contains(Builder::index_of((*this)[input]));
}

int Site::outputs() const { return node.output_size(); }

bool Site::wants(int output) const { return output < outputs() && !node.output(output).empty(); }

std::vector<Number> Site::numbers(std::size_t input) const {
  constexpr std::int64_t most = 1 << 20;
  const Value value = (*this)[input];
  if (count_of(value.shape()) > most)
    builder.refuse("input {} is {}, which is too long for a list of sizes", input, type_of(value));
  const int node = Builder::index_of(value);
  try {
    if (const ConstantPointer& constant = Builder::node_of(value).constant) {
      builder.trail().read(constant);
      return constant->value().values();
    }
    return evaluate(builder.listing, {&node, 1}, shape_inputs)[0].values();
  } catch (const UserError& error) {
    builder.refuse("{}", error.what());
  }
}

Number Site::number(std::size_t input) const {
  const std::vector<Number> all = numbers(input);
  if (all.size() != 1) builder.refuse("input {} must be a scalar, not {}", input, type_of((*this)[input]));
  return all[0];
}

Shape Site::integers(std::size_t input) const {
  if (is_float((*this)[input].dtype()))
    builder.refuse("input {} must hold integers, not {}", input, type_of((*this)[input]));
  const std::vector<Number> all = numbers(input);
  return {all.begin(), all.end()};
}

bool Site::has_attribute(std::string_view name) const { return attribute(node, name) != nullptr; }

std::int64_t Site::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const auto* found = attribute(node, name);
  if (found ? found->type() != onnx::AttributeProto::INT : !otherwise)
    builder.refuse("it needs an integer for the attribute {}", name);
  return found ? found->i() : *otherwise;
}

double Site::real(std::string_view name, double otherwise) const {
  const auto* found = attribute(node, name);
  if (found && found->type() != onnx::AttributeProto::FLOAT)
    builder.refuse("it needs a float for the attribute {}", name);
  return found ? found->f() : otherwise;
}

std::vector<Number> Site::reals(std::string_view name) const {
  const auto* found = attribute(node, name);
  if (!found || found->type() != onnx::AttributeProto::FLOATS)
    builder.refuse("it needs a list of floats for the attribute {}", name);
  return {found->floats().begin(), found->floats().end()};
}

std::string Site::text(std::string_view name) const {
  const auto* found = attribute(node, name);
  if (!found || found->type() != onnx::AttributeProto::STRING)
    builder.refuse("it needs a string for the attribute {}", name);
  return found->s();
}

int Site::choice(std::string_view name, std::string_view choices) const {
  if (!has_attribute(name)) return 0;
  const auto all = words(choices);
  const auto found = std::ranges::find(all, text(name));
  if (found == all.end())
    builder.refuse("its {} is {}, and Kiln knows {}", name, in_quotes(text(name)), fmt::join(all, ", "));
  return static_cast<int>(found - all.begin());
}

DType Site::dtype(std::string_view name, std::optional<DType> otherwise) const {
  const std::int64_t type = otherwise ? integer(name, 0) : integer(name);
  if (type == 0 && otherwise) return *otherwise;
  if (!dtype_from_onnx(type)) builder.refuse("a graph cannot hold {}", onnx_type_name(type));
  return *dtype_from_onnx(type);
}

std::optional<Shape> Site::list(std::string_view name, std::size_t input) const {
  const auto* found = attribute(node, name);
  if (found && found->type() != onnx::AttributeProto::INTS)
    builder.refuse("it needs a list of integers for the attribute {}", name);
  const Shape all = found        ? Shape(found->ints().begin(), found->ints().end())
                    : has(input) ? integers(input)
                                 : Shape();
  return all.empty() ? std::nullopt : std::optional(all);
}

int Site::axis(std::int64_t otherwise) const {
  return static_cast<int>(builder.resolve(integer("axis", otherwise), (*this)[0].rank()));
}

}  // namespace kiln::graph
