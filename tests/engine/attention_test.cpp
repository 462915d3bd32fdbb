// The attention kernels of an engine, on ragged sizes and on caches that hold what they must not read.
#include <numeric>

#include "tests/engine/noise.h"

namespace kiln::test {
namespace {

std::string drawn_masks(Dice& dice, bool causal = true) {
  return fmt::format("window={} softcap={} {}", dice.among({0, 0, 3, 37}), dice.among({0.0, 0.0, 2.5}),
                     causal && dice.one_in(2) ? "causal=on" : "");
}

/// Sequences of all kinds of lengths in shuffled pages. Some pages do not exist, and the rest of the pool is
/// NaN.
struct Cache {
  Cache(Dice& dice, const Rig& rig, int page_size, int longest)
      : page(page_size),
        most((longest + page - 1) / page),
        lengths{1.0 * dice.size(longest), dice.among({0.0, -3.0, 1.0}), dice.among({1.0 * page, 1e9})},
        table(static_cast<std::size_t>(most) * lengths.size()),
        pages(int32, {std::ssize(lengths), most}, rig.device),
        counts(Array::from(int32, {std::ssize(lengths)}, lengths, rig.device)) {
    for (int i = 0; i < pool(); ++i)
      table[i] = dice.one_in(9) ? dice.among({-1, pool(), INT32_MAX}) : pool() - 1 - i;
    pages.upload([&](const Coordinates& at) { return table[(at[0] * most) + at[1]]; });
  }

  [[nodiscard]] int pool() const { return static_cast<int>(table.size()); }

  /// `sizes` start with the pool, and have the rows of a page last but one.
  Guarded filled(Rig& rig, DType dtype, const Shape& sizes) const {
    Guarded tensor = noise(rig, dtype, sizes);
    const HostArray values = tensor.download();
    tensor.upload([&](const Coordinates& at) {
      const std::int64_t entry = pool() - 1 - at[0], token = (entry % most * page) + at[sizes.size() - 2];
      return static_cast<double>(token) < lengths[entry / most] ? values[at] : NAN;
    });
    return tensor;
  }

  int page;
  int most;
  std::vector<double> lengths;
  std::vector<int> table;
  Array pages;
  Array counts;
};

TEST_CASE("attention gives its log-sum-exp, in fp8 too") {
  check_on_targets(3, 120, [](Dice& dice, Rig& rig) {
    const DType dtype = dice.among({bf16, fp16, e4m3});
    const int d = dice.among({32, 64, 96, 256}), s = dice.size(100), t = dice.size(200);
    const Kernel kernel =
        stock("attention", fmt::format("lse=on scales=on dtype={} {}", name_of(dtype), drawn_masks(dice)));
    return fault_against_reference(
        dice, kernel,
        {noise(rig, dtype, {1, 2, s, d}), noise(rig, dtype, {1, 1, t, d}), noise(rig, dtype, {1, 1, t, d})},
        {rig.output(dtype == e4m3 ? bf16 : dtype, {1, 2, s, d}), rig.output(fp32, {1, 2, s})}, {0.5, -3, 2});
  });
}

TEST_CASE("attention's backward pass takes any lengths, masks and groups of heads") {
  check_on_targets(3, 120, [](Dice& dice, Rig& rig) {
    const std::string masks = drawn_masks(dice);
    const int d = dice.among({32, 64, 128});
    const Shape queries{1, dice.among({1, 2}), dice.size(140), d}, keys{1, 1, dice.size(140), d};
    const Guarded q = noise(rig, bf16, queries), k = noise(rig, bf16, keys), v = noise(rig, bf16, keys);
    const Guarded o = rig.output(bf16, queries), lse = rig.output(fp32, {1, queries[1], queries[2]});
    stock("attention", "lse=on " + masks)(q, k, v, o, lse);
    // With one key, dq is all 0, and gives no scale for its rounding errors.
    if (keys[2] == 1) return std::string();
    return fault_against_reference(
        dice, stock("attention_backward", masks), {q, k, v, o, lse, noise(rig, bf16, queries)},
        {rig.output(bf16, queries), rig.output(bf16, keys), rig.output(bf16, keys)});
  });
}

TEST_CASE("the backward pass is the derivative of the forward one") {
  Rig rig = rig_for(Target::sm_80);
  const Shape sizes{1, 1, 6, 8};
  const std::array<Array, 3> inputs{noise(rig, fp32, sizes), noise(rig, fp32, sizes),
                                    noise(rig, fp32, sizes)};
  const std::array<Array, 3> slopes{rig.output(fp32, sizes), rig.output(fp32, sizes),
                                    rig.output(fp32, sizes)};
  const Array o = rig.output(fp32, sizes), lse = rig.output(fp32, {1, 1, 6}), grad = noise(rig, fp32, sizes);
  const std::string options = "dtype=fp32 causal=on window=4 softcap=1.5";
  const Kernel forward = stock("attention", "lse=on " + options);
  const auto dot = [](const Array& a, const Array& b) {
    const std::vector<double> left = a.download().values(), right = b.download().values();
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  };
  forward(inputs[0], inputs[1], inputs[2], o, lse);
  stock("attention_backward", options)(inputs[0], inputs[1], inputs[2], o, lse, grad, slopes[0], slopes[1],
                                       slopes[2]);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array direction = noise(rig, fp32, sizes);
    const auto loss = [&, start = inputs.at(i).download(), way = direction.download()](double step) {
      std::array moved = inputs;
      moved.at(i) = rig.output(fp32, sizes);
      moved.at(i).upload([&](const Coordinates& at) { return start[at] + (step * way[at]); });
      forward(moved[0], moved[1], moved[2], o, lse);
      return dot(o, grad);
    };
    CHECK(std::abs(((loss(0.005) - loss(-0.005)) / 0.01) - dot(slopes.at(i), direction)) < 0.01);
  }
}

TEST_CASE("prefill and decode read only their own tokens, from bf16 or fp8 pages") {
  check_on_targets(6, 300, [](Dice& dice, Rig& rig) {
    const bool prefills = !dice.one_in(3), is_fp8 = dice.one_in(2);
    const int d = dice.among({64, 128}), heads = dice.among({2, 6}), tokens = prefills ? dice.size(130) : 3;
    const Cache cache(dice, rig, dice.among({1, 16, 64}), 160);
    const Shape pool{cache.pool(), 2, cache.page, d};
    std::vector<Array> inputs{noise(rig, bf16, {tokens, heads, d}),
                              cache.filled(rig, is_fp8 ? e4m3 : bf16, pool),
                              cache.filled(rig, is_fp8 ? e4m3 : bf16, pool), cache.pages, cache.counts};
    // The first row belongs to no sequence, and the last sequence reaches past the end of q.
    const double cut = 1 + dice.below(tokens);
    if (prefills) inputs.push_back(Array::from(int32, {4}, {1, cut, cut + dice.below(3), 1e9}, rig.device));
    const Kernel kernel = stock(prefills ? "prefill_attention" : "decode_attention",
                                drawn_masks(dice, prefills) + (is_fp8 ? " kv_dtype=e4m3" : ""));
    return fault_against_reference(dice, kernel, inputs, {rig.output(bf16, {tokens, heads, d})},
                                   is_fp8 ? std::vector{0.75, 2.0} : std::vector<double>());
  });
}

TEST_CASE("latent attention reads only its own tokens") {
  check_on_targets(3, 60, [](Dice& dice, Rig& rig) {
    const int heads = dice.among({5, 16, 70});
    const Cache cache(dice, rig, dice.among({16, 64}), 100);
    return fault_against_reference(
        dice, stock("mla_decode"),
        {noise(rig, bf16, {3, heads, 576}), cache.filled(rig, bf16, {cache.pool(), cache.page, 576}),
         cache.pages, cache.counts},
        {rig.output(bf16, {3, heads, 512})}, {0.07});
  });
}

TEST_CASE("one function of the scores gives the same rows in attention, prefill and decode") {
  Rig rig = rig_for(Target::sm_90a);
  const Attention options{.causal = true, .scores = [](const Tile& x, const Attention::Place& at) {
                            return x + exp2(-1.0 - at.head - at.batch) * abs(at.key - at.query + 5) * -1;
                          }};
  const Guarded q = noise(rig, bf16, {1, 4, 10, 64}), k = noise(rig, bf16, {1, 2, 48, 64}),
                v = noise(rig, bf16, {1, 2, 48, 64});
  const Array dense(bf16, {1, 4, 10, 64}, rig.device), paged(bf16, {10, 4, 64}, rig.device),
      last(bf16, {1, 4, 64}, rig.device);
  const Array pages = Array::full(int32, {1, 1}, 0, rig.device),
              lengths = Array::full(int32, {1}, 48, rig.device);
  jit(options)(q, k, v, dense);
  jit(PrefillAttention{options})(q.select(0, 0).transposed(0, 1), k, v, pages, lengths,
                                 Array::from(int32, {2}, {0, 10}, rig.device), paged);
  jit(DecodeAttention{options})(q.select(2, 9), k, v, pages, lengths, last);
  const HostArray expected = dense.download();
  CHECK(compare(
            paged.download(), [&](const Coordinates& at) { return expected(0, at[1], at[0], at[2]); }, 0.02)
            .first_wrong == "");
  CHECK(compare(
            last.download(), [&](const Coordinates& at) { return expected(0, at[1], 9, at[2]); }, 0.02)
            .first_wrong == "");
}

TEST_CASE("attention's backward pass has each target's best instruction and no spill") {
  for (const auto& [target, instruction] : {std::pair(Target::sm_110a, "tcgen05.mma"),
                                            {Target::sm_80, "mma.sync"},
                                            {Target::sm_100a, "tcgen05.mma"},
                                            {Target::sm_90a, "wgmma"}}) {
    const Rig rig(make_simulator({.device = typical_device(target)}));
    const Array heads(bf16, {1, 16, 2048, 128}, rig.device), lse(fp32, {1, 16, 2048}, rig.device);
    const auto like = [&](const Array& other) { return Array(bf16, other.tensor().shape(), rig.device); };
    const Compiled backward =
        stock("attention_backward", "causal=on")
            .compile(target, heads, heads, heads, heads, lse, heads, like(heads), like(heads), like(heads));
    CHECK(backward.faults == "");
    CHECK(backward.binary.ptx.find(instruction) != std::string::npos);
    if (!sweeps_whole()) break;
  }
}

}  // namespace
}  // namespace kiln::test
