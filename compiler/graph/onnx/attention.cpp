// ONNX's Attention, as two products and a softmax that a rewrite joins, and its RotaryEmbedding.
#include <cmath>

#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {
namespace {

/// From [batch, tokens, heads * depth] to [batch, tokens, heads, depth].
Value split_heads(const Site& site, const Value& x, std::string_view count) {
  const std::int64_t heads = site.integer(count);
  if (x.rank() != 3 || heads < 1 || x.size(2) % heads != 0)
    site.builder.refuse("{} does not fall into {} heads", type_of(x), heads);
  return reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads});
}

/// An input as [batch, heads, tokens, depth], after the tokens of its cache.
Value heads_of(const Site& site, std::size_t input, std::string_view count,
               std::size_t cache = Site::no_input) {
  const Value x =
      site[input].rank() == 4 ? site[input] : transpose(split_heads(site, site[input], count), {0, 2, 1, 3});
  return site.has(cache) ? concat({site[cache], x}, 2) : x;
}

/// With the heads that share their keys along an axis of their own: [batch, groups, heads, rows, columns].
Value in_groups(const Site& site, const Value& x, std::int64_t groups) {
  if (x.rank() > 4) site.builder.refuse("{} has more than 4 dimensions", type_of(x));
  Shape shape = padded(x.shape(), 4);
  shape.insert(shape.begin() + 1, shape[1] == 1 ? 1 : groups);
  shape[2] /= shape[1];
  return reshape(x, shape);
}

Value masked(const Site& site, Value scores, std::int64_t groups) {
  const Shape shape = scores.shape();
  const std::int64_t keys = shape[4];
  if (site.has(3)) {
    Value mask = in_groups(site, site[3], groups);
    const bool is_flag = mask.dtype() == boolean;
    if (mask.size(4) < keys)
      mask =
          pad(mask, Shape(5), {0, 0, 0, 0, keys - mask.size(4)}, Border::constant, is_flag ? 0 : -HUGE_VAL);
    scores = is_flag ? where(mask, scores, -HUGE_VAL) : scores + cast(mask, scores.dtype());
  }
  const Value key = site.builder.coordinates(shape, 4);
  Value query = site.builder.coordinates(shape, 3);
  if (site.has(4)) query = query + site[4].size(2);
  if (site.has(6)) {
    if (site.has(4)) site.builder.refuse("it takes either a cache or the lengths of its keys");
    const Value lengths = unsqueeze(site[6], range(1, 5));
    query = query + lengths - shape[3];
    scores = where(key < lengths, scores, -HUGE_VAL);
  }
  const auto reach = [&](std::string_view name) {
    return std::min<std::int64_t>(site.integer(name, -1), INT32_MAX);
  };
  const std::int64_t ahead = site.integer("is_causal", 0) != 0 ? 0 : reach("right_window_size");
  if (ahead >= 0) scores = where(key <= query + ahead, scores, -HUGE_VAL);
  if (const std::int64_t behind = reach("left_window_size"); behind >= 0)
    scores = where(key >= query - behind, scores, -HUGE_VAL);
  if (scores.shape() != shape) site.builder.refuse("its mask or its lengths do not broadcast to the scores");
  return scores;
}

Values attention(const Site& site) {
  const Value q = heads_of(site, 0, "q_num_heads");
  const Value k = heads_of(site, 1, "kv_num_heads", 4);
  const Value v = heads_of(site, 2, "kv_num_heads", 5);
  const std::int64_t groups = k.size(1);
  if (groups == 0 || q.size(1) % groups != 0 || v.size(1) != groups || k.size(0) != q.size(0) ||
      v.size(0) != q.size(0) || !is_float(q.dtype()))
    site.builder.refuse("the queries {}, the keys {} and the values {} do not fit", type_of(q), type_of(k),
                        type_of(v));
  const Value products = matmul_as(q.dtype() == fp64 ? fp64 : fp32, in_groups(site, q, groups),
                                   transpose(in_groups(site, k, groups), {0, 1, 2, 4, 3}));
  Value scores = products * site.real("scale", 1 / std::sqrt(static_cast<double>(q.size(3))));
  Values stages{scores};
  if (const double cap = site.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  stages.push_back(scores);
  stages.push_back(scores = masked(site, scores, groups));
  // A row in which all is masked gives 0.
  const Value top = reduce_max(scores, {-1});
  const Value powers = exp(scores - where(equal(top, -HUGE_VAL), 0, top));
  stages.push_back(powers / maximum(reduce_sum(powers, {-1}), 1));
  Value y = reshape(matmul(cast(stages[3], v.dtype()), in_groups(site, v, groups)),
                    {q.size(0), q.size(1), q.size(2), v.size(3)});
  if (site[0].rank() == 3)
    y = reshape(transpose(y, {0, 2, 1, 3}), {q.size(0), q.size(2), q.size(1) * v.size(3)});
  const std::int64_t shown = site.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) site.builder.refuse("its qk_matmul_output_mode is 0 to 3, not {}", shown);
  return {cast(y, q.dtype()), k, v,
          reshape(cast(stages[shown], q.dtype()), {q.size(0), q.size(1), q.size(2), k.size(2)})};
}

Value rotary(const Site& site) {
  const bool has_heads = site[0].rank() == 4;
  const Value x = has_heads ? site[0] : split_heads(site, site[0], "num_heads");
  const auto angles = [&](std::size_t input) {
    const Value table = site.has(3) ? gather(site[input], site[3]) : site[input];
    const std::int64_t rotated = site.integer("rotary_embedding_dim", 0);
    if (table.rank() != 3 || table.size(2) != (rotated == 0 ? x.size(3) : rotated) / 2)
      site.builder.refuse("{} does not have an angle for each pair of {}", type_of(site[input]), type_of(x));
    return unsqueeze(table, {has_heads ? 1 : 2});
  };
  const Value cosines = angles(1);
  return reshape(rotary_embedding(x, cosines, angles(2), site.integer("interleaved", 0) != 0),
                 site[0].shape());
}

}  // namespace

void add_attention(Table& table) {
  table.add("Attention", attention,
            "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
            "scale softcap softmax_precision");
  table.one("RotaryEmbedding", rotary, "interleaved num_heads rotary_embedding_dim");
}

}  // namespace kiln::graph
