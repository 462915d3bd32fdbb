// The stock kernels beyond GEMM against their float64 references, on sizes that fill no tile.

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

/// Random numbers with NaN around them.
Guarded noise(Rig& rig, const Shape& sizes, Placement placement = {}) {
  Guarded array(bf16, sizes, placement, rig.device);
  const HostArray values = Array::random(bf16, sizes, ++rig.tensors, rig.device).download();
  array.upload([&](const Coordinates& at) { return values[at]; });
  return array;
}

TEST_CASE("the norms take any row length, and a large mean") {
  on_each(generations(), [](Rig& rig) {
    const Guarded x = noise(rig, {3, 301});
    const Guarded w = noise(rig, {301});
    CHECK(
        stock("rms_norm").with("tile=2x128x128").check(x, w, rig.output(bf16, {3, 301}), 0.25).first_wrong ==
        "");
    const Array far(fp32, {3, 301}, rig.device);
    far.upload([](const Coordinates& at) { return 300 + at[0] + at[1] % 7; });
    const Guarded y = rig.output(fp32, {3, 301});
    CHECK(stock("layer_norm", "dtype=fp32")
              .check(far, rig.input(fp32, {301}), rig.input(fp32, {301}), y, 0.25)
              .first_wrong == "");
  });
}

TEST_CASE("softmax merges split rows, also where a whole part is minus infinity") {
  on_each(generations(), [](Rig& rig) {
    const Array x(fp32, {2, 701}, rig.device);
    x.upload([](const Coordinates& at) {
      return at[0] == 0 && at[1] < 600 ? -infinity : at[1] % 97 / 8.0 - at[1] / 100.0;
    });
    const Kernel softmax = stock("softmax", "dtype=fp32").with("tile=1x128x128 work=splitk:3");
    CHECK(softmax.check(x, rig.output(fp32, {2, 701})).first_wrong == "");
    if (rig.has_clusters())
      CHECK(softmax.with("work=grid spread=4").check(x, rig.output(fp32, {2, 701})).first_wrong == "");
  });
}

TEST_CASE("swiglu gates one product with another") {
  on_each(generations(), [](Rig& rig) {
    const Guarded c = rig.output(bf16, {130, 40});
    CHECK(stock("swiglu")
              .check(noise(rig, {130, 136}), noise(rig, {136, 40}, {.dense = 0}), noise(rig, {136, 40}), c)
              .first_wrong == "");
    CHECK(c.guards_are_intact());
  });
}

TEST_CASE("a grouped GEMM skips empty and negative groups, and stops at the end of its rows") {
  on_each(generations(), [](Rig& rig) {
    const Array rows = Array::from(int32, {6}, {0, 131, -4, 7, 2147483647, 5}, rig.device);
    for (const char* schedule : {"", "tile=128x32x64 store=tma cluster=1x2", "tile=128x32x64 cluster=2x1"}) {
      if (*schedule != 0 && !rig.has_clusters()) continue;
      INFO(schedule);
      const Guarded c = rig.output(bf16, {170, 40});
      CHECK(stock("grouped_gemm")
                .with(schedule)
                .check(noise(rig, {170, 72}), noise(rig, {6, 72, 40}, {.dense = 1}), rows, c)
                .first_wrong == "");
      CHECK(c.guards_are_intact());
    }
  });
}

TEST_CASE("attention takes any lengths, masks and groups of heads") {
  struct Case {
    const char* options;
    Shape queries;
    Shape keys;
  };
  on_each(generations(), [](Rig& rig) {
    for (const Case& one : {Case{"", {2, 2, 9, 64}, {2, 1, 150, 64}},
                            Case{"causal=on window=20", {1, 1, 140, 128}, {1, 1, 133, 128}},
                            Case{"window=9 softcap=2", {1, 4, 7, 256}, {1, 2, 70, 256}}}) {
      INFO(one.options);
      const Guarded o = rig.output(bf16, one.queries);
      CHECK(stock("attention", one.options)
                .check(noise(rig, one.queries), noise(rig, one.keys), noise(rig, one.keys), o)
                .first_wrong == "");
      CHECK(o.guards_are_intact());
    }
  });
}

TEST_CASE("attention is right with and without overlap, over several tiles of unequal length") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    if (rig.target != Target::sm_90a) return;
    for (const char* schedule : {"tile=128x32 stages=1 turns=on", "tile=192x32 turns=on",
                                 "tile=64x32 overlap=on", "tile=128x32 overlap=off"}) {
      INFO(schedule);
      // The first tile sees no key, and the second just one block.
      const Guarded o = rig.output(bf16, {1, 2, 400, 64});
      CHECK(
          stock("attention", "causal=on")
              .with(schedule)
              .with("work=persistent sms=2")
              .check(noise(rig, {1, 2, 400, 64}), noise(rig, {1, 1, 170, 64}), noise(rig, {1, 1, 170, 64}), o)
              .first_wrong == "");
    }
  });
}

TEST_CASE("decoding reads only its own pages up to its length, whole or split") {
  on_each(generations(), [](Rig& rig) {
    constexpr int page = 24;
    // The second sequence is empty. The last names pages that do not exist, and is longer than its table.
    const Array lengths = Array::from(int32, {4}, {100, 0, 30, 1000}, rig.device);
    const Array pages = Array::from(
        int32, {4, 5}, {6, 1, 4, 0, 7, 5, 5, 5, 5, 5, 2, 3, 5, 5, 5, 1, -1, 8, 2147483647, 0}, rig.device);
    const auto cache = [&] {
      const Guarded array = noise(rig, {8, 2, page, 64});
      array.upload([values = array.download()](const Coordinates& at) {
        const bool unused = at[0] == 5 || (at[0] == 7 && at[2] >= 4) || (at[0] == 3 && at[2] >= 6);
        return unused ? NAN : values[at];
      });
      return array;
    };
    std::vector<std::string> schedules{"", "tile=16x32 mma=sync work=splitk:3 sms=3"};
    if (rig.has_clusters()) schedules.emplace_back("tile=16x32 mma=sync spread=2");
    for (const std::string& schedule : schedules) {
      INFO(schedule);
      const Guarded o = rig.output(bf16, {4, 6, 64});
      CHECK(stock("decode_attention")
                .with(schedule)
                .check(noise(rig, {4, 6, 64}), cache(), cache(), pages, lengths, o)
                .first_wrong == "");
      CHECK(o.guards_are_intact());
      CHECK(o.select(0, 1).download().values() == std::vector<double>(6 * 64, 0));
    }
  });
}

TEST_CASE("the last query stands at the last key, and one that sees none gives zeros") {
  const Array q = Array::full(bf16, {1, 1, 5, 64}, 1);
  const Array v(bf16, {1, 1, 3, 64});
  v.upload([](const Coordinates& at) { return 2 << at[2]; });
  const Array o(bf16, {1, 1, 5, 64});
  stock("attention", "causal=on window=2")(q, q.slice(2, 0, 3), v, o);
  CHECK(o.select(3, 63).download().values() == std::vector<double>{0, 0, 2, 3, 6});
}

TEST_CASE("a user's function of the scores sees each one's head and positions") {
  const Array q = Array::full(bf16, {1, 2, 2, 64}, 1);
  const Array v(bf16, {1, 1, 5, 64});
  v.upload([](const Coordinates& at) { return 2 << at[2]; });
  const Array o(bf16, {1, 2, 2, 64});
  const auto one_key = [](const Tile& scores, const Attention::Place& at) {
    return where(at.key == at.query - 2 * at.head, scores, -infinity);
  };
  jit(Attention{.scores = one_key})(q, Array::full(bf16, {1, 1, 5, 64}, 0), v, o);
  CHECK(o.select(3, 63).download().values() == std::vector<double>{16, 32, 4, 8});
}

TEST_CASE("causal tiles go in pairs where those fill their waves, and else to the hardware's queue") {
  const Rig rig(Target::sm_90a, 0, 132);
  const auto best = [&](int heads) {
    const Array q(bf16, {4, heads, 4096, 128}, rig.device);
    const Array o(bf16, {4, heads, 4096, 128}, rig.device);
    return stock("attention", "causal=on").with("tile=128x128").candidates(q, q, q, o).front().schedule;
  };
  CHECK(best(16).work == Schedule::Work::persistent);
  CHECK(best(5).work == Schedule::Work::grid);
  CHECK(best(5).group == 8);
}

TEST_CASE("attention refuses heads that form no groups, and a window that is no count") {
  const Array q(bf16, {1, 3, 8, 64});
  const Array k(bf16, {1, 2, 8, 64});
  CHECK(message_of([&] { stock("attention")(q, k, k, Array(bf16, {1, 3, 8, 64})); }) ==
        "attention: h is 3, which is no multiple of kv, 2");
  CHECK(message_of([] { stock("attention", "window=-1"); }) ==
        "attention: window takes a whole number from 0 to 1073741824");
}

}  // namespace
}  // namespace kiln::test
