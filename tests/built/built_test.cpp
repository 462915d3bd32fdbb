// The C launchers of `kiln build`, on a mock driver that runs each cubin's PTX in the simulator.
#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "built_attention.h"
#include "built_conv.h"
#include "built_counts.h"
#include "built_joined.h"
#include "built_linear.h"
#include "built_pairs.h"
#include "built_repacked.h"
#include "built_scale.h"
#include "built_steps.h"
#include "kiln/kiln.h"
#include "old_scale.h"
#include "runtime/files.h"
#include "tests/built/view.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

/// Makes a new context current, on a GPU of the given kind.
class Machine {
 public:
  explicit Machine(const DeviceInfo& info = mock::Controls().device)
      : simulator_(make_simulator({.device = info})) {
    mock::controls().device = info;
    mock::controls().version =
        13020;  // An older driver's maps are mended, which would damage the simulator's.
    mock::controls().on_load = [this](const void* cubin) { return file_of(cubin); };
    mock::controls().on_find = [this](void* file, const char* entry) {
      return load(*static_cast<fs::path*>(file), entry);
    };
    mock::controls().on_encode = [this](const TensorMapFields& fields, TensorMap& map) {
      simulator_->encode(fields, map);
    };
    mock::controls().on_launch = [this](const mock::Launch& launch) { return run(launch); };
    cuCtxPushCurrent(mock::new_context());
  }
  ~Machine() {
    CUcontext context = nullptr;
    cuCtxPopCurrent(&context);
    mock::controls().on_load = nullptr;
    mock::controls().on_find = nullptr;
    mock::controls().on_encode = nullptr;
    mock::controls().on_launch = nullptr;
  }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  /// Lets kernels touch the array.
  Array with(const Array& array) {
    if (array.tensor().extent() > 0)
      memory_.push_back({"a tensor", array.tensor().data, array.tensor().extent(), true});
    return arrays_.emplace_back(array);
  }

  std::string launched;  ///< The stem of the last cubin's file.

 private:
  struct Module {
    std::string stem;
    std::unique_ptr<Function> function;
    std::size_t parameters = 0;
  };

  void* file_of(const void* image) {
    for (const char* folder : {KILN_BUILT_FOLDER, KILN_FIXTURES}) {
      for (fs::path path : fs::recursive_directory_iterator(folder)) {
        const std::string cubin = path.extension() == ".cubin" ? read_file(path) : "";
        if (cubin.empty() || !std::equal(cubin.begin(), cubin.end(), static_cast<const char*>(image),
                                         [](char a, char b) { return a == b; }))
          continue;
        return &files_.emplace_back(path.replace_extension(".ptx"));
      }
    }
    FAIL("the launcher's cubin is in no file");
    return nullptr;
  }

  void* load(const fs::path& path, const std::string& entry) {
    const std::string ptx = read_file(path);
    const std::string_view signature = std::string_view(ptx).substr(ptx.find(".entry " + entry + "("));
    const auto commas = std::ranges::count(signature.substr(0, signature.find(')')), ',');
    return &modules_.emplace_back(Module{path.stem(), simulator_->load({.entry = entry, .ptx = ptx}),
                                         static_cast<std::size_t>(commas + 1)});
  }

  mock::Work run(const mock::Launch& launch) {
    const CUlaunchConfig& config = launch.config;
    LaunchShape shape{.grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                      .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                      .shared_bytes = config.sharedMemBytes};
    for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
      const auto& [x, y, z] = attribute.value.clusterDim;
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) shape.cluster = {x, y, z};
      shape.dependent |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    }
    Module& module = *reinterpret_cast<Module*>(launch.function);
    launched = module.stem;
    CHECK_NOTHROW(module.function->launch(shape, {launch.parameters, module.parameters}, memory_, nullptr));
    return {};
  }

  std::shared_ptr<Device> simulator_;
  std::deque<fs::path> files_;
  std::deque<Module> modules_;
  std::vector<Array> arrays_;
  std::vector<MemoryRange> memory_;
};

struct Linear {
  Linear(Machine& machine, int m, int n, int k)
      : machine(machine),
        a(machine.with(Array::integers(bf16, {m, k}, 2, 1, gpu()))),
        b(machine.with(Array::integers(bf16, {k, n}, 2, 2, gpu()))),
        bias(machine.with(Array::integers(bf16, {n}, 2, 3, gpu()))),
        c(machine.with(Array(fp32, {m, n}, gpu()))) {}

  /// The workspace starts with every bit set.
  kiln_status launch(Stream stream = nullptr) {
    if (const kiln_status status = built_linear_workspace(View(a), View(b), View(bias), View(c), &bytes))
      return status;
    const Array workspace = machine.with(Array(uint8, {static_cast<std::int64_t>(bytes)}, gpu()));
    return built_linear_launch(View(a), View(b), View(bias), View(c), workspace.tensor().data, bytes, stream);
  }

  [[nodiscard]] bool is_exact() const {
    const HostArray x = a.download(), y = b.download(), offset = bias.download();
    const auto expected = [&](const Coordinates& at) {
      double total = offset(at[1]);
      for (int i = 0; i < x.size(1); ++i) total += x(at[0], i) * y(i, at[1]);
      return std::max(total, 0.0);
    };
    return static_cast<bool>(compare(c.download(), expected, 0, 0.2));
  }

  Machine& machine;
  Array a, b, bias, c;
  std::size_t bytes = 0;
};

TEST_CASE("a driver that is too old for the cubin gets a sentence", "[.first]") {
  alignas(16) std::array<float, 8> memory{};
  const View x(Tensor::row_major(memory.data(), fp32, {4}));
  mock::controls().version = 12080;
  CHECK(built_scale_launch(x, x, 1, 0, nullptr, 0, nullptr) == KILN_DRIVER_FAILED);
  CHECK_THAT(built_scale_error(), says("too old: it runs CUDA 12.8, and this cubin needs CUDA 13"));
}

TEST_CASE("the launcher picks the GPU's code, which serves other sizes than it was built for") {
  for (const auto& [target, stem] :
       {std::pair(Target::sm_80, "built_linear.sm_80"), std::pair(Target::sm_90a, "built_linear.sm_90a"),
        std::pair(Target::sm_110a, "built_linear.sm_110a")}) {
    Machine machine(typical_device(target));
    for (const int rows : {1, 150}) {
      Linear linear(machine, rows, 72, 136);
      REQUIRE(linear.launch() == KILN_OK);
      CHECK(linear.is_exact());
      CHECK(machine.launched == stem);
    }
  }
}

TEST_CASE("a GPU that no code fits is refused") {
  Machine machine(typical_device(Target::sm_100a));
  CHECK(Linear(machine, 8, 8, 8).launch() == KILN_UNKNOWN_DEVICE);
  CHECK(std::string(built_linear_error()) ==
        "linear: B200 has compute capability 10.0, but the kernel was built for sm_80, sm_90a, sm_110a");
}

TEST_CASE("a record applies to its device and its sizes, and its split needs a workspace") {
  Machine machine;
  Linear tuned(machine, 121, 128, 1000);
  REQUIRE(tuned.launch() == KILN_OK);
  CHECK(tuned.is_exact());
  CHECK(machine.launched == "built_linear.sm_90a.3");
  REQUIRE(tuned.bytes > 0);
  CHECK(built_linear_launch(View(tuned.a), View(tuned.b), View(tuned.bias), View(tuned.c), nullptr, 0,
                            nullptr) == KILN_BAD_ARGUMENT);
  CHECK_THAT(built_linear_error(), says("the workspace has 0 bytes"));
  REQUIRE(Linear(machine, 120, 128, 1000).launch() == KILN_OK);
  CHECK(machine.launched == "built_linear.sm_90a");
}

TEST_CASE("a built kernel runs its phases in order, in several launches or in one") {
  const auto [workspace, launch, launches] =
      GENERATE(std::tuple(&built_steps_workspace, &built_steps_launch, 7),
               std::tuple(&built_joined_workspace, &built_joined_launch, 1));
  Machine machine;
  const Array x = machine.with(Array::integers(fp32, {1000}, 2, 1, gpu()));
  const Array calls = machine.with(Array::full(fp32, {1}, 0, gpu()));
  std::vector<double> expected = x.download().values();
  for (int round = 0; round < 3; ++round) {
    const std::vector<double> old = expected;
    for (std::size_t i = 1; i < old.size(); ++i) expected[i] += old[i - 1], expected[i - 1] += old[i];
  }
  std::size_t bytes = 0;
  REQUIRE(workspace(View(x), View(calls), 3, &bytes) == KILN_OK);
  const Array memory = machine.with(Array(uint8, {static_cast<std::int64_t>(bytes)}, gpu()));
  const int before = mock::controls().launches;
  CHECK(launch(View(x), View(calls), 3, memory.tensor().data, 256, nullptr) == KILN_BAD_ARGUMENT);
  REQUIRE(launch(View(x), View(calls), 3, memory.tensor().data, bytes, nullptr) == KILN_OK);
  CHECK(mock::controls().launches - before == launches);
  CHECK(x.download().values() == expected);
  CHECK(calls.download()(0) == 1);
}

TEST_CASE("a built kernel repacks operands that TMA cannot read") {
  Machine machine;
  const Array a = machine.with(Array::integers(bf16, {70, 131}, 2, 1, gpu()));
  const Array b = machine.with(Array::integers(bf16, {40, 131}, 2, 2, gpu())).transposed();
  const Array c = machine.with(Array(fp32, {70, 40}, gpu()));
  std::size_t bytes = 0;
  REQUIRE(built_repacked_workspace(View(a), View(b), View(c), &bytes) == KILN_OK);
  const Array memory = machine.with(Array(uint8, {static_cast<std::int64_t>(bytes)}, gpu()));
  const int before = mock::controls().launches;
  REQUIRE(built_repacked_launch(View(a), View(b), View(c), memory.tensor().data, bytes, nullptr) == KILN_OK);
  CHECK(mock::controls().launches - before == 3);
  const HostArray left = a.download(), right = b.download();
  const auto product = [&](const Coordinates& at) {
    double total = 0;
    for (int k = 0; k < 131; ++k) total += left(at[0], k) * right(k, at[1]);
    return total;
  };
  CHECK(compare(c.download(), product, 0).first_wrong == "");
}

TEST_CASE("an unfit tensor is refused by name, and nothing is launched") {
  Machine machine;
  const Linear linear(machine, 16, 32, 64);
  const Tensor a = linear.a.tensor(), b = linear.b.tensor(), c = linear.c.tensor();
  const auto refusal = [&](const Tensor& left, const Tensor& right, const Tensor& result) -> std::string {
    const kiln_status status =
        built_linear_launch(View(left), View(right), View(linear.bias), View(result), nullptr, 0, nullptr);
    return status == KILN_BAD_ARGUMENT ? built_linear_error() : "not refused";
  };
  alignas(16) const std::array<std::uint16_t, 1024> on_host{};
  CHECK(refusal(c, b, c) == "linear: a must have the type KILN_BF16");
  CHECK(refusal(a.select(0, 0), b, c) == "linear: a has rank 1, not 2");
  CHECK_THAT(refusal(a, b.slice(0, 0, 56), c), says("the size k of b is 56, but must be 64 as in a"));
  CHECK_THAT(refusal(a.slice(1, 1, 57), b.slice(0, 0, 56), c),
             says("a has a pointer that is not a multiple of 16"));
  CHECK_THAT(refusal(a.slice(1, 0, 60), b.slice(0, 0, 60), c), says("was built for multiples of 8"));
  CHECK_THAT(refusal(Tensor::column_major(a.data, bf16, {16, 64}), b, c),
             says("a has stride 1 in dimension 0"));
  CHECK_THAT(refusal(Tensor::strided(a.data, bf16, {16, 64}, {0, 1}), b, c),
             says("which no tensor map can hold"));
  CHECK_THAT(refusal(Tensor::strided(a.data, bf16, {16, 64}, {-64, 1}), b, c), says("a negative stride"));
  CHECK_THAT(refusal(Tensor::strided(a.data, bf16, {16, 64}, {INT64_MAX, 1}), b, c),
             says("larger than any memory"));
  CHECK_THAT(refusal(a, b, Tensor::strided(c.data, fp32, {16, 32}, {16, 1})), says("its elements overlap"));
  CHECK_THAT(refusal(Tensor::row_major(nullptr, bf16, {16, 64}), b, c), says("a has a null pointer"));
  CHECK_THAT(refusal(Tensor::row_major(c.data, bf16, {16, 64}), b, c), says("the output c overlaps a"));
  CHECK_THAT(refusal(Tensor::row_major(on_host.data(), bf16, {16, 64}), b, c),
             says("a is not in memory that"));
  CHECK_THAT(refusal(a.slice(1, 0, 0), b.slice(0, 0, 0), c), says("a is empty"));
  CHECK(built_linear_launch(nullptr, View(b), View(linear.bias), View(c), nullptr, 0, nullptr) ==
        KILN_BAD_ARGUMENT);
  CHECK(Linear(machine, 0, 32, 64).launch() == KILN_OK);
  CHECK(machine.launched.empty());
}

TEST_CASE("clusters, stores by TMA and views that interleave give what the JIT gives") {
  Machine machine;
  const Array both = machine.with(Array::integers(bf16, {300, 256}, 2, 1, gpu()));
  const Array a = both.slice(1, 0, 64), b = both.slice(1, 64, 128).slice(0, 0, 32).transposed();
  const Array expected(fp32, {300, 32}, make_simulator());
  stock("gemm", "out_dtype=fp32").on(expected.device())(a.tensor(), b.tensor(), expected);
  const Tensor c = Tensor::strided(both.tensor().address({0, 128}), fp32, {300, 32}, {128, 1});
  REQUIRE(built_pairs_launch(View(a), View(b), View(c), nullptr, 0, nullptr) == KILN_OK);
  CHECK(agree(HostArray(*gpu(), c), expected.download(), 0));
}

TEST_CASE("a size that the kernel made a constant must be the one that it was built for") {
  Machine machine;
  const Array q = machine.with(Array::random(bf16, {1, 2, 70, 64}, 1, gpu()));
  const Array o = machine.with(Array(bf16, {1, 2, 70, 64}, gpu()));
  const Array workspace = machine.with(Array(uint8, {1 << 24}, gpu()));
  const Array expected(bf16, {1, 2, 70, 64}, make_simulator());
  stock("attention", "causal=on").on(expected.device())(q.tensor(), q.tensor(), q.tensor(), expected);
  REQUIRE(built_attention_launch(View(q), View(q), View(q), View(o), workspace.tensor().data, 1 << 24,
                                 nullptr) == KILN_OK);
  CHECK(agree(o.download(), expected.download(), tolerance_of(bf16)));
  const View half(q.slice(3, 0, 32));
  CHECK(built_attention_launch(half, half, half, View(o.slice(3, 0, 32)), nullptr, 0, nullptr) ==
        KILN_BAD_ARGUMENT);
  CHECK_THAT(built_attention_error(), says("has size 32 in dimension 3, but the kernel was compiled for 64"));
}

TEST_CASE("a convolution gets its im2col tensor map") {
  Machine machine;
  const Array x = machine.with(Array::integers(bf16, {2, 9, 7, 64}, 1, 1, gpu()));
  const Array weight = machine.with(Array::integers(bf16, {16, 3, 3, 64}, 1, 2, gpu()));
  const Array y = machine.with(Array(bf16, {2, 5, 4, 16}, gpu()));
  const Array workspace = machine.with(Array(uint8, {1 << 24}, gpu()));
  const Array expected(bf16, {2, 5, 4, 16}, make_simulator());
  stock("conv2d", "stride=2 padding=1").on(expected.device())(x.tensor(), weight.tensor(), expected);
  REQUIRE(built_conv_launch(View(x), View(weight), View(y), workspace.tensor().data, 1 << 24, nullptr) ==
          KILN_OK);
  CHECK(agree(y.download(), expected.download(), 0));
  CHECK_THAT(read_file(KILN_BUILT_FOLDER "/built_conv.kiln/built_conv.sm_90a.ptx"), says(".im2col"));
}

TEST_CASE("a kernel that Kiln 0.1 built runs beside a new one, in place and with scalars") {
  Machine machine;
  const Array x = machine.with(Array::from(fp32, {4}, {1, 2, 3, 4}, gpu()));
  REQUIRE(old_scale_launch(View(x), View(x), 0.5F, 3, nullptr, 0, nullptr) == KILN_OK);
  REQUIRE(built_scale_launch(View(x), View(x), 2.0F, -1, nullptr, 0, nullptr) == KILN_OK);
  CHECK(x.download().values() == std::vector<double>{6, 7, 8, 9});
}

TEST_CASE("a launcher computes a long formula, and refuses more tiles than 32 bits count") {
  Machine machine;
  const Array total = machine.with(Array::full(fp32, {1}, 0, gpu()));
  REQUIRE(built_counts_launch(View(total), -9, 3, nullptr, 0, nullptr) == KILN_OK);
  CHECK(total.download().values()[0] == 3);
  CHECK(built_counts_launch(View(total), 50000, 50000, nullptr, 0, nullptr) == KILN_BAD_ARGUMENT);
  CHECK_THAT(built_counts_error(), says("counts.cpp:9: there are 2500000000 of these tiles"));
}

TEST_CASE("first calls may come during a capture, and from sixteen threads that have no context") {
  const Array x = Array::full(fp32, {4}, 1, gpu());
  std::atomic<int> succeeded = 0;
  const int modules = mock::controls().modules;
  gpu()->record([&](Stream stream) {
    std::vector<std::jthread> threads(16);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        CUcontext context = nullptr;
        const kiln_status status = built_scale_launch(View(x), View(x), 1, 0, nullptr, 0, stream);
        succeeded += status == KILN_OK && cuCtxGetCurrent(&context) == CUDA_SUCCESS && !context;
      });
    }
  });
  CHECK(succeeded == 16);
  CHECK(mock::controls().modules == modules + 1);
}

}  // namespace
}  // namespace kiln::test
