// Makes the file that `kiln sim` is given into a program for the simulator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/sim/program.h"

namespace kiln::cli {

struct SimSource {
  std::string file;
  std::string entry;
  std::string architecture;
  std::vector<std::string> include_folders;
  std::vector<std::string> macros;  ///< Each is NAME or NAME=VALUE.
};

/// CUDA goes through NVRTC, or through nvcc where NVRTC refuses it. Throws `UserError`.
sim::Program load_source(const SimSource& source, std::uint64_t seed);

}  // namespace kiln::cli
