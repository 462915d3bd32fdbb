// What `kiln graph` and `kiln bench graph` share: a plan with its memory, checked and timed.
#pragma once

#include "kiln/graph.h"

namespace kiln::cli {

struct Instance {
  Instance(graph::Plan planned, std::vector<Tensor> given, const std::shared_ptr<Device>& device);

  void run(Stream stream) const { plan.run(inputs, outputs, stream); }

  /// Holds each output of the last run against the host's. `precision` is the model's dtype.
  [[nodiscard]] std::vector<Comparison> check(DType precision) const;

  graph::Plan plan;
  std::vector<Tensor> inputs;
  std::vector<Array> results;
  std::vector<Tensor> outputs;
};

/// The time of one run, by the benchmark's method: the instances take turns within one CUDA graph.
double microseconds_of(std::span<const Instance> instances, Device& device);

/// Reads items such as "0: tile=64x8x128; 2: warps=8".
std::map<int, std::string> parse_launch_schedules(const std::vector<std::string>& items);

}  // namespace kiln::cli
