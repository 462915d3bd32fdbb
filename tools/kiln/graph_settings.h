// The settings that follow a model's name on the command line.
#pragma once

#include "kiln/graph.h"
#include "tools/kiln/kernel_options.h"

namespace kiln::cli {

/// The type, the ranges and the records. A single size is a range of one value.
graph::Options graph_settings(const KernelOptions& options, const std::vector<graph::Port>& inputs);

/// For a message.
std::string list_of(const std::vector<graph::Port>& ports);

}  // namespace kiln::cli
