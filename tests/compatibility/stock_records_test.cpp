// Records that Kiln 0.1 wrote for its own kernels, some of which have been rewritten since.
#include "kiln/attention.h"
#include "kiln/graph.h"
#include "kiln/kiln.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

const char* const records = KILN_TEST_DATA "/../compatibility/stock_records.json";

std::shared_ptr<Device> h200() {
  mock::controls().device.name = "NVIDIA H200";
  return gpu();
}

/// Aligned, but with no memory behind it.
Tensor tensor(DType dtype, const Shape& sizes) {
  static std::uintptr_t address = 0;
  address += std::uintptr_t{1} << 32;
  return Tensor::row_major(reinterpret_cast<void*>(address), dtype,
                           sizes);  // NOLINT(performance-no-int-to-ptr)
}

template <class... Tensors>
Schedule chosen(const Kernel& kernel, const Tensors&... tensors) {
  const Compiled compiled = kernel.with_records(records).on(h200()).compile(Target::sm_90a, tensors...);
  CHECK(compiled.faults == "");
  return compiled.schedule;
}

TEST_CASE("the release's measured records apply to attention, gemm and softmax") {
  // As `kiln tune attention h=8 s=2048 causal=on` declares it.
  const Kernel causal =
      stock_family("attention")
          .make({.values = {{"dtype", "bf16"}, {"causal", "on"}, {"window", "0"}, {"softcap", "0"}},
                 .sizes = {{"h", 8}, {"s", 2048}}});
  const auto head = [] { return tensor(bf16, {2, 8, 2048, 128}); };
  CHECK_THAT(chosen(causal, head(), head(), head(), head()).str(),
             says("tile=128x128 stages=2 mma=wgmma specialize=on cluster=1x1 pair=off work=grid store=tma"));
  CHECK_THAT(chosen(stock("gemm", "bias=on act=silu"), tensor(bf16, {2560, 32768}),
                    tensor(bf16, {512, 32768}).transposed(), tensor(bf16, {512}), tensor(bf16, {2560, 512}))
                 .str(),
             says("tile=240x128x64 stages=4 mma=wgmma specialize=on cluster=1x2 pair=off work=splitk:3"));
  const Schedule softmax = chosen(stock("softmax"), tensor(bf16, {2048, 32768}), tensor(bf16, {2048, 32768}));
  CHECK_THAT(softmax.str(), says("tile=1x2048x2048") && says("spread=4 prefetch=4 keep=4"));
}

TEST_CASE("a record applies to the attention that it was made for, and to no other") {
  const Tensor q = tensor(fp16, {1, 4, 256, 64}), k = tensor(fp16, {1, 2, 256, 64});
  const auto applies = [&](const Kernel& kernel) {
    return chosen(kernel, q, k, k, tensor(fp16, {1, 4, 256, 64})).prefetch == 7;
  };
  CHECK(applies(stock("attention", "dtype=fp16 causal=on window=100 softcap=30")));
  CHECK(!applies(stock("attention", "dtype=fp16 causal=on window=100")));
  const auto alibi = [](const Tile& scores, const Attention::Place& at) {
    return scores + (at.key - at.query);
  };
  CHECK(applies(jit(Attention{.scores = alibi}, "alibi(q, k, v, o)")));
  CHECK(chosen(stock("decode_attention", "dtype=fp16"), tensor(fp16, {1, 4, 64}), k, k, tensor(int32, {1, 1}),
               tensor(int32, {1}), tensor(fp16, {1, 4, 64}))
            .prefetch == 7);
}

TEST_CASE("a record applies to a graph that divides") {
  graph::Graph graph;
  const graph::Value x = graph.input("x", fp16, {64, 64});
  graph.output("z", x / graph.input("y", fp16, {64, 64}));
  const graph::Plan plan = graph::Model(graph, {.device = h200()}).plan();
  CHECK(chosen(plan.launches()[0].kernel, plan.launches()[0].arguments).prefetch == 7);
}

}  // namespace
}  // namespace kiln::test
