// The suites `graph` and `rewrites`: MLP towers, written one layer at a time.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "kiln/simulator.h"
#include "runtime/parallel.h"
#include "runtime/text.h"
#include "tools/kiln/bench.h"
#include "tools/kiln/graph_timing.h"

namespace kiln::cli {
namespace {

using graph::Value;

/// Each tower has these widths after the input's, a bias on every layer, and SiLU between layers.
graph::Graph towers(int count, std::int64_t batch, const Shape& widths, std::uint64_t seed) {
  constexpr std::size_t period = 65521;
  std::mt19937_64 bits(seed);
  std::normal_distribution<double> normal;
  std::map<std::int64_t, std::vector<std::uint16_t>> pools;
  graph::Graph model;
  const auto random = [&](const Shape& shape, std::int64_t fan_in) {
    std::vector<std::uint16_t>& pool = pools[fan_in];
    while (pool.size() < period) store_number(fp16, &pool.emplace_back(), normal(bits) / std::sqrt(fan_in));
    std::vector<std::uint16_t> values(Tensor::row_major(nullptr, fp16, shape).count());
    std::size_t next = bits();
    for (std::uint16_t& value : values) value = pool[next++ % period];
    return model.constant(Tensor::row_major(values.data(), fp16, shape));
  };
  const Value x = model.input("x", fp16, {batch, widths[0]});
  std::vector<Value> heads(count, x);
  for (Value& y : heads) {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      y = matmul(y, transpose(random({widths[i], widths[i - 1]}, widths[i - 1]), {1, 0}));
      y = y + random({widths[i]}, 1);
      if (i + 1 < widths.size()) y = silu(y);
    }
  }
  model.output("y", concat(heads, 1));
  return model;
}

class Towers {
 public:
  Towers(std::int64_t batch, std::int64_t k, const GraphBench& bench)
      : bench_(bench),
        name_(fmt::format("towers batch={} K={}", batch, k)),
        widths_{k, 256, 128, 1},
        batch_(batch),
        graph_(towers(8, batch, widths_, bench.seed)),
        weights_(8.0 * (256 * k + 128 * 256 + 128)) {
    // As in the peers' script, the copies are too many to stay in the L2 cache.
    const int copies = std::min(48, static_cast<int>(160e6 / (2 * weights_)) + 1);
    for (int i = 0; i < copies; ++i)
      inputs_.push_back(Array::random(fp16, {batch, k}, bench.seed + i, device_));
    const Tensor rows = sample(inputs_[0]).tensor();
    const graph::Model few(batch == 1 ? graph_ : towers(8, rows.sizes[0], widths_, bench.seed),
                           {.device = device_});
    expected_ = few.plan().reference({&rows, 1})[0];
  }

  bool measure() {
    graph::Options options{.records = "", .device = device_};
    bool right = true;
    if (bench_.search != Search::model) {
      const Tensor x = inputs_[0].tensor();
      const graph::Plan plan = graph::Model(graph_, options).plan();
      right = add_row("kiln untuned", options);
      for (const Tuning& tuning : plan.tune({&x, 1}, {.exhaustive = bench_.search == Search::exhaustive})) {
        const bool wrong = std::ranges::any_of(tuning.rows, &Tuning::Row::wrong);
        if (wrong || bench_.tables)
          bench_.note(
              fmt::format("{}, launch {}: {}", name_, options.schedules.size(), trimmed(tuning.str())));
        options.schedules.emplace(options.schedules.size(), tuning.chosen);
        right = right && !wrong;
      }
    }
    return add_row("kiln", options) && right;
  }

 private:
  bool add_row(const std::string& row, const graph::Options& options) const {
    std::vector<Instance> instances;
    for (const Array& x : inputs_)
      instances.emplace_back(graph::Model(graph_, options).plan(), std::vector{x.tensor()}, device_);
    instances[0].plan.load();
    parallel_for(instances.size(), [&](std::size_t i) { instances[i].plan.load(); });
    instances[0].run(nullptr);
    if (const Comparison comparison = check(instances[0]); !comparison) {
      bench_.note(fmt::format("{}, {}: {}", name_, row, comparison.str()));
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    std::string schedules = fmt::format("{} launches", instances[0].plan.launches().size());
    for (const graph::Launch& launch : instances[0].plan.launches())
      schedules += fmt::format("\n      {}: {}", launch.kernel.declaration().name,
                               launch.kernel.schedule(launch.arguments));
    bench_.row({name_, row, microseconds_of(instances, *device_), 2 * static_cast<double>(batch_) * weights_,
                2 * weights_, schedules});
    return true;
  }

  /// The host is slow, so it computes a few rows.
  [[nodiscard]] Array sample(const Array& rows) const {
    return rows.slice(0, 0, batch_, std::max<std::int64_t>((batch_ - 1) / 3, 1));
  }

  [[nodiscard]] Comparison check(const Instance& instance) const {
    return compare(
        sample(instance.results[0]).download(), [&](const Coordinates& at) { return expected_[at]; },
        4 * tolerance_of(fp16));
  }

  const GraphBench& bench_;
  std::shared_ptr<Device> device_ = gpu();
  std::string name_;
  Shape widths_;
  std::int64_t batch_;
  graph::Graph graph_;
  double weights_;
  std::vector<Array> inputs_;
  HostArray expected_;
};

/// The best of three, for about that many nodes: four to a layer.
double rewrite_seconds(int count, int layers) {
  const graph::Graph model = towers(count, 1, Shape(layers + 1, 16), 0);
  double best = HUGE_VAL;
  for (int i = 0; i < 3; ++i)
    best = std::min(best, graph::Model(model, {.device = make_simulator()}).plan().rewrite_seconds());
  return best;
}

}  // namespace

bool measure_graphs(const GraphBench& bench) {
  bool right = true;
  for (const auto& [batch, k] : {std::pair(1, 2112), {1, 5536}, {256, 5536}})
    right = Towers(batch, k, bench).measure() && right;
  return right;
}

std::vector<std::string> measure_rewrites() {
  std::vector<std::string> lines;
  const auto add = [&](std::string_view shape, double small, double large) {
    lines.push_back(
        fmt::format("rewriting {}: 1,000 nodes in {:.0f} ms, 10,000 in {:.0f} ms, {:.1f} times as long",
                    shape, small * 1e3, large * 1e3, large / small));
  };
  add("towers of 5 layers", rewrite_seconds(56, 5), rewrite_seconds(556, 5));
  add("8 deep towers", rewrite_seconds(8, 32), rewrite_seconds(8, 320));
  add("one deep tower", rewrite_seconds(1, 250), rewrite_seconds(1, 2501));
  return lines;
}

}  // namespace kiln::cli
