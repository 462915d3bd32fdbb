// When a Kernel traces, plans and compiles, and which schedule it takes.
#include <atomic>
#include <cmath>
#include <thread>

#include "tests/jit/scripted_compiler.h"
#include "tests/runtime/mock_driver.h"

#if !defined(KILN_SANITIZED)
namespace {
thread_local int allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  void* memory = std::malloc(bytes);
  if (!memory) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace kiln::test {
namespace {

#if !defined(KILN_SANITIZED)
TEST_CASE_METHOD(Script, "a repeated launch allocates nothing and plans nothing") {
  mock::controls().on_launch = nullptr;
  kernel.on(CU_STREAM_LEGACY)(a, b, c);
  const int before = allocations;
  for (int i = 0; i < 100; ++i) kernel.on(CU_STREAM_LEGACY)(a, b.tensor(), c);
  const int after = allocations;
  CHECK(before > 0);
  CHECK(after == before);
  CHECK(kernel.statistics().plans.count == 1);
}
#endif

TEST_CASE_METHOD(Script, "a new size is planned, and only a new class is traced") {
  kernel(a, b, c);
  CHECK(is_product(a));
  kernel(a.slice(0, 0, 5), b, c.slice(0, 0, 5));
  CHECK(kernel.statistics().plans.count == 2);
  CHECK(kernel.statistics().traces.count == 1);
  CHECK(kernel.statistics().lowerings.count == 1);
  const Array transposed = Array::integers(fp32, {4, 6}, 3, 5).transposed();
  kernel(transposed, b, c);
  CHECK(is_product(transposed));
  CHECK(kernel.statistics().traces.count == 2);
}

TEST_CASE_METHOD(Script, "a compiled schedule is kept while it is nearly the best") {
  CHECK(kernel.schedule(a, b, c) == "stages=2");
  estimates["stages=3"] = 90;
  CHECK(kernel.schedule(a.slice(0, 0, 5), b, c.slice(0, 0, 5)) == "stages=2");
  estimates["stages=3"] = 80;
  CHECK(kernel.schedule(a.slice(0, 0, 4), b, c.slice(0, 0, 4)) == "stages=3");
  CHECK(kernel.with("stages=4").schedule(a, b, c) == "stages=4");
}

TEST_CASE_METHOD(Script, "a schedule with a stack frame gives way, unless all have one") {
  estimates = {
      {"tile=8 stages=8", 1}, {"tile=16 stages=9", 2}, {"tile=32 stages=7", 3}, {"tile=64 stages=2", 400}};
  CHECK(kernel.schedule(a, b, c) == "tile=64 stages=2");
  estimates.erase("tile=64 stages=2");
  const Compiled compiled = make().compile(Target::sm_90a, a, b, c);
  CHECK(compiled.schedule.stages == small_stack);
  CHECK_THAT(compiled.faults, says("a stack frame of 800 bytes"));
  CHECK(message_of([&] { kernel.with("stages=9")(a, b, c); }) == "too much shared memory");
}

TEST_CASE_METHOD(Script, "code can be read even where a later step fails") {
  estimates = {{"stages=9", 1}, {"stages=10", 2}};
  CHECK_THAT(message_of<InternalError>([&] { kernel.with("stages=10")(a, b, c); }), says("is faulty"));
  CHECK(kernel.with("stages=10").source(Target::sm_90a, a, b, c).ends_with("?"));
  CHECK(kernel.with("stages=9").ir("trace", Target::sm_90a, a, b, c) ==
        "traced\n// A later pass failed: too much shared memory\n");
  CHECK_THAT(message_of([&] { static_cast<void>(kernel.ir("none", Target::sm_90a, a, b, c)); }),
             says("all, trace, only"));
}

TEST_CASE_METHOD(Script, "a refused launch leaves the output untouched") {
  const std::vector<float> on_host(24);
  CHECK(message_of([&] { kernel(a, b); }) == "product takes 3 arguments (a, b, c), not 2");
  CHECK(message_of([&] { kernel(a, 2.5, c); }) == "product: b must be a tensor, not a number");
  CHECK_THAT(message_of([&] { kernel(a, b.slice(0, 0, 3), c); }), says("k is 3, but it is 4 in a"));
  CHECK_THAT(message_of([&] { kernel(c.slice(1, 0, 4), b, c); }), says("the output c overlaps a"));
  CHECK_THAT(message_of([&] { kernel(Tensor::row_major(on_host.data(), fp32, {6, 4}), b, c); }),
             says("a is not in memory that Mock H100 can reach"));
  CHECK(std::isnan(c.download()(0, 0)));
  CHECK_THAT(message_of([] { make("f(a, b)"); }), says("declares 2 parameters, but its function has 3"));
  CHECK_THAT(message_of([] { make("f(a, b, a)"); }), says("declares a twice"));
}

TEST_CASE_METHOD(Script, "repacking hands the kernel an aligned copy with the same dense dimension") {
  estimates = {{"stages=2 repack=on", 1}, {"stages=2 repack=off", 100}};
  const Array wide = Array::integers(fp32, {13, 13}, 3, 7);
  const auto run = mock::controls().on_launch;
  std::pair<int, int> strides;
  mock::controls().on_launch = [&](const mock::Launch& launch) {
    strides = {launch.parameter<int>(6), launch.parameter<int>(7)};
    return run(launch);
  };
  for (const auto& [view, expected] : std::vector<std::pair<Array, std::pair<int, int>>>{
           {wide.slice(0, 0, 6).slice(1, 1, 5), {4, 1}},
           {wide.transposed().slice(0, 0, 6).slice(1, 1, 5), {1, 8}},
           {wide.slice(0, 0, 12, 2).slice(1, 0, 8, 2), {4, 1}}}) {
    kernel(view, b, c);
    CHECK(is_product(view));
    CHECK(strides == expected);
    const Array scratch(uint8, {static_cast<std::int64_t>(kernel.workspace_bytes(view, b, c))});
    CHECK(scratch.size(0) == 3 * 256);
    kernel.with_workspace(scratch.tensor().data, scratch.size(0))(view, b, c);
    CHECK(is_product(view));
  }
}

TEST_CASE_METHOD(Script, "sixteen threads make their first calls at once, and compile once") {
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads(16);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Array own(fp32, {6, 8});
      kernel(a, b, own);
      right += own.download()(5, 7) == product_at(a.download(), b.download(), {5, 7});
    });
  }
  threads.clear();
  CHECK(right == 16);
  CHECK(kernel.statistics().compiles.count == 1);
  CHECK(kernel.statistics().loads.count == 1);
}

TEST_CASE_METHOD(Script, "a first call may come during a capture, and its graph outlives the kernel") {
  const auto recording = gpu()->record([&](Stream stream) { make().on(stream)(a, b, c); });
  CHECK_FALSE(is_product(a));
  recording->replay();
  CHECK(is_product(a));
}

}  // namespace
}  // namespace kiln::test
