#include "compiler/graph/binder.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/graph/constant.h"

namespace kiln::graph {

void append(View& view, std::int64_t size, std::int64_t stride) {
  view.sizes.push_back(size);
  view.strides.push_back(stride);
}

int regroup(std::vector<View>& views, const std::vector<Shape>& groups) {
  std::vector<View> joined(views.size());
  std::vector<View> parts(views.size());
  for (const Shape& group : groups) {
    for (std::size_t i = 0; i < views.size(); ++i) parts[i] = views[i].permuted(group);
    collapse(parts);
    for (std::size_t i = 0; i < views.size(); ++i) {
      joined[i].offset = parts[i].offset;
      for (std::size_t d = 0; d < parts[i].sizes.size(); ++d)
        append(joined[i], parts[i].sizes[d], parts[i].strides[d]);
    }
  }
  views = std::move(joined);
  return static_cast<int>(parts[0].sizes.size());
}

void arrange_for_tiles(std::vector<View>& views) {
  Shape order = order_of(views.back());
  const int rank = regroup(views, {order});
  const auto dense = std::ranges::find(views[0].strides, 1) - views[0].strides.begin();
  if (dense >= rank - 2) return;
  order = range(0, rank);
  std::swap(order[dense], order[rank - 2]);
  for (View& view : views) view = view.permuted(order);
}

void Binder::add_tensor(std::size_t i, Access access, const Shape& kept, const View& own) {
  Recipe::Parameter& parameter = recipe.parameters.emplace_back(Recipe::Parameter{access});
  parameter.constant = recipe.form == Recipe::Form::vector && buffers[slots[i].buffer].constant != nullptr;
  const View& whole = views[i];
  Slot slot{slots[i].buffer, slots[i].dtype, {.offset = whole.offset}};
  for (int d = 0; d < rank(); ++d) {
    if ((whole.strides[d] == 0 || whole.sizes[d] == 1) && std::ranges::count(kept, d) == 0) continue;
    parameter.dimensions.push_back(d);
    append(slot.view, whole.sizes[d], whole.strides[d]);
  }
  for (std::size_t d = 0; d < own.sizes.size(); ++d) append(slot.view, own.sizes[d], own.strides[d]);
  if (slot.view.sizes.empty()) append(slot.view, 1, 1);
  if (slot.dtype == fp64 || slot.view.sizes.size() > max_rank) {
    throw UserError(
        fmt::format("{}: {}", name_list(task.names),
                    slot.dtype == fp64
                        ? "kernels do not compute in fp64, so no output or integer can be made from that type"
                        : "a tensor keeps more than 6 dimensions that cannot be joined"));
  }
  arguments.emplace_back(std::move(slot));
}

void Binder::add_scalar(const Argument& argument) {
  recipe.parameters.push_back({Access::scalar});
  arguments.emplace_back(argument);
}

std::optional<long double> Binder::single_value(std::size_t i) const {
  const ConstantPointer& constant = buffers[slots[i].buffer].constant;
  if (!constant || count_of(constant->shape()) != 1 || constant->dtype() == fp64) return std::nullopt;
  return constant->value().values()[0];
}

void Binder::add_input(std::size_t i, const Shape& kept, const View& own) {
  if (const auto value = single_value(i); value && kept.empty()) {
    if (is_float(slots[i].dtype))
      return add_scalar({.kind = Argument::Kind::real, .real = static_cast<double>(*value)});
    if (*value >= INT32_MIN && *value <= INT32_MAX)
      return add_scalar({.kind = Argument::Kind::integer, .integer = static_cast<std::int64_t>(*value)});
  }
  add_tensor(i, Access::in, kept, own);
}

void Binder::add_rest(std::size_t first) {
  for (std::size_t i = first; i + 1 < slots.size(); ++i) add_input(i);
  add_tensor(slots.size() - 1, Access::out, range(0, rank()));
}

}  // namespace kiln::graph
