#pragma once

#include <string>
#include <vector>

namespace kiln::compiler {

/// "a, b or c"
inline std::string one_of(const std::vector<std::string>& choices) {
  std::string text;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (i > 0) text += i + 1 == choices.size() ? " or " : ", ";
    text += choices[i];
  }
  return text;
}

}  // namespace kiln::compiler
