// ONNX's reductions, norms and losses.
#include <algorithm>
#include <cmath>

#include "compiler/graph/onnx/operators.h"

namespace kiln::graph {
namespace {

/// Before opset 13, a softmax covers its axis and all after it.
Shape softmax_axes(const Site& site) {
  return site.opset < 13 ? range(site.axis(1), site[0].rank()) : Shape{site.axis(-1)};
}

Value softmax_of(const Site& site, const Value& x) {
  const Shape axes = softmax_axes(site);
  const Value powers = exp(x - reduce_max(x, axes));
  return powers / reduce_sum(powers, axes);
}

Value log_softmax(const Value& x, const Shape& axes) {
  const Value shifted = x - reduce_max(x, axes);
  // The largest term is 1, beside which the others would be rounded away.
  const Value is_top = equal(shifted, 0);
  const Value ties = reduce_sum(cast(is_top, x.dtype()), axes) - 1;
  return shifted - log_of_one_plus(reduce_sum(where(is_top, 0, exp(shifted)), axes) + ties);
}

/// fp32 holds integers only up to 2^24, so it just gives a first guess at their root.
Value l2_norm(const Value& x, const Shape& axes) {
  const Value real = is_float(x.dtype()) ? widened(x) : cast(x, fp32);
  Value rough = sqrt(reduce_sum(real * real, axes));
  if (is_float(x.dtype())) return rough;
  const Value square_fits = rough < 3.03e9;
  const Value whole = where(square_fits, cast(x, int64), 0);
  const Value square = reduce_sum(whole * whole, axes);
  const Value guess = maximum(cast(where(square_fits, rough, 0), int64), 1);
  // Newton's step ends at the root's floor, or one above.
  const Value root = (guess + square / guess) / 2;
  return where(square_fits, where(root * root > square, root - 1, root), cast(rough, int64));
}

Value log_sum(const Value& x, const Shape& axes) {
  return log(is_float(x.dtype()) ? reduce_sum(widened(x), axes)
                                 : cast(reduce_sum(cast(x, int64), axes), fp32));
}

/// The largest stays an integer. The result is rounded toward zero.
Value integer_log_sum_exp(const Value& x, const Shape& axes) {
  const Value top = reduce_max(x, axes);
  const Value rest = log(reduce_sum(exp(cast(x - top, fp32)), axes));
  const Value below = top + cast(floor(rest), int64);
  return where((below < 0) & (floor(rest) < rest), below + 1, below);
}

Value log_sum_exp(const Value& given, const Shape& axes) {
  if (!is_float(given.dtype())) return integer_log_sum_exp(cast(given, int64), axes);
  const Value x = widened(given);
  const Value top = reduce_max(x, axes);
  const Value shift = where(abs(top) < HUGE_VAL, top, 0);
  return log(reduce_sum(exp(x - shift), axes)) + shift;
}

Values layer_normalization(const Site& site) {
  const Value x = widened(site[0]);
  const Shape axes = range(site.axis(-1), x.rank());
  const Value mean = reduce_mean(x, axes);
  const Value centred = x - mean;
  const Value scale = 1 / sqrt(reduce_mean(centred * centred, axes) + site.real("epsilon", 1e-5));
  // Exporters widen the input of an fp16 norm, and leave its weights as they are.
  const DType dtype = site[0].dtype();
  const Value y = cast(centred * scale, dtype) * cast(site[1], dtype);
  return {site.has(2) ? y + cast(site[2], dtype) : y, mean, scale};
}

Value rms_normalization(const Site& site) {
  const Value x = widened(site[0]);
  const Value squares = reduce_mean(x * x, range(site.axis(-1), x.rank()));
  return cast(x / sqrt(squares + site.real("epsilon", 1e-5)), site[1].dtype()) * site[1];
}

Value batch_normalization(const Site& site, const Value& x) {
  if (site.integer("training_mode", 0) != 0)
    site.builder.refuse("Kiln does not train, so it keeps no running statistics");
  const auto channel = [&](std::size_t input) {
    const Value values = cast(site[input], x.dtype());
    // With spatial=0, each element of a sample has statistics of its own.
    return site.integer("spatial", 1) == 0 ? values : unsqueeze(values, range(1, std::max(x.rank() - 1, 1)));
  };
  const Value scale = channel(1) / sqrt(channel(4) + site.real("epsilon", 1e-5));
  return (x - channel(3)) * scale + channel(2);
}

Value place_of(const Site& site, const Value& x, int axis, Value (*extreme)(const Operand&, const Shape&)) {
  Value hit = equal(x, extreme(x, {axis}));
  if (is_float(x.dtype())) hit = hit | !equal(x, x);
  const Value at = site.builder.coordinates(x.shape(), axis);
  return site.integer("select_last_index", 0) != 0 ? reduce_max(where(hit, at, -1), {axis})
                                                   : reduce_min(where(hit, at, x.size(axis)), {axis});
}

Value extreme_position(const Site& site, Value (*extreme)(const Operand&, const Shape&)) {
  const Value found = place_of(site, site[0], site.axis(0), extreme);
  return site.integer("keepdims", 1) != 0 ? found : squeeze(found, {site.axis(0)});
}

Value hardmax(const Site& site) {
  const Shape axes = softmax_axes(site);
  const auto axis = static_cast<int>(axes[0]);
  Shape sizes = site[0].shape();
  for (std::size_t i = 1; i < axes.size(); ++i) sizes[axis] *= std::exchange(sizes[axes[i]], 1);
  const Value hot =
      equal(place_of(site, reshape(site[0], sizes), axis, reduce_max), site.builder.coordinates(sizes, axis));
  return reshape(cast(hot, site[0].dtype()), site[0].shape());
}

/// `values` has an element for each group of `x`.
Value for_each_channel(const Value& values, const Value& x) {
  return reshape(expand(unsqueeze(values, {1}), {x.size(1) / values.size(0)}), {-1});
}

Value group_normalization(const Site& site) {
  const Value x = site[0];
  const std::int64_t groups = site.integer("num_groups");
  // Before opset 21, the channels of a group share a scale and a bias.
  const auto each_channel = [&](const Value& values) {
    return x.rank() >= 2 && groups >= 1 && values.shape() == Shape{groups} ? for_each_channel(values, x)
                                                                           : values;
  };
  return group_norm(x, groups, each_channel(site[1]), each_channel(site[2]), site.real("epsilon", 1e-5));
}

Value instance_normalization(const Site& site) {
  const Value x = site[0], scale = site[1], bias = site[2];
  const std::int64_t groups = std::max<std::int64_t>(x.shape()[site.builder.resolve(1, x.rank())], 1);
  const double epsilon = site.real("epsilon", 1e-5);
  // PyTorch writes a group norm as this norm of an image whose groups are flattened. The image itself can
  // stay channels-last.
  if (Builder::node_of(x).kind == Kind::reshape && scale.shape() == Shape{groups} &&
      bias.shape() == Shape{groups}) {
    const Value image = Builder::operand_of(x, 0);
    if (image.rank() >= 3 && image.rank() <= 5 && image.size(0) == x.size(0) && image.size(1) % groups == 0 &&
        count_of(x.shape()) > 0) {
      return reshape(
          group_norm(image, groups, for_each_channel(scale, image), for_each_channel(bias, image), epsilon),
          x.shape());
    }
  }
  return group_norm(x, groups, scale, bias, epsilon);
}

Value lp_normalization(const Site& site, const Value& x) {
  const std::int64_t p = site.integer("p", 2);
  if (p != 1 && p != 2) site.builder.refuse("p is 1 or 2, not {}", p);
  const Value norm = p == 1 ? reduce_sum(abs(x), {site.axis(-1)}) : l2_norm(x, {site.axis(-1)});
  return where(equal(norm, 0), 0, x / norm);
}

Value mean_variance_normalization(const Site& site, const Value& x) {
  const Shape axes =
      site.has_attribute("axes") ? site.list("axes").value_or(range(0, x.rank())) : Shape{0, 2, 3};
  const Value centred = x - reduce_mean(x, axes);
  return centred / (sqrt(reduce_mean(centred * centred, axes)) + site.real("epsilon", 1e-9));
}

/// The labels are input 1, and the classes' weights input 2.
Value likelihood_loss(const Site& site, const Value& logs) {
  const Value labels = cast(site[1], int64);
  if (logs.rank() != labels.rank() + 1 || labels.rank() == 0)
    site.builder.refuse("{} does not hold labels for {}", type_of(site[1]), type_of(site[0]));
  Value weights =
      site.has(2)
          ? widened(gather(site[2], site.has_attribute("ignore_index")
                                        ? where(equal(labels, site.integer("ignore_index")), 0, labels)
                                        : labels))
          : site.builder.filled(logs.dtype(), labels.shape(), 1);
  Value loss = -squeeze(take(logs, {1}, {unsqueeze(labels, {1})}), {1});
  if (site.has(2)) loss = loss * weights;
  if (site.has_attribute("ignore_index")) {
    const Value ignored = equal(labels, site.integer("ignore_index"));
    loss = where(ignored, 0, loss);
    weights = where(ignored, 0, weights);
  }
  const int reduction = site.choice("reduction", "mean sum none");
  if (reduction == 2) return loss;
  const Shape axes = range(0, loss.rank());
  return reshape(reduction == 0 ? reduce_sum(loss, axes) / reduce_sum(weights, axes) : reduce_sum(loss, axes),
                 {});
}

Values cross_entropy_loss(const Site& site) {
  const Value logs = log_softmax(widened(site[0]), {1});
  return {cast(likelihood_loss(site, logs), site[0].dtype()), cast(logs, site[0].dtype())};
}

}  // namespace

void add_reductions(Table& table) {
  using X = const Value&;
  using Axes = const Shape&;
  const auto reduction = [&](std::string_view type, const std::function<Value(X, Axes)>& reduce) {
    const auto build = [=](const Site& site) {
      const Value x = site[0];
      Shape axes = site.list("axes", 1).value_or(Shape());
      if (axes.empty() && site.integer("noop_with_empty_axes", 0) == 0) axes = range(0, x.rank());
      const Value result = cast(reduce(x, axes), x.dtype());
      return site.integer("keepdims", 1) != 0 ? result : squeeze(result, axes);
    };
    table.one(type, build, "axes keepdims noop_with_empty_axes", 0b10);
  };
  reduction("ReduceSum", reduce_sum);
  reduction("ReduceMean", reduce_mean);
  reduction("ReduceMax", reduce_max);
  reduction("ReduceMin", reduce_min);
  reduction("ReduceProd", reduce_product);
  reduction("ReduceL1", [](X x, Axes axes) { return reduce_sum(abs(x), axes); });
  reduction("ReduceL2", l2_norm);
  reduction("ReduceLogSum", log_sum);
  reduction("ReduceLogSumExp", log_sum_exp);
  reduction("ReduceSumSquare", [](X x, Axes axes) { return reduce_sum(widened(x) * widened(x), axes); });
  table.one(
      "ArgMax", [](const Site& site) { return extreme_position(site, reduce_max); },
      "axis keepdims select_last_index");
  table.one(
      "ArgMin", [](const Site& site) { return extreme_position(site, reduce_min); },
      "axis keepdims select_last_index");
  table.composite("Softmax", softmax_of, "axis");
  table.composite(
      "LogSoftmax", [](const Site& site, X x) { return log_softmax(x, softmax_axes(site)); }, "axis");
  table.add("LayerNormalization", layer_normalization, "axis epsilon stash_type");
  table.one("Hardmax", hardmax, "axis");
  table.composite("BatchNormalization", batch_normalization, "epsilon momentum spatial training_mode");
  table.one("GroupNormalization", group_normalization, "epsilon num_groups stash_type");
  table.one("InstanceNormalization", instance_normalization, "epsilon");
  table.composite("LpNormalization", lp_normalization, "axis p");
  table.composite("MeanVarianceNormalization", mean_variance_normalization, "axes epsilon");
  table.composite("NegativeLogLikelihoodLoss", likelihood_loss, "ignore_index reduction");
  table.add("SoftmaxCrossEntropyLoss", cross_entropy_loss, "ignore_index reduction");
  table.one("RMSNormalization", rms_normalization, "axis epsilon stash_type");
}

}  // namespace kiln::graph
