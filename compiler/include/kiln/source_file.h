// Kernels from a C++ file that is compiled while the program runs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/stock.h"

namespace kiln {

struct SourceFile {
  /// Those that the file registers, and one for each `Kernel` variable at namespace scope. If it has neither,
  /// one for each function whose parameters are all `In`, `Out`, `InOut` or `Scalar`.
  std::vector<Family> families;
  /// The file and what it includes, without the system's headers.
  std::vector<std::string> inputs;
};

/// Compiles the file with the host's C++ compiler, unless the cache has it, and loads it until the process
/// ends. Its `main` is not run. Throws `UserError` with the compiler's messages.
const SourceFile& load_source_file(const std::string& path);

/// The FILE of "FILE.cpp" or "FILE.cpp:NAME"; empty for any other text.
std::string source_path_of(std::string_view kernel);

/// A stock kernel by its name, the one kernel of "FILE.cpp", or "FILE.cpp:NAME". Throws `UserError`.
const Family& find_family(std::string_view kernel);

/// Like `stock`, for any kernel that `find_family` finds.
Kernel find_kernel(std::string_view kernel, std::string_view options = {});

}  // namespace kiln
