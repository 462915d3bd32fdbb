// Loads that come through a ring although no MMA takes them as they are: pages, converted operands, and those
// of loops with no MMA. All values are small whole numbers, so results are exact.
#include <algorithm>
#include <cmath>

#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

/// Two products over a paged cache, whose unused rows hold NaN and whose unused table entries are -1.
struct Paged {
  static constexpr int sequences = 3;
  static constexpr int queries = 40;
  static constexpr double limit = 5;

  Paged(Rig own, int page_rows, int columns, DType stored, std::array<int, sequences> used)
      : rig(std::move(own)),
        page(page_rows),
        width(columns),
        most((std::ranges::max(used) / page) + 1),
        lengths_used(used),
        cache(stored, {static_cast<std::int64_t>(sequences) * most, page, width}, rig.device) {
    lengths.upload([&](const Coordinates& at) { return used[at[0]]; });
    table.upload(
        [&](const Coordinates& at) { return at[1] * page < used[at[0]] ? place(at[0], at[1]) : -1; });
    cache.upload([&](const Coordinates& at) {
      const std::int64_t slot = (sequences * most) - 1 - at[0];
      const std::int64_t row = (slot / sequences * page) + at[1];
      return row < used[slot % sequences] ? value(slot % sequences, row, at[2]) : NAN;
    });
  }

  [[nodiscard]] std::int64_t place(std::int64_t sequence, std::int64_t number) const {
    return (sequences * most) - 1 - ((number * sequences) + sequence);
  }
  static double value(std::int64_t sequence, std::int64_t row, std::int64_t column) {
    return static_cast<double>((((row * 7) + (column * column) + (row * column / 3) + sequence) % 5) - 2);
  }

  static void trace(In q, In cache, In table, In lengths, Out o) {
    const int page = cache.fixed_size(1);
    const Axis d = axis(q.fixed_size(1), "d");
    const Axis e = axis(q.fixed_size(1), "e");
    for (auto [b, m] : tiles(each(lengths.size(0)), q.size(0))) {
      Tile acc = zeros({m, e}, fp32);
      for (auto n : reduction(lengths(b), "n")) {
        const Tile p = table(b, n / page);
        const Tile scores = mma(q(m, d), transpose(cast(cache(p, n % page, d), bf16)));
        acc = mma(cast(min(max(scores, -limit), limit), bf16), cast(cache(p, n % page, e), bf16), acc);
      }
      o(b, m, e) = acc;
    }
  }

  [[nodiscard]] std::string source(const std::string& schedule) const {
    return kernel.with(schedule).source(rig.target, q, cache, table, lengths, o);
  }

  [[nodiscard]] std::string fault(const Schedule& schedule) const {
    std::vector<double> sums(static_cast<std::size_t>(sequences) * queries * width);
    const HostArray host = q.download();
    for (std::int64_t row = 0; row < std::int64_t{sequences} * queries; ++row) {
      for (int n = 0; n < lengths_used[row / queries]; ++n) {
        double score = 0;
        for (int d = 0; d < width; ++d) score += host(row % queries, d) * value(row / queries, n, d);
        for (int e = 0; e < width; ++e)
          sums[(row * width) + e] += std::clamp(score, -limit, limit) * value(row / queries, n, e);
      }
    }
    return fault_of(
        [&] { kernel.with(schedule)(q, cache, table, lengths, o); }, o,
        [&](const Coordinates& at) { return sums[(((at[0] * queries) + at[1]) * width) + at[2]]; });
  }

  Rig rig;
  int page;
  int width;
  std::int64_t most;
  std::array<int, sequences> lengths_used;
  Kernel kernel = jit(trace);
  Guarded q = rig.input(bf16, {queries, width});
  Array cache;
  Array table{int32, {sequences, most}, rig.device};
  Array lengths{int32, {sequences}, rig.device};
  Guarded o = rig.output(fp32, {sequences, queries, width});
};

TEST_CASE("pages go by TMA where their rows suit it, and otherwise by threads") {
  const auto source = [](int page, int width, DType stored, const std::string& keys) {
    return Paged(Rig(Target::sm_90a), page, width, stored, {1, 2, 3}).source("tile=64x64 stages=2 " + keys);
  };
  CHECK_THAT(source(16, 64, bf16, "pages=tma"), says("tma_load_below") && !says("cp.async.cg"));
  CHECK_THAT(source(16, 128, e4m3, "pages=tma"), !says("load_whole") && !says("cp.async.cg"));
  CHECK_THAT(source(16, 64, bf16, "pages=threads"), !says("tma_load_below") && says("cp.async.cg"));
  CHECK_THAT(source(4, 64, bf16, "pages=tma"), !says("tma_load_below") && says("cp.async.cg"));
}

TEST_CASE("a paged cache gives exact results under any schedule, whatever lies past a sequence's end") {
  check_cases(16, 400, [](std::size_t number) {
    Dice dice(number);
    const Paged paged(
        rig_for(dice.among({Target::sm_90a, Target::sm_90a, Target::sm_100a, Target::sm_120}), dice.below(3)),
        dice.among({4, 8, 16, 16, 24, 32, 64, 256}), dice.among({32, 64, 64, 128, 128}),
        dice.among({bf16, bf16, fp16, e4m3}), {dice.size(300), dice.below(20), dice.size(100)});
    const auto listed =
        paged.kernel.with(dice.one_in(4) || !paged.rig.has_tma() ? "sms=4" : "sms=4 pages=tma")
            .candidates(paged.q, paged.cache, paged.table, paged.lengths, paged.o);
    const Schedule& schedule = listed[dice.below(listed.size())].schedule;
    const std::string fault = paged.fault(schedule);
    return fault.empty() ? fault : fmt::format("case {} with \"{}\": {}", number, schedule.str(), fault);
  });
}

void scaled_gemm(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    Tile squares = zeros({m}, fp32);
    for (auto k : reduction(a.size(1))) {
      const Tile left = a(m, k);
      squares = squares + sum(cast(left, fp32) * left, k);
      acc = mma(left, cast(b(k, n) * 2, bf16), acc);
    }
    c(m, n) = acc + squares;
  }
}

TEST_CASE("an operand that is scaled, or that math reads too, is loaded once and through the ring") {
  on_each(generations(), [](Rig& rig) {
    const Kernel kernel = jit(scaled_gemm);
    const Guarded a = rig.input(bf16, {130, 200});
    const Guarded c = rig.output(fp32, {130, 72});
    for (const int dense : {0, 1}) {
      const Guarded b = rig.input(bf16, {200, 72}, {.dense = dense});
      const auto expected = [product = product_of(a, b),
                             squares = product_of(a, a.transposed())](const Coordinates& at) {
        return (2 * product(at)) + squares({at[0], at[0]});
      };
      for (const char* schedule : {"", "stages=3 specialize=off", "ring=off"}) {
        INFO(dense << " " << schedule);
        CHECK(fault_of([&] { kernel.with(schedule)(a, b, c); }, c, expected).empty());
      }
      if (rig.target != Target::sm_90a) continue;
      CHECK_THAT(kernel.with("specialize=on").source(rig.target, a, b, c), !says("load_whole"));
      CHECK_THAT(kernel.with("specialize=on ring=off").source(rig.target, a, b, c), says("load_whole"));
    }
  });
}

void row_products(In a, In b, Out y) {
  for (auto m : tiles(y.size(0))) {
    Tile total = zeros({m}, fp32);
    for (auto k : reduction(a.size(1))) total = total + sum(cast(a(m, k), fp32) * b(k), k);
    y(m) = total;
  }
}

TEST_CASE("a loop with no MMA is pipelined when it is given stages") {
  on_each(generations(), [](Rig& rig) {
    const Kernel kernel = jit(row_products);
    const Guarded a = rig.input(bf16, {37, 1000});
    const Guarded b = rig.input(bf16, {1000});
    const Guarded y = rig.output(fp32, {37});
    const auto expected = [left = a.download(), right = b.download()](const Coordinates& at) {
      double sum = 0;
      for (int k = 0; k < 1000; ++k) sum += left(at[0], k) * right(k);
      return sum;
    };
    CHECK_THAT(kernel.source(rig.target, a, b, y), !says("next_slot"));
    for (const char* schedule : {"stages=3", "tile=8x128 stages.k=3", "tile=16x64 stages=3 work=streamk"}) {
      INFO(schedule);
      CHECK_THAT(kernel.with(schedule).source(rig.target, a, b, y), says("next_slot<3>"));
      CHECK(fault_of([&] { kernel.with(schedule)(a, b, y); }, y, expected).empty());
    }
  });
}

}  // namespace
}  // namespace kiln::test
