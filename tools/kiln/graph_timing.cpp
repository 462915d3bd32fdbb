#include "tools/kiln/graph_timing.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::cli {

Instance::Instance(graph::Plan planned, std::vector<Tensor> given, const std::shared_ptr<Device>& device)
    : plan(std::move(planned)), inputs(std::move(given)) {
  for (const graph::Port& port : plan.outputs())
    outputs.push_back(results.emplace_back(port.dtype, port.shape, device).tensor());
}

std::vector<Comparison> Instance::check(DType precision) const {
  // A wide output is no more exact than the narrow values that it came from.
  for (const graph::Launch& launch : plan.launches()) {
    for (const Argument& argument : launch.arguments) {
      const DType dtype = argument.kind == Argument::Kind::tensor ? argument.tensor.dtype : fp32;
      if ((dtype == fp16 || dtype == bf16) && tolerance_of(dtype) > tolerance_of(precision))
        precision = dtype;
    }
  }
  std::vector<Comparison> comparisons;
  for (const HostArray& expected : plan.reference(inputs)) {
    const DType dtype = expected.tensor().dtype;
    // A model rounds many times.
    const double tolerance = is_float(dtype) ? 4 * std::max(tolerance_of(dtype), tolerance_of(precision)) : 0;
    comparisons.push_back(compare(
        results[comparisons.size()].download(), [&](const Coordinates& at) { return expected[at]; },
        tolerance));
  }
  return comparisons;
}

double microseconds_of(std::span<const Instance> instances, Device& device) {
  const std::size_t calls = std::max<std::size_t>(instances.size(), 10);
  for (const Instance& instance : instances) instance.plan.load();
  const auto recording = device.record([&](Stream stream) {
    for (std::size_t i = 0; i < calls; ++i) instances[i % instances.size()].run(stream);
  });
  recording->replay();
  std::array<double, 7> samples{};
  for (double& sample : samples) sample = recording->replay() / static_cast<double>(calls);
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

std::map<int, std::string> parse_launch_schedules(const std::vector<std::string>& items) {
  std::map<int, std::string> schedules;
  for (const std::string& item : items) {
    for (const std::string_view part : split(item, ";")) {
      if (trimmed(part).empty()) continue;
      const std::size_t colon = part.find(':');
      const auto launch = parse_integer(trimmed(part.substr(0, colon)));
      if (!launch || *launch < 0 || *launch > INT32_MAX || colon == std::string_view::npos)
        throw UserError(fmt::format(
            "a graph's schedule starts with its launch, as in \"0: work=streamk\", and {} does not",
            in_quotes(part)));
      schedules[static_cast<int>(*launch)].append(" ").append(part.substr(colon + 1));
    }
  }
  return schedules;
}

}  // namespace kiln::cli
