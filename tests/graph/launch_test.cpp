// How a plan reaches the driver, which here is a mock that runs no kernel.
#include "kiln/graph.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

struct TwoLayers {
  TwoLayers() {
    graph::Value value = model.input("x", fp32, {1, 64});
    for (const int width : {4096, 64})
      value = relu(matmul(value, model.constant(fp32, {value.size(1), width}, {0.5})));
    model.output("y", value);
    mock::controls().on_launch = [this](const mock::Launch& launch) {
      ++made;
      dependent += launch.is_dependent();
      return [this] { return ++ran; };
    };
  }
  ~TwoLayers() { mock::controls().on_launch = nullptr; }

  void run(const graph::Plan& plan, Stream stream = nullptr) const {
    plan.run({&x.tensor(), 1}, {&y.tensor(), 1}, stream);
  }

  graph::Graph model;
  graph::Options apart{.records = "", .device = gpu(), .join = false};
  Array x{fp32, {1, 64}, gpu()};
  Array y{fp32, {1, 64}, gpu()};
  int made = 0;
  int dependent = 0;
  int ran = 0;
};

TEST_CASE_METHOD(TwoLayers, "runs on the same memory are one CUDA graph of dependent launches") {
  const graph::Plan plan = graph::Model(model, apart).plan();
  for (int i = 0; i < 5; ++i) run(plan);
  CHECK(ran == 5 * 2);
  CHECK(made == 2 * 2);
  CHECK(dependent == made);
}

TEST_CASE_METHOD(TwoLayers, "a run joins the caller's capture") {
  const graph::Plan plan = graph::Model(model, apart).plan();
  plan.load();
  const auto recording = gpu()->record([&](Stream stream) {
    for (int i = 0; i < 3; ++i) run(plan, stream);
  });
  CHECK(ran == 0);
  recording->replay();
  CHECK(ran == 3 * 2);
}

TEST_CASE_METHOD(TwoLayers, "a stream that gets a busy one's handle does not get its buffers") {
  const graph::Plan plan = graph::Model(model, apart).plan();
  run(plan, mock::OwnedStream());
  const std::size_t with_one = mock::controls().allocated;
  const mock::Backlog backlog;
  for (int i = 0; i < 3; ++i) run(plan, mock::OwnedStream());
  CHECK(mock::controls().allocated >= with_one + 2 * plan.buffer_bytes());
}

TEST_CASE_METHOD(TwoLayers, "streams and captures that come and go give their buffers back") {
  const graph::Plan plan = graph::Model(model, apart).plan();
  const auto come_and_go = [&](int times) {
    for (int i = 0; i < times; ++i) {
      const mock::OwnedStream stream;
      run(plan, stream);
      cuGraphDestroy(stream.capture([&] { run(plan, stream); }));
    }
    return mock::controls().allocated.load();
  };
  const std::size_t early = come_and_go(5);
  CHECK(come_and_go(1000) == early);
  CHECK(ran == 1005 * 2);
}

TEST_CASE_METHOD(TwoLayers, "the plans of a model share its packed weights") {
  const graph::Model compiled(model, apart);
  const std::size_t before = mock::controls().allocated;
  compiled.plan().load();
  CHECK(mock::controls().allocated - before == 2 * 64 * 4096 * sizeof(float));
  const Tensor spaced = Tensor::strided(nullptr, fp32, {1, 64}, {128, 2});
  compiled.plan({&spaced, 1}).load();
  CHECK(mock::controls().allocated - before == 2 * 64 * 4096 * sizeof(float));
}

TEST_CASE_METHOD(TwoLayers, "a new model follows the tuning records") {
  const TemporaryFolder folder;
  const graph::Options options{.records = folder / "records.json", .device = gpu(), .join = false};
  const auto schedule = [&] {
    const graph::Launch launch = graph::Model(model, options).plan().launches()[0];
    return launch.kernel.schedule(launch.arguments);
  };
  CHECK_THAT(schedule(), !says("tile=3 "));
  graph::Model(model, options).plan().tune({&x.tensor(), 1}, {.space = {"tile=3"}, .candidates = 1});
  CHECK_THAT(schedule(), says("tile=3 "));
}

}  // namespace
}  // namespace kiln::test
