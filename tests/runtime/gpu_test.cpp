// The GPU device, the launcher and the workspace, over the mock driver.
#include <algorithm>
#include <cmath>
#include <set>
#include <thread>

#include "kiln/compare.h"
#include "runtime/cuda/cublas.h"
#include "runtime/launcher.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

using enum Formula::Op;
using Kind = KernelParameter::Kind;
using mock::controls;
using mock::OwnedStream;

Formula size_of_argument(int argument, int dimension) { return {{{size, argument, dimension}}}; }

/// y = f(x), with a map of x, a cluster per row, and a counter and 1 KiB of partial sums per row.
LaunchDescription description() {
  return {.threads = 128,
          .cluster = 2,
          .shared_bytes = 1024,
          .dependent = true,
          .sms = 12,
          .clusters = size_of_argument(0, 0),
          .partial_bytes = {{{size, 0, 0}, {constant, 1024}, {multiply}}},
          .counter_count = size_of_argument(0, 0),
          .parameters = {{Kind::tensor_map, 0},
                         {Kind::pointer, 1},
                         {Kind::partials},
                         {Kind::counters},
                         {Kind::int32, 0, {{{resident}}}},
                         {Kind::int32, 0, {{{stride, 1, 0}}}}},
          .tensor_maps = {{.argument = 0,
                           .dimensions = {{size_of_argument(0, 1), {}, 8},
                                          {size_of_argument(0, 0), {{{stride, 0, 0}}}, 8}}}},
          .requirements = {{size_of_argument(0, 0), size_of_argument(1, 0), "x has {} rows and {y} has {}"}},
          .in_place = {{1, 0}}};
}

struct Seen {
  CUlaunchConfig config;
  CUcontext context;
  mock::Map map;
  void* partials;
  int* counters;
  int resident;
};

class Fixture {
 public:
  Fixture() {
    controls().on_launch = [this](const mock::Launch& launch) {
      const std::scoped_lock lock(mutex_);
      seen = {launch.config,
              nullptr,
              launch.parameter<mock::Map>(0),
              launch.parameter<void*>(2),
              launch.parameter<int*>(3),
              launch.parameter<int>(4)};
      cuCtxGetCurrent(&seen.context);
      partials_seen.insert(seen.partials);
      return mock::Work();
    };
  }
  ~Fixture() { controls().on_launch = nullptr; }

  void launch(const Tensor& from, const Tensor& to, Stream stream = nullptr,
              std::span<std::byte> supplied = {}) const {
    const Argument arguments[] = {{.tensor = from}, {.tensor = to}};
    interface.check(arguments);
    launcher.check(arguments);
    Workspace workspace(launcher.pool(), stream, supplied);
    launcher.launch(arguments, workspace);
  }

  void launch_rows(int rows, Stream stream) const {
    launch(x.slice(0, 0, rows), y.slice(0, 0, rows), stream);
  }

  Interface interface{"f", {{"x"}, {"y", true, true}}};
  Launcher launcher{gpu(), {}, description(), interface};
  Array input{fp32, {4096, 8}, gpu()};
  Array output{fp32, {4096, 8}, gpu()};
  Tensor x = input.tensor();
  Tensor y = output.tensor();
  Seen seen{};
  std::set<void*> partials_seen;

 private:
  std::mutex mutex_;
};

// The driver is loaded once, so this is a program of its own in the test list.
TEST_CASE("an old driver and a machine without a GPU each get a sentence", "[.first]") {
  controls().version = 12040;
  CHECK_THAT(message_of<DeviceError>([] { gpu(); }), says("too old: it runs CUDA 12.4"));
  controls().version = 13000;
  controls().init_result = CUDA_ERROR_NO_DEVICE;
  CHECK_THAT(message_of<DeviceError>([] { gpu(); }), says("no CUDA-capable device"));
  controls().init_result = CUDA_SUCCESS;
  CHECK(gpu()->info().sms == 132);
}

TEST_CASE("an exhausted device, a missing one and a foreign cubin each get a sentence") {
  CHECK_THAT(message_of<DeviceError>([] { Array(fp32, {1 << 20, 1 << 20}, gpu()); }),
             says("Mock H100 is out of memory: 4194304 MiB were asked for"));
  CHECK_THAT(message_of<DeviceError>([] { gpu(3); }), says("no GPU number 3"));
  controls().load_result = CUDA_ERROR_NO_BINARY_FOR_GPU;
  CHECK_THAT(message_of<DeviceError>([] { gpu()->load({.entry = "f"}); }),
             says("f was compiled for another target"));
  controls().load_result = CUDA_ERROR_INVALID_IMAGE;
  CHECK_THAT(message_of<DeviceError>([] { gpu()->load({.entry = "f"}); }),
             says("for CUDA 13.0, is too old for the cubin of f"));
  controls().load_result = CUDA_ERROR_ILLEGAL_ADDRESS;
  CHECK_THAT(message_of<DeviceError>([] { gpu()->load({.entry = "f"}); }), says("the process must restart"));
  controls().load_result = CUDA_SUCCESS;
}

TEST_CASE("another GPU's memory is out of reach") {
  const Array x(fp32, {4}, gpu());
  CHECK(gpu()->reaches(x.tensor().data));
  controls().foreign = x.tensor().data;
  CHECK_FALSE(gpu()->reaches(x.tensor().data));
  controls().foreign = nullptr;
}

TEST_CASE("after a reset, the old context's addresses and modules are not freed again") {
  CUcontext context = mock::new_context();
  cuCtxPushCurrent(context);
  const std::shared_ptr<Device> before = gpu();
  void* memory = before->allocate(256);
  std::unique_ptr<Function> function = before->load({.entry = "f"});
  const std::pair<std::size_t, int> held(controls().allocated, controls().modules);
  mock::reset(context);
  before->release(memory);
  function.reset();
  CHECK(controls().allocated == held.first);
  CHECK(controls().modules == held.second);
  CHECK(gpu() != before);
  gpu()->release(memory);
  cuCtxPopCurrent(&context);
}

TEST_CASE_METHOD(Fixture, "the caller's context is used, and is current again afterwards") {
  CUcontext current = nullptr;
  launch(x, y);
  cuCtxGetCurrent(&current);
  CHECK(current == nullptr);
  CUcontext primary = seen.context;

  CUcontext own = mock::new_context();
  cuCtxPushCurrent(own);
  CHECK(gpu() != gpu(0));
  launch(x, y);
  CHECK(seen.context == primary);
  cuCtxPopCurrent(&current);
  CHECK(current == own);
  CHECK(gpu() == gpu(0));
}

TEST_CASE_METHOD(Fixture, "a launch has the grid, attributes and parameters of its description") {
  launch_rows(5, nullptr);
  CHECK(seen.config.gridDimX == 10);
  CHECK(seen.config.blockDimX == 128);
  CHECK(seen.config.sharedMemBytes == 1024);
  CHECK(seen.config.numAttrs == 2);
  CHECK(seen.resident == 6);
  CHECK(seen.map.base == x.data);
  CHECK(seen.map.sizes[1] == 5);
  CHECK(seen.map.strides[0] == 32);
}

TEST_CASE_METHOD(Fixture, "empty tensors and strides of single rows make legal maps") {
  const int before = controls().launches;
  launch(Tensor::row_major(nullptr, fp32, {0, 8}), Tensor::row_major(nullptr, fp32, {0, 8}));
  CHECK(controls().launches == before);
  launch(Tensor::row_major(nullptr, fp32, {4096, 0}), y);
  CHECK(seen.map.sizes[0] == 1);
  launch(Tensor::strided(x.data, fp32, {1, 7}, {-3, 1}), y.slice(0, 0, 1));
  CHECK(seen.map.strides[0] == 32);
}

TEST_CASE_METHOD(Fixture, "unfit arguments are refused by name, and nothing is launched") {
  const int before = controls().launches;
  const auto refusal = [&](const Tensor& from, const Tensor& to) {
    return message_of([&] { launch(from, to); });
  };
  CHECK(refusal(x.slice(0, 0, 3), y) == "x has 3 rows and {y} has 4096");
  CHECK(refusal(Tensor::row_major(nullptr, fp32, {2, 2}), y) == "f: x has a null pointer");
  CHECK_THAT(refusal(Tensor::row_major(static_cast<char*>(x.data) + 2, fp32, {2, 2}), y),
             says("x has a pointer that is not a multiple"));
  CHECK_THAT(refusal(Tensor::strided(x.data, fp32, {2, 2}, {-8, 1}), y),
             says("x has the negative stride -8"));
  CHECK_THAT(refusal(Tensor::strided(x.data, fp32, {max_size + 1, 2}, {0, 1}), y),
             says("sizes go from 0 to 2147418112"));
  CHECK_THAT(refusal(Tensor::strided(x.data, fp32, {4, 2}, {INT64_MAX, 1}), y),
             says("larger than any memory"));
  CHECK_THAT(refusal(x, y.select(0, 0).broadcast(0, 4096)),
             says("y is written, but its strides let its elements overlap"));
  CHECK_THAT(refusal(x.slice(0, 0, 9), x.slice(0, 8, 17)),
             says("the output y overlaps x; they must be apart or the very same"));
  CHECK_THAT(refusal(x.slice(0, 0, 1), Tensor::strided(y.data, fp32, {1, 8}, {1LL << 31, 1})),
             says("does not fit in 32 bits"));
  CHECK(message_of([&] { interface.check({}); }) == "f takes 2 arguments (x, y), not 0");
  CHECK(message_of([&] { interface.check({{{.tensor = x}, {.kind = Argument::Kind::real}}}); }) ==
        "f: y must be a tensor, not a number");
  CHECK(controls().launches == before);

  launch(x, x);
  launch(x.slice(1, 0, 4), x.slice(1, 4, 8));
  CHECK(controls().launches == before + 2);
}

TEST_CASE_METHOD(Fixture, "a stream keeps its workspace, with zeroed counters") {
  const OwnedStream stream;
  for (int i = 0; i < 3; ++i) launch_rows(8, stream);
  CHECK(partials_seen.size() == 1);
  launch_rows(4096, stream);
  CHECK(std::count(seen.counters, seen.counters + 4096, 0) == 4096);
}

TEST_CASE_METHOD(Fixture, "a captured launch keeps its workspace as long as its graph lives") {
  const OwnedStream stream;
  launcher.pool().trim();
  CUgraph graph = stream.capture([&] { launch_rows(8, stream); });
  const Seen captured = seen;
  CHECK(std::count(captured.counters, captured.counters + 8, 0) == 8);
  CUgraphExec executable = nullptr;
  cuGraphInstantiate(&executable, graph, 0);
  cuGraphDestroy(graph);

  launch_rows(4096, stream);
  CHECK(seen.partials != captured.partials);
  cuGraphDestroy(stream.capture([&] { launch_rows(8, stream); }));
  CHECK(seen.partials != captured.partials);
  launcher.pool().trim();
  CHECK(gpu()->reaches(captured.partials));

  cuGraphExecDestroy(executable);
  cuGraphDestroy(stream.capture([&] { launch_rows(8, stream); }));
  CHECK(seen.partials == captured.partials);
  launcher.pool().trim();
  CHECK_FALSE(gpu()->reaches(captured.partials));
}

TEST_CASE_METHOD(Fixture, "a kernel may be loaded during a capture, and then outlives its launcher") {
  const OwnedStream stream;
  const int before = controls().modules;
  const auto use_once = [&] {
    const Launcher once(gpu(), {}, description(), interface);
    Workspace workspace(once.pool(), stream);
    once.launch({{{.tensor = x}, {.tensor = y}}}, workspace);
  };
  use_once();
  CHECK(controls().modules == before);
  cuGraphDestroy(stream.capture(use_once));
  CHECK(controls().modules == before + 1);
}

TEST_CASE_METHOD(Fixture, "a supplied workspace may hold anything, and must be large enough") {
  const std::size_t bytes = launcher.workspace_bytes({{{.tensor = x}, {.tensor = y}}});
  const Array memory(uint8, {static_cast<std::int64_t>(bytes)}, gpu());
  const std::span supplied(static_cast<std::byte*>(memory.tensor().data), bytes);
  launch(x, y, nullptr, supplied);
  CHECK(seen.partials == supplied.data());
  CHECK(std::count(seen.counters, seen.counters + 4096, 0) == 4096);
  CHECK_THAT(message_of([&] { launch(x, y, nullptr, supplied.first(bytes - 1)); }), says("needs at least"));
  CHECK_THAT(message_of([&] { launch(x, y, nullptr, supplied.subspan(4)); }), says("aligned to 256"));
}

TEST_CASE("arrays start as NaN, and a view's upload leaves its neighbours alone") {
  const Array array(bf16, {2, 3}, gpu());
  array.slice(1, 0, 3, 2).transposed().upload([](const Coordinates& at) { return 10 * at[0] + at[1]; });
  const HostArray host = array.download();
  CHECK(host(1, 0) == 1);
  CHECK(host(1, 2) == 11);
  CHECK(std::isnan(host(0, 1)));
  CHECK_THAT(message_of([&] { host(2, 0); }), says("bf16[2,3] has no element (2, 0)"));
  CHECK_THROWS_AS(array.view(Tensor::row_major(array.tensor().data, bf16, {7})), UserError);
}

TEST_CASE("random arrays are standard normal to their last element, and follow their seed") {
  const std::vector<double> values = Array::random(fp32, {1100, 500}, 1, gpu()).download().values();
  double squares = 0;
  for (const double value : values) squares += value * value;
  CHECK(std::abs(squares / values.size() - 1) < 0.02);
  CHECK(Array::random(fp32, {1}, 1, gpu()).download()(0) == values[0]);
  CHECK(Array::random(fp32, {1}, 2, gpu()).download()(0) != values[0]);
}

TEST_CASE("random indices into a large table reach as many rows as independent draws do") {
  constexpr int draws = 600000, rows = 2000000;
  std::vector<bool> reached(rows);
  for (const double row : Array::between(int32, {draws}, 0, rows - 1, 1, gpu()).download().values())
    reached.at(static_cast<std::size_t>(row)) = true;
  const double expected = rows * -std::expm1(-1.0 * draws / rows);
  CHECK(std::abs(static_cast<double>(std::ranges::count(reached, true)) / expected - 1) < 0.01);
  CHECK(Array::between(int32, {0}, 0, rows - 1, 1, gpu()).download().values().empty());
}

TEST_CASE("a comparison finds one wrong element, and a sampled one finds corners and NaN") {
  const Array array = Array::full(fp32, {300, 200}, 3, gpu());
  const auto three = [](const Coordinates&) { return 3.0; };
  const auto with = [&](int row, int column, double value, double seconds) {
    const Array element = array.select(0, row).select(0, column);
    element.upload([&](const Coordinates&) { return value; });
    const Comparison result = compare(array.download(), three, 0.01, seconds);
    element.upload(three);
    return result;
  };
  CHECK(with(17, 5, 3.05, 100).str() == "right in all 60000 elements; the largest error is 0.05");
  CHECK(with(17, 5, 3.5, 100).first_wrong == "(17, 5) is 3.5 and should be 3");
  CHECK(with(17, 5, 3, 0).checked < 60000);
  CHECK_FALSE(with(299, 0, 4, 0));
  CHECK_FALSE(with(123, 45, NAN, 0));
}

#ifdef KILN_MOCK_CUBLAS
TEST_CASE("cuBLAS is asked for the right product in every layout") {
  const auto matrix = [](int rows, int columns, bool transposed) {
    const Array padded = Array::integers(fp32, {2, 9, 9}, 3, rows, gpu());
    return (transposed ? padded.transposed() : padded).slice(1, 0, rows).slice(2, 0, columns);
  };
  for (int variant = 0; variant < 32; ++variant) {
    const int m = variant & 16 ? 1 : 3;
    const bool biased = (variant & 12) == 8;
    const Array a = matrix(m, 5, variant & 1), b = matrix(5, 4, variant & 2), c = matrix(m, 4, variant & 4);
    const Array bias = Array::from(fp32, {4}, {10, 20, 30, 40}, gpu());
    std::vector<Argument> arguments{{.tensor = a.tensor()}, {.tensor = b.tensor()}, {.tensor = c.tensor()}};
    if (biased) arguments.insert(arguments.begin() + 2, {.tensor = bias.tensor()});
    const cuda::CublasGemm gemm(gpu(), arguments);
    Workspace workspace(gemm.pool(), nullptr);
    gemm.launch(arguments, workspace);
    const HostArray x = a.download(), y = b.download();
    const auto expected = [&](const Coordinates& at) {
      double sum = biased ? 10 * (at[2] + 1) : 0;
      for (int k = 0; k < 5; ++k) sum += x(at[0], at[1], k) * y(at[0], k, at[2]);
      return sum;
    };
    CHECK(compare(c.download(), expected, 0).first_wrong == "");
  }
}
#endif

}  // namespace
}  // namespace kiln::test
