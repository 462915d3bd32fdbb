#pragma once

#include <string_view>
#include <vector>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

struct Token {
  enum Kind : std::uint8_t { word, directive, number, string, symbol, end };
  Kind kind = end;
  std::string_view text;
  u32 line = 0;
};

/// The tokens of `ptx`, followed by one of kind `end`. An opcode and its modifiers are one word.
std::vector<Token> tokenize(std::string_view ptx);

/// Throws `UserError`.
[[noreturn]] void refuse_ptx(u32 line, std::string_view reason);

}  // namespace kiln::sim
