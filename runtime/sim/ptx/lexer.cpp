#include "runtime/sim/ptx/lexer.h"

#include <fmt/core.h>

#include <algorithm>

#include "kiln/error.h"

namespace kiln::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

std::size_t word_length(std::string_view text, bool with_dots) {
  std::size_t length = 1;
  while (length < text.size()) {
    const char c = text[length];
    if (text.substr(length, 2) == "::") {
      length += 2;
    } else if (is_letter(c) || is_digit(c) || (with_dots && c == '.')) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

std::size_t number_length(std::string_view text) {
  const std::size_t length = word_length(text, true);
  const bool signed_exponent = text.substr(0, length).find('.') != std::string_view::npos &&
                               (text[length - 1] == 'e' || text[length - 1] == 'E') && length < text.size() &&
                               (text[length] == '-' || text[length] == '+');
  return signed_exponent ? length + word_length(text.substr(length), false) : length;
}

Token first_token(std::string_view text, u32 line) {
  const char c = text[0];
  if (is_letter(c) || c == '%') return {Token::word, text.substr(0, word_length(text, true)), line};
  if (c == '.') return {Token::directive, text.substr(0, word_length(text, false)), line};
  if (is_digit(c)) return {Token::number, text.substr(0, number_length(text)), line};
  if (c == '"') {
    const std::size_t close = text.find_first_of("\"\n", 1);
    if (close == std::string_view::npos || text[close] != '"') refuse_ptx(line, "a string is not closed");
    return {Token::string, text.substr(0, close + 1), line};
  }
  if (c < '!' || c > '~') {
    refuse_ptx(line, fmt::format("the byte {:#04x} is not PTX text", static_cast<unsigned char>(c)));
  }
  return {Token::symbol, text.substr(0, text.starts_with("<<") ? 2 : 1), line};
}

}  // namespace

void refuse_ptx(u32 line, std::string_view reason) {
  throw UserError(fmt::format("PTX line {}: {}", line, reason));
}

std::vector<Token> tokenize(std::string_view ptx) {
  while (ptx.ends_with('\0')) ptx.remove_suffix(1);
  std::vector<Token> tokens;
  u32 line = 1;
  while (!ptx.empty()) {
    std::size_t length = 1;
    if (ptx[0] == '\n') {
      ++line;
    } else if (ptx.starts_with("//")) {
      length = std::min(ptx.find('\n'), ptx.size());
    } else if (ptx.starts_with("/*")) {
      length = ptx.find("*/", 2);
      if (length == std::string_view::npos) refuse_ptx(line, "a comment is not closed");
      length += 2;
      line += static_cast<u32>(std::ranges::count(ptx.substr(0, length), '\n'));
    } else if (ptx[0] != ' ' && ptx[0] != '\t' && ptx[0] != '\r') {
      tokens.push_back(first_token(ptx, line));
      length = tokens.back().text.size();
    }
    ptx.remove_prefix(length);
  }
  tokens.push_back({Token::end, "the end of the text", line});
  return tokens;
}

}  // namespace kiln::sim
