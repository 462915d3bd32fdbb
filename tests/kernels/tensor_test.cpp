// Layouts, types, alignments and sizes of tensors.
#include <cmath>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

const std::string small = "tile=128x64x64 work=persistent cluster=1x1 repack=off";

void copy_plus_one(In x, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = x(m, n) + 1;
}

Expected plus_one(const Array& x) {
  return [host = x.download()](const Coordinates& at) { return host[at] + 1; };
}

TEST_CASE("every layout of the operands is exact in every type") {
  const std::array types{bf16, fp16, tf32, fp32, e4m3, e5m2, int8};
  std::vector<std::pair<Target, GemmCase>> cases;
  for (const Target target : on_gpu() ? std::vector{target_of(default_device()->info())} : generations()) {
    for (std::size_t type = 0; type < types.size(); ++type) {
      const DType dtype = types.at(type);
      for (int layout = 0; layout < 4; ++layout) {
        if (!sweeps_whole() && dtype != bf16 && layout != static_cast<int>((type + cases.size()) % 4))
          continue;
        cases.emplace_back(target, GemmCase{150,
                                            88,
                                            208,
                                            dtype,
                                            dtype == int8 ? int32
                                            : layout == 1 ? fp16
                                                          : fp32,
                                            {.dense = layout % 2},
                                            {.dense = layout / 2}});
        if (!sweeps_whole() && dtype != bf16) break;
      }
    }
  }
  check_in_parallel(cases.size(), [&](std::size_t index) {
    const auto& [target, problem] = cases[index];
    Rig rig = rig_for(target);
    const std::string fault = gemm_fault(rig, "", problem);
    return fault.empty() ? fault
                         : fmt::format("dense {} and {}: {}", problem.a.dense, problem.b.dense, fault);
  });
}

TEST_CASE("a shifted load reads its fill outside the tensor") {
  const Kernel pool = jit([](In x, Out y) {
    const In padded = x.fill(-infinity);
    for (auto [m, n] : tiles(y)) y(m, n) = max(padded(m - 1, n + 8), padded(m + 1, n - 3));
  });
  on_each({Target::sm_90a}, [&](Rig& rig) {
    const Guarded x = rig.input(bf16, {37, 72});
    const Guarded y = rig.output(bf16, {37, 72});
    const auto element = [host = x.download()](std::int64_t i, std::int64_t j) {
      return i < 0 || i >= 37 || j < 0 || j >= 72 ? -infinity : host(i, j);
    };
    const auto expected = [&](const Coordinates& at) {
      return std::max(element(at[0] - 1, at[1] + 8), element(at[0] + 1, at[1] - 3));
    };
    CHECK(fault_of([&] { pool(x, y); }, y, expected) == "");
  });
}

TEST_CASE("an MMA's operand reads its fill, although TMA fills with zero") {
  const Kernel kernel = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(b.size(0))) acc = mma(a.fill(2)(m - 1, k), b(k, n), acc);
      c(m, n) = acc;
    }
  });
  on_each(generations(), [&](Rig& rig) {
    const Guarded padded = rig.input(bf16, {130, 104});
    padded.slice(0, 0, 1).upload([](const Coordinates&) { return 2; });
    padded.slice(1, 72, 104).upload([](const Coordinates&) { return 2; });
    const Guarded b = rig.input(bf16, {104, 72});
    const Guarded c = rig.output(fp32, {130, 72});
    const Array a = padded.slice(0, 1, 130).slice(1, 0, 72);
    CHECK(fault_of([&] { kernel.with(small)(a, b, c); }, c, product_of(padded, b)) == "");
  });
}

TEST_CASE("a pitch or a base that is no multiple of 16 bytes is exact") {
  on_each(generations(), [](Rig& rig) {
    CHECK(gemm_fault(rig, small,
                     {130, 77, 133, bf16, bf16, {.skew = 1}, {.dense = 0, .shift = 2}, {.skew = 3}}) == "");
    CHECK(gemm_fault(rig, "", {130, 77, 133, bf16, bf16, {.shift = 4}, {.shift = 1}, {.shift = 1}}) == "");
  });
}

TEST_CASE("odd rows that lie end to end are exact, and their neighbours' elements count for nothing") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    for (const int k : {7, 9, 147}) {
      const Array a = Array::integers(fp16, {200, k}, 2, 1, rig.device);
      const Guarded b = rig.input(fp16, {k, 24});
      const Guarded c = rig.output(fp32, {200, 24});
      const Kernel kernel = plain_gemm().with("tile=64x32x64 repack=off");
      CHECK(fault_of([&] { kernel(a, b, c); }, c, product_of(a, b)) == "");
      const Guarded sums = rig.output(fp32, {200});
      const Kernel add_up = jit([](In x, Out y) {
        const Axis n = axis(256);
        for (auto m : tiles(x.size(0))) y(m) = sum(x.fill(0)(m, n), n);
      });
      const auto expected = [k, host = a.download()](const Coordinates& at) {
        double total = 0;
        for (int i = 0; i < k; ++i) total += host(at[0], i);
        return total;
      };
      CHECK(fault_of([&] { add_up.with("tile=16")(a, sums); }, sums, expected) == "");
    }
  });
}

TEST_CASE("a choice between narrow values is stored in its own width") {
  const Kernel kernel = jit([](In x, Out y) {
    for (auto [m, n] : tiles(y)) y(m, n) = where(m < n, x(m, n), cast(0, x.dtype()));
  });
  on_each({Target::sm_90a}, [&](Rig& rig) {
    for (const DType dtype : {int8, bf16}) {
      const Guarded x = rig.input(dtype, {9, 21});
      const Guarded y = rig.output(dtype, {9, 21}, {.step = 4});
      const auto expected = [host = x.download()](const Coordinates& at) {
        return at[0] < at[1] ? host[at] : 0;
      };
      CHECK(fault_of([&] { kernel(x, y); }, y, expected) == "");
    }
  });
}

TEST_CASE("a TMA store leaves the columns beside its output untouched") {
  on_each({Target::sm_90a, Target::sm_100a}, [](Rig& rig) {
    if (!rig.has_tma()) return;
    for (const int n : {466, 472})
      CHECK(gemm_fault(rig, small + " store=tma", {32, n, 64, bf16, bf16}) == "");
  });
}

TEST_CASE("a transposed output and operands with no dense dimension are exact") {
  on_each(generations(), [](Rig& rig) {
    CHECK(gemm_fault(rig, small, {136, 72, 72, bf16, bf16, {.step = 2}, {.step = 3}, {.dense = 0}}) == "");
  });
}

TEST_CASE("a stride of 0, and a size of 1 with any stride, are exact") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    const Array a = rig.input(bf16, {72}).broadcast(0, 130);
    const Array b = rig.input(bf16, {72}).broadcast(1, 40);
    const Guarded c = rig.output(fp32, {130, 40});
    CHECK(fault_of([&] { plain_gemm().with(small)(a, b, c); }, c, product_of(a, b)) == "");

    const Guarded row = rig.input(bf16, {1, 72});
    const Guarded dense = rig.input(bf16, {72, 40}, {.dense = 0});
    const Guarded result = rig.output(fp32, {1, 40});
    for (const std::int64_t stride : {0LL, 1LL, 7LL, 1LL << 45}) {
      Tensor odd = row.tensor();
      odd.strides[0] = stride;
      CHECK(fault_of([&] { plain_gemm()(odd, dense, result); }, result, product_of(row, dense)) == "");
    }
    CHECK(gemm_fault(rig, "", {1, 1, 1}) == "");
  });
}

TEST_CASE("an offset past 2^31 elements is exact") {
  on_each({Target::sm_80, Target::sm_90a}, [](Rig& rig) {
    // Only the pages that hold the three rows are ever touched.
    constexpr std::int64_t pitch = (std::int64_t{1} << 30) + 64;
    const std::shared_ptr<void> memory(rig.device->allocate((2 * pitch) + 256),
                                       [&](void* data) { rig.device->release(data); });
    const Tensor far = Tensor::strided(memory.get(), int8, {3, 96}, {pitch, 1});
    const Guarded near = rig.input(int8, {3, 96});
    const Guarded b = rig.input(int8, {96, 40}, {.dense = 0});
    const Guarded c = rig.output(int32, {3, 40});
    const Kernel copy = jit([](In x, Out y) {
      for (auto [m, n] : tiles(y)) y(m, n) = x(m, n);
    });
    copy(near, far);
    const HostArray last(*rig.device, far.select(0, 2));
    CHECK(last.values() == near.select(0, 2).download().values());
    CHECK(fault_of([&] { plain_gemm()(far, b, c); }, c, product_of(near, b)) == "");
  });
}

TEST_CASE("a batch of 65,536 is more than a grid's y or z could hold, and is exact") {
  const Kernel kernel = jit([](In x, Out y) {
    for (auto [g, n] : tiles(each(y.size(0)), y.size(1))) y(g, n) = x(g, n) + 1;
  });
  on_each({Target::sm_90a}, [&](Rig& rig) {
    const Guarded x = rig.input(fp16, {65536, 3});
    const Guarded y = rig.output(fp16, {65536, 3});
    CHECK(fault_of([&] { kernel.with("work=grid warps=1")(x, y); }, y, plus_one(x)) == "");
  });
}

TEST_CASE("a batched GEMM is exact") {
  on_each(generations(), [](Rig& rig) {
    const Guarded a = rig.input(bf16, {3, 130, 72});
    const Guarded b = rig.input(bf16, {3, 72, 40});
    const Guarded c = rig.output(bf16, {3, 130, 40});
    std::vector<Expected> products;
    for (int g = 0; g < 3; ++g) products.push_back(product_of(a.select(0, g), b.select(0, g)));
    const auto expected = [&](const Coordinates& at) { return products[at[0]]({at[1], at[2]}); };
    CHECK(fault_of([&] { stock("gemm", "batched=on").with("tile=128x32x64")(a, b, c); }, c, expected) == "");
  });
}

TEST_CASE("an output may be its input where the kernel is elementwise, and is refused elsewhere") {
  on_each({Target::sm_90a}, [](Rig& rig) {
    const Guarded x = rig.input(bf16, {72, 72});
    const Expected expected = plus_one(x);
    const Kernel kernel = jit(copy_plus_one);
    kernel(x, x);
    CHECK(compare(x.download(), expected, 0).first_wrong == "");
    CHECK_THAT(message_of([&] { kernel(x.slice(0, 0, 71), x.slice(0, 1, 72)); }), says("overlap"));
    CHECK_THAT(message_of([&] { kernel(x.transposed(), x); }), says("overlap"));
    CHECK_THAT(message_of([&] { plain_gemm().with(small)(x, rig.input(bf16, {72, 72}), x); }),
               says("overlap"));
    CHECK(compare(x.download(), expected, 0).first_wrong == "");
  });
}

}  // namespace
}  // namespace kiln::test
