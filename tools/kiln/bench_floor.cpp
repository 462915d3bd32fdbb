// The least time that a kernel can take on the card at hand, from the rates of a large copy and a large GEMM.
#include <fmt/format.h>

#include "compiler/tune/contest.h"
#include "kiln/kiln.h"
#include "tools/kiln/bench.h"
#include "tools/kiln/problem.h"

namespace kiln::cli {
namespace {

using detail::Contestant;

void copy(In x, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = x(m, n);
}

/// The faster of Kiln and, for a GEMM, cuBLAS.
double best_microseconds(const std::shared_ptr<Device>& device, const Kernel& kernel,
                         std::span<const Argument> arguments) {
  Contestant own = Contestant::of("kiln", kernel.with_records("").on(device));
  own.launch(arguments, nullptr);
  Contestant peer = kernel.declaration().is_gemm ? Contestant::cublas(device, arguments) : own;
  detail::Contest(device, kernel.declaration(), arguments).time(std::array{&own, &peer}, {.replays = 5});
  if (!own.failure.empty()) throw DeviceError("the floor cannot be measured: " + own.failure);
  return peer.failure.empty() ? std::min(own.microseconds, peer.microseconds) : own.microseconds;
}

}  // namespace

double Floors::microseconds(const Explanation& work) {
  if (bytes_ == 0) {
    const Array x = Array::random(fp32, {8192, 8192}, 1, device_);
    const Array y(fp32, {8192, 8192}, device_);
    const std::array<Argument, 2> arguments{{{.tensor = x.tensor()}, {.tensor = y.tensor()}}};
    bytes_ = 2.0 * 4 * 8192 * 8192 / best_microseconds(device_, jit(copy), arguments);
  }
  if (work.flops == 0) return work.bytes / bytes_;
  const DType type = size_of(work.operands) == 4 ? work.operands : bf16;
  if (!flops_.contains(type)) {
    const Problem gemm("gemm", fmt::format("4096x4096x4096 dtype={}", name_of(type)));
    const Operands operands = gemm.allocate(device_, 0);
    flops_[type] = 2.0 * 4096 * 4096 * 4096 / best_microseconds(device_, gemm.kernel(), operands.arguments);
  }
  return std::max(work.bytes / bytes_, work.flops / flops_[type] / (size_of(work.operands) == 1 ? 2 : 1));
}

}  // namespace kiln::cli
