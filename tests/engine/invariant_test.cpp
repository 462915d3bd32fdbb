// With invariant=on, a row has the same bits in a batch and alone, under any two schedules that are listed.
#include "tests/engine/noise.h"

namespace kiln::test {
namespace {

/// A call whose arguments have their rows along these dimensions, or are shared at -1. The last is the
/// output.
struct Batch {
  Kernel kernel;
  std::vector<std::pair<Array, int>> tensors;
  std::vector<double> scalars;
};

/// A user's kernel with a sum beside its MMA's, and a mean.
void normed_linear(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32), squares = zeros({m}, fp32);
    for (auto k : reduction(a.size(1))) {
      acc = mma(a(m, k), b(k, n), acc);
      squares += sum(a(m, k) * a(m, k) * 0.37, k);
    }
    c(m, n) = acc * rsqrt(squares / a.size(1));
  }
}

Batch drawn_batch(int kind, Dice& dice, Rig& rig) {
  const int rows = 2 + dice.size(kind < 4 ? 100 : 8);
  const auto batch = [&](DType dtype, Shape sizes, Placement placement = {}) {
    sizes.insert(sizes.begin(), rows);
    return std::pair<Array, int>(noise(rig, dtype, sizes, 1, placement), 0);
  };
  const auto shared = [&](DType dtype, const Shape& sizes) {
    return std::pair<Array, int>(noise(rig, dtype, sizes), -1);
  };
  const int length = dice.size(900);
  if (kind < 2) {
    return {kind == 0 ? stock("gemm", "out_dtype=fp32") : jit(normed_linear),
            {batch(bf16, {length}, dice.placement(2)), shared(bf16, {length, 40}), batch(fp32, {40})}};
  }
  if (kind == 2)
    return {stock("softmax", "dtype=fp32"),
            {batch(fp32, {length}, dice.placement(2)), batch(fp32, {length})}};
  if (kind == 3)
    return {stock("rms_norm", "dtype=fp32"),
            {batch(fp32, {length}, dice.placement(2)), shared(fp32, {length}), batch(fp32, {length})},
            {1e-6}};
  if (kind == 4) {
    const Array pages(int32, {rows, 20}, rig.device), lengths(int32, {rows}, rig.device);
    pages.upload([&](const Coordinates&) { return dice.below(9); });
    lengths.upload([&](const Coordinates&) { return dice.below(320); });
    return {stock("decode_attention", "dtype=fp16"),
            {batch(fp16, {4, 64}),
             shared(fp16, {9, 1, 16, 64}),
             shared(fp16, {9, 1, 16, 64}),
             {pages, 0},
             {lengths, 0},
             batch(fp16, {4, 64})}};
  }
  if (kind == 5) {
    const auto of_queries = [&] { return std::pair<Array, int>(noise(rig, fp16, {1, 1, rows * 12, 64}), 2); };
    return {stock("attention", "dtype=fp16"),
            {of_queries(), shared(fp16, {1, 1, 400, 64}), shared(fp16, {1, 1, 400, 64}), of_queries()}};
  }
  return {stock("moe", "top=3"),
          {batch(bf16, {320}), batch(fp32, {5}), shared(bf16, {5, 32, 320}), shared(bf16, {5, 32, 320}),
           shared(bf16, {5, 320, 32}), batch(bf16, {320})}};
}

/// The output's values for the rows from `first` up to `end`, of which only `row` is returned.
std::vector<double> row_of(Dice& dice, const Batch& batch, std::string_view keys, int first, int end,
                           int row) {
  std::vector<Argument> arguments;
  for (const auto& [array, along] : batch.tensors)
    arguments.push_back({.tensor = (along < 0 ? array : array.slice(along, first, end)).tensor()});
  for (const double value : batch.scalars) arguments.push_back({.kind = Argument::Kind::real, .real = value});
  const auto& [output, along] = batch.tensors.back();
  output.upload([](const Coordinates&) { return NAN; });
  drawn_schedule(dice, batch.kernel.with(keys).on(output.device()), arguments)(arguments);
  return output.select(along, row).download().values();
}

bool keeps_bits(Dice& dice, const Batch& batch, std::string_view keys) {
  const auto rows = static_cast<int>(batch.tensors.back().first.size(batch.tensors.back().second));
  const int row = dice.below(rows);
  const std::vector<double> in_batch = row_of(dice, batch, keys, 0, rows, row);
  return in_batch == row_of(dice, batch, keys, row, dice.one_in(2) ? row + 1 : rows, row);
}

TEST_CASE("with invariant=on, a row's bits depend neither on the batch nor on the schedule") {
  check_cases(14, 420, [](std::size_t number) {
    return fault_in_case(number, [&](Dice& dice) {
      Rig rig = rig_for(dice.among({Target::sm_80, Target::sm_90a, Target::sm_90a, Target::sm_100a}));
      return keeps_bits(dice, drawn_batch(static_cast<int>(number % 7), dice, rig), "invariant=on")
                 ? ""
                 : "its bits differ";
    });
  });
}

TEST_CASE("without the key, they do") {
  Dice dice(1);
  Rig rig = rig_for(Target::sm_90a);
  int kept = 0;
  while (kept < 12 && keeps_bits(dice, drawn_batch(1 + (kept % 3), dice, rig), "")) ++kept;
  CHECK(kept < 12);
}

TEST_CASE("a kernel or a key that cannot keep rows apart is refused") {
  const Array x(fp32, {64, 4096}), y(fp32, {64, 4096});
  const auto refusal = [&](const Kernel& kernel, std::string_view keys = "") {
    return message_of([&] { (void)kernel.with("invariant=on").with(keys).candidates(x, y); });
  };
  const auto with_body = [&](const auto& body) {
    return refusal(jit([&](In from, InOut to) {
      for (auto [m, n] : tiles(from)) body(from, to, m, n);
    }));
  };
  CHECK_THAT(with_body([](In from, InOut to, Axis m, Axis n) { to(m, 0 * n).atomic_add(from(m, n)); }),
             says("invariant_test.cpp:") && says("atomics add floats in any order"));
  CHECK_THAT(with_body([](In from, InOut to, Axis m, Axis n) { to(m, n) = from(m, n) - max(from(m, n), m); }),
             says("works across the tile along"));
  CHECK_THAT(with_body([](In from, InOut to, Axis m, Axis n) { to(m, n) = from(m, n) / from.size(0); }),
             says("this value depends on their number"));
  CHECK_THAT(refusal(stock("cumsum", "dtype=fp32")), says("this loop depends on their number"));
  const Kernel softmax = stock("softmax", "dtype=fp32");
  CHECK_THAT(refusal(softmax, "tile=3x128"), says("invariant=on fixes tile="));
  CHECK_THAT(refusal(softmax, "work=splitk:2"), says("one CTA adds all of a sum"));
}

}  // namespace
}  // namespace kiln::test
