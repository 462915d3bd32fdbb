// Binds the tasks that are chains, products, copies and calls.
#include "compiler/graph/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "compiler/graph/binder.h"
#include "compiler/graph/callee.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;

/// A whole row in one tile has all its loads in flight at once. The size suits a warp of 16-byte loads.
int whole_tile(std::int64_t length) {
  constexpr std::int64_t unit = 256;
  return static_cast<int>(length < unit ? std::bit_ceil(static_cast<std::uint64_t>(length))
                                        : (length + unit - 1) / unit * unit);
}

/// Whether registers can hold a row through all its passes.
bool is_short_row(const Binder& binder) {
  constexpr std::int64_t longest = 2048, longest_strided = 16;
  const auto is_dense = [](const View& view) { return view.strides.back() <= 1; };
  const std::int64_t length = binder.views[0].sizes.back();
  return binder.recipe.reduced == 1 && length > 0 &&
         length <= (std::ranges::all_of(binder.views, is_dense) ? longest : longest_strided);
}

bool has_product(const Recipe& recipe) {
  return std::ranges::count(recipe.chain, Function::product, &Step::function) > 0;
}

void bind_chain(Binder& binder, const BindOptions& options) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  const Node& node = *task.node;
  Shape domain;
  for (const Slot& slot : slots) domain = broadcast_shape(domain, slot.view.sizes).value();
  for (const Slot& slot : slots) views.push_back(slot.view.broadcast_to(domain));
  Shape kept = range(0, std::ssize(domain));
  if (node.kind == Kind::pointwise) {
    arrange_for_tiles(views);
  } else {
    recipe.form = Form::rows;
    std::erase_if(kept, [&](std::int64_t d) { return std::ranges::count(node.numbers, d) > 0; });
    // A tile's rows are neighbours in the largest operand, as the channels of an image are.
    const Slot& largest =
        *std::ranges::max_element(slots, {}, [](const Slot& slot) { return count_of(slot.view.sizes); });
    const Shape& strides = views[&largest - slots.data()].strides;
    const auto put_dense_last = [&](Shape& order) {
      const auto dense =
          std::ranges::find_if(order, [&](std::int64_t d) { return strides[d] == 1 && domain[d] > 1; });
      if (dense != order.end()) std::rotate(dense, dense + 1, order.end());
    };
    put_dense_last(kept);
    // So are a row's elements, as in a group norm of such an image.
    const bool is_free = !options.is_pinned && !has_product(recipe);
    Shape reduced = node.numbers;
    if (is_free) put_dense_last(reduced);
    recipe.reduced = regroup(views, {kept, reduced});
    constexpr std::int64_t fills_a_tile = 1024;
    const bool is_fixed = is_free && !options.any_size;
    recipe.is_planar =
        recipe.reduced > 1 && (reduced != node.numbers || (is_fixed && views[0].sizes.back() < fills_a_tile));
    if (is_fixed && is_short_row(binder)) recipe.depth = whole_tile(views[0].sizes.back());
  }
  // The kernel reads each size from a tensor that has it.
  Shape unseen = range(binder.rank() - recipe.reduced, binder.rank());
  std::erase_if(unseen, [&](std::int64_t d) {
    return std::ranges::any_of(views,
                               [&](const View& view) { return view.strides[d] != 0 && view.sizes[d] > 1; });
  });
  for (std::size_t i = 0; i + 1 < slots.size(); ++i) binder.add_input(i, i == 0 ? unseen : Shape());
  binder.add_tensor(slots.size() - 1, Access::out, range(0, binder.rank() - recipe.reduced));
}

void bind_product(Binder& binder, const BindOptions& options) {
  const auto [precision, vector_rows, any_size, tf32_convolutions, is_pinned] = options;
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  const Shape& domain = task.node->shape;
  recipe.unpacking = task.unpacking;
  recipe.parts = static_cast<int>(task.node->parts());
  const std::size_t own = !task.unpacking ? 2 : task.unpacking->has_zeros ? 4 : 3;
  DType& weight_type = recipe.unpacking ? recipe.unpacking->dtype : slots[1].dtype;
  std::vector<View> depths(own);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    View view = slots[i].view;
    if (i < own) {
      const std::size_t k = view.sizes.size() - (i == 0 ? 1 : 2);
      if (i > 0 && recipe.parts > 1) {
        view.sizes.back() /= recipe.parts;
        append(depths[i], recipe.parts, view.sizes.back() * view.strides.back());
      }
      append(depths[i], view.sizes[k], view.strides[k]);
      view.sizes[k] = 1;
    }
    views.push_back(view.broadcast_to(domain));
  }
  Shape order = range(0, std::ssize(domain));
  if (domain.back() <= vector_rows && domain.back() < domain.end()[-2] && slots[0].dtype == slots[1].dtype &&
      !task.unpacking && recipe.parts == 1) {
    // Few columns are few rows of the transposed product.
    std::swap(order.back(), order.end()[-2]);
    std::swap(slots[0], slots[1]);
    std::swap(views[0], views[1]);
    std::swap(depths[0], depths[1]);
  }
  // Leading dimensions join the rows where they share the right operand.
  regroup(views, {{order.begin(), order.end() - 1}, {order.back()}});
  // Where they cannot be joined, as in [tokens, batch] that was transposed, few rows give way to the longest.
  constexpr std::int64_t few = 64;
  if (const int rows = binder.rank() - 2; views[0].sizes[rows] < few && views[1].strides[rows] == 0) {
    order = range(0, binder.rank());
    int longest = rows;
    for (int d = 0; d < rows; ++d)
      if (views[1].strides[d] == 0 && views[0].sizes[d] > views[0].sizes[longest]) longest = d;
    std::swap(order[rows], order[longest]);
    for (View& view : views) view = view.permuted(order);
  }
  if (views[1].strides[binder.rank() - 2] != 0) {
    for (View& view : views) view = view.unsqueezed(std::ssize(view.sizes) - 1);
  }
  const bool few_rows = views[0].sizes[binder.rank() - 2] <= vector_rows;
  recipe.form = few_rows || !is_float(weight_type) ? Form::vector : Form::matrix;
  if (recipe.form == Form::matrix && precision == tf32 && weight_type == fp32)
    slots[0].dtype = weight_type = tf32;
  constexpr std::int64_t deepest = 8192;
  if (const std::int64_t k = depths[0].sizes[0];
      recipe.form == Form::vector && k <= deepest && depths[1].strides.back() == 1 &&
      (!any_size || buffers[slots[0].buffer].constant || buffers[slots[1].buffer].constant))
    recipe.depth = whole_tile(k);
  recipe.own = static_cast<int>(own);
  binder.add_tensor(0, Access::in, recipe.form == Form::matrix ? Shape{binder.rank() - 2} : Shape(),
                    depths[0]);
  for (std::size_t i = 1; i < own; ++i) binder.add_tensor(i, Access::in, {binder.rank() - 1}, depths[i]);
  binder.add_rest(own);
}

void bind_copies(Binder& binder) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  recipe.form = Form::copy;
  slots.clear();
  for (std::size_t i = 0; i < task.operands.size(); ++i)
    slots.insert(slots.end(), {task.operands[i], task.results[i]});
  for (const Slot& slot : slots) views.push_back(slot.view);
  arrange_for_tiles(views);
  for (std::size_t i = 0; i < slots.size(); ++i)
    binder.add_tensor(i, i % 2 == 0 ? Access::in : Access::out, range(0, binder.rank()));
  for (int d = 0; d < binder.rank(); ++d) {
    std::int64_t size = 0;
    for (const View& view : views) size = std::max(size, view.sizes[d]);
    binder.add_scalar({.kind = Argument::Kind::integer, .integer = size});
  }
}

Binding bind_call(const Task& task) {
  Binding binding;
  auto operand = task.operands.begin();
  for (const Callee::Parameter& parameter : task.node->callee->parameters) {
    if (parameter.argument.kind != Argument::Kind::tensor) {
      binding.arguments.emplace_back(parameter.argument);
    } else {
      binding.arguments.emplace_back(parameter.result < 0 ? *operand++ : task.results[parameter.result]);
    }
  }
  return binding;
}

/// Finds the 1 that a GELU adds to its erf or tanh.
void mark_gates(Binder& binder) {
  using Form = Recipe::Form;
  Recipe& recipe = binder.recipe;
  const bool has_epilogue =
      recipe.form == Form::matrix || recipe.form == Form::vector || recipe.form == Form::conv;
  if (!has_epilogue && recipe.form != Form::pointwise && recipe.form != Form::rows) return;
  const int first = has_epilogue ? recipe.own - recipe.parts : 0;
  const int inputs = static_cast<int>(recipe.parameters.size()) - 1 - first;
  for (const Step& step : recipe.chain) {
    if (step.function != Function::add) continue;
    const auto [number, curve] = std::minmax(step.arguments[0], step.arguments[1]);
    if (number >= inputs || curve < inputs) continue;
    const Function function = recipe.chain[curve - inputs].function;
    const auto* scalar = std::get_if<Argument>(&binder.arguments[first + number]);
    if ((function == Function::erf || function == Function::tanh) && scalar != nullptr && scalar->real == 1)
      recipe.parameters[first + number].is_one = true;
  }
}

}  // namespace

std::string Recipe::key() const {
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {} [{}] {} {}", static_cast<int>(form), rank, reduced, depth, own,
                  parts, norm, join ? name_of(*join) : "", fmt::join(geometry, ","), grouped, centred);
  if (unpacking) {
    const auto [dtype, bits, is_signed, block, has_zeros, offset] = *unpacking;
    text +=
        fmt::format(" {} {} {} {} {} {}", kiln::name_of(dtype), bits, is_signed, block, has_zeros, offset);
  }
  const auto add = [&](const Chain& steps) {
    for (const Step& step : steps)
      text += fmt::format(" {}({}){}", name_of(step.function), fmt::join(step.arguments, ","),
                          kiln::name_of(step.dtype));
  };
  add(scores);
  text += fmt::format(" {} {}", static_cast<int>(undefined), is_planar);
  add(chain);
  for (const Parameter& parameter : parameters)
    text += fmt::format(" {}[{}]{}", static_cast<int>(parameter.access), fmt::join(parameter.dimensions, ","),
                        parameter.constant ? "c"
                        : parameter.is_one ? "1"
                                           : "");
  return text;
}

std::vector<int> Binding::storage() const {
  std::vector<int> firsts(arguments.size(), -1);
  if (recipes.size() < 2) return firsts;
  std::map<int, std::vector<int>> by_buffer;
  std::set<int> written;
  int position = 0;
  for (const Recipe& recipe : recipes) {
    for (const Recipe::Parameter& parameter : recipe.parameters) {
      const Slot* slot = std::get_if<Slot>(&arguments[position++]);
      if (slot) by_buffer[slot->buffer].push_back(position - 1);
      if (slot && parameter.access != Access::in) written.insert(slot->buffer);
    }
  }
  for (const int buffer : written)
    for (const int sharer : by_buffer[buffer])
      firsts[sharer] = by_buffer[buffer].size() > 1 ? by_buffer[buffer][0] : -1;
  return firsts;
}

std::string Binding::key() const {
  std::string text = fmt::format("{}", fmt::join(storage(), ","));
  for (const Recipe& recipe : recipes) text += "; " + recipe.key();
  return text;
}

Binding binding_of(const Task& task, std::span<const Buffer> buffers, const BindOptions& options) {
  if (task.node && task.node->callee) return bind_call(task);
  Binder binder{task, buffers, task.operands};
  binder.slots.push_back(task.results[0]);
  if (task.node) {
    binder.recipe.chain = task.node->chain;
    binder.recipe.join = task.node->join;
    // So that it is refused as a tensor of that type is.
    if (std::ranges::count(task.node->chain, fp64, &Step::dtype) > 0) binder.slots.back().dtype = fp64;
  }
  switch (task.node ? task.node->kind : Kind::concat) {
    case Kind::pointwise:
    case Kind::reduce: bind_chain(binder, options); break;
    case Kind::dot: bind_product(binder, options); break;
    case Kind::attention: bind_attention(binder, options.precision); break;
    case Kind::conv:
    case Kind::pool: bind_window(binder, options.tf32_convolutions ? tf32 : options.precision); break;
    case Kind::gather: bind_gather(binder); break;
    case Kind::take:
    case Kind::bag: bind_take(binder, options.any_size); break;
    case Kind::scatter: bind_scatter(binder); break;
    case Kind::scan:
    case Kind::sort: bind_row(binder); break;
    default: bind_copies(binder);
  }
  binder.recipe.rank = binder.rank();
  mark_gates(binder);
  return {{std::move(binder.recipe)}, std::move(binder.arguments)};
}

}  // namespace kiln::graph
