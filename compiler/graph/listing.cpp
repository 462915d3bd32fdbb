#include "compiler/graph/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/files.h"

namespace kiln::graph {
namespace {

constexpr std::array<std::string_view, 32> function_names{
    "add",     "subtract", "multiply", "divide",  "remainder",  "minimum", "maximum", "power",
    "bit_and", "bit_or",   "bit_xor",  "less",    "less_equal", "equal",   "where",   "cast",
    "negate",  "abs",      "floor",    "round",   "exp",        "log",     "sqrt",    "sin",
    "cos",     "tanh",     "erf",      "sigmoid", "sum",        "product", "largest", "smallest"};
static_assert(function_names.size() == static_cast<std::size_t>(Function::smallest) + 1);

std::size_t arity(Function function) {
  return function < Function::where ? 2 : function == Function::where ? 3 : 1;
}

std::string chain_fault(const Node& node, std::vector<DType> types) {
  for (const Step& step : node.chain) {
    if (step.arguments.size() != arity(step.function))
      return fmt::format("{} takes {} arguments", name_of(step.function), arity(step.function));
    for (const int argument : step.arguments)
      if (argument < 0 || argument >= std::ssize(types))
        return "a step may use only inputs and earlier steps";
    if (is_reduction(step.function) && node.kind != Kind::reduce) return "only graph.reduce may reduce";
    types.push_back(step.dtype);
  }
  if (node.chain.empty()) return node.kind == Kind::dot ? "" : "the chain is empty";
  return types.back() == node.dtype ? "" : "the last step must have the result's type";
}

std::string math_fault(const Node& node, std::span<const Node> operands) {
  std::optional<Shape> domain = Shape();
  std::vector<DType> types;
  if (node.kind == Kind::dot) {
    const Shape& a = operands[0].shape;
    const Shape& b = operands[1].shape;
    if (a.size() < 2 || b.size() < 2 || a.back() != b.end()[-2]) return "the inner sizes differ";
    domain = broadcast_shape({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    if (domain) domain->insert(domain->end(), {a.end()[-2], b.back()});
    if (domain != node.shape) return "the result must have the product's shape";
    types.push_back(node.dtype);
    operands = operands.subspan(2);
  }
  for (const Node& operand : operands) {
    if (domain) domain = broadcast_shape(*domain, operand.shape);
    types.push_back(operand.dtype);
  }
  if (!domain) return "the operands do not broadcast";
  Shape reduced = *domain;
  for (const std::int64_t axis : node.numbers) {
    if (axis < 0 || axis >= std::ssize(reduced)) return "an axis is out of range";
    reduced[axis] = 1;
  }
  if (node.shape != *domain && node.shape != reduced) return "the operands do not broadcast to the result";
  return chain_fault(node, types);
}

/// The shape of a node that only moves elements.
std::optional<Shape> moved_shape(const Node& node, std::span<const Node> operands) {
  Shape shape = operands[0].shape;
  if (node.kind == Kind::reshape) return count_of(shape) == count_of(node.shape) ? node.shape : shape;
  if (node.kind == Kind::broadcast) return broadcast_shape(shape, node.shape);
  if (node.kind == Kind::transpose) {
    Shape axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(axes, node.numbers)) return std::nullopt;
    for (const std::int64_t axis : axes) shape[axis] = operands[0].shape[node.numbers[axis]];
    return shape;
  }
  const std::int64_t axis = node.numbers[0];
  if (axis < 0 || axis >= std::ssize(shape)) return std::nullopt;
  if (node.kind == Kind::gather) {
    shape.insert(shape.erase(shape.begin() + axis), operands[1].shape.begin(), operands[1].shape.end());
  } else if (node.kind == Kind::concat) {
    for (const Node& operand : operands.subspan(1)) {
      Shape other = operand.shape;
      if (other.size() != shape.size() || operand.dtype != node.dtype) return std::nullopt;
      other[axis] = shape[axis] += other[axis];
      if (other != shape) return std::nullopt;
    }
  } else {
    const bool dropped = node.shape.size() != shape.size();
    const std::int64_t length = dropped ? 1 : node.shape[axis];
    const std::int64_t start = node.numbers[1];
    const std::int64_t step = node.numbers[2];
    if (start < 0 || step < 1 || start + (length - 1) * step >= shape[axis]) return std::nullopt;
    shape[axis] = length;
    if (dropped) shape.erase(shape.begin() + axis);
  }
  return shape;
}

}  // namespace

std::string_view name_of(Function function) { return function_names[static_cast<int>(function)]; }

std::optional<Function> find_function(std::string_view name) {
  const auto found = std::ranges::find(function_names, name);
  if (found == function_names.end()) return std::nullopt;
  return static_cast<Function>(found - function_names.begin());
}

std::string_view name_of(Kind kind) {
  constexpr std::string_view names[] = {"input",  "constant", "pointwise", "reduce",    "dot",      "gather",
                                        "concat", "slice",    "reshape",   "transpose", "broadcast"};
  return names[static_cast<int>(kind)];
}

std::string Node::type() const { return fmt::format("{}[{}]", kiln::name_of(dtype), fmt::join(shape, ",")); }

std::vector<bool> Listing::needed_by(std::span<const int> roots) const {
  std::vector<bool> needed(nodes.size());
  for (const int root : roots) needed[root] = true;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (!needed[i]) continue;
    for (const int operand : nodes[i].operands) needed[operand] = true;
  }
  return needed;
}

std::int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::optional<Shape> broadcast_shape(const Shape& a, const Shape& b) {
  Shape result = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  auto size = result.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (*size++ != other && other != 1) return std::nullopt;
  }
  return result;
}

std::string fault_of(const Node& node, std::span<const Node> operands) {
  if (node.kind == Kind::input || node.kind == Kind::constant) return {};
  if (operands.empty()) return "it has no operand";
  if (node.kind <= Kind::dot) return math_fault(node, operands);
  if (node.dtype != operands[0].dtype) return "it cannot change the element type";
  return moved_shape(node, operands) == node.shape ? ""
                                                   : "the result's shape does not follow from the operands";
}

std::string name_list(std::span<const std::string> names, std::size_t most) {
  std::string text;
  for (const std::string& name : names.first(std::min(most, names.size())))
    text += (text.empty() ? "" : ", ") + in_quotes(name);
  return names.size() > most ? fmt::format("{} and {} more", text, names.size() - most) : text;
}

std::string function_list(const Chain& chain) {
  std::string text;
  for (const Step& step : chain) text.append(text.empty() ? "" : ", ").append(name_of(step.function));
  return text;
}

}  // namespace kiln::graph
