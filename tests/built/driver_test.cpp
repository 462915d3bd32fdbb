// What the C launchers ask of the driver, and what the JIT asks in their place. The mock runs no kernel.
#include <algorithm>

#include "built_deep.h"
#include "built_scale.h"
#include "built_weighted.h"
#include "kiln/kiln.h"
#include "runtime/files.h"
#include "tests/built/view.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

using mock::controls;

/// A new context, and its last launch.
class Context {
 public:
  explicit Context(const DeviceInfo& device = mock::Controls().device) {
    controls().device = device;
    controls().on_load = [](const void* cubin) { return const_cast<void*>(cubin); };
    controls().on_launch = [this](const mock::Launch& launch) {
      const CUlaunchConfig& config = launch.config;
      const bool clustered =
          config.numAttrs > 0 && config.attrs[0].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      cluster = clustered ? config.attrs[0].value.clusterDim.x : 1;
      dependent = launch.is_dependent();
      cubin_ = reinterpret_cast<const char*>(launch.function);
      return mock::Work();
    };
    cuCtxPushCurrent(mock::new_context());
  }
  ~Context() {
    CUcontext context = nullptr;
    cuCtxPopCurrent(&context);
    controls().on_load = nullptr;
    controls().on_launch = nullptr;
    controls().device = mock::Controls().device;
    controls().green_sms = 0;
    controls().largest_cluster = 16;
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] bool launched(const std::string& file) const {
    const std::string cubin = read_file(KILN_BUILT_FOLDER "/built_deep.kiln/" + file);
    return std::equal(cubin.begin(), cubin.end(), cubin_, [](char a, char b) { return a == b; });
  }

  unsigned cluster = 0;
  bool dependent = false;

 private:
  const char* cubin_ = nullptr;
};

/// A product so deep that the model shares it out among a large cluster.
struct Deep {
  [[nodiscard]] kiln_status launch() const {
    return built_deep_launch(View(a), View(b), View(c), workspace.tensor().data, workspace.tensor().extent(),
                             nullptr);
  }

  Array a{bf16, {16, 4096}, gpu()};
  Array b = Array(bf16, {64, 4096}, gpu()).transposed();
  Array c{bf16, {16, 64}, gpu()};
  Array workspace{uint8, {1 << 24}, gpu()};
};

TEST_CASE("an unchanging load waits for what another built kernel wrote") {
  const Context context;
  const Array w(fp32, {64}, gpu()), x(fp32, {64}, gpu()), y(fp32, {64}, gpu());
  const auto overlaps = [&](Stream stream) {
    CHECK(built_weighted_launch(View(w), View(x), View(y), nullptr, 0, stream) == KILN_OK);
    return context.dependent;
  };
  const auto write = [&](const Array& tensor, Stream stream) {
    CHECK(built_scale_launch(View(tensor), View(tensor), 2, 0, nullptr, 0, stream) == KILN_OK);
  };
  const mock::OwnedStream stream;
  write(w, stream);
  write(x, stream);
  CHECK_FALSE(overlaps(stream));
  write(x, stream);
  CHECK(overlaps(stream));
  write(w, stream);
  cuGraphDestroy(stream.capture([&] {
    CHECK(overlaps(stream));
    write(w, stream);
    write(x, stream);
    CHECK_FALSE(overlaps(stream));
  }));
  CHECK_FALSE(overlaps(stream));
}

TEST_CASE("a built kernel makes no dependent launch on a young stream with a destroyed one's handle") {
  const Context context;
  const Array x(fp32, {64}, gpu());
  for (const bool first : {true, false, false}) {
    CHECK(built_scale_launch(View(x), View(x), 2, 0, nullptr, 0, mock::OwnedStream()) == KILN_OK);
    CHECK(context.dependent == first);
  }
}

TEST_CASE("an unchanging load waits for its repacked copy") {
  const Context context;
  const Kernel kernel = jit([](In w, Out y) {
    for (auto [m, n] : tiles(y)) y(m, n) = unchanging(w(m, n));
  });
  const Array w(fp16, {8, 67}, gpu()), y(fp16, {8, 67}, gpu());
  for (const bool repack : {false, true, true, false}) {
    kernel.with(repack ? "repack=on" : "repack=off")(w, y);
    CHECK(context.dependent == !repack);
  }
}

TEST_CASE("a context that cannot run the model's cluster gets a smaller one") {
  // With no SMs given, it is a MIG instance: nothing says that it is a part.
  for (const auto& [sms, largest] : {std::pair(0, 16), std::pair(64, 2), std::pair(0, 2)}) {
    CAPTURE(sms, largest);
    const Context context;
    controls().green_sms = sms;
    controls().largest_cluster = largest;
    const Deep deep;
    REQUIRE(deep.launch() == KILN_OK);
    CHECK((context.cluster > 2) == (largest > 2));
    const Kernel gemm = stock("gemm").with_records("");
    gemm(deep.a, deep.b, deep.c);
    CHECK((context.cluster > 2) == (largest > 2));
    if (largest > 2) continue;
    CHECK_THAT(message_of([&] { gemm.with("spread=4")(deep.a, deep.b, deep.c); }),
               says("runs no cluster of 4 CTAs"));
  }
}

TEST_CASE("only a Jetson Orin gets the code for sm_87") {
  for (const auto& [minor, target] :
       {std::pair(6, "sm_86"), std::pair(7, "sm_87"), std::pair(8, "sm_86"), std::pair(9, "sm_89")}) {
    const Context context(
        {.name = "GPU", .major = 8, .minor = minor, .sms = 16, .shared_bytes_per_cta = 166912});
    REQUIRE(Deep().launch() == KILN_OK);
    CHECK(context.launched("built_deep." + std::string(target) + ".cubin"));
  }
}

}  // namespace
}  // namespace kiln::test
