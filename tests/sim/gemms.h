// Launches the hand-written GEMMs under kernels/.
#pragma once

#include "tests/sim/harness.h"

namespace kiln::test {

enum class Gemm : std::uint8_t { ampere, hopper, blackwell, blackwell_pair };

/// `broken` names a step that the kernel leaves out or gets wrong.
const Binary& compile_gemm(Gemm gemm, const std::string& broken = "nothing");

void launch_gemm(Device& device, Gemm gemm, const GemmProblem& problem,
                 const std::string& broken = "nothing");

}  // namespace kiln::test
