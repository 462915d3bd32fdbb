// Finds the kernels in preprocessed C++. It reads only what stands at namespace scope in the user's own file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln::detail {

struct ScannedSource {
  struct Entry {
    std::string name;
    std::string expression;  ///< C++ that gives the `Kernel`, at global scope after the file's end.
  };
  std::vector<Entry> variables;
  std::vector<Entry> functions;
  std::vector<std::string> inputs;  ///< The user's file first.
};

ScannedSource scan_source(std::string_view preprocessed);

}  // namespace kiln::detail
