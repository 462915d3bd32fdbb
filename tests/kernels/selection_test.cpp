// Sorts, histograms, and the stock kernels that are made of them.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/kernels/drawn.h"

namespace kiln::test {
namespace {

/// With many ties, and the values that a comparison of bits gets wrong.
void fill_with_keys(Dice& dice, const Guarded& x) {
  const DType dtype = x.tensor().dtype;
  const int spread = dice.among({3, 100, 1 << 20});
  x.upload([&](const Coordinates&) -> double {
    if (dice.one_in(12))
      return is_float(dtype) ? dice.among<double>({NAN, -NAN, infinity, -infinity, -0.0, 0, 1e-40})
                             : dice.among({-1e19, 1e19});
    const double value = dice.below(spread) - (spread / 3.0);
    return dtype == int64 ? std::round(value) * 0x1.00001p29 : dtype == uint32 ? value * 5000 : value;
  });
}

std::vector<int> stable_order(const std::function<double(int)>& key, int count, bool descending) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) {
    if (descending) std::swap(a, b);
    return std::isnan(key(b)) ? !std::isnan(key(a)) : key(a) < key(b);
  });
  return order;
}

std::string fault_of_sort(Dice& dice) {
  Rig rig = drawn_rig(dice);
  const DType dtype = dice.among({fp32, fp32, bf16, fp16, int32, uint32, int64, int8, uint8});
  const int columns = dice.size(dice.among({20, 70, 300, 1500}));
  const int rows = dice.size(columns > 100 ? 8 : 40);
  const int top = dice.one_in(3) ? 1 + dice.below(columns) : 0;
  const bool descending = top > 0 || dice.one_in(2);
  const Guarded x = rig.output(dtype, {rows, columns}, dice.placement(2));
  fill_with_keys(dice, x);
  const Shape sizes{rows, top > 0 ? top : columns};
  const Guarded y = rig.output(dtype, sizes, dice.placement(2));
  const Guarded extra = rig.output(int32, {2, sizes[0], sizes[1]});
  const Kernel kernel = jit([=](In from, Out keys, Out others) {
    const Axis n = axis(columns, "n");
    const Axis k = top > 0 ? axis(top, "k") : n;
    for (auto m : tiles(from.size(0))) {
      const auto [sorted, places, payload] = top > 0      ? top_k(from(m, n), n, k, {m - n * 3})
                                             : descending ? sort_descending(from(m, n), n, {m - n * 3})
                                                          : sort(from(m, n), n, {m - n * 3});
      keys(m, k) = sorted;
      others(0, m, k) = places;
      others(1, m, k) = payload;
    }
  });
  drawn_schedule(dice, kernel, x, y, extra)(x, y, extra);
  const HostArray given = x.download();
  std::vector<std::vector<int>> orders;
  for (int m = 0; m < rows; ++m)
    orders.push_back(stable_order([&](int n) { return given(m, n); }, columns, descending));
  return wrong_in(extra,
                  [&](const Coordinates& at) {
                    const int place = orders[at[1]][at[2]];
                    return static_cast<double>(at[0] == 0 ? place : at[1] - (std::int64_t{3} * place));
                  }) +
         wrong_in(y, [&](const Coordinates& at) { return given(at[0], orders[at[0]][at[1]]); });
}

TEST_CASE("a sort is stable for every type, length and layout, and takes its payloads along") {
  check_cases(12, 600, [](std::size_t number) { return fault_in_case(number, fault_of_sort); });
}

TEST_CASE("top_k and join keep the best of a GEMM's rows through a loop") {
  on_each(generations(), [](Rig& rig) {
    const Guarded q = rig.input(bf16, {70, 32});
    const Guarded keys = rig.input(bf16, {32, 131});
    const Guarded found = rig.output(int32, {70, 5});
    jit([](In a, In b, Out nearest) {
      const Axis d = axis(32), k = axis(5), both = axis(10);
      for (auto m : tiles(a.size(0))) {
        Tile best = full({m, k}, -infinity, fp32);
        Tile places = full({m, k}, -1, int32);
        for (auto n : loop(b.size(1)).by(64)) {
          const auto [scores, at] = top_k(mma(a(m, d), b(d, n)), n, k);
          const auto joint = top_k(join(best, k, scores, k, both), both, k, {join(places, k, at, k, both)});
          best = joint[0];
          places = joint[2];
        }
        nearest(m, k) = places;
      }
    })(q, keys, found);
    const Expected score = product_of(q, keys);
    CHECK(wrong_in(found, [&](const Coordinates& at) {
            return stable_order([&](int n) { return score({at[0], n}); }, 131, true)[at[1]];
          }) == "");
  });
}

std::string fault_of_histogram(Dice& dice) {
  Rig rig = drawn_rig(dice);
  const int bins = dice.size(dice.among({8, 300}));
  const Shape sizes{dice.size(20), dice.size(3000)};
  const bool weighs = dice.one_in(2);
  const Guarded x = rig.output(dice.among({int32, int64, uint8}), sizes, dice.placement(2));
  x.upload([&](const Coordinates&) { return dice.below(bins + 20) - 3; });
  const Guarded w = rig.input(dice.among({fp32, bf16, int64}), {sizes[1]});
  const Guarded y = rig.output(fp32, {sizes[0], bins}, dice.placement(2));
  const Kernel kernel = jit([=](In from, In weights, Out to) {
    const Axis bin = axis(bins, "bin");
    for (auto m : tiles(from.size(0))) {
      Tile counts = zeros({m, bin}, fp32);
      for (auto n : reduction(from.size(1)))
        counts += weighs ? histogram(from(m, n), n, bin, weights(n)) : histogram(from(m, n), n, bin);
      to(m, bin) = counts;
    }
  });
  drawn_schedule(dice, kernel, x, w, y)(x, w, y);
  const HostArray values = x.download();
  const HostArray weights = w.download();
  return wrong_in(y, [&](const Coordinates& at) {
    double sum = 0;
    for (int n = 0; n < sizes[1]; ++n)
      sum += values(at[0], n) != static_cast<double>(at[1]) ? 0 : weighs ? weights(n) : 1;
    return sum;
  });
}

TEST_CASE("a histogram counts or weighs what lies in the domain and in a bin") {
  check_cases(12, 300, [](std::size_t number) { return fault_in_case(number, fault_of_histogram); });
}

TEST_CASE("sample draws each token that top_k and top_p leave as often as it should") {
  constexpr int rows = 120;
  constexpr int vocabulary = 300;
  // Three tokens tie for the third place. The first lies in the same lane as the likeliest.
  const std::map<int, double> odds{{258, 8}, {7, 4}, {2, 2}, {100, 2}, {299, 2}};
  const Array row(fp32, {vocabulary});
  row.upload([&](const Coordinates& at) {
    const auto found = odds.find(static_cast<int>(at[0]));
    return found != odds.end() ? 2 * std::log(found->second) : at[0] % 2 == 0 ? -60 : -infinity;
  });
  const Array tokens(int32, {rows});
  const Kernel kernel = stock("sample", "dtype=fp32 scalars=on").with("warps=1");
  const auto counts = [&](int draws, double temperature, int top_k, double top_p) {
    const Array own = tokens.slice(0, 0, draws);
    kernel(row.broadcast(0, draws), own, temperature, top_k, top_p, 1);
    std::map<int, int> seen;
    for (const double token : own.download().values()) ++seen[static_cast<int>(token)];
    return seen;
  };
  // The top four weigh 16, and their first three are the fewest that reach 80% of that.
  const std::map<int, int> seen = counts(rows, 2, 4, 0.8);
  REQUIRE(seen.size() == 3);
  for (const int token : {258, 7, 2}) {
    const double expected = rows * odds.at(token) / 14;
    CHECK(std::abs(seen.at(token) - expected) < 3 * std::sqrt(expected));
  }
  CHECK(counts(60, 2, 0, 1).size() == odds.size());
  CHECK(counts(3, 0, 0, 1) == std::map<int, int>{{258, 3}});
}

TEST_CASE("sample draws no near miss from a block that has none of the top_k") {
  // Tokens 1 and 33 are the top two. 65 stands in their column, and has the same leading bits.
  const Array row(fp32, {96}), tokens(int32, {24});
  row.upload([](const Coordinates& at) { return at[0] % 32 != 1 ? 0 : at[0] == 65 ? 12.25 : 12.5; });
  stock("sample", "dtype=fp32 top_k=2").with("warps=1")(row.broadcast(0, 24), tokens);
  const std::vector<double> drawn = tokens.download().values();
  CHECK(std::set(drawn.begin(), drawn.end()) == std::set<double>{1, 33});
}

TEST_CASE("sample keeps to its top_k and top_p where many logits are equal") {
  check_cases(4, 100, [](std::size_t number) {
    return fault_in_case(number, [](Dice& dice) {
      const Rig rig = drawn_rig(dice);
      const int rows = sweeps_whole() ? 24 : 4;
      const Guarded logits = rig.output(bf16, {rows, dice.size(dice.among({40, 3000}))}, dice.placement(2));
      const int spread = dice.among({1, 5, 200});
      logits.upload(
          [&](const Coordinates&) { return dice.one_in(9) ? -infinity : dice.below(spread) / 16.0; });
      const std::string options = fmt::format("top_k={} top_p={} seed={}", dice.among({0, 1, 3, 50, 5000}),
                                              dice.among({0.01, 0.5, 1.0}), dice.below(1000));
      return stock("sample", options).check(logits, rig.output(int32, {rows})).first_wrong;
    });
  });
}

TEST_CASE("the stock sort merges rows that are too long for a tile, and keeps them stable") {
  check_cases(2, 24, [](std::size_t number) {
    return fault_in_case(number, [&](Dice& dice) {
      const Rig rig = drawn_rig(dice);
      const bool descending = number % 2 == 0;
      const int columns = number == 0 ? 8193 : (2 * 8192) + dice.size(number == 1 ? 100 : 30000);
      const DType dtype = number < 2 ? bf16 : dice.among({fp32, int32, uint32});
      const Guarded x = rig.output(dtype, {1, columns}, dice.placement(2));
      fill_with_keys(dice, x);
      const Guarded y = rig.output(dtype, {1, columns});
      const Guarded index = rig.output(int32, {1, columns});
      stock("sort", fmt::format("dtype={} descending={}", name_of(dtype), descending ? "on" : "off"))(x, y,
                                                                                                      index);
      const HostArray given = x.download();
      const std::vector<int> order = stable_order([&](int n) { return given(0, n); }, columns, descending);
      return wrong_in(index, [&](const Coordinates& at) { return order[at[1]]; }) +
             wrong_in(y, [&](const Coordinates& at) { return given(0, order[at[1]]); });
    });
  });
}

TEST_CASE("the check of sample refuses a token that top_k leaves out") {
  const Array logits = Array::random(bf16, {3, 500}, 1);
  const Array tokens(int32, {3});
  const Kernel narrow = stock("sample", "top_k=5 top_p=0.9 temperature=0.7 seed=5000000000");
  CHECK(narrow.check(logits, tokens).first_wrong == "");
  const Kernel first = jit(
      [](In, Out to) {
        for (auto m : tiles(to.size(0))) to(m) = 0;
      },
      narrow.declaration());
  CHECK(first.check(logits, tokens).wrong == 3);
}

}  // namespace
}  // namespace kiln::test
