#include "compiler/graph/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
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

}  // namespace

std::string_view name_of(Function function) { return function_names[static_cast<int>(function)]; }

std::optional<Function> find_function(std::string_view name) {
  const auto found = std::ranges::find(function_names, name);
  if (found == function_names.end()) return std::nullopt;
  return static_cast<Function>(found - function_names.begin());
}

std::string_view name_of(Kind kind) {
  constexpr std::string_view names[] = {"input",   "constant",  "pointwise", "reduce", "dot",     "attention",
                                        "conv",    "pool",      "take",      "bag",    "scatter", "scan",
                                        "sort",    "gather",    "concat",    "call",   "result",  "slice",
                                        "reshape", "transpose", "broadcast"};
  return names[static_cast<int>(kind)];
}

std::string Node::type() const { return fmt::format("{}[{}]", kiln::name_of(dtype), fmt::join(shape, ",")); }

std::size_t Node::own_operands() const {
  if (kind == Kind::attention) return numbers[0];
  if (kind == Kind::take) return 1 + numbers.size();
  if (kind == Kind::bag) return 3 + 2 * numbers.size();
  return kind == Kind::pool ? 1 : 2;
}

Geometry Geometry::of(const Shape& numbers) {
  const auto sides = std::ssize(numbers) / 4;
  const auto part = [&](int i) {
    return Shape(numbers.begin() + i * sides, numbers.begin() + (i + 1) * sides);
  };
  return {part(0), part(1), part(2), part(3)};
}

Shape Geometry::numbers() const {
  Shape all;
  for (const Shape* part : {&size, &stride, &dilation, &padding})
    all.insert(all.end(), part->begin(), part->end());
  return all;
}

bool is_matrix_conv(const Shape& image, const Shape& filter, DType dtype) {
  return is_float(dtype) && (filter[1] > 1 || image[1] == 1);
}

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

Shape range(std::int64_t first, std::int64_t end) {
  Shape numbers(std::max<std::int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

long double identity_of(Function function, DType dtype) {
  if (function == Function::sum || function == Function::product) return function == Function::product;
  if (dtype == boolean) return function == Function::smallest;
  if (is_float(dtype)) return function == Function::smallest ? HUGE_VALL : -HUGE_VALL;
  const long double range = std::ldexp(1.0L, 8 * size_of(dtype));
  const long double lowest = dtype == uint8 ? 0 : -range / 2;
  return function == Function::smallest ? lowest + range - 1 : lowest;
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
