#include "runtime/text.h"

#include <algorithm>
#include <charconv>

namespace kiln {
namespace {

constexpr std::string_view spaces = " \t\r\n\v\f";

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower)
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  return lower;
}

std::string plain_text(std::string_view text) {
  constexpr std::pair<std::string_view, char> stand_ins[] = {{"\xEF\xBB\xBF", ' '},
                                                             {"\xC2\xA0", ' '},
                                                             {"\xE2\x80\xAF", ' '},
                                                             {"\xE2\x80\x8B", ' '},
                                                             {"\xC3\x97", 'x'}};
  std::string plain;
  while (!text.empty()) {
    const auto* found =
        std::ranges::find_if(stand_ins, [&](const auto& entry) { return text.starts_with(entry.first); });
    const bool replaced = found != std::end(stand_ins);
    plain += replaced ? found->second : text.front();
    text.remove_prefix(replaced ? found->first.size() : 1);
  }
  return plain;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(spaces)));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

std::vector<std::string_view> words(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts = split(text, std::string(spaces).append(separators));
  std::erase(parts, std::string_view());
  return parts;
}

bool is_identifier(std::string_view text) {
  const auto is_letter = [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  return !text.empty() && is_letter(text[0]) &&
         std::ranges::all_of(text, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

std::optional<std::int64_t> parse_integer(std::string_view text) { return parse_number<std::int64_t>(text); }

std::optional<double> parse_real(std::string_view text) { return parse_number<double>(text); }

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "on" || word == "true" || word == "yes" || word == "1") return true;
  if (word == "off" || word == "false" || word == "no" || word == "0") return false;
  return std::nullopt;
}

}  // namespace kiln
