// What only the real driver can show: streams, graphs, threads, cuBLAS and the CUDA runtime. Skipped without
// a GPU.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <thread>
#include <utility>

#include "kiln/kiln.h"
#include "runtime/cuda/gpu.h"
#include "runtime/shared_library.h"
#include "tests/fixtures.h"

namespace kiln::test {
namespace {

/// A GEMM on small integers, and its result by whole tiles.
struct Product {
  Product(int m, int n, int k)
      : a(Array::integers(bf16, {m, k}, 2, 1, gpu())),
        b(Array::integers(bf16, {n, k}, 2, 2, gpu()).transposed()),
        c(fp32, {m, n}, gpu()) {
    REQUIRE(gemm().with("work=grid").check(a, b, c));
    expected = c.download();
    poison();
  }

  static Kernel gemm() { return stock("gemm", "out_dtype=fp32"); }

  void poison() const {
    gpu()->fill(c.tensor().data, 0xff, c.tensor().extent(), nullptr);
    gpu()->synchronize(nullptr);
  }

  [[nodiscard]] bool is_exact() const { return agree(c.download(), expected, 0); }

  Array a, b, c;
  HostArray expected;
};

struct NeedsGpu {
  NeedsGpu() {
    try {
      gpu();
    } catch (const DeviceError& error) {
      std::printf("skipped: %s\n", error.what());
      std::exit(77);
    }
  }
};

TEST_CASE_METHOD(NeedsGpu,
                 "a first call works during a capture, and its workspace survives a larger launch") {
  const Product small(256, 256, 8192);
  const Product large(2560, 512, 16384);
  const Kernel gemm = Product::gemm().with("work=streamk");
  const auto graph = gpu()->record([&](Stream stream) { gemm.on(stream)(small.a, small.b, small.c); });
  gemm(large.a, large.b, large.c);
  CHECK(large.is_exact());
  graph->replay();
  CHECK(small.is_exact());
}

TEST_CASE_METHOD(NeedsGpu, "10,000 launches of mixed shapes on two threads' streams stay exact") {
  const Kernel gemm = Product::gemm().with("work=streamk");
  const auto shapes = [] {
    return std::vector<Product>{{256, 256, 4096}, {1000, 776, 2056}, {64, 512, 16384}, {300, 77, 3333}};
  };
  const std::array products{shapes(), shapes()};
  for (int round = 0; round < 25; ++round) {
    {
      std::vector<std::jthread> threads;
      for (const std::vector<Product>& own : products) {
        threads.emplace_back([&] {
          for (int i = 0; i < 200; ++i)
            gemm.on(CU_STREAM_PER_THREAD)(own[i % 4].a, own[i % 4].b, own[i % 4].c);
          gpu()->synchronize(CU_STREAM_PER_THREAD);
        });
      }
    }
    for (const std::vector<Product>& own : products) {
      for (const Product& product : own) {
        REQUIRE(product.is_exact());
        product.poison();
      }
    }
  }
}

TEST_CASE_METHOD(NeedsGpu, "streams that are destroyed with work queued stay exact, and leave memory flat") {
  const cuda::Driver& api = cuda::driver();
  const cuda::ContextScope scope(dynamic_cast<cuda::Gpu&>(*gpu()).context());
  const Kernel gemm = Product::gemm().with("work=splitk:8");
  const auto on_new_stream = [&](const Product& product, int launches) {
    Stream stream = nullptr;
    REQUIRE(api.cuStreamCreate(&stream, CU_STREAM_DEFAULT) == CUDA_SUCCESS);
    for (int i = 0; i < launches; ++i) gemm.on(stream)(product.a, product.b, product.c);
    api.cuStreamDestroy(stream);
  };
  std::vector<Product> products;
  for (int i = 0; i < 12; ++i) products.emplace_back(128, 128, 262144 + 64 * i);
  for (const Product& product : products) on_new_stream(product, 10);
  for (const Product& product : products) CHECK(product.is_exact());

  const Product small(128, 128, 4096);
  const auto free_after = [&](int streams) {
    for (int i = 0; i < streams; ++i) on_new_stream(small, 1);
    gpu()->synchronize(nullptr);
    std::size_t free = 0;
    std::size_t total = 0;
    api.cuMemGetInfo(&free, &total);
    return free;
  };
  const std::size_t early = free_after(500);
  CHECK(free_after(10000) + (64 << 20) > early);
  CHECK(small.is_exact());
}

TEST_CASE_METHOD(NeedsGpu, "an unchanging load sees what a slow kernel wrote two launches before") {
  const Kernel copy = jit([](In w, Out y) {
    for (auto [m, n] : tiles(y)) y(m, n) = unchanging(w(m, n));
  });
  const Kernel slow = Product::gemm().with("work=grid specialize=off");
  const Product product(128, 128, 262144);
  const Array small(fp32, {8, 8}, gpu()), other(fp32, {8, 8}, gpu()), y(fp32, {128, 128}, gpu());
  for (int run = 0; run < 40; ++run) {
    product.poison();
    slow(product.a, product.b, product.c);
    copy(small, other);
    copy(product.c, y);
    REQUIRE(agree(y.download(), product.expected, 0));
  }
}

TEST_CASE_METHOD(NeedsGpu, "in a green context, the candidates for its SMs run and are exact") {
  const SharedLibrary library("the NVIDIA driver", {"libcuda.so.1"}, "install it");
  const auto call = [&]<class... Values>(const char* name, Values... values) {
    CUresult (*function)(Values...) = nullptr;
    library.bind(function, name);
    INFO(name);
    REQUIRE(function(values...) == CUDA_SUCCESS);
  };
  for (const unsigned flags : {0U, unsigned{CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}}) {
    CUdevResource whole{};
    CUdevResource part{};
    unsigned groups = 1;
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    CUcontext context = nullptr;
    call("cuDeviceGetDevResource", CUdevice{0}, &whole, CU_DEV_RESOURCE_TYPE_SM);
    call("cuDevSmResourceSplitByCount", &part, &groups, &whole, static_cast<CUdevResource*>(nullptr), flags,
         8U);
    call("cuDevResourceGenerateDesc", &description, &part, 1U);
    call("cuGreenCtxCreate", &green, description, CUdevice{0}, unsigned{CU_GREEN_CTX_DEFAULT_STREAM});
    call("cuCtxFromGreenCtx", &context, green);
    const cuda::ContextScope scope(context);
    CHECK(std::cmp_equal(gpu()->info().sms, part.sm.smCount));
    for (const Product& product : {Product(8, 64, 16384), Product(1000, 776, 2056)}) {
      std::set<std::pair<std::vector<int>, int>> clusters;
      for (const Estimate& one : Product::gemm().candidates(product.a, product.b, product.c)) {
        if (!clusters.emplace(one.schedule.cluster, one.schedule.spread.value_or(1)).second) continue;
        INFO(one.schedule.str() << " with clusters of up to " << gpu()->info().largest_cluster);
        product.poison();
        Product::gemm().with(one.schedule)(product.a, product.b, product.c);
        CHECK(product.is_exact());
      }
    }
  }
}

TEST_CASE_METHOD(NeedsGpu, "a kernel runs on the CUDA runtime's memory and stream") {
  const SharedLibrary runtime("the CUDA runtime",
                              {KILN_CUDA_LIBRARY_DIR "/libcudart.so.13", "libcudart.so.13"}, "install it");
  int (*allocate)(void**, std::size_t) = nullptr;
  int (*create_stream)(Stream*) = nullptr;
  int (*synchronize)() = nullptr;
  runtime.bind(allocate, "cudaMalloc");
  runtime.bind(create_stream, "cudaStreamCreate");
  runtime.bind(synchronize, "cudaDeviceSynchronize");
  const Product product(128, 128, 128);
  Tensor c = product.c.tensor();
  Stream stream = nullptr;
  REQUIRE(allocate(&c.data, c.extent()) == 0);
  REQUIRE(create_stream(&stream) == 0);
  Product::gemm().on(stream)(product.a.tensor(), product.b.tensor(), c);
  CHECK(synchronize() == 0);
  CHECK(agree(HostArray(*gpu(), c), product.expected, 0));
}

TEST_CASE_METHOD(NeedsGpu, "an exhausted GPU says so, and still works") {
  CHECK_THAT(message_of<DeviceError>([] { Array(fp32, {1 << 20, 1 << 20}, gpu()); }),
             says("is out of memory"));
  CHECK(Array::full(fp32, {1}, 3, gpu()).download()(0) == 3);
}

TEST_CASE_METHOD(NeedsGpu, "every candidate of a tuning agrees with the reference, and cuBLAS is timed") {
  const Array a = Array::random(bf16, {1000, 2056}, 1, gpu());
  const Array b = Array::random(bf16, {2056, 776}, 2, gpu());
  const Tuning tuning =
      stock("gemm", "bias=on")
          .with_records("")
          .tune(a, b, Array::random(bf16, {776}, 3, gpu()), Array(bf16, {1000, 776}, gpu()));
  INFO(tuning.str());
  CHECK(std::ranges::none_of(tuning.rows, &Tuning::Row::wrong));
  CHECK(std::ranges::any_of(
      tuning.rows, [](const Tuning::Row& row) { return row.schedule == "cublas" && row.microseconds > 0; }));
}

}  // namespace
}  // namespace kiln::test
