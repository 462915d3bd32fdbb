// CUDA text to cubin and PTX. Needs no GPU and no driver; may be called from several threads at once.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/device.h"

namespace kiln::nvrtc {

/// What ptxas said. Each number is the largest over the functions of the source.
struct Report {
  int registers = 0;
  int spill_bytes = 0;  ///< Stores and loads.
  int stack_bytes = 0;
  std::vector<std::string>
      advisories;  ///< The C75xx lines: serialized wgmma, ignored setmaxnreg and the like.

  [[nodiscard]] bool clean() const { return spill_bytes == 0 && stack_bytes == 0 && advisories.empty(); }
  [[nodiscard]] std::string str() const;

  /// With an `entry`, only of that kernel.
  static Report parse(std::string_view log, std::string_view entry = {});
};

struct Input {
  std::string source;
  std::string architecture;          ///< Such as "sm_90a".
  std::string entry;                 ///< Copied to the binary.
  std::string file = "kernel.cu";    ///< The source's name in messages and in the PTX's `.file`.
  std::vector<std::string> options;  ///< Beyond Kiln's own, such as "-I/path".
};

struct Output {
  Binary binary;
  Report report;
  std::string log;
};

/// Throws `UserError` with NVRTC's messages if the source does not compile, and `DeviceError` if NVRTC is
/// missing.
Output compile(const Input& input);

/// Loads NVRTC, and returns such as "13.0, from PATH". Throws `DeviceError`.
std::string describe();

/// NVRTC's version and build, and Kiln's options: all that affects the code besides the `Input`.
const std::string& identity();

}  // namespace kiln::nvrtc
