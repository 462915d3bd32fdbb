// The rules that each kind of node obeys. The dialect's verifier asks for them.
#include <fmt/format.h>

#include <algorithm>

#include "compiler/graph/listing.h"

namespace kiln::graph {
namespace {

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
  if (node.chain.empty()) return has_epilogue(node.kind) ? "" : "the chain is empty";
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
    if (node.parts() < 1 || b.back() % node.parts() != 0 || (node.parts() > 1 && node.chain.empty()))
      return "parts must divide the columns, and need a chain";
    if (domain) domain->insert(domain->end(), {a.end()[-2], b.back() / node.parts()});
    if (domain != node.shape) return "the result must have the product's shape";
    types.assign(node.parts(), node.dtype);
    operands = operands.subspan(2);
  }
  for (const Node& operand : operands) {
    if (domain) domain = broadcast_shape(*domain, operand.shape);
    types.push_back(operand.dtype);
  }
  if (!domain) return "the operands do not broadcast";
  Shape reduced = *domain;
  for (const std::int64_t axis : node.kind == Kind::reduce ? node.numbers : Shape()) {
    if (axis < 0 || axis >= std::ssize(reduced)) return "an axis is out of range";
    reduced[axis] = 1;
  }
  if (node.shape != *domain && node.shape != reduced) return "the operands do not broadcast to the result";
  return chain_fault(node, types);
}

/// The rules of its two products.
std::string attention_fault(const Node& node, std::span<const Node> operands) {
  const std::size_t own = node.own_operands();
  if (own < 3 || own > operands.size()) return "it lacks an operand";
  if (node.numbers[1] < 0 || node.numbers[1] > static_cast<int>(Undefined::zero))
    return "`undefined` is 0, 1 or 2";
  if (node.shape.size() < 2 || operands[1].shape.empty()) return "the inner sizes differ";
  Node scores{Kind::dot, node.scores.empty() ? fp32 : node.scores.back().dtype, node.shape, {}, node.scores};
  scores.shape.back() = operands[1].shape.back();
  std::vector<Node> first(operands.begin(), operands.begin() + static_cast<int>(own));
  first.erase(first.begin() + 2);
  if (std::string fault = math_fault(scores, first); !fault.empty()) return fault;
  std::vector<Node> second{scores, operands[2]};
  second.insert(second.end(), operands.begin() + static_cast<int>(own), operands.end());
  return math_fault({Kind::dot, node.dtype, node.shape, {}, node.chain}, second);
}

/// The shape of a node that only moves elements.
std::optional<Shape> moved_shape(const Node& node, std::span<const Node> operands) {
  Shape shape = operands[0].shape;
  if (node.kind == Kind::reshape) return count_of(shape) == count_of(node.shape) ? node.shape : shape;
  if (node.kind == Kind::broadcast) return broadcast_shape(shape, node.shape);
  if (node.kind == Kind::transpose) {
    const Shape axes = range(0, std::ssize(shape));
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

std::string window_fault(const Node& node, std::span<const Node> operands) {
  const Shape& image = operands[0].shape;
  const std::size_t sides = node.numbers.size() / 4;
  if (sides == 0 || node.numbers.size() % 4 != 0 || image.size() != sides + 2 ||
      node.shape.size() != sides + 2)
    return "the window needs one number of each kind for each side of the image";
  if (*std::min_element(node.numbers.begin(), node.numbers.end() - static_cast<int>(sides)) < 1)
    return "sizes, strides and dilations must be positive";
  if (node.shape[0] != image[0]) return "the result must have the image's batch";
  if (node.kind == Kind::pool)
    return node.shape[1] == image[1] ? "" : "the result must have the image's channels";
  const Shape& filter = operands[1].shape;
  const bool fits = filter.size() == image.size() && filter[0] == node.shape[1] && filter[1] > 0 &&
                    image[1] >= filter[1] && image[1] % filter[1] == 0 &&
                    filter[0] % (image[1] / filter[1]) == 0 &&
                    Shape(filter.begin() + 2, filter.end()) == Geometry::of(node.numbers).size;
  return fits ? "" : "the filter does not fit the image's channels, the window or the result";
}

bool broadcasts_to(const Shape& shape, const Shape& domain) {
  return broadcast_shape(shape, domain) == domain;
}

/// For take, bag and scatter. `operands` are the node's own.
std::string index_fault(const Node& node, std::span<const Node> operands) {
  const std::size_t count = node.numbers.size();
  const bool scatters = node.kind == Kind::scatter;
  if (scatters && (operands.size() != count + 2 || operands[0].type() != node.type()))
    return "it takes a target of the result's type, updates, and an index for each axis";
  const Shape& domain = scatters ? operands[1].shape : node.shape;
  Shape others = operands[0].shape;
  if (others.size() != domain.size()) return "the ranks differ";
  for (std::size_t d = 0; d < others.size(); ++d) {
    if (std::ranges::count(node.numbers, d) > 0) others[d] = 1;
    if (scatters) others[d] = std::min(others[d], domain[d]);
  }
  if (!broadcasts_to(others, domain)) return "the axes that have no index do not broadcast to the result";
  Shape entries = domain;
  if (node.kind == Kind::bag)
    entries.insert(entries.begin(), operands[1].shape.empty() ? 0 : operands[1].shape[0]);
  const std::span<const Node> indices = operands.subspan(scatters ? 2 : 1);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const bool is_weight = i >= count && i < 2 * count;
    if (!is_weight && indices[i].dtype != int32 && indices[i].dtype != int64) return "an index is no integer";
    if (!broadcasts_to(indices[i].shape, i < 2 * count ? entries : domain))
      return "an index or a weight does not broadcast to the result";
  }
  return {};
}

std::string row_fault(const Node& node, std::span<const Node> operands) {
  if (operands.size() != 1 || node.numbers.size() != 1) return "it takes one operand and one axis";
  Shape shape = operands[0].shape;
  const std::int64_t axis = node.numbers[0];
  if (node.kind == Kind::sort && shape.size() == node.shape.size())
    shape[axis] = std::min(shape[axis], node.shape[axis]);
  return shape == node.shape ? "" : "the result's shape does not follow from the operands";
}

/// For the kinds from conv to sort.
std::string indexed_fault(const Node& node, std::span<const Node> operands) {
  const bool joins = node.kind != Kind::conv && node.kind != Kind::take;
  if (node.join ? !joins || !is_reduction(*node.join) : joins && node.kind != Kind::scatter)
    return joins ? "it needs a reduction that joins its elements" : "it joins nothing";
  const auto is_axis = [&](std::int64_t axis) {
    return axis >= 0 && axis < std::ssize(operands[0].shape) && std::ranges::count(node.numbers, axis) == 1;
  };
  if (!is_window(node.kind) && (node.numbers.empty() || !std::ranges::all_of(node.numbers, is_axis)))
    return "an axis is out of range";
  if (!has_epilogue(node.kind)) {
    if (!node.chain.empty()) return "it has no epilogue";
    return node.kind == Kind::scatter ? index_fault(node, operands) : row_fault(node, operands);
  }
  if (operands.size() < node.own_operands()) return "it lacks an operand";
  const auto own = operands.first(node.own_operands());
  if (std::string fault = is_window(node.kind) ? window_fault(node, own) : index_fault(node, own);
      !fault.empty())
    return fault;
  std::vector<DType> types{node.dtype};
  for (const Node& extra : operands.subspan(own.size())) {
    if (!broadcasts_to(extra.shape, node.shape)) return "the operands do not broadcast to the result";
    types.push_back(extra.dtype);
  }
  return chain_fault(node, types);
}

}  // namespace

std::string fault_of(const Node& node, std::span<const Node> operands) {
  if (node.kind == Kind::input || node.kind == Kind::constant || node.kind == Kind::call) return {};
  if (operands.empty()) return "it has no operand";
  if (node.kind == Kind::result)
    return operands[0].dtype == uint8 && operands[0].shape.size() == 2 ? "" : "its operand is no call";
  if (node.kind <= Kind::dot) return math_fault(node, operands);
  if (node.kind == Kind::attention) return attention_fault(node, operands);
  if (node.kind < Kind::gather) return indexed_fault(node, operands);
  if (node.dtype != operands[0].dtype) return "it cannot change the element type";
  return moved_shape(node, operands) == node.shape ? ""
                                                   : "the result's shape does not follow from the operands";
}

}  // namespace kiln::graph
