// The whole library under long and concurrent use. Launches go to the mock driver, or to the simulator.
#include <fmt/core.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "compiler/jit/cache.h"
#include "compiler/jit/records.h"
#include "kiln/kiln.h"
#include "runtime/notice.h"
#include "tests/fixtures.h"
#include "tests/runtime/mock_driver.h"

namespace kiln::test {
namespace {

struct EmptyCache {
  TemporaryFolder folder;
  Variable variable{"KILN_CACHE_DIR", folder / "cache"};
};

Kernel adding(int number) {
  return jit([number](In x, Out y) {
    for (auto i : tiles(y.size(0))) y(i) = x(i) + number;
  });
}

TEST_CASE_METHOD(EmptyCache,
                 "a process that is killed while it writes leaves the cache and the records usable") {
  const std::string records = folder / "records.json";
  const auto contents = [](int i) { return std::string(1 << 18, static_cast<char>('a' + i % 8)); };
  const auto key = [](int i) { return cache::key_of_text(std::to_string(i % 8)); };
  const auto record = [](int i) {
    return detail::Record{
        .key = {.kernel = std::to_string(i), .fingerprint = "f", .shape = "s", .device = "d"},
        .schedule = "stages=2"};
  };
  std::size_t kept = 0;
  for (int round = 0; round < 20; ++round) {
    std::array<int, 2> started{};
    REQUIRE(pipe(started.data()) == 0);
    const pid_t child = fork();
    if (child == 0) {
      for (int i = 0;; ++i) {
        if (i % 8 == 0) cache::clear();
        cache::remember(key(i), [&] { return contents(i); });
        detail::save_record(records, record(round * 100 + i % 8));
        if (i == 0) close(started[1]);
      }
    }
    close(started[1]);
    char nothing = 0;
    REQUIRE(read(started[0], &nothing, 1) == 0);
    close(started[0]);
    usleep(round * 370);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    for (int i = 0; i < 8; ++i)
      REQUIRE((cache::remember(key(i), [&] { return contents(i); }) == contents(i)));
    detail::save_record(records, record(round * 100 + 99));
    const std::size_t count = detail::read_records(records).size();
    REQUIRE(count >= kept + 2);
    kept = count;
  }
}

TEST_CASE_METHOD(EmptyCache, "sixteen threads trace, compile and launch at once") {
  const std::shared_ptr<Device> simulator = make_simulator();
  const Kernel shared = stock("gemm", "out_dtype=fp32").with("work=splitk:2");
  rlimit before{}, after{};
  getrlimit(RLIMIT_STACK, &before);
  std::atomic<int> right = 0;
  std::latch start(16);
  std::vector<std::jthread> threads;
  threads.reserve(16);
  for (int number = 0; number < 16; ++number) {
    threads.emplace_back([&, number] {
      const Array x = Array::full(fp32, {40}, 1, simulator), y(fp32, {40}, simulator);
      const Array a = Array::full(bf16, {16, 256}, number, simulator), c(fp32, {16, 16}, simulator);
      start.arrive_and_wait();
      adding(number)(x, y);
      shared(a, a.transposed(), c);
      right += y.download()(39) == 1 + number && c.download()(15, 15) == 256 * number * number;
    });
  }
  threads.clear();
  getrlimit(RLIMIT_STACK, &after);
  CHECK(right == 16);
  CHECK(shared.statistics().compiles.count == 1);
  CHECK(after.rlim_cur == before.rlim_cur);
}

// The sanitizers have allocators of their own, and find leaks themselves.
#if !defined(KILN_SANITIZED)
std::int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

TEST_CASE("memory is flat over a million launches") {
  const Array a(bf16, {256, 4096}, gpu()), c(bf16, {256, 256}, gpu());
  const Kernel gemm = stock("gemm").with("work=streamk");
  const auto launch = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const int rows = 128 + i % 2 * 128;
      gemm.on(i % 3 == 0 ? CU_STREAM_PER_THREAD : nullptr)(a.tensor().slice(0, 0, rows),
                                                           a.tensor().transposed(), c.slice(0, 0, rows));
    }
  };
  launch(6);
  const int launches = mock::controls().launches;
  const std::size_t on_device = mock::controls().allocated;
  const std::int64_t on_host = heap_bytes();
  launch(1'000'000);
  CHECK(heap_bytes() - on_host < 4096);
  CHECK(mock::controls().allocated == on_device);
  CHECK(mock::controls().launches == launches + 1'000'000);
}

TEST_CASE_METHOD(EmptyCache, "memory is flat over a thousand kernels that are made and dropped") {
  // With KILN_FULL each has code of its own, and the first ones fill the bounded cache in memory.
  const int kinds = environment("KILN_FULL") == "1" ? 1200 : 4;
  const Array x(fp32, {64}, gpu()), y(fp32, {64}, gpu());
  const auto use = [&](int first, int last) {
    for (int i = first; i < last; ++i) adding(i % kinds)(x, y);
  };
  use(0, std::min(kinds, 200));
  const int modules = mock::controls().modules;
  const std::int64_t before = heap_bytes();
  use(200, 1200);
  const std::int64_t growth = heap_bytes() - before;
  fmt::print("the heap grew by {} bytes over 1,000 kernels of {} kinds\n", growth, std::min(kinds, 1000));
  // NVRTC itself keeps about 124 bytes of each compilation.
  CHECK(growth < 100'000 + (std::min(kinds, 1000) * 124));
  CHECK(mock::controls().modules == modules);
}
#endif

}  // namespace
}  // namespace kiln::test
