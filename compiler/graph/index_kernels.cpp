// The kernels that go where an index says, and those that order a row: takes, bags, scatters, scans and
// sorts.
#include <algorithm>
#include <ranges>

#include "compiler/graph/binder.h"
#include "compiler/graph/writer.h"

namespace kiln::graph {
namespace {

using Form = Recipe::Form;

/// A bag with at most this many entries, all of which every element joins, loads them without a loop.
constexpr std::int64_t most_unrolled = 8;

/// The dimensions `axes`, apart from the rest. In `view` they get the size 1.
View set_aside(View& view, const Shape& axes) {
  View own = view.permuted(axes);
  for (const std::int64_t axis : axes) view.sizes[axis] = 1;
  return own;
}

/// The indices of a tensor whose last dimensions are indexed by the `count` parameters from 1 on.
Indices selected(const Writer& writer, int tensor, int count, const Indices& at, const Indices& entry = {}) {
  std::vector<Tile> loaded;
  for (int i = 0; i < count; ++i) loaded.push_back(writer.load(i + 1, at, entry));
  Indices all = writer.indices(tensor, at);
  for (int i = 0; i < count; ++i)
    all.emplace_back(where(loaded[i] < 0, loaded[i] + writer.input(tensor).size(i - count), loaded[i]));
  return all;
}

Tile largest_of(Tile x, std::span<const Axis> axes) {
  x = spread(axes, x, int32);
  for (const Axis& axis : axes) x = max(x, axis);
  return x;
}

/// No instruction multiplies atomically, so each element is swapped until nothing came between.
void multiply_into(const Place& place, const Tile& factor, DType dtype, std::span<const Axis> axes) {
  const DType bits = size_of(dtype) == 8 ? int64 : int32;
  Tile seen = spread(axes, 0, dtype);
  Tile pending = spread(axes, 1, int32);
  repeat_while([&] { return largest_of(pending, axes) > 0; },
               [&] {
                 const Tile old = place.atomic_compare_swap(seen, where(pending > 0, seen * factor, seen));
                 pending = spread(axes, where(bitcast(old, bits) == bitcast(seen, bits), 0, pending), int32);
                 seen = spread(axes, old, dtype);
               });
}

}  // namespace

void bind_gather(Binder& binder) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  recipe.form = Form::gather;
  recipe.own = 2;
  const Shape& domain = task.node->shape;
  const std::int64_t axis = task.node->numbers[0];
  const View& table = slots[0].view;
  View indices = slots[1].view;
  const View source = table.without(axis).unsqueezed(axis, indices.sizes.size());
  for (std::size_t d = axis + 1; d < table.sizes.size(); ++d) append(indices, 1, 0);
  views = {source.broadcast_to(domain), indices.broadcast_to(domain), slots[2].view};
  arrange_for_tiles(views);
  binder.add_tensor(0, Access::in, {}, table.permuted({axis}));
  binder.add_tensor(1, Access::in);
  binder.add_rest(2);
}

void bind_take(Binder& binder, bool any_size) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  const Node& node = *task.node;
  const std::size_t own = node.own_operands();
  const bool bag = node.kind == Kind::bag;
  recipe.form = bag ? Form::bag : Form::take;
  recipe.own = static_cast<int>(own);
  Shape entries = node.shape;
  if (bag) entries.insert(entries.begin(), slots[1].view.sizes[0]);
  std::vector<View> aside(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    View view = slots[i].view;
    if (i == 0) {
      aside[i] = set_aside(view, node.numbers);
    } else if (bag && i + 2 < own) {
      aside[i] = view.broadcast_to(entries).permuted({0});
      view = view.broadcast_to(entries).without(0);
    }
    views.push_back(view.broadcast_to(node.shape));
  }
  arrange_for_tiles(views);
  if (bag && !any_size && entries[0] <= most_unrolled && binder.single_value(own - 2) == 0 &&
      binder.single_value(own - 1) >= entries[0])
    recipe.depth = static_cast<int>(entries[0]);
  for (std::size_t i = 0; i < own; ++i) {
    // The first index gives the number of entries.
    i < 2 ? binder.add_tensor(i, Access::in, {}, aside[i]) : binder.add_input(i, {}, aside[i]);
  }
  binder.add_rest(own);
}

void bind_scatter(Binder& binder) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  recipe.form = Form::scatter;
  const Shape domain = slots[0].view.sizes;
  View& target = slots.back().view;
  const View indexed = set_aside(target, task.node->numbers);
  for (const Slot& slot : slots) views.push_back(slot.view.broadcast_to(domain));
  regroup(views, {range(0, std::ssize(domain))});
  binder.add_tensor(0, Access::in, range(0, binder.rank()));
  for (std::size_t i = 1; i + 1 < slots.size(); ++i) binder.add_tensor(i, Access::in);
  binder.add_tensor(slots.size() - 1, Access::in_out, {}, indexed);
}

void bind_row(Binder& binder) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  recipe.form = task.node->kind == Kind::scan ? Form::scan : Form::sort;
  const Shape& axis = task.node->numbers;
  for (const Slot& slot : slots) views.push_back(slot.view.without(axis[0]));
  regroup(views, {order_of(views[1])});
  for (const std::size_t i : {0, 1})
    binder.add_tensor(i, i == 0 ? Access::in : Access::out, range(0, binder.rank()),
                      slots[i].view.permuted(axis));
}

void write_take(const Writer& writer) {
  writer.over(writer.recipe.rank, 2, [&](const Indices& at, auto) {
    writer.finish(at, element(writer.input(0), selected(writer, 0, writer.recipe.own - 1, at)));
  });
}

void write_bag(const Writer& writer) {
  const Recipe& recipe = writer.recipe;
  const int count = (recipe.own - 3) / 2;
  // An image of integers is interpolated with float weights.
  const bool has_real_weights =
      recipe.parameters[count + 1].access == Access::in && is_float(writer.input(count + 1).dtype());
  const Step join{*recipe.join, has_real_weights ? fp32 : writer.input(0).dtype()};
  writer.over(recipe.rank, 2, [&](const Indices& at, std::span<const Axis> axes) {
    Tile total = identity(join.function, join.dtype, axes);
    const auto with_entry = [&](const Tile& entry) {
      Tile weight = writer.load(count + 1, at, {entry});
      for (int i = 1; i < count; ++i) weight *= writer.load(count + 1 + i, at, {entry});
      return compute(join,
                     {total, weight * element(writer.input(0), selected(writer, 0, count, at, {entry}))});
    };
    const auto bound = [&](int side) {
      const Tile given = writer.load(recipe.own - 2 + side, at);
      const Tile entries = writer.input(1).size(-1);
      return cast(max(min(where(given < 0, given + entries, given), entries), 0), int32);
    };
    const auto varies = [&](int side) {
      return std::ranges::any_of(recipe.parameters[recipe.own - 2 + side].dimensions,
                                 [&](int d) { return d >= recipe.rank - std::ssize(axes); });
    };
    if (recipe.depth > 0) {
      for (int entry = 0; entry < recipe.depth; ++entry) total = with_entry(entry);
    } else if (const Tile begin = bound(0), length = bound(1) - begin; varies(0) || varies(1)) {
      for (const auto i : each(largest_of(length, axes)))
        total = where(i < length, with_entry(begin + i), total);
    } else {
      for (const auto i : each(length)) total = with_entry(begin + i);
    }
    writer.finish(at, total);
  });
}

void write_scatter(const Writer& writer) {
  const std::optional<Function> join = writer.recipe.join;
  writer.over(writer.recipe.rank, 2, [&](const Indices& at, std::span<const Axis> axes) {
    const InOut target(writer.position(writer.operands));
    const Tile update = writer.load(0, at);
    Indices where_to = selected(writer, writer.operands, writer.operands - 1, at);
    // An index that is broadcast still stands for each update. So does that of a single one.
    const auto is_indexed = [&](int dimension) {
      return std::ranges::any_of(writer.recipe.parameters | std::views::drop(1), [&](const auto& parameter) {
        return std::ranges::count(parameter.dimensions, dimension) > 0;
      });
    };
    const int rank = writer.recipe.rank;
    if (join || !is_indexed(rank - 1) || !is_indexed(std::max(rank - 2, 0)))
      where_to.back() = spread(axes, where_to.back(), int64);
    const Place place = element(target, where_to);
    if (!join) place = update;
    if (join == Function::sum) place.atomic_add(update);
    if (join == Function::largest) place.atomic_max(update);
    if (join == Function::smallest) place.atomic_min(update);
    if (join == Function::product) multiply_into(place, update, target.dtype(), axes);
  });
}

void write_scan(const Writer& writer) {
  const Step join{*writer.recipe.join, writer.input(0).dtype()};
  writer.over(writer.recipe.rank, 1, [&](const Indices& at, std::span<const Axis> axes) {
    Tile total = identity(join.function, join.dtype, axes);
    for (const auto n : loop(writer.input(0).size(-1))) {
      const auto both = [&](const Tile& earlier, const Tile& later) {
        return compute(join, {earlier, later});
      };
      element(Out(writer.position(1)), with(at, n)) =
          scan(cast(writer.load(0, at, {n}), wide(join.dtype)), n, both, total);
    }
  });
}

void write_sort(const Writer& writer) {
  const Out positions(writer.position(1));
  const int length = writer.input(0).fixed_size(-1);
  const int wanted = positions.fixed_size(-1);
  const Axis n = axis(length, "n");
  const Axis k = wanted < length ? axis(wanted, "k") : n;
  writer.over(writer.recipe.rank, 1, [&](const Indices& at, auto) {
    const Tile keys = writer.load(0, at, {n});
    if (writer.recipe.join == Function::smallest) {
      element(positions, with(at, n)) = sort(keys, n)[1];
    } else {
      element(positions, with(at, k)) = (wanted < length ? top_k(keys, n, k) : sort_descending(keys, n))[1];
    }
  });
}

}  // namespace kiln::graph
