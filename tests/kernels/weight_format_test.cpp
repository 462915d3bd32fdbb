// A user's own formats of weights in an MMA, with a row for each output and its scales beside it. All values
// are small whole numbers or halves, so results are exact.
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

constexpr std::array containers{int8, uint8, e4m3, e5m2};

/// With a `field`, a byte holds two weights: as e2m1, or as indices into `book`.
Kernel scaled_product(std::optional<Field> field, int group) {
  return jit([=](In x, In w, In book, In scale, Out y) {
    for (auto [m, n] : tiles(y)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(x.size(1))) {
        const Tile stored = field ? unpack(w(n, k / 2), k, *field) : w(n, k);
        Tile weights = field == Field::uint4 ? Tile(book(stored)) : stored;
        if (group > 0) weights = weights * scale(n, k / group);
        acc = mma(x(m, k), transpose(cast(weights, x.dtype())), acc);
      }
      y(m, n) = acc;
    }
  });
}

TEST_CASE("weights of a byte, or from a codebook, are exact with scales that lie along k") {
  check_cases(12, 600, [](std::size_t number) {
    std::mt19937 dice(number);
    const auto one_of = [&](std::initializer_list<int> all) { return all.begin()[dice() % all.size()]; };
    const bool coded = number % 6 >= 4;
    const std::optional<Field> field =
        coded ? std::optional(number % 6 == 4 ? Field::uint4 : Field::e2m1) : std::nullopt;
    const DType container = coded ? uint8 : containers.at(number % 6);
    const int m = one_of({3, 16, 70}), n = one_of({24, 136}), k = one_of({64, 320, 1024});
    const int group = one_of({0, 16, 32, 64});
    const std::vector<Target> targets = generations();
    Rig rig = rig_for(targets.at(dice() % targets.size()), number);
    const DType dtype = dice() % 2 == 0 ? bf16 : fp16;
    const Guarded x = rig.input(dtype, {m, k}), book = rig.input(dtype, {16});
    if (field == Field::e2m1) {
      book.upload([](const Coordinates& at) {
        return std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}.at(at[0] % 8) * (at[0] < 8 ? 1 : -1);
      });
    }
    const Guarded scale = rig.input(dtype, {n, group > 0 ? k / group : 1});
    const Placement order{.dense = one_of({1, 1, 0})};
    const Guarded w = rig.input(container, {n, coded ? k / 2 : k}, order);
    if (!is_float(container))
      w.upload(
          [&](const Coordinates&) { return static_cast<int>(dice() % 256) - (container == int8 ? 128 : 0); });
    Array weights(fp32, {k, n}, rig.device);
    weights.upload(
        [&, ws = w.download(), codes = book.download(), scales = scale.download()](const Coordinates& at) {
          const double level = coded ? codes(static_cast<int>(ws(at[1], at[0] / 2)) >> (at[0] % 2 * 4) & 15)
                                     : ws(at[1], at[0]);
          return group > 0 ? level * scales(at[1], at[0] / group) : level;
        });
    const Guarded y = rig.output(fp32, {m, n});
    const Kernel kernel = scaled_product(field, group).on(rig.device);
    const auto listed = kernel.candidates(x, w, book, scale, y);
    const std::string schedule =
        listed.at(dice() % listed.size() / (dice() % 2 == 0 ? 1 : 16)).schedule.str();
    const std::string fault =
        fault_of([&] { kernel.with(schedule)(x, w, book, scale, y); }, y, product_of(x, weights));
    return fault.empty() ? fault : schedule + ": " + fault;
  });
}

TEST_CASE("codes and their scales come through the ring, and bytes are read in pairs") {
  Rig rig(Target::sm_90a);
  const auto source = [&](std::optional<Field> field, DType container) {
    return scaled_product(field, 32)
        .with("tile=16x128x256 mma=wgmma swap=on specialize=on")
        .source(Target::sm_90a, rig.output(bf16, {16, 4096}),
                rig.output(container, {256, field ? 2048 : 4096}), rig.output(bf16, {16}),
                rig.output(bf16, {256, 128}), rig.output(fp32, {16, 256}));
  };
  CHECK_THAT(source(Field::uint4, uint8), says("TensorMap arg1_map") && says("TensorMap arg3_map"));
  CHECK_THAT(source({}, int8), says("read_as<unsigned short>") && says("field_as_float<8>"));
  CHECK_THAT(source(Field::e2m1, uint8), says("fma_bf16x2") && !says("from_bf16"));
}

}  // namespace
}  // namespace kiln::test
