#include "tests/kernels/rig.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "kiln/simulator.h"
#include "runtime/parallel.h"

namespace kiln::test {
namespace {

constexpr std::int64_t guard_elements = 256;

Tensor placed(DType dtype, const Shape& sizes, Placement placement) {
  const int rank = static_cast<int>(sizes.size());
  const int dense = (placement.dense + rank) % rank;
  Shape strides(rank, placement.step);
  std::int64_t stride = (((sizes[dense] * placement.step / 16) + 2) * 16) + placement.skew;
  if (placement.gapless) stride = sizes[dense];
  for (int i = rank - 1; i >= 0; --i) {
    if (i == dense) continue;
    strides[i] = stride;
    stride *= sizes[i] + (placement.gapless ? 0 : 1);
  }
  return Tensor::strided(nullptr, dtype, sizes, strides);
}

Array allocation_for(const Tensor& view, int shift, const std::shared_ptr<Device>& device) {
  const auto elements = static_cast<std::int64_t>(view.extent()) / size_of(view.dtype);
  return {view.dtype, {elements + shift + (2 * guard_elements)}, device};
}

Tensor moved_to(Tensor view, std::byte* data) {
  view.data = data;
  return view;
}

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

Tile sum_of_products(In a, In b, const Axis& m, const Axis& n) {
  Tile acc = zeros({m, n}, a.dtype() == int8 ? int32 : fp32);
  for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
  return acc;
}

}  // namespace

bool on_gpu() { return !default_device()->info().simulated; }
bool sweeps_whole() { return is_set("KILN_FULL") || on_gpu(); }

Guarded::Guarded(DType dtype, const Shape& sizes, Placement placement, const std::shared_ptr<Device>& device)
    : Guarded(allocation_for(placed(dtype, sizes, placement), placement.shift, device),
              placed(dtype, sizes, placement), guard_elements + placement.shift) {}

Guarded::Guarded(const Array& whole, const Tensor& view, std::int64_t offset)
    : Array(whole.view(moved_to(view, whole.tensor().address({offset})))), whole_(whole) {}

void Guarded::poison() const {
  device()->fill(whole_.tensor().data, 0xff, whole_.tensor().extent(), nullptr);
  device()->synchronize(nullptr);
}

bool Guarded::guards_are_intact() const {
  const HostArray copy = whole_.download();
  std::byte* const first = copy.tensor().address({});
  const Tensor view = moved_to(tensor(), first + (tensor().address({}) - whole_.tensor().address({})));
  for (std::int64_t i = 0, count = view.count(); i < count; ++i) {
    std::memset(view.address(view.position(i)), 0xff, size_of(view.dtype));
  }
  return std::all_of(first, first + copy.tensor().extent(),
                     [](std::byte byte) { return byte == std::byte{0xff}; });
}

Rig::Rig(Target simulated, std::uint64_t interleaving, int sms) : target(simulated) {
  SimulatorOptions options{.device = typical_device(simulated), .seed = interleaving};
  options.device.sms = sms;
  device = make_simulator(options);
}

Rig::Rig(std::shared_ptr<Device> existing) : device(std::move(existing)), target(target_of(device->info())) {}

Guarded Rig::input(DType dtype, const Shape& sizes, Placement placement) {
  Guarded array(dtype, sizes, placement, device);
  std::mt19937_64 bits(++tensors);
  array.upload([&](const Coordinates&) { return static_cast<double>(bits() % 5) - 2; });
  return array;
}

Guarded Rig::output(DType dtype, const Shape& sizes, Placement placement) const {
  return {dtype, sizes, placement, device};
}

Rig rig_for(Target target, std::uint64_t interleaving) {
  return on_gpu() ? Rig(default_device()) : Rig(target, interleaving);
}

void on_each(const std::vector<Target>& targets, const std::function<void(Rig&)>& test) {
  for (const Target target : targets) {
    Rig rig = rig_for(target);
    INFO(name_of(rig.target));
    test(rig);
    if (on_gpu()) return;
  }
}

std::vector<Target> generations() {
  using enum Target;
  if (sweeps_whole()) return {sm_80, sm_89, sm_90a, sm_100a, sm_110a, sm_120};
  return {sm_80, sm_90a, sm_100a};
}

std::string fault_of(const std::function<void()>& launch, const Guarded& output, const Expected& expected,
                     double tolerance) {
  output.poison();
  try {
    launch();
    output.device()->synchronize(nullptr);
  } catch (const Error& error) {
    return error.what();
  }
  constexpr double enough_for_every_element = 600;
  const Comparison comparison = compare(output.download(), expected, tolerance, enough_for_every_element);
  if (!comparison) return comparison.str();
  return output.guards_are_intact() ? "" : "the kernel wrote outside its output";
}

Expected product_of(const Array& a, const Array& b) {
  const std::vector<double> left = a.download().values();
  const std::vector<double> right = b.download().values();
  const std::int64_t depth = a.size(1);
  const std::int64_t columns = b.size(1);
  auto sums = std::make_shared<std::vector<double>>(a.size(0) * columns);
  for (std::int64_t i = 0; i < a.size(0); ++i) {
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t j = 0; j < columns; ++j)
        (*sums)[(i * columns) + j] += left[(i * depth) + k] * right[(k * columns) + j];
    }
  }
  return [=](const Coordinates& at) { return (*sums)[(at[0] * columns) + at[1]]; };
}

const Kernel& plain_gemm() {
  static const Kernel kernel = jit(
      [](In a, In b, Out c) {
        for (auto [m, n] : tiles(c)) c(m, n) = sum_of_products(a, b, m, n);
      },
      "gemm(a[m,k], b[k,n], c[m,n])");
  return kernel;
}

const Kernel& grouped_gemm() {
  static const Kernel kernel = jit([](In a, In b, In starts, Out c) {
    for (auto g : each(b.size(0))) {
      const Tile first = starts.fill(0)(g);
      for (auto [m, n] : tiles(starts(g + 1) - first, c.size(1))) {
        Tile acc = zeros({m, n}, fp32);
        for (auto k : reduction(a.size(1))) acc = mma(a(first + m, k), b(g, k, n), acc);
        c(first + m, n) = acc;
      }
    }
  });
  return kernel;
}

const Kernel& fused_gemm() {
  static const Kernel kernel = jit(
      [](In a, In b, In bias, Out c) {
        for (auto [m, n] : tiles(c)) c(m, n) = relu(sum_of_products(a, b, m, n) + bias(n));
      },
      "linear(a[m,k], b[k,n], bias[n], c[m,n])");
  return kernel;
}

std::string gemm_fault(Rig& rig, const std::string& schedule, const GemmCase& problem) {
  const Guarded a = rig.input(problem.dtype, {problem.m, problem.k}, problem.a);
  const Guarded b = rig.input(problem.dtype, {problem.k, problem.n}, problem.b);
  const Guarded bias = rig.input(problem.result, {problem.n});
  const Guarded c = rig.output(problem.result, {problem.m, problem.n}, problem.c);
  const Expected product = product_of(a, b);
  const HostArray shift = bias.download();
  const std::string fault =
      problem.fused
          ? fault_of([&] { fused_gemm().with(schedule)(a, b, bias, c); }, c,
                     [&](const Coordinates& at) { return std::max(product(at) + shift(at[1]), 0.0); })
          : fault_of([&] { plain_gemm().with(schedule)(a, b, c); }, c, product);
  if (fault.empty()) return fault;
  return fmt::format("{}x{}x{} {} to {} on {} with \"{}\": {}", problem.m, problem.n, problem.k,
                     name_of(problem.dtype), name_of(problem.result), name_of(rig.target), schedule, fault);
}

void check_in_parallel(std::size_t count, const std::function<std::string(std::size_t)>& run) {
  REQUIRE(count > 0);
  std::vector<std::string> faults(count);
  parallel_for(count, [&](std::size_t index) { faults[index] = run(index); });
  for (const std::string& fault : faults) CHECK(fault == "");
}

void check_cases(std::size_t usual, std::size_t full, const std::function<std::string(std::size_t)>& run) {
  std::size_t first = 0;
  std::size_t end = is_set("KILN_FULL") ? full : usual;
  if (const char* chosen = std::getenv("KILN_CASE")) {
    char* rest = nullptr;
    first = std::strtoul(chosen, &rest, 10);
    end = std::max<std::size_t>(first + 1, *rest == '-' ? std::strtoul(rest + 1, nullptr, 10) : 0);
  }
  check_in_parallel(end - first, [&](std::size_t index) { return run(first + index); });
}

}  // namespace kiln::test
