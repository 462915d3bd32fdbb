// Streams that come and go while their work still runs, and launches that overlap.
#include <fmt/format.h>

#include "kiln/compare.h"
#include "kiln/graph.h"
#include "runtime/cuda/driver.h"
#include "tools/kiln/check.h"

namespace kiln::cli {
namespace {

constexpr int streams_at_once = 8;
constexpr int launches_per_stream = 10;

/// The context of `gpu()` in a thread that has none.
CUcontext primary_context() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  cuda::check(cuda::driver().cuDeviceGet(&device, 0), "finding the GPU");
  cuda::check(cuda::driver().cuDevicePrimaryCtxRetain(&context, device), "finding the GPU's context");
  return context;
}

/// Destroys the stream without waiting. The default stream waits for its work.
void on_new_stream(const std::function<void(Stream)>& launches) {
  static CUcontext context = primary_context();
  const cuda::ContextScope scope(context);
  CUstream stream = nullptr;
  cuda::check(cuda::driver().cuStreamCreate(&stream, CU_STREAM_DEFAULT), "creating a stream");
  const std::unique_ptr<CUstream_st, decltype(&cuStreamDestroy)> owner(stream,
                                                                       cuda::driver().cuStreamDestroy);
  launches(stream);
}

/// Computes `out` from the inputs of this number.
using Work = std::function<void(int number, const Array& out, Stream)>;

/// Each stream's result must have the bits that the same work gives alone.
std::string passing_streams(const Checkup& checkup, DType dtype, const Shape& sizes, const Work& work) {
  std::vector<Array> alone, together;
  for (int i = 0; i < streams_at_once; ++i) {
    work(i, alone.emplace_back(dtype, sizes, checkup.device), nullptr);
    together.emplace_back(dtype, sizes, checkup.device);
  }
  checkup.device->synchronize(nullptr);
  for (int i = 0; i < streams_at_once; ++i) {
    on_new_stream([&](Stream stream) {
      for (int launch = 0; launch < launches_per_stream; ++launch) work(i, together[i], stream);
    });
  }
  int wrong = 0;
  for (int i = 0; i < streams_at_once; ++i)
    wrong += agree(alone[i].download(), together[i].download(), 0) ? 0 : 1;
  return wrong == 0 ? "" : fmt::format("{} of {} streams have a wrong result", wrong, streams_at_once);
}

std::string split_reductions(const Checkup& checkup) {
  constexpr int depth = 524288;
  const Array a = Array::integers(bf16, {128 + streams_at_once, depth}, 1, 1, checkup.device);
  const Array b = Array::integers(bf16, {128, depth}, 1, 2, checkup.device).transposed();
  const Kernel gemm = checkup.placed(stock("gemm", "out_dtype=fp32")).with("work=splitk:8");
  return passing_streams(checkup, fp32, {128, 128}, [&](int i, const Array& c, Stream stream) {
    gemm.on(stream)(a.slice(0, i, i + 128), b, c);
  });
}

/// Two products, with a buffer between them. They are long and narrow, so that several streams run at once.
graph::Model two_layers(const Checkup& checkup, std::int64_t rows, std::int64_t width, std::int64_t hidden) {
  graph::Graph graph;
  const graph::Value x = graph.input("x", bf16, {rows, width});
  const graph::Value up = graph.input("up", bf16, {width, hidden});
  const graph::Value down = graph.input("down", bf16, {hidden, width});
  graph.output("y", graph::matmul(graph::relu(graph::matmul(x, up)), down));
  return graph::Model(graph,
                      {.schedules = {{1, "work=grid spread=1"}}, .records = "", .device = checkup.device});
}

std::string graph_buffers(const Checkup& checkup) {
  constexpr int rows = 128, width = 64, hidden = 262144;
  const graph::Plan plan = two_layers(checkup, rows, width, hidden).plan();
  const Array x = Array::integers(bf16, {rows + streams_at_once, width}, 1, 1, checkup.device);
  const Array up = Array::integers(bf16, {width, hidden}, 1, 2, checkup.device);
  const Array down = Array::integers(bf16, {hidden, width}, 1, 3, checkup.device);
  return passing_streams(checkup, bf16, {rows, width}, [&](int i, const Array& y, Stream stream) {
    plan.run(std::array{x.slice(0, i, i + rows).tensor(), up.tensor(), down.tensor()}, std::array{y.tensor()},
             stream);
  });
}

std::string flat_memory(const Checkup& checkup) {
  constexpr int streams = 10000;
  constexpr std::size_t slack = std::size_t{256} << 20;
  const Array a = Array::integers(bf16, {256, 4096}, 1, 1, checkup.device);
  const Array c(bf16, {256, 256}, checkup.device), y(bf16, {256, 4096}, checkup.device);
  const Array w = Array::integers(bf16, {4096, 256}, 1, 2, checkup.device);
  const Kernel gemm = checkup.placed(stock("gemm")).with("work=splitk:4");
  const graph::Plan plan = two_layers(checkup, 256, 4096, 256).plan();
  const auto free_after = [&](int count) {
    std::size_t free = 0, total = 0;
    for (int i = 0; i < count; ++i) {
      on_new_stream([&](Stream stream) {
        gemm.on(stream)(a, w, c);
        plan.run(std::array{a.tensor(), w.tensor(), a.tensor()}, std::array{y.tensor()}, stream);
      });
      checkup.device->synchronize(nullptr);
    }
    on_new_stream(
        [&](Stream) { cuda::check(cuda::driver().cuMemGetInfo(&free, &total), "asking for memory"); });
    return free;
  };
  const std::size_t before = free_after(100);
  const std::size_t after = free_after(streams);
  return after + slack >= before ? ""
                                 : fmt::format("{} streams kept {} MiB", streams, (before - after) >> 20);
}

/// Runs `launches` with a new number each time, which must then fill `result`.
std::string stale_runs(const Array& result, const std::function<void(int, Stream)>& launches) {
  constexpr int runs = 40;
  int stale = 0;
  for (int run = 1; run <= runs; ++run) {
    on_new_stream([&](Stream stream) { launches(run, stream); });
    stale += compare(result.download(), [&](const Coordinates&) { return run; }, 0) ? 0 : 1;
  }
  return stale == 0 ? "" : fmt::format("{} of {} runs read stale values", stale, runs);
}

std::string distant_writer(const Checkup& checkup) {
  const Array w(fp32, {64, 64}, checkup.device), y(fp32, {64, 64}, checkup.device);
  const Array other(fp32, {64, 64}, checkup.device);
  const Kernel write = checkup.placed(jit([](Out out, const Scalar& value, const Scalar& trips) {
    for (auto [m, n] : tiles(out)) {
      Tile slow = cast(m + n, fp32);
      for ([[maybe_unused]] auto i : each(trips)) slow = sin(slow);
      out(m, n) = where(slow > 1000, slow, value);
    }
  }));
  const Kernel read = checkup.placed(jit([](In weights, Out out) {
    for (auto [m, n] : tiles(out)) out(m, n) = unchanging(weights(m, n));
  }));
  return stale_runs(y, [&](int run, Stream stream) {
    write.on(stream)(w, run, 10000);
    write.on(stream)(other, run, 0);
    read.on(stream)(w, y);
  });
}

std::string repacked_copy(const Checkup& checkup) {
  constexpr int side = 1001;
  const Array zero = Array::full(bf16, {side, 64}, 0, checkup.device);
  const Array w(bf16, {side, side}, checkup.device), y(bf16, {side, side}, checkup.device);
  const Kernel kernel = checkup.placed(jit([](In a, In weights, Out out) {
    for (auto [m, n] : tiles(out)) {
      Tile acc = cast(unchanging(weights(m, n)), fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a(m, k), transpose(a(n, k)), acc);
      out(m, n) = acc;
    }
  }));
  return stale_runs(y, [&](int run, Stream stream) {
    w.upload([&](const Coordinates&) { return run; });
    kernel.with("repack=on").on(stream)(zero, w, y);
  });
}

}  // namespace

std::vector<Trial> stream_trials(const Checkup& checkup) {
  if (checkup.device->info().simulated) return {};
  return {{"split reductions on streams that come and go", [=] { return split_reductions(checkup); }},
          {"a graph on streams that come and go", [=] { return graph_buffers(checkup); }},
          {"memory after many short-lived streams", [=] { return flat_memory(checkup); }},
          {"an unchanging load of what an earlier launch writes", [=] { return distant_writer(checkup); }},
          {"an unchanging load of a repacked tensor", [=] { return repacked_copy(checkup); }}};
}

}  // namespace kiln::cli
