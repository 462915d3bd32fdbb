// Written against Kiln 0.1. Every later version must build and pass it as it is.
#include <kiln/kiln.h>
#include <kiln/source_file.h>

#include <iostream>
#include <vector>

using namespace kiln;

void linear(In a, In b, In bias, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = relu(acc + bias(n));
  }
}

const Kernel kernel = jit(linear, "linear(a[m,k], b[k,n], bias[n], c: fp32[m,n])");

int main(int /*count*/, char** arguments) {
  int failures = 0;
  const auto expect = [&](bool holds, const char* what) {
    if (!holds) std::cerr << "no longer true: " << what << '\n';
    failures += holds ? 0 : 1;
  };
  const std::shared_ptr<Device> device = make_simulator({.seed = 1});
  const Array a = Array::integers(bf16, {128, 1024}, 2, 1, device);
  const Array b = Array::integers(bf16, {1024, 128}, 2, 2, device);
  const Array bias = Array::integers(bf16, {128}, 2, 3, device);
  const Array c(fp32, {128, 128}, device);
  const HostArray x = a.download(), y = b.download(), offset = bias.download();
  const auto expected = [&](const Coordinates& at) {
    double total = offset(at[1]);
    for (int i = 0; i < x.size(1); ++i) total += x(at[0], i) * y(i, at[1]);
    return total < 0 ? 0 : total;
  };

  const Kernel tuned = kernel.with_records(arguments[1]).on(device).on(Stream{});
  const Schedule schedule = Schedule::parse(tuned.schedule(a, b, bias, c));
  expect(schedule.group == 7 && schedule.work == Schedule::Work::splitk, "the record applies");
  const std::size_t bytes = tuned.workspace_bytes(a, b, bias, c);
  const Array workspace(uint8, {static_cast<std::int64_t>(bytes)}, device);
  tuned.with_workspace(workspace.tensor().data, bytes)(a.tensor(), b, bias, c);
  expect(static_cast<bool>(compare(c.download(), expected, 0)), "the product is exact");
  expect(tuned.statistics().traces.count == 1, "one class is traced once");

  const Compiled thor = kernel.with("tile=128x128x64, mma=tcgen05").compile(Target::sm_110a, a, b, bias, c);
  expect(thor.binary.cubin.starts_with("\177ELF") && thor.binary.entry == "linear", "Thor gets a cubin");
  expect(!kernel.candidates(a, b, bias, c).empty(), "there are candidates");

  std::vector<float> values{1, 2, 3, 4};
  const Tensor view = Tensor::row_major(values.data(), fp32, {2, 2});
  const auto scale = [](InOut t, const Scalar& factor) {
    for (auto [m, n] : tiles(t)) t(m, n) = t(m, n) * factor;
  };
  jit(scale).on(device)(view.transposed(), 2.0);
  expect(values == std::vector<float>{2, 4, 6, 8}, "a lambda works in place on the caller's memory");
  expect(static_cast<bool>(stock("gemm", "out_dtype=fp32 bias=on act=relu").check(a, b, bias, c)),
         "gemm is right");
  expect(find_kernel("softmax", "dtype=fp16").declaration().parameters.size() == 2,
         "kernels are found by name");

  try {
    kernel(a, a, bias, c);
    expect(false, "unequal sizes are refused");
  } catch (const UserError& error) {
    expect(std::string(error.what()).starts_with("linear"), "a refusal names the kernel");
  }
  return failures;
}
