// Pieces of inline PTX that the three families of MMA share.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>

#include "kiln/dtype.h"

namespace kiln::compiler {

inline std::string_view ptx_type(DType dtype) {
  switch (dtype) {
    case fp16: return "f16";
    case fp32: return "f32";
    case int8: return "s8";
    case int32: return "s32";
    default: return name_of(dtype);
  }
}

/// `item(0), item(1), ...`, with `line_break` after every `per_line` of them.
inline std::string listed(int count, const std::function<std::string(int)>& item, int per_line,
                          std::string_view line_break) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    if (i > 0) text += i % per_line == 0 ? "," + std::string(line_break) : ", ";
    text += item(i);
  }
  return text;
}

/// "%0, %1, ...", inside a string literal.
inline std::string operand_numbers(int count) {
  return listed(count, [](int i) { return fmt::format("%{}", i); }, 16, " \"\n      \"");
}

}  // namespace kiln::compiler
