// Binds and writes attention, on the stock kernels' online softmax.
#include "compiler/graph/binder.h"
#include "compiler/graph/writer.h"
#include "compiler/kernels/online_softmax.h"

namespace kiln::graph {

void bind_attention(Binder& binder, DType precision) {
  auto& [task, buffers, slots, views, recipe, arguments] = binder;
  const Node& node = *task.node;
  const std::size_t own = node.own_operands();
  const auto rank = std::ssize(node.shape);
  Shape domain = node.shape;
  domain.insert(domain.end() - 1, slots[1].view.sizes.back());
  std::array<View, 2> depths;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    View view = slots[i].view.broadcast_to(padded(slots[i].view.sizes, rank));
    if (i < 2) {
      const std::int64_t d = rank - (i == 0 ? 1 : 2);
      append(depths[i], view.sizes[d], slots[i].view.strides.end()[d - rank]);
      view.sizes[d] = 1;
    }
    // The values lack the queries, the result and its epilogue the keys, and all others the width.
    const std::int64_t lacking = rank - (i == 2 ? 2 : i >= own ? 1 : 0);
    views.push_back(view.unsqueezed(lacking).broadcast_to(domain));
  }
  // Heads join the queries where they share their keys and values.
  regroup(views, {range(0, rank - 1), {rank - 1}, {rank}});
  if (views[1].strides.end()[-3] != 0 || views[2].strides.end()[-3] != 0) {
    for (View& view : views) view = view.unsqueezed(std::ssize(view.sizes) - 2);
  }
  for (const int i : {0, 1, 2})
    if (precision == tf32 && slots[i].dtype == fp32) slots[i].dtype = tf32;
  recipe.form = Recipe::Form::attention;
  recipe.own = static_cast<int>(own);
  recipe.undefined = static_cast<Undefined>(node.numbers[1]);
  recipe.scores = node.scores;
  // The softmax multiplies each score anyway.
  if (node.scores.size() == 1 && node.scores[0].function == Function::multiply &&
      node.scores[0].dtype == fp32 && node.scores[0].arguments == std::vector{0, 1} &&
      binder.single_value(3) > 0) {
    recipe.norm = static_cast<double>(binder.single_value(3).value_or(1));
    recipe.scores.clear();
  }
  const int m = binder.rank() - 3, n = m + 1, e = m + 2;
  binder.add_tensor(0, Access::in, {m}, depths[0]);
  binder.add_tensor(1, Access::in, {n}, depths[1]);
  binder.add_tensor(2, Access::in, {n, e});
  for (std::size_t i = 3; i + 1 < slots.size(); ++i) binder.add_input(i);
  Shape written = range(0, n);
  written.push_back(e);
  binder.add_tensor(slots.size() - 1, Access::out, written);
}

void write_attention(const Writer& writer) {
  const Recipe& recipe = writer.recipe;
  const Axis d = axis(writer.input(0).fixed_size(-1), "d"), e = axis(writer.input(2).fixed_size(-1), "e");
  writer.over(recipe.rank - 2, 1, [&](const Indices& row, std::span<const Axis> axes) {
    const Tile queries = cast(writer.load(0, row, {d}), writer.input(1).dtype());
    attending::OnlineSoftmax softmax(axes[0], e, recipe.norm);
    for (const auto n : softmax.splitting(reduction(writer.size(recipe.rank - 2)))) {
      const Indices at = with(with(row, n), e);
      Terms scores(recipe.scores, recipe.own - 2, [&](int i) { return writer.load(i + 2, at); });
      scores.set(0, mma(queries, transpose(writer.load(1, at, {d}))));
      softmax.add(cast(scores.result(), fp32), n, writer.load(2, at));
    }
    Tile mean = softmax.mean();
    if (recipe.undefined == Undefined::nan) mean = where(softmax.total() > 0, mean, std::nan(""));
    if (recipe.undefined == Undefined::zero) mean = where(softmax.total() > 0, mean, 0);
    writer.finish(with(with(row, 0), e), mean);
  });
}

}  // namespace kiln::graph
