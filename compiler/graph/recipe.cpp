// Reduces a task to as few dimensions as its views allow, and leaves out of each operand those that it lacks.
#include "compiler/graph/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/graph/constant.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;

Shape range(std::size_t from, std::size_t to) {
  Shape numbers(to - from);
  std::iota(numbers.begin(), numbers.end(), static_cast<std::int64_t>(from));
  return numbers;
}

void append(View& view, std::int64_t size, std::int64_t stride) {
  view.sizes.push_back(size);
  view.strides.push_back(stride);
}

/// Puts the dimensions in the order of `groups`, and collapses each group. Returns the rank of the last.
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

/// Tiles have the last two dimensions. Those should be the ones along which the result and the first operand
/// are dense.
void arrange_for_tiles(std::vector<View>& views) {
  Shape order = range(0, views[0].sizes.size());
  std::ranges::sort(order, {}, [&](std::int64_t d) { return std::pair(-views.back().strides[d], d); });
  const int rank = regroup(views, {order});
  const auto dense = std::ranges::find(views[0].strides, 1) - views[0].strides.begin();
  if (dense >= rank - 2) return;
  order = range(0, rank);
  std::swap(order[dense], order[rank - 2]);
  for (View& view : views) view = view.permuted(order);
}

class Binder {
 public:
  Binder(const Task& task, std::span<const Buffer> buffers)
      : task_(task), buffers_(buffers), slots_(task.operands) {
    slots_.push_back(task.results[0]);
    if (task.node) recipe_.chain = task.node->chain;
  }

  Binding bind(DType precision, int vector_rows) {
    if (!task_.node) {
      bind_copies();
    } else if (task_.node->kind == Kind::dot) {
      bind_product(precision, vector_rows);
    } else if (task_.node->kind == Kind::gather) {
      bind_gather();
    } else {
      bind_chain();
    }
    recipe_.rank = static_cast<int>(views_[0].sizes.size());
    return {std::move(recipe_), std::move(arguments_)};
  }

 private:
  [[nodiscard]] int rank() const { return static_cast<int>(views_[0].sizes.size()); }

  /// Passes slot `i` with the dimensions along which it varies, those of `kept`, and then `own`.
  void add_tensor(std::size_t i, Access access, const Shape& kept = {}, const View& own = {}) {
    Recipe::Parameter& parameter = recipe_.parameters.emplace_back(Recipe::Parameter{access});
    parameter.constant = recipe_.form == Form::vector && buffers_[slots_[i].buffer].constant != nullptr;
    const View& whole = views_[i];
    Slot slot{slots_[i].buffer, slots_[i].dtype, {.offset = whole.offset}};
    for (int d = 0; d < rank(); ++d) {
      if ((whole.strides[d] == 0 || whole.sizes[d] == 1) && std::ranges::count(kept, d) == 0) continue;
      parameter.dimensions.push_back(d);
      append(slot.view, whole.sizes[d], whole.strides[d]);
    }
    if (!own.sizes.empty()) append(slot.view, own.sizes[0], own.strides[0]);
    if (slot.view.sizes.empty()) append(slot.view, 1, 1);
    if (slot.dtype == fp64 || slot.view.sizes.size() > max_rank) {
      throw UserError(fmt::format("{}: {}", name_list(task_.names),
                                  slot.dtype == fp64
                                      ? "kernels do not compute in fp64; only constants may have that type"
                                      : "a tensor keeps more than 6 dimensions that cannot be joined"));
    }
    arguments_.emplace_back(std::move(slot));
  }

  void add_scalar(const Argument& argument) {
    recipe_.parameters.push_back({Access::scalar});
    arguments_.emplace_back(argument);
  }

  /// A single constant goes by value, so that its value is no part of the kernel.
  void add_input(std::size_t i, const Shape& kept = {}) {
    const ConstantPointer& constant = buffers_[slots_[i].buffer].constant;
    if (constant && count_of(constant->shape()) == 1 && constant->dtype() != fp64 && kept.empty()) {
      const Number value = constant->value().values()[0];
      if (is_float(constant->dtype()))
        return add_scalar({.kind = Argument::Kind::real, .real = static_cast<double>(value)});
      if (value >= INT32_MIN && value <= INT32_MAX)
        return add_scalar({.kind = Argument::Kind::integer, .integer = static_cast<std::int64_t>(value)});
    }
    add_tensor(i, Access::in, kept);
  }

  void add_result() { add_tensor(slots_.size() - 1, Access::out, range(0, rank())); }

  void bind_chain() {
    const Node& node = *task_.node;
    if (std::ranges::count(node.chain, fp64, &Step::dtype) > 0) slots_.back().dtype = fp64;
    Shape domain;
    for (const Slot& slot : slots_) domain = broadcast_shape(domain, slot.view.sizes).value();
    for (const Slot& slot : slots_) views_.push_back(slot.view.broadcast_to(domain));
    Shape kept = range(0, domain.size());
    if (node.kind == Kind::pointwise) {
      arrange_for_tiles(views_);
    } else {
      recipe_.form = Form::rows;
      std::erase_if(kept, [&](std::int64_t d) { return std::ranges::count(node.numbers, d) > 0; });
      recipe_.reduced = regroup(views_, {kept, node.numbers});
    }
    // The kernel reads each size from a tensor that has it.
    Shape unseen = range(rank() - recipe_.reduced, rank());
    std::erase_if(unseen, [&](std::int64_t d) {
      return std::ranges::any_of(views_,
                                 [&](const View& view) { return view.strides[d] != 0 && view.sizes[d] > 1; });
    });
    for (std::size_t i = 0; i + 1 < slots_.size(); ++i) add_input(i, i == 0 ? unseen : Shape());
    add_tensor(slots_.size() - 1, Access::out, range(0, rank() - recipe_.reduced));
  }

  void bind_product(DType precision, int vector_rows) {
    const Shape& domain = task_.node->shape;
    if (std::ranges::count(recipe_.chain, fp64, &Step::dtype) > 0) slots_.back().dtype = fp64;
    std::array<View, 2> depths;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      View view = slots_[i].view;
      if (i < 2) {
        const std::size_t k = view.sizes.size() - 1 - i;
        append(depths[i], view.sizes[k], view.strides[k]);
        view.sizes[k] = 1;
      }
      views_.push_back(view.broadcast_to(domain));
    }
    Shape order = range(0, domain.size());
    if (domain.back() <= vector_rows && domain.back() < domain.end()[-2] &&
        slots_[0].dtype == slots_[1].dtype) {
      // Few columns are few rows of the transposed product.
      std::swap(order.back(), order.end()[-2]);
      std::swap(slots_[0], slots_[1]);
      std::swap(views_[0], views_[1]);
      std::swap(depths[0], depths[1]);
    }
    // Leading dimensions join the rows where they share the right operand.
    regroup(views_, {{order.begin(), order.end() - 1}, {order.back()}});
    if (views_[1].strides[rank() - 2] != 0) {
      for (View& view : views_) {
        view.sizes.insert(view.sizes.end() - 1, 1);
        view.strides.insert(view.strides.end() - 1, 0);
      }
    }
    const bool few_rows = views_[0].sizes[rank() - 2] <= vector_rows;
    recipe_.form = few_rows || !is_float(slots_[1].dtype) ? Form::vector : Form::matrix;
    if (recipe_.form == Form::matrix && precision == tf32 && slots_[1].dtype == fp32)
      slots_[0].dtype = slots_[1].dtype = tf32;
    // A whole row in one tile has all its loads in flight at once. The size suits a warp of 16-byte loads.
    constexpr std::int64_t deepest = 8192;
    constexpr std::int64_t unit = 256;
    if (const std::int64_t k = depths[1].sizes[0];
        recipe_.form == Form::vector && k <= deepest && depths[1].strides[0] == 1)
      recipe_.depth = static_cast<int>(k < unit ? std::bit_ceil(static_cast<std::uint64_t>(k))
                                                : (k + unit - 1) / unit * unit);
    add_tensor(0, Access::in, recipe_.form == Form::matrix ? Shape{rank() - 2} : Shape(), depths[0]);
    add_tensor(1, Access::in, {rank() - 1}, depths[1]);
    for (std::size_t i = 2; i + 1 < slots_.size(); ++i) add_input(i);
    add_result();
  }

  void bind_gather() {
    recipe_.form = Form::gather;
    const Shape& domain = task_.node->shape;
    const std::int64_t axis = task_.node->numbers[0];
    const View& table = slots_[0].view;
    View indices = slots_[1].view;
    View source = table.without(axis);
    source.sizes.insert(source.sizes.begin() + axis, indices.sizes.size(), 1);
    source.strides.insert(source.strides.begin() + axis, indices.sizes.size(), 0);
    for (std::size_t d = axis + 1; d < table.sizes.size(); ++d) append(indices, 1, 0);
    views_ = {source.broadcast_to(domain), indices.broadcast_to(domain), slots_[2].view};
    arrange_for_tiles(views_);
    add_tensor(0, Access::in, {}, table.permuted({axis}));
    add_tensor(1, Access::in);
    add_result();
  }

  void bind_copies() {
    recipe_.form = Form::copy;
    slots_.clear();
    for (std::size_t i = 0; i < task_.operands.size(); ++i)
      slots_.insert(slots_.end(), {task_.operands[i], task_.results[i]});
    for (const Slot& slot : slots_) views_.push_back(slot.view);
    arrange_for_tiles(views_);
    for (std::size_t i = 0; i < slots_.size(); ++i)
      add_tensor(i, i % 2 == 0 ? Access::in : Access::out, range(0, rank()));
    for (int d = 0; d < rank(); ++d) {
      std::int64_t size = 0;
      for (const View& view : views_) size = std::max(size, view.sizes[d]);
      add_scalar({.kind = Argument::Kind::integer, .integer = size});
    }
  }

  const Task& task_;
  std::span<const Buffer> buffers_;
  std::vector<Slot> slots_;
  std::vector<View> views_;  ///< Of the slots, over the domain.
  Recipe recipe_;
  std::vector<std::variant<Slot, Argument>> arguments_;
};

}  // namespace

std::string Recipe::key() const {
  std::string text = fmt::format("{} {} {} {}", static_cast<int>(form), rank, reduced, depth);
  for (const Step& step : chain)
    text += fmt::format(" {}({}){}", name_of(step.function), fmt::join(step.arguments, ","),
                        kiln::name_of(step.dtype));
  for (const Parameter& parameter : parameters)
    text += fmt::format(" {}[{}]{}", static_cast<int>(parameter.access), fmt::join(parameter.dimensions, ","),
                        parameter.constant ? "c" : "");
  return text;
}

Binding binding_of(const Task& task, std::span<const Buffer> buffers, DType precision, int vector_rows) {
  return Binder(task, buffers).bind(precision, vector_rows);
}

}  // namespace kiln::graph
