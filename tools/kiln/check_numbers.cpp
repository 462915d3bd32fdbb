// Each function against the error that docs/language.md gives it, and softmax and attention on extreme
// scores.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kiln/attention.h"
#include "kiln/compare.h"
#include "tools/kiln/check.h"

namespace kiln::cli {
namespace {

using Limits = std::numeric_limits<float>;

struct Function {
  std::string name;
  std::function<Tile(const Tile&, const Tile&)> traced;
  std::function<double(double, double)> exact;
  double ulps = 0;
  double ulps_per_unit = 0;  ///< Times |x|.
  double absolute = 0;
  double reach = infinity;  ///< The bounds hold up to this |x|.
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is called.
#define KILN_UNARY(name, exact) \
  #name, [](const Tile& x, const Tile&) { return name(x); }, [](double x, double) { return exact; }

std::vector<Function> functions() {
  return {
      {"/", std::divides(), std::divides(), 0.5},
      {KILN_UNARY(sqrt, std::sqrt(x)), 0.5},
      {KILN_UNARY(rsqrt, 1 / std::sqrt(x)), 3},
      {KILN_UNARY(exp, std::exp(x)), 4},
      {KILN_UNARY(exp2, std::exp2(x)), 3},
      {KILN_UNARY(log, std::log(x)), 1},
      {KILN_UNARY(log2, std::log2(x)), 1},
      {KILN_UNARY(sin, std::sin(x)), 2},
      {KILN_UNARY(cos, std::cos(x)), 2},
      {KILN_UNARY(tanh, std::tanh(x)), 4},
      {KILN_UNARY(erf, std::erf(x)), 2},
      {KILN_UNARY(sigmoid, 1 / (1 + std::exp(-x))), 6},
      {"fast_divide", [](const Tile& x, const Tile& y) { return fast_divide(x, y); }, std::divides(), 3},
      {KILN_UNARY(fast_sqrt, std::sqrt(x)), 3},
      {KILN_UNARY(fast_exp, std::exp(x)), 10, 1.5},
      {KILN_UNARY(fast_exp2, std::exp2(x)), 3, 0, Limits::min()},
      {KILN_UNARY(fast_sigmoid, 1 / (1 + std::exp(-x))), 20, 1.5},
      {KILN_UNARY(fast_tanh, std::tanh(x)), 0x1p13},
      {KILN_UNARY(fast_sin, std::sin(x)), 0, 0, 0x1p-19, 1e6},
      {KILN_UNARY(fast_cos, std::cos(x)), 0, 0, 0x1p-19, 1e6},
  };
}

#undef KILN_UNARY

/// The distance between the floats around `x`.
double last_place(double x) {
  return std::max<double>(std::ldexp(1.0, std::ilogb(x == 0 ? Limits::min() : x) - 23), Limits::denorm_min());
}

bool is_within(double got, double exact, const Function& function, double x) {
  if (std::isnan(exact) || std::isnan(got)) return std::isnan(exact) && std::isnan(got);
  if (got == static_cast<float>(exact)) return true;
  // An infinity stands one place past the largest float.
  const auto bounded = [](double value) { return std::clamp(value, -0x1p128, 0x1p128); };
  const double ulps = function.ulps + (function.ulps_per_unit * std::min(std::abs(x), 128.0));
  return std::abs(bounded(got) - bounded(exact)) <= (ulps * last_place(bounded(exact))) + function.absolute;
}

Trial function_trial(const Checkup& checkup, const Function& function) {
  const std::int64_t count = checkup.is_small() ? 1 << 12 : 1 << 20;
  const Array x = Array::from(fp32, {count}, extreme_values(count, checkup.seed), checkup.device);
  const Array y = Array::from(fp32, {count}, extreme_values(count, checkup.seed + 1), checkup.device);
  const Array z(fp32, {count}, checkup.device);
  const Kernel kernel = checkup.placed(jit([traced = function.traced](In a, In b, Out c) {
    for (auto i : tiles(c.size(0))) c(i) = traced(a(i), b(i));
  }));
  const auto run = [=]() -> std::string {
    kernel(x, y, z);
    const HostArray a = x.download(), b = y.download(), c = z.download();
    for (std::int64_t i = 0; i < count; ++i) {
      const double exact = function.exact(a(i), b(i));
      if (std::abs(a(i)) > function.reach || is_within(c(i), exact, function, a(i))) continue;
      return fmt::format(
          "for {:.9g} (and {:.9g}) it is {:.9g} and should be {:.9g}, which is {:.1f} ulp away", a(i), b(i),
          c(i), exact, std::abs(c(i) - exact) / last_place(exact));
    }
    return "";
  };
  return {"the error of " + function.name, run, {[=] { static_cast<void>(kernel.schedule(x, y, z)); }}};
}

std::string fault_of(const Comparison& comparison) { return comparison ? "" : comparison.str(); }

std::string whole_quotients(const Checkup& checkup) {
  std::vector<double> numbers(256);
  std::iota(numbers.begin(), numbers.end(), 1);
  const Array x = Array::from(fp32, {256}, numbers, checkup.device);
  const Array y(bf16, {256}, checkup.device);
  checkup.placed(jit([](In a, In b, Out c) {
    for (auto i : tiles(c.size(0))) c(i) = floor(a(i) / b(i));
  }))(x, x, y);
  return fault_of(compare(y.download(), [](const Coordinates&) { return 1; }, 0));
}

constexpr int keys = 300;
constexpr int head = 64;

/// A score for each key, which fp32 holds exactly.
struct Scores {
  std::string name;
  std::function<double(std::int64_t key)> of;

  /// Zeros if every key is hidden.
  [[nodiscard]] std::vector<double> softmax() const {
    std::vector<double> weights(keys);
    double top = std::numeric_limits<double>::lowest();
    for (int n = 0; n < keys; ++n) top = std::max(top, of(n));
    for (int n = 0; n < keys; ++n) weights[n] = std::exp(of(n) - top);
    const double total = std::max(std::accumulate(weights.begin(), weights.end(), 0.0), 1.0);
    for (double& weight : weights) weight /= total;
    return weights;
  }
};

/// The same score on the first keys, and small ones on the rest.
Scores padded(double padding, int count) {
  return {fmt::format("{:g} on {} of {} keys", padding, count, keys),
          [=](std::int64_t n) { return n < count ? padding : static_cast<double>(n % 5); }};
}

/// Scores that differ by little beside what they share, and rise from one tile to the next.
Scores offset_by(double offset) {
  return {fmt::format("scores near {:g}", offset), [=](std::int64_t n) {
            const auto steps = (n % 3) + (n / 100);
            return static_cast<float>(offset + static_cast<double>(steps));
          }};
}

/// Holds `o`, whose last dimension is the head's, against the values `v[keys, head]` weighed by `scores`.
std::string weighed(const Array& o, const Array& v, const Scores& scores) {
  const auto expected = [&, values = v.download(), weights = scores.softmax()](const Coordinates& at) {
    double sum = 0;
    for (int n = 0; n < keys; ++n) sum += weights[n] * values(n, at.at(o.tensor().rank - 1));
    return sum;
  };
  return fault_of(compare(o.download(), expected, 4 * tolerance_of(v.tensor().dtype)));
}

/// `x[rows, head]` as the one head of one sequence.
Array single_head(const Array& x) {
  return x.view(Tensor::row_major(x.tensor().data, x.tensor().dtype, {1, 1, x.size(0), head}));
}

void add_masked_attention(const Checkup& checkup, std::vector<Trial>& trials,
                          const std::vector<Scores>& cases) {
  const Kernel kernel = checkup.placed(jit([](In q, In k, In v, In mask, Out o) {
    Attention{.scores = [&](const Tile& x, const Attention::Place& at) { return x + mask(at.key); }}(q, k, v,
                                                                                                     o);
  }));
  for (const Scores& scores : cases) {
    trials.emplace_back("attention with a mask of " + scores.name, [=] {
      const Array mask(fp32, {keys}, checkup.device);
      mask.upload([&](const Coordinates& at) { return scores.of(at[0]); });
      const Array q = Array::full(fp16, {1, 1, 8, head}, 0, checkup.device);
      const Array v = Array::random(fp16, {keys, head}, checkup.seed, checkup.device);
      const Array o(fp16, {1, 1, 8, head}, checkup.device);
      kernel(q, single_head(v), single_head(v), mask, o);
      return weighed(o, v, scores);
    });
  }
}

/// The scores are `large` squared times `terms`, plus a small whole number, all from the product itself.
void add_large_products(const Checkup& checkup, std::vector<Trial>& trials, DType dtype, double large,
                        int terms) {
  const Scores small = offset_by(0);
  const Scores scores{"", terms > 1 ? [](std::int64_t) { return 0.0; } : small.of};
  for (const std::string name : {"attention", "decode_attention"}) {
    const Kernel kernel = checkup.placed(stock(name, fmt::format("dtype={}", name_of(dtype))));
    const auto run = [=] {
      const Array q(dtype, {8, head}, checkup.device), k(dtype, {keys, head}, checkup.device);
      const auto entry = [&](const Coordinates& at, double size, double own) {
        return at[1] < terms ? size : at[1] == head - 1 ? own : 0;
      };
      q.upload([&](const Coordinates& at) { return entry(at, std::abs(large), std::sqrt(head)); });
      k.upload([&](const Coordinates& at) { return entry(at, large, scores.of(at[0])); });
      const Array v = Array::random(dtype, {keys, head}, checkup.seed, checkup.device);
      const Array o(dtype, {8, head}, checkup.device);
      if (name == "attention") {
        kernel(single_head(q), single_head(k), single_head(v), single_head(o));
      } else {
        kernel(single_head(q).select(0, 0), single_head(k), single_head(v),
               Array::full(int32, {1, 1}, 0, checkup.device), Array::full(int32, {1}, keys, checkup.device),
               single_head(o).select(0, 0));
      }
      return weighed(o, v, scores);
    };
    trials.emplace_back(fmt::format("{} {} on {} products of {:g}", name_of(dtype), name, terms, large), run);
  }
}

void add_softmax(const Checkup& checkup, std::vector<Trial>& trials, const std::vector<Scores>& cases) {
  const Kernel kernel = checkup.placed(stock("softmax", "dtype=fp32"));
  for (const Scores& scores : cases) {
    trials.emplace_back("softmax of " + scores.name, [=] {
      const Array x(fp32, {3, keys}, checkup.device), y(fp32, {3, keys}, checkup.device);
      x.upload([&](const Coordinates& at) { return scores.of(at[1]); });
      kernel(x, y);
      const std::vector<double> weights = scores.softmax();
      return fault_of(compare(y.download(), [&](const Coordinates& at) { return weights[at[1]]; }, 1e-5));
    });
  }
}

}  // namespace

std::vector<Trial> number_trials(const Checkup& checkup) {
  std::vector<Trial> trials;
  for (const Function& function : functions()) trials.push_back(function_trial(checkup, function));
  trials.emplace_back("floor(a / a)", [=] { return whole_quotients(checkup); });

  std::vector<Scores> cases{padded(-1e9, 256),
                            padded(-infinity, 256),
                            padded(Limits::lowest(), 256),
                            padded(Limits::lowest(), keys),
                            padded(Limits::max(), 100),
                            padded(-1e30, keys)};
  for (const double offset : {175.0, -180.0, 3e4, 8e6, -1.6e7}) cases.push_back(offset_by(offset));
  add_softmax(checkup, trials, cases);
  cases.push_back(padded(-infinity, keys));
  add_masked_attention(checkup, trials, cases);
  add_large_products(checkup, trials, fp16, 20000, head);
  add_large_products(checkup, trials, fp16, -20000, head);
  add_large_products(checkup, trials, fp16, 2048, 1);
  add_large_products(checkup, trials, bf16, 1e18, head);
  return trials;
}

}  // namespace kiln::cli
