// What a launch takes from its stream and its context, over the mock driver.
#include <map>
#include <set>
#include <thread>

#include "kiln/array.h"
#include "runtime/launcher.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

using mock::controls;
using mock::OwnedStream;
using Kind = KernelParameter::Kind;

constexpr std::size_t partial_bytes = 1 << 16;

Formula number(std::int64_t value) { return {{{Formula::Op::constant, value}}}; }

/// A context of its own, so that no other test's streams count.
class Fresh {
 public:
  Fresh() { cuCtxPushCurrent(mock::new_context()); }
  ~Fresh() {
    CUcontext context = nullptr;
    cuCtxPopCurrent(&context);
    controls().on_launch = nullptr;
    controls().green_sms = controls().affinity_sms = 0;
    controls().largest_cluster = 16;
    controls().ctas_per_sm = 1;
  }
  Fresh(const Fresh&) = delete;
  Fresh& operator=(const Fresh&) = delete;
};

/// Each call is two launches: one leaves a number in the workspace, and the next must find it there.
struct Splitting : Fresh {
  Splitting() {
    controls().on_launch = [this](const mock::Launch& launch) -> mock::Work {
      int* partials = launch.parameter<int*>(0);
      workspaces.insert(partials);
      const int call = launched / 2;
      return [=, this, first = launched++ % 2 == 0] {
        if (first) *partials = call;
        if (!first) ++(*partials == call ? right : wrong);
        return 0;
      };
    };
  }

  void call(Stream stream, int times = 1) const {
    for (int i = 0; i < times; ++i) {
      Workspace workspace(launcher.pool(), stream);
      launcher.launch({}, workspace);
      launcher.launch({}, workspace);
    }
  }

  [[nodiscard]] std::size_t held() const { return (controls().allocated - before) / partial_bytes; }

  Launcher launcher{gpu(),
                    {},
                    {.threads = 32,
                     .clusters = number(1),
                     .partial_bytes = number(partial_bytes),
                     .parameters = {{Kind::partials}}},
                    {}};
  std::size_t before = controls().allocated;
  std::set<void*> workspaces;
  int launched = 0;
  int right = 0;
  int wrong = 0;
};

TEST_CASE_METHOD(Splitting,
                 "streams that get one handle in turn share no workspace while their work is queued") {
  std::set<Stream> handles;
  {
    const mock::Backlog backlog;
    for (int i = 0; i < 8; ++i) {
      const OwnedStream stream;
      handles.insert(stream);
      call(stream, 10);
    }
    launcher.pool().trim();
    CHECK(held() == 8);
  }
  CHECK(handles.size() == 1);
  CHECK(right == 80);
  launcher.pool().trim();
  CHECK(held() == 0);
}

TEST_CASE_METHOD(Splitting, "10,000 streams that end one by one use one workspace") {
  for (int i = 0; i < 10000; ++i) call(OwnedStream());
  CHECK(held() == 1);
}

TEST_CASE_METHOD(Splitting, "streams that come faster than they run wait for each other's workspaces") {
  {
    const mock::Backlog backlog;
    for (int i = 0; i < 300; ++i) call(OwnedStream(), 1 + i % 3);
    CHECK(held() == Lanes::most_busy);
    CHECK(right == 0);
  }
  CHECK(right == 600);
}

TEST_CASE_METHOD(Splitting, "a stream in steady use records no events, and no other gets its workspace") {
  const OwnedStream first, second;
  for (std::uint64_t i = 0; i < 2 * Lanes::calls_to_keep; ++i) {
    call(first);
    call(second);
  }
  const int events = controls().events_recorded;
  {
    const mock::Backlog backlog;
    for (Stream stream : {Stream(first), Stream(second), Stream(), CU_STREAM_LEGACY}) call(stream, 50);
    CHECK(controls().events_recorded == events);
    CHECK(held() == 3);
    for (int i = 0; i < 20; ++i) call(OwnedStream());
  }
  CHECK(wrong == 0);
}

TEST_CASE_METHOD(Splitting, "only the first few of many long-lived streams keep their workspaces") {
  for (int i = 0; i < 100; ++i) call(OwnedStream(), 4 * Lanes::calls_to_keep);
  CHECK(held() == 3);
}

TEST_CASE_METHOD(Splitting, "each thread's own default stream has its own workspace, and gives it back") {
  const auto in_threads = [&](int count) {
    for (int i = 0; i < count; ++i) std::thread([&] { call(CU_STREAM_PER_THREAD); }).join();
  };
  {
    const mock::Backlog backlog;
    in_threads(2);
  }
  CHECK(right == 2);
  in_threads(50);
  CHECK(held() == 2);
}

TEST_CASE_METHOD(Splitting,
                 "a capture takes no stream's workspace, and does not disturb another stream's calls") {
  const OwnedStream stream;
  call(stream);
  CUgraph graph = stream.capture([&] {
    call(stream);
    call(OwnedStream());
  });
  CHECK(held() == 2);
  CUgraphExec executable = nullptr;
  cuGraphInstantiate(&executable, graph, 0);
  cuGraphDestroy(graph);
  {
    const mock::Backlog backlog;
    cuGraphLaunch(executable, stream);
    cuGraphExecDestroy(executable);
    for (int i = 0; i < 2; ++i) call(OwnedStream());
  }
  CHECK(right == 5);
}

/// y = f(unchanging(w)).
struct Overlapping : Fresh {
  Overlapping() {
    controls().on_launch = [this](const mock::Launch& launch) {
      dependent_ = launch.is_dependent();
      return mock::Work();
    };
  }

  static Launcher launcher(bool dependent, std::vector<int> unchanging) {
    return {
        gpu(),
        {},
        {.threads = 32, .dependent = dependent, .clusters = number(1), .unchanging = std::move(unchanging)},
        {"f", {{"w"}, {"y", true, true}}}};
  }

  /// Whether the launch was dependent. Tensor `i` is element `i` of one array.
  bool launch(const Launcher& kernel, int read, int written, Stream stream = nullptr) const {
    const auto element = [&](int i) { return Argument{.tensor = memory.tensor().slice(0, i, i + 1)}; };
    Workspace workspace(kernel.pool(), stream);
    kernel.launch({{element(read), element(written)}}, workspace);
    return dependent_;
  }

  Launcher plain = launcher(true, {});
  Launcher early = launcher(true, {0});
  Launcher serial = launcher(false, {});
  Array memory{fp32, {20000}, gpu()};

 private:
  bool dependent_ = false;
};

TEST_CASE_METHOD(Overlapping, "an unchanging load waits for a writer that is several launches back, once") {
  CHECK(launch(plain, 0, 1));
  CHECK(launch(plain, 1, 5, CU_STREAM_LEGACY));
  CHECK_FALSE(launch(early, 1, 3));
  CHECK(launch(early, 1, 4));
  CHECK_FALSE(launch(early, 3, 4));
}

TEST_CASE_METHOD(Overlapping, "weights between written tensors keep their overlap") {
  int dependent = 0;
  for (int i = 0; i < 3000; ++i) dependent += launch(early, 2 * (i * 7 % 1000) + 1, 2 * (i * 13 % 1000));
  CHECK(dependent == 3000);
}

TEST_CASE_METHOD(Overlapping, "only the stream's own launch that is not dependent ends the overlap") {
  const OwnedStream stream, other;
  launch(plain, 0, 1, stream);
  CHECK(launch(early, 1, 2, other));
  launch(serial, 0, 2, other);
  cuGraphDestroy(stream.capture([&] { launch(serial, 0, 2, stream); }));
  CHECK_FALSE(launch(early, 1, 2, stream));
  launch(plain, 0, 1, stream);
  launch(serial, 0, 2, stream);
  CHECK(launch(early, 1, 3, stream));
}

TEST_CASE_METHOD(Overlapping,
                 "a stream on a destroyed one's handle makes dependent launches only once it lasts") {
  CHECK(launch(plain, 0, 1, OwnedStream()));
  const OwnedStream stream;
  int ordinary = 0;
  for (int i = 0; i < 5000; ++i) ordinary += launch(plain, 0, 1, stream) ? 0 : 1;
  CHECK(ordinary == 4096);
  CHECK(launch(plain, 0, 1, stream));
}

TEST_CASE_METHOD(Overlapping, "in a capture, only that capture's writes count") {
  const OwnedStream stream;
  launch(plain, 0, 1, stream);
  cuGraphDestroy(stream.capture([&] {
    CHECK(launch(early, 1, 2, stream));
    CHECK(launch(plain, 0, 3, stream));
    CHECK_FALSE(launch(early, 2, 4, stream));
  }));
  cuGraphDestroy(stream.capture([&] { CHECK(launch(early, 2, 4, stream)); }));
}

TEST_CASE_METHOD(Overlapping, "no write is lost among thousands of tensors or hundreds of streams") {
  for (int i = 1; i < 10000; ++i) launch(plain, 0, 2 * i);
  CHECK_FALSE(launch(early, 2, 1));
  launch(plain, 0, 2);
  const std::vector<OwnedStream> streams(300);
  for (const OwnedStream& stream : streams) launch(plain, 0, 3, stream);
  CHECK_FALSE(launch(early, 2, 1));
  CHECK(launch(early, 2, 1));
}

/// The grid of a persistent kernel, in CTAs.
unsigned grid_of(LaunchDescription description) {
  unsigned grid = 0;
  controls().on_launch = [&](const mock::Launch& launch) {
    grid = launch.config.gridDimX;
    return mock::Work();
  };
  description.threads = 128;
  description.clusters = {{{Formula::Op::resident}}};
  const Launcher launcher(gpu(), {}, description, {});
  Workspace workspace(launcher.pool(), nullptr);
  launcher.launch({}, workspace);
  return grid;
}

TEST_CASE_METHOD(Fresh, "a whole GPU has all its SMs and any cluster") {
  CHECK(gpu()->info().largest_cluster == 0);
  CHECK(grid_of({.cluster = 2}) == 132);
}

TEST_CASE_METHOD(Fresh, "a green context has its own SMs and clusters") {
  controls().green_sms = 16;
  controls().largest_cluster = 2;
  CHECK(gpu()->info().sms == 16);
  CHECK(gpu()->info().largest_cluster == 2);
  CHECK(grid_of({}) == 16);
  CHECK(grid_of({.cluster = 2}) == 16);
  CHECK_THAT(message_of<ClusterError>([] { grid_of({.cluster = 4}); }), says("a cluster of 4 CTAs"));
}

TEST_CASE_METHOD(Fresh, "a client of MPS has its own SMs") {
  controls().affinity_sms = 40;
  CHECK(grid_of({}) == 40);
}

TEST_CASE_METHOD(Fresh, "tensor memory limits the CTAs on an SM, whatever the driver counts") {
  controls().ctas_per_sm = 3;
  CHECK(grid_of({}) == 3 * 132);
  CHECK(grid_of({.ctas_per_sm = 4}) == 3 * 132);
  CHECK(grid_of({.cluster = 2, .ctas_per_sm = 2}) == 2 * 132);
}

}  // namespace
}  // namespace kiln::test
