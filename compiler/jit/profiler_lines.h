// The lines that a profiler shows beside a kernel's instructions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/jit/nvrtc.h"

namespace kiln::detail {

/// `input` with lines that a profiler can open, if KILN_LINES asks for them or Nsight Compute is attached.
/// `files` are the paths of the user's files, which the comments in the source name without their folders.
std::optional<nvrtc::Input> input_for_profiler(nvrtc::Input input, const std::vector<std::string>& files);

}  // namespace kiln::detail
