#include "tests/jit/scripted_compiler.h"

#include <algorithm>
#include <cstring>

#include "compiler/compiler.h"
#include "compiler/jit/cache.h"
#include "compiler/jit/repack.h"
#include "kiln/simulator.h"
#include "tests/runtime/mock_driver.h"

namespace kiln {
namespace test {
namespace {

Script* script = nullptr;

mock::Work run_product(const mock::Launch& launch) {
  const auto* a = launch.parameter<float*>(0);
  const auto* b = launch.parameter<float*>(1);
  auto* c = launch.parameter<float*>(2);
  std::array<int, 7> numbers{};
  for (int i = 0; i < 7; ++i) numbers.at(i) = launch.parameter<int>(3 + i);
  return [=] {
    const auto [m, n, k, row_stride, column_stride, stages, accumulates] = numbers;
    for (int at = 0; at < m * n; ++at) {
      float sum = accumulates ? c[at] : 0;
      for (int i = 0; i < k; ++i) sum += a[at / n * row_stride + i * column_stride] * b[i * n + at % n];
      c[at] = sum;
    }
    if (stages == wrong_result || (stages == racy && ++script->racy_runs % 3 == 0)) c[m * n / 2] += 1;
    return script->times.contains(stages) ? script->times.at(stages) : 50;
  };
}

}  // namespace

Script::Script() {
  script = this;
  mock::controls().on_launch = run_product;
  cache::forget();
}

Script::~Script() { mock::controls().on_launch = nullptr; }

double product_at(const HostArray& a, const HostArray& b, const Coordinates& at) {
  double sum = 0;
  for (int k = 0; k < a.size(1); ++k) sum += a(at[0], k) * b(k, at[1]);
  return sum;
}

bool Script::is_product(const Array& left) const {
  const HostArray x = left.download();
  const HostArray y = b.download();
  return static_cast<bool>(
      compare(c.download(), [&](const Coordinates& at) { return product_at(x, y, at); }, 0));
}

}  // namespace test

std::string_view name_of(Target /*target*/) { return "sm_90a"; }
Target parse_target(std::string_view /*name*/) { return Target::sm_90a; }
Target target_of(const DeviceInfo& /*device*/) { return Target::sm_90a; }
DeviceInfo typical_device(Target /*target*/) { return {.name = "typical", .sms = 132}; }
std::shared_ptr<Device> make_simulator(const SimulatorOptions& /*options*/) { return nullptr; }

void detail::launch_copy(const std::shared_ptr<Device>& /*device*/, Stream /*stream*/, const Tensor& from,
                         const Tensor& to) {
  for (std::int64_t i = 0; i < to.count(); ++i)
    std::memcpy(to.address(to.position(i)), from.address(to.position(i)), size_of(to.dtype));
}

namespace compiler {

ArgumentClass classify(const Argument& argument) {
  const Tensor& tensor = argument.tensor;
  const int dense = tensor.strides[1] == 1 ? 1 : tensor.strides[0] == 1 ? 0 : -1;
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0;
  return {.dtype = tensor.dtype,
          .rank = tensor.rank,
          .dense = dense,
          .mappable = dense >= 0 && aligned && tensor.strides[1 - dense] % 4 == 0};
}

std::vector<std::string> pass_names() { return {"only"}; }

struct TracedKernel::State {
  std::vector<ArgumentClass> classes;
  bool accumulates = false;
  std::string fingerprint;
};

TracedKernel::TracedKernel(const Signature& signature, const std::function<void()>& body,
                           std::span<const Argument> arguments)
    : state_(std::make_unique<State>()) {
  body();
  for (const Argument& argument : arguments) state_->classes.push_back(classify(argument));
  state_->accumulates = signature.parameters[2].access == Access::in_out;
  state_->fingerprint = state_->classes[0].mappable ? "mappable" : "unmappable";
}

TracedKernel::~TracedKernel() = default;

bool TracedKernel::accepts(std::span<const Argument> arguments) const {
  return std::ranges::equal(arguments, state_->classes, {}, classify);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the real one reads its state.
bool TracedKernel::expects_alike(std::span<const Argument>, std::span<const Argument>) const { return true; }

const std::string& TracedKernel::fingerprint() const { return state_->fingerprint; }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
std::vector<Candidate> TracedKernel::plan(const Schedule& request, const Machine& /*machine*/,
                                          std::span<const Argument> /*arguments*/) const {
  std::vector<Candidate> candidates;
  for (const auto& [text, microseconds] : test::script->estimates) {
    const Schedule schedule = Schedule::parse(text);
    if (schedule.with(request) == schedule) candidates.push_back({schedule, microseconds});
  }
  if (candidates.empty()) throw UserError("no schedule has " + request.str());
  std::ranges::sort(candidates, {}, &Candidate::microseconds);
  return candidates;
}

Program TracedKernel::lower(const Schedule& schedule, Target /*target*/, const IrObserver& observer) const {
  using enum Formula::Op;
  using Kind = KernelParameter::Kind;
  const int stages = schedule.stages.value_or(0);
  if (observer) observer("trace", "traced");
  if (stages == test::refused_late) throw UserError("too much shared memory");
  if (schedule.repack == true) throw InternalError("repacking is not the compiler's job");
  const std::string words = stages == test::small_stack ? "200" : stages == test::large_stack ? "400" : "1";
  Program program{.entry = "product",
                  .source = "extern \"C\" __global__ void product(int* p) { int t[" + words +
                            "]; for (int i = 0; i < " + words + "; ++i) t[i] = p[i]; *p = t[(unsigned)*p % " +
                            words + "] + " + std::to_string(stages) + "; }" +
                            (stages == test::bad_cuda ? "?" : ""),
                  .launch = {.threads = 32, .clusters = {{{size, 2, 0}}}}};
  for (int i = 0; i < 3; ++i) program.launch.parameters.push_back({Kind::pointer, i});
  for (const Formula::Step& step : std::vector<Formula::Step>{{size, 2, 0},
                                                              {size, 2, 1},
                                                              {size, 0, 1},
                                                              {stride, 0, 0},
                                                              {stride, 0, 1},
                                                              {constant, stages},
                                                              {constant, state_->accumulates}})
    program.launch.parameters.push_back({Kind::int32, 0, {{step}}});
  if (state_->classes[0].mappable)
    program.launch.tensor_maps.resize(3, {.dimensions = {{.size = {{{size, 0, 1}}}}}});
  program.launch.partial_bytes = program.launch.counter_count = {{{constant, 64}}};
  return program;
}

}  // namespace compiler
}  // namespace kiln
