// The other layers of an engine: experts, the gated delta rule and the fused norm.
#include "tests/engine/noise.h"

namespace kiln::test {
namespace {

TEST_CASE("a mixture of experts takes experts with no token, and experts with all of them") {
  check_on_targets(4, 90, [](Dice& dice, Rig& rig) {
    const int tokens = dice.size(80), experts = dice.among({3, 8, 20}), top = dice.among({1, 2, 3});
    const int hidden = dice.among({64, 72}), inter = dice.among({24, 64});
    const Guarded logits = noise(rig, fp32, {tokens, experts});
    if (dice.one_in(2)) logits.upload([](const Coordinates& at) { return at[1] == 1 ? -infinity : 0; });
    return fault_against_reference(
        dice, stock("moe", fmt::format("top={}", top)),
        {noise(rig, bf16, {tokens, hidden}, 0.125), logits, noise(rig, bf16, {experts, inter, hidden}),
         noise(rig, bf16, {experts, inter, hidden}), noise(rig, bf16, {experts, hidden, inter})},
        {rig.output(bf16, {tokens, hidden})});
  });
}

TEST_CASE("a mixture of experts refuses more experts for a token than there are") {
  const Array x(bf16, {4, 64}), logits(fp32, {4, 3}), weights(bf16, {3, 64, 64});
  CHECK_THAT(message_of([&] { stock("moe")(x, logits, weights, weights, weights, Array(bf16, {4, 64})); }),
             says("8 elements are wanted, but a tile of e has 3"));
}

TEST_CASE("a grouped GEMM takes fp8 operands with block scales") {
  check_on_targets(3, 60, [](Dice& dice, Rig& rig) {
    const int rows = dice.size(200), n = dice.size(200), k = 16 * dice.size(24);
    const Array counts = Array::from(int32, {4}, {0, 1.0 * dice.below(rows), -1, 1e9}, rig.device);
    return fault_against_reference(dice, stock("grouped_gemm", "dtype=e4m3 scales=block"),
                                   {rig.input(e4m3, {rows, k}), rig.input(e4m3, {4, k, n}, {.dense = 1}),
                                    counts, noise(rig, fp32, {rows, (k + 127) / 128}, 1, {.dense = 0}),
                                    noise(rig, fp32, {4, (k + 127) / 128, (n + 127) / 128})},
                                   {rig.output(bf16, {rows, n})});
  });
}

/// With `repeats`, runs of 50 equal keys overwrite each other whole.
std::string fault_of_delta_rule(Dice& dice, Rig& rig, DType dtype, int d, int length, bool repeats) {
  const Shape sizes{1, length, repeats ? 1 : dice.among({1, 2}), d}, gates{1, length, sizes[2]},
      states{1, sizes[2], d, d};
  const Guarded k = noise(rig, dtype, sizes, 1 / std::sqrt(d) / 1.1);
  const Guarded g = rig.output(fp32, gates), beta = rig.output(fp32, gates);
  if (repeats)
    k.upload([&, once = k.download()](const Coordinates& at) { return once(0, at[1] / 50, at[2], at[3]); });
  g.upload([&](const Coordinates&) {
    return repeats ? 0 : dice.one_in(90) ? -infinity : dice.below(100) * -0.001;
  });
  beta.upload([&](const Coordinates&) { return repeats ? 1 : dice.below(100) * 0.01; });
  return fault_against_reference(
      dice, stock("gated_delta", fmt::format("first_state=on dtype={}", name_of(dtype))),
      {noise(rig, dtype, sizes), k, noise(rig, dtype, sizes), g, beta, noise(rig, fp32, states)},
      {rig.output(dtype, sizes), rig.output(fp32, states)});
}

TEST_CASE("the gated delta rule takes any length, and a state that is reset") {
  check_on_targets(3, 90, [](Dice& dice, Rig& rig) {
    const int d = dice.among({32, 64, 128});
    return fault_of_delta_rule(dice, rig, bf16, d, dice.size(150), false);
  });
}

TEST_CASE("the gated delta rule is stable where keys repeat") {
  Dice dice(1);
  Rig rig = rig_for(Target::sm_90a);
  CHECK(fault_of_delta_rule(dice, rig, fp32, 16, 70, true) == "");
}

TEST_CASE("add_rms_norm updates its residual, and quantizes rows of any length") {
  check_on_targets(3, 120, [](Dice& dice, Rig& rig) {
    const Shape sizes{dice.size(8), dice.size(dice.among({200, 3000, 20000}))};
    const bool quantizes = dice.one_in(2);
    std::vector<Guarded> outputs{rig.output(quantizes ? e4m3 : bf16, sizes)};
    if (quantizes) outputs.push_back(rig.output(fp32, {sizes[0], (sizes[1] + 127) / 128}));
    return fault_against_reference(dice, stock("add_rms_norm", quantizes ? "out_dtype=e4m3" : ""),
                                   {noise(rig, bf16, sizes, 1, dice.placement(2)), noise(rig, bf16, sizes),
                                    noise(rig, bf16, {sizes[1]})},
                                   outputs, {0.25});
  });
}

}  // namespace
}  // namespace kiln::test
