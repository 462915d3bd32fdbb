// Rows at odd addresses, which go through shared memory shifted. The simulator refuses any access outside a
// tensor, and the guards show one between its rows.
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

TEST_CASE("shifted loads and staged stores are exact at any base, pitch and size") {
  check_cases(16, 240, [](std::size_t number) {
    std::mt19937 bits(number);
    const auto draw = [&](int least, int most) {
      return least + static_cast<int>(bits() % (most - least + 1));
    };
    const std::array targets{Target::sm_90a, Target::sm_80, Target::sm_90a, Target::sm_110a};
    Rig rig = rig_for(targets.at(number % 4), number);
    GemmCase problem{.m = draw(1, 200), .n = draw(1, 300), .k = number % 5 == 0 ? draw(1, 7) : draw(8, 200)};
    problem.dtype = std::array{bf16, fp16, tf32, e4m3}.at(number / 4 % 4);
    // fp16 holds these sums exactly.
    problem.result = number % 3 == 0 ? fp32 : fp16;
    problem.a = {.shift = draw(0, 15), .skew = (2 * draw(0, 3)) + 1};
    problem.b = {.dense = -draw(1, 2), .shift = draw(0, 1) * draw(0, 7)};
    problem.c = {.shift = draw(0, 7), .skew = draw(0, 7)};
    problem.fused = number % 2 == 0;
    const std::string schedule =
        fmt::format("repack=off store=staged swap={}", draw(0, 3) == 0 ? "on" : "off");
    const std::string fault = gemm_fault(rig, schedule, problem);
    return fault.empty()
               ? fault
               : fmt::format("{}x{}x{} with {}: {}", problem.m, problem.n, problem.k, schedule, fault);
  });
}

// The stride of a dimension of size 1 is never used, so it says nothing of the tensor's alignment.
TEST_CASE("a staged store is exact for a single row or column of any pitch") {
  check_cases(8, 480, [](std::size_t number) {
    std::mt19937 bits(number);
    Rig rig = rig_for(number % 4 == 3 ? Target::sm_80 : Target::sm_90a, number);
    const int side = 1 + static_cast<int>(bits() % 140);
    const bool column = number % 8 >= 6;
    GemmCase problem{
        .m = column ? side : 1, .n = column ? 1 : side, .k = number % 3 == 0 ? 64 : 1 + (side % 37)};
    problem.dtype = std::array{bf16, fp16, tf32, e4m3, fp32}.at(number % 5);
    problem.result = number % 2 == 0 ? fp16 : fp32;
    problem.a = {.skew = static_cast<int>(bits() % 4)};
    problem.b = {.dense = -1 - static_cast<int>(bits() % 2), .skew = static_cast<int>(bits() % 2)};
    problem.c = {
        .dense = column ? 0 : 1, .shift = 2 * static_cast<int>(bits() % 3), .skew = 1 + (2 * (side % 4))};
    const std::string schedule =
        fmt::format("repack=off store=staged swap={}", bits() % 4 == 0 ? "on" : "off");
    const std::string fault = gemm_fault(rig, schedule, problem);
    return fault.empty()
               ? fault
               : fmt::format("{}x{}x{} with {}: {}", problem.m, problem.n, problem.k, schedule, fault);
  });
}

TEST_CASE("an unaligned left operand and an unaligned result take the shifted path by default") {
  const Array a(fp16, {4096, 147});
  const Array b(fp16, {147, 64});
  const Array c(fp16, {4096, 64});
  CHECK(plain_gemm().with("repack=off swap=off").source(Target::sm_90a, a, b, c).find("copy_chunks<") !=
        std::string::npos);
  const Array wide(fp16, {147, 4097});
  const Array result(fp16, {4096, 4097});
  CHECK(plain_gemm().source(Target::sm_90a, a, wide, result).find("store_rows<") != std::string::npos);
}

TEST_CASE("the vector that holds a tensor's last element is copied by elements, unless it is whole") {
  on_each({Target::sm_80, Target::sm_90a}, [](Rig& rig) {
    const std::string schedule = "mma=sync specialize=off repack=off swap=off";
    for (const int k : {3, 147}) CHECK(gemm_fault(rig, schedule, {1, 9, k}) == "");
    const auto is_ragged = [&](int k) {
      const Guarded a = rig.input(bf16, {1, k});
      const Guarded b = rig.input(bf16, {k, 8}, {.dense = 0});
      const std::string source =
          plain_gemm().with(schedule).source(rig.target, a, b, rig.output(fp32, {1, 8}));
      return source.find("copy_ragged16(") != std::string::npos;
    };
    CHECK(is_ragged(147));
    CHECK(!is_ragged(152));
  });
}

TEST_CASE("a shifted operand may start above its tensor, and repeat a row") {
  const Kernel kernel = jit([](In a, In b, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1))) acc = mma(a.fill(0)(m - 9, k), b(k, n), acc);
      c(m, n) = acc;
    }
  });
  on_each({Target::sm_80, Target::sm_90a}, [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {70, 75}, {.shift = 3, .skew = 1});
    const Guarded b = rig.input(bf16, {75, 16});
    const Guarded c = rig.output(fp32, {90, 16});
    const Expected product = product_of(a, b);
    const Kernel shifted = kernel.with("repack=off swap=off").on(rig.device);
    const auto inside = [](const Coordinates& at) { return at[0] >= 9 && at[0] < 79; };
    CHECK(fault_of([&] { shifted(a, b, c); }, c,
                   [&](const Coordinates& at) { return inside(at) ? product({at[0] - 9, at[1]}) : 0; }) ==
          "");
    Tensor repeated = a.tensor();
    repeated.strides[0] = 0;
    CHECK(fault_of([&] { shifted(repeated, b, c); }, c,
                   [&](const Coordinates& at) { return inside(at) ? product({0, at[1]}) : 0; }) == "");
  });
}

}  // namespace
}  // namespace kiln::test
