// Random sequences of phases over three square matrices. The host runs the same steps in program order.
#include "tests/kernels/drawn.h"
#include "tests/phases/crowded.h"

namespace kiln::test {
namespace {

enum class Kind : std::uint8_t {
  shift,
  transpose,
  in_place,
  row_sums,
  scatter,
  product,
  statement,
  kept,
  loop
};

/// Reads the matrix `from` and changes the matrix `to`.
struct Step {
  Step(Dice& dice, int depth)
      : kind(static_cast<Kind>(dice.below(depth < 2 ? 9 : 8))),
        from(dice.below(3)),
        to((from + 1 + dice.below(2)) % 3),
        down(dice.among({0, 0, 1, -17})),
        across(dice.among({0, 0, -1, 16})),
        only_first_trip(depth > 0 && dice.one_in(6)) {
    if (kind != Kind::loop) return;
    trips = dice.among({0, 2, 2, 3});
    // With one step alone, a loop that only stores would be free to run its trips in any order.
    body = {Step(dice, depth + 1), Step(dice, 2)};
    body[1].kind = Kind::in_place;
  }

  [[nodiscard]] std::string str() const {
    std::string text = fmt::format("{}:{}>{}", static_cast<int>(kind), from, to);
    for (const Step& step : body) text += " (" + step.str() + ")";
    return text;
  }

  Kind kind;
  int from, to, down, across;
  bool only_first_trip;
  int trips = 0;
  std::vector<Step> body;
};

/// Small again, so that bf16 holds it exactly.
Tile small(const Tile& x) { return cast(x, int32) % 7; }

void trace(const Step& step, const std::array<InOut, 3>& all, const Tile& trip) {
  const InOut from = all.at(step.from).fill(0);
  const InOut to = all.at(step.to).fill(0);
  const Tile side = all[0].size(0);
  if (step.kind == Kind::loop) {
    for (auto i : each(step.trips + (side - side)))
      for (const Step& inner : step.body) trace(inner, all, i);
    return;
  }
  const auto phase = [&] {
    if (step.kind == Kind::statement) return void(to(0, 1) = small(from(side - 1, side - 1) + trip + 1));
    // The tiles overwrite what this reads.
    const Tile corner = step.kind == Kind::kept ? Tile(to(0, 0)) : Tile(0);
    if (step.kind == Kind::row_sums) {
      for (auto m : tiles(side)) {
        Tile total = zeros({m}, fp32);
        for (auto k : reduction(side)) total += sum(from(m, k), k);
        to(m, 2) = small(total);
      }
      return;
    }
    for (auto [m, n] : tiles(side, side)) {
      if (step.kind == Kind::shift) to(m, n) = small(from(m + step.down, n + step.across) + trip);
      if (step.kind == Kind::transpose) to(m, n) = from(n, m);
      if (step.kind == Kind::in_place) to(m, n) = small(to(m, n) * 2 + from(m, n) + trip);
      if (step.kind == Kind::scatter) to((m + 5) % side, n) = from(m, n);
      if (step.kind == Kind::kept) to(m, n) = small(from(m, n) + corner);
      if (step.kind != Kind::product) continue;
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(side)) acc = mma(from(m, k), from(k, n), acc);
      to(m, n) = small(acc);
    }
  };
  step.only_first_trip ? when(trip == 0, phase) : phase();
}

struct Host {
  [[nodiscard]] int at(int matrix, int m, int n) const {
    return std::min(m, n) < 0 || std::max(m, n) >= side ? 0 : all.at(matrix)[(m * side) + n];
  }

  [[nodiscard]] int result(const Step& step, int trip, int m, int n) const {
    const int old = at(step.to, m, n);
    int total = 0;
    switch (step.kind) {
      case Kind::shift: return at(step.from, m + step.down, n + step.across) + trip;
      case Kind::transpose: return at(step.from, n, m);
      case Kind::in_place: return (old * 2) + at(step.from, m, n) + trip;
      case Kind::scatter: return at(step.from, (m + side - 5) % side, n);
      case Kind::kept: return at(step.from, m, n) + at(step.to, 0, 0);
      case Kind::statement: return m == 0 && n == 1 ? at(step.from, side - 1, side - 1) + trip + 1 : old;
      case Kind::row_sums:
        for (int k = 0; k < side; ++k) total += at(step.from, m, k);
        return n == 2 ? total : old;
      default:
        for (int k = 0; k < side; ++k) total += at(step.from, m, k) * at(step.from, k, n);
        return total;
    }
  }

  void run(const Step& step, int trip) {
    for (int i = 0; i < step.trips; ++i)
      for (const Step& inner : step.body) run(inner, i);
    if (step.kind == Kind::loop || (step.only_first_trip && trip > 0)) return;
    std::vector<int> next;
    for (int i = 0; i < side * side; ++i) next.push_back(result(step, trip, i / side, i % side) % 7);
    all.at(step.to) = next;
  }

  int side;
  std::array<std::vector<int>, 3> all;
};

std::string fault_of_sequence(Dice& dice) {
  std::vector<Step> steps;
  for (int count = 1 + dice.below(3); count > 0; --count) steps.emplace_back(dice, 0);
  const Kernel kernel = jit([&](InOut x, InOut y) {
    const InOut own = InOut::scratch(bf16, {x.size(0), x.size(1)});
    for (auto [m, n] : tiles(x)) own(m, n) = small(x(m, n) - y(m, n));
    for (const Step& step : steps) trace(step, {x, y, own}, 0);
    for (auto [m, n] : tiles(x)) y(m, n) = small(y(m, n) + own(m, n));
  });
  const Target target = dice.among({Target::sm_80, Target::sm_90a, Target::sm_90a, Target::sm_100a});
  Rig rig = crowded_rig(target, dice.below(4), dice.below(4));
  Host host{5 + dice.size(120)};
  const Guarded x = rig.input(bf16, {host.side, host.side}, dice.placement(2));
  const Guarded y = rig.input(bf16, {host.side, host.side});
  for (const auto& [given, values] : {std::tie(x, host.all[0]), std::tie(y, host.all[1])})
    for (const double value : given.download().values()) values.push_back(static_cast<int>(value));
  host.all[2] = host.all[0];

  const Kernel chosen =
      drawn_schedule(dice, kernel.with(dice.one_in(3) ? "launches=several" : "launches=one"), x, y);
  // The second call finds the counters as the first one left them.
  for (int call = 0; call < 2; ++call) {
    chosen(x, y);
    for (int i = 0; i < host.side * host.side; ++i) host.all[2][i] = (host.all[0][i] - host.all[1][i]) % 7;
    for (const Step& step : steps) host.run(step, 0);
    for (int i = 0; i < host.side * host.side; ++i) host.all[1][i] = (host.all[1][i] + host.all[2][i]) % 7;
  }
  std::string fault;
  for (const int matrix : {0, 1}) {
    fault += wrong_in(matrix == 0 ? x : y, [&](const Coordinates& at) {
      return host.at(matrix, static_cast<int>(at[0]), static_cast<int>(at[1]));
    });
  }
  if (fault.empty()) return fault;
  for (const Step& step : steps) fault += " " + step.str();
  return fault + " with " + chosen.schedule(x, y);
}

TEST_CASE("phases take effect in program order, in one launch or several, however few CTAs are resident") {
  check_cases(10, 500, [](std::size_t number) { return fault_in_case(number, fault_of_sequence); });
}

TEST_CASE("a trip reads what the trip before it wrote, and what a loop carries reaches its tiles") {
  const Kernel kernel = jit([](InOut x) {
    Tile factor = 1;
    for (auto i : each(x.size(0) - 1)) {
      for (auto n : tiles(x.size(1))) x(i + 1, n) = x(i, x.size(1) - 1 - n) + factor;
      factor += x(i + 1, 0) - x(i, x.size(1) - 1);
    }
  });
  for (const char* schedule : {"tile=32 launches=one", "tile=32 launches=several"}) {
    CAPTURE(schedule);
    const Guarded x = crowded_rig(Target::sm_90a, 2, 1).output(int32, {5, 300});
    x.upload([](const Coordinates& at) { return at[1]; });
    kernel.with(schedule)(x);
    CHECK(wrong_in(x, [](const Coordinates& at) {
            return (at[0] % 2 == 0 ? at[1] : 299 - at[1]) + (1 << at[0]) - 1;
          }) == "");
  }
}

TEST_CASE("trips that only the device can count keep their order too") {
  const Rig rig = crowded_rig(Target::sm_90a, 0, 1);
  const Guarded x = rig.output(int32, {4, 300});
  x.upload([](const Coordinates& at) { return at[1]; });
  jit([](In count, InOut rows) {
    for (auto i : each(count(0)))
      for (auto n : tiles(rows.size(1))) rows(i + 1, n) = rows(i, rows.size(1) - 1 - n) + 1;
  }).with("tile=32")(Array::full(int32, {1}, 3, rig.device), x);
  CHECK(wrong_in(x, [](const Coordinates& at) { return (at[0] % 2 == 0 ? at[1] : 299 - at[1]) + at[0]; }) ==
        "");
}

TEST_CASE("an atomic outside tiles happens once, and the tiles see what it gave") {
  const Kernel kernel = jit([](InOut counter, Out y) {
    const Tile old = counter(0).atomic_add(10);
    for (auto n : tiles(y.size(0))) y(n) = old + n;
    counter(1) = old;
  });
  for (const char* schedule : {"launches=one", "launches=several"}) {
    CAPTURE(schedule);
    const Array counter = Array::full(int32, {2}, 5);
    const Array y(int32, {5000});
    kernel.with(schedule)(counter, y);
    CHECK(counter.download().values() == std::vector<double>{15, 5});
    CHECK(compare(y.download(), [](const Coordinates& at) { return at[0] + 5; }, 0).first_wrong == "");
  }
}

}  // namespace
}  // namespace kiln::test
