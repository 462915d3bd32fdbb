// The stock kernels and the host API, through the real compiler, on the default device.
#include <cmath>

#include "kiln/kiln.h"
#include "tests/fixtures.h"

namespace kiln::test {
namespace {

/// Compares exactly.
std::string first_wrong(const Kernel& gemm, const Array& a, const Array& b, const Array& c) {
  gemm(a, b, c);
  const HostArray x = a.download();
  const HostArray y = b.download();
  const auto product = [&](const Coordinates& at) {
    double sum = 0;
    for (int k = 0; k < x.size(1); ++k) sum += x(at[0], k) * y(k, at[1]);
    return sum;
  };
  return compare(c.download(), product, 0).first_wrong;
}

TEST_CASE("unaligned operands are exact, repacked or not") {
  const Array a = Array::integers(bf16, {70, 134}, 3, 1).slice(1, 1, 134);
  const Array b = Array::integers(bf16, {133, 77}, 3, 2);
  for (const char* schedule : {"repack=on", "repack=off"}) {
    INFO(schedule);
    CHECK(first_wrong(stock("gemm").with(schedule), a, b, Array(bf16, {70, 77})) == "");
  }
}

TEST_CASE("a batch is repacked, also into the caller's workspace") {
  const Array a = Array::random(fp16, {3, 33, 20}, 1).transposed();
  const Array b = Array::random(fp16, {33, 21}, 2).broadcast(0, 3);
  const Array c(fp16, {3, 20, 21});
  const Kernel gemm = stock("gemm", "dtype=fp16 batched=on").with("repack=on");
  const Array scratch(uint8, {static_cast<std::int64_t>(gemm.workspace_bytes(a, b, c))});
  CHECK(scratch.size(0) >= 3 * 33 * (20 + 21) * 2);
  CHECK(gemm.with_workspace(scratch.tensor().data, scratch.size(0)).check(a, b, c).first_wrong == "");
}

TEST_CASE("a new size in the same class is not compiled again") {
  const Kernel gemm = stock("gemm");
  const Array b = Array::integers(bf16, {128, 64}, 3, 2).transposed();
  for (const int m : {128, 120, 97})
    CHECK(first_wrong(gemm, Array::integers(bf16, {m, 64}, 3, 1), b, Array(bf16, {m, 128})) == "");
  CHECK(gemm.statistics().traces.count == 1);
  CHECK(gemm.statistics().lowerings.count == 1);
}

TEST_CASE("a lambda takes scalars, and may work in place") {
  const Kernel scale = jit([](In x, Out y, const Scalar& factor) {
    for (auto [m, n] : tiles(y)) y(m, n) = x(m, n) * factor;
  });
  const Array x = Array::from(fp32, {1, 3}, {1, 2, 3});
  scale(x, x, 0.5);
  scale(x, x, 6);
  CHECK(x.download().values() == std::vector<double>{3, 6, 9});
}

TEST_CASE("softmax gives no weight to a long run of minus infinity") {
  const Array x(fp32, {2, 70000});
  x.upload([](const Coordinates& at) { return at[1] < 69990 ? -infinity : at[1] % 3; });
  const Array y(fp32, {2, 70000});
  stock("softmax", "dtype=fp32")(x, y);
  const HostArray result = y.download();
  CHECK(result(1, 0) == 0);
  CHECK(std::abs(result(1, 69990) - 1 / (4 + 3 * std::exp(1) + 3 * std::exp(2))) < 1e-6);
}

TEST_CASE("a stock kernel refuses an option that it lacks") {
  CHECK(message_of([] { stock("softmax", "act=relu"); }) ==
        "softmax has no option 'act'; its options are dtype");
}

}  // namespace
}  // namespace kiln::test
