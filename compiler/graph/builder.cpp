#include "compiler/graph/builder.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/constant.h"
#include "kiln/graph_layers.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

std::string line_of(const std::source_location& here) {
  if (here.line() == 0) return "graph";
  const std::string_view file = here.file_name();
  return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), here.line());
}

bool is_supported(DType dtype) { return dtype <= fp64 && dtype != tf32; }

}  // namespace

std::string Port::str() const {
  std::vector<std::string> dimensions;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const bool named = i < sizes.size() && !sizes[i].empty();
    dimensions.push_back(shape[i] >= 0 ? std::to_string(shape[i]) : named ? sizes[i] : "?");
  }
  std::string text = fmt::format("{}: {}[{}]", name, kiln::name_of(dtype), fmt::join(dimensions, ","));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  return text;
}

DType Value::dtype() const { return Builder::node_of(*this).dtype; }

Shape Value::shape() const { return Builder::node_of(*this).shape; }

std::int64_t Value::size(int dimension) const {
  const Shape& sizes = Builder::node_of(*this).shape;
  if (dimension < -std::ssize(sizes) || dimension >= std::ssize(sizes))
    throw UserError(fmt::format("{} has no dimension {}", type_of(*this), dimension));
  return sizes[dimension < 0 ? dimension + sizes.size() : dimension];
}

Builder::Call::Call(Builder& builder, std::string_view what, const std::source_location& here)
    : builder_(builder) {
  if (builder.depth_++ > 0) return;
  builder.what_ = what;
  if (builder.origin.empty()) builder.line_ = line_of(here);
}

Builder::Call::Call(std::string_view what, std::initializer_list<const Operand*> operands)
    : Call(builder_of(what, operands), what, (*operands.begin())->here_) {}

Builder& Builder::builder_of(std::string_view what, std::initializer_list<const Operand*> operands) {
  for (const Operand* operand : operands)
    if (operand->value_.builder_) return *operand->value_.builder_;
  throw UserError(
      fmt::format("{}: {}: no operand is a value of a graph", line_of((*operands.begin())->here_), what));
}

void Builder::fail(const std::string& message) const {
  throw UserError(origin.empty() ? fmt::format("{}: {}: {}", line_, what_, message)
                                 : origin + ": " + message);
}

const Node& Builder::node_of(const Value& value) {
  if (!value.builder_) throw UserError("this value belongs to no graph: nothing was assigned to it");
  return value.builder_->listing.nodes[value.node_];
}

Value Builder::operand_of(const Value& value, std::size_t i) {
  Value operand = value;
  operand.node_ = node_of(value).operands[i];
  return operand;
}

std::optional<Number> Builder::uniform_value(const Value& value) {
  constexpr std::int64_t longest = 1 << 16;
  const ConstantPointer& constant = node_of(value).constant;
  if (!constant || count_of(constant->shape()) == 0 || count_of(constant->shape()) > longest)
    return std::nullopt;
  value.builder_->trail().read(constant);
  const std::vector<Number> all = constant->value().values();
  return std::ranges::count(all, all[0]) == std::ssize(all) ? std::optional(all[0]) : std::nullopt;
}

Value Builder::value_of(const Operand& operand, const Operand* beside) {
  if (!operand.number_) {
    if (!operand.value_.builder_) refuse("an operand has no value: nothing was assigned to it");
    if (operand.value_.builder_.get() != this) refuse("the operands belong to different graphs");
    return operand.value_;
  }
  const DType dtype = beside && !beside->number_ ? value_of(*beside).dtype() : fp32;
  const Number number = *operand.number_;
  if (!is_float(dtype) && HostTensor::from(dtype, {}, {&number, 1}).values()[0] != number)
    refuse("{} cannot hold {}; cast the other side first", kiln::name_of(dtype), static_cast<double>(number));
  return filled(dtype, {}, number);
}

void Builder::check(const Shape& shape) const {
  constexpr std::int64_t longest = (std::int64_t{1} << 31) - (1 << 16);
  constexpr std::int64_t most_elements = std::int64_t{1} << 40;
  constexpr std::size_t most_dimensions = 32;
  if (shape.size() > most_dimensions)
    refuse("a tensor has at most {} dimensions, not {}", most_dimensions, shape.size());
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > longest)
      refuse("sizes go from 0 to {}, but the shape is [{}]", longest, fmt::join(shape, ","));
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) || count > most_elements)
      refuse("a tensor of shape [{}] is larger than any memory", fmt::join(shape, ","));
  }
}

Value Builder::add(Node node, std::span<const Value> operands) {
  check(node.shape);
  if (!is_supported(node.dtype)) refuse("a graph cannot hold {}", kiln::name_of(node.dtype));
  if (listing.nodes.size() >= most_nodes) refuse("a graph has at most {} nodes", most_nodes);
  // So no rewrite and no kernel meets an empty tensor.
  if (!operands.empty() && count_of(node.shape) == 0)
    return add(Constant::of(HostTensor::make(node.dtype, node.shape)));
  std::vector<ConstantPointer> constants;
  for (const Value& operand : operands) {
    node.operands.push_back(operand.node_);
    if (const ConstantPointer& constant = node_of(operand).constant) constants.push_back(constant);
  }
  if (!operands.empty() && constants.size() == operands.size() && is_single(node)) {
    ConstantPointer folded;
    try {
      folded = Constant::folded(std::move(node), std::move(constants));
    } catch (const UserError& error) {
      fail(error.what());
    }
    return add(folded);
  }
  if (node.names.empty()) node.names = {label.empty() ? line_ : label};
  listing.nodes.push_back(std::move(node));
  Value value;
  value.builder_ = shared_from_this();
  value.node_ = static_cast<int>(listing.nodes.size()) - 1;
  return value;
}

Value Builder::add(const ConstantPointer& constant) {
  return add(
      {.kind = Kind::constant, .dtype = constant->dtype(), .shape = constant->shape(), .constant = constant},
      {});
}

Value Builder::filled(DType dtype, const Shape& shape, Number number) {
  check(shape);
  return add(Constant::filled(dtype, shape, number));
}

Value Builder::listed(DType dtype, const Shape& shape, const std::vector<Number>& numbers) {
  return add(Constant::of(HostTensor::from(dtype, shape, numbers)));
}

Value Builder::listed(DType dtype, const Shape& shape, const Shape& numbers) {
  return listed(dtype, shape, std::vector<Number>(numbers.begin(), numbers.end()));
}

Value Builder::coordinates(const Shape& shape, std::int64_t axis) {
  Shape own(shape.size() - axis, 1);
  check_table(own[0] = shape[axis]);
  return listed(int64, own, range(0, own[0]));
}

void Builder::check_table(std::int64_t entries) const {
  constexpr std::int64_t most = 1 << 26;
  if (entries > most) refuse("it needs a table of {} entries, and the limit is {}", entries, most);
}

Value Builder::input(const std::string& name, DType dtype, const Shape& shape) {
  if (std::ranges::count(inputs, name, &Port::name) > 0) refuse("two inputs are named {}", in_quotes(name));
  if (shape.size() > max_rank)
    refuse("{} has rank {}, and the limit is {}", in_quotes(name), shape.size(), max_rank);
  const Value value =
      add({.dtype = dtype, .shape = shape, .numbers = {std::ssize(inputs)}, .names = {name}}, {});
  inputs.push_back({name, dtype, shape, std::vector<std::string>(shape.size())});
  return count_of(shape) == 0 ? filled(dtype, shape, 0) : value;
}

void Builder::output(const std::string& name, const Value& value) {
  if (std::ranges::count(outputs, name, &Port::name) > 0) refuse("two outputs are named {}", in_quotes(name));
  if (value.rank() > max_rank)
    refuse("{} has rank {}, and the limit is {}", in_quotes(name), value.rank(), max_rank);
  outputs.push_back({name, value.dtype(), value.shape(), std::vector<std::string>(value.rank())});
  listing.outputs.push_back(value.node_);
}

std::int64_t Builder::resolve(std::int64_t axis, std::size_t rank) const {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) refuse("a tensor of rank {} has no axis {}", rank, axis);
  return axis < 0 ? axis + count : axis;
}

Shape Builder::resolve(const Shape& axes, std::size_t rank) const {
  Shape resolved;
  for (const std::int64_t axis : axes) {
    if (std::ranges::count(resolved, resolve(axis, rank)) > 0) refuse("axis {} is named twice", axis);
    resolved.push_back(resolve(axis, rank));
  }
  return resolved;
}

Graph::Graph() : source_(std::make_shared<Builder>()) {}

Graph Graph::from_onnx(const std::filesystem::path& path) { return from_onnx(path, {}); }

Graph Graph::from_onnx(const std::filesystem::path& path, const CustomOperators& operators) {
  Graph graph;
  graph.source_ = read_onnx(path, operators);
  return graph;
}

Builder& Graph::builder() {
  if (auto* builder = dynamic_cast<Builder*>(source_.get())) return *builder;
  throw UserError("a graph that was read from ONNX, or that a Model holds, cannot be added to");
}

Value Graph::input(const std::string& name, DType dtype, const Shape& shape, Here here) {
  return Builder::Call(builder(), "input", here)->input(name, dtype, shape);
}

Value Graph::constant(const Tensor& host, Here here) {
  const Builder::Call call(builder(), "constant", here);
  call->check(host.shape());
  if (!is_supported(host.dtype)) call->refuse("a graph cannot hold {}", kiln::name_of(host.dtype));
  if (!host.data && host.count() > 0) call->refuse("{} has a null pointer", host.str());
  return call->add(Constant::of(HostTensor::around(host).packed()));
}

Value Graph::constant(const Value& other, Here here) {
  const Builder::Call call(builder(), "constant", here);
  const ConstantPointer constant = Builder::node_of(other).constant;
  if (!constant) call->refuse("{} is no constant", type_of(other));
  return call->add(constant);
}

Value Graph::constant(DType dtype, const Shape& shape, const std::vector<double>& values, Here here) {
  const Builder::Call call(builder(), "constant", here);
  call->check(shape);
  if (!is_supported(dtype)) call->refuse("a graph cannot hold {}", kiln::name_of(dtype));
  if (values.size() == 1) return call->filled(dtype, shape, values[0]);
  if (std::ssize(values) != count_of(shape))
    call->refuse("the shape [{}] needs {} values, not {}", fmt::join(shape, ","), count_of(shape),
                 values.size());
  return call->add(
      Constant::of(HostTensor::from(dtype, shape, std::vector<Number>(values.begin(), values.end()))));
}

void Graph::output(const std::string& name, const Operand& value) {
  const Builder::Call call("output", {&value});
  call->output(name, builder().value_of(value));
}

void Graph::label(const std::string& name) { builder().label = name; }

std::vector<Port> Graph::inputs() const { return source_->inputs; }

std::vector<Port> Graph::outputs() const { return source_->outputs; }

std::vector<Port> Graph::optional_inputs() const { return source_->optional_inputs; }

Graph Graph::with_inputs(const std::vector<std::string>& names) const {
  std::vector<Port> ports;
  for (const std::string& name : names) {
    const auto port = std::ranges::find(source_->optional_inputs, name, &Port::name);
    if (port == source_->optional_inputs.end())
      throw UserError(fmt::format("the graph has no optional input {}", in_quotes(name)));
    if (std::ranges::count(ports, name, &Port::name) == 0) ports.push_back(*port);
  }
  Graph graph = *this;
  if (!ports.empty()) graph.source_ = source_->with_inputs(ports);
  return graph;
}

std::vector<std::filesystem::path> Graph::files() const { return source_->files; }

}  // namespace kiln::graph
