#include "runtime/sim/cpp_names.h"

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace kiln::sim {
namespace {

constexpr std::size_t max_listed = 60;

/// The name with its parameter list.
std::string signature(std::string_view symbol) {
  std::string text(symbol);
  if (!symbol.starts_with("_Z")) return text;
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr), std::free);
  if (plain) text = plain.get();
  return text.substr(text.starts_with("void ") ? 5 : 0);
}

/// `text` without the brackets that it ends in, if it does.
std::string without_last(const std::string& text, char open, char close) {
  if (!text.ends_with(close)) return text;
  int depth = 0;
  for (std::size_t i = text.size(); i-- > 0;) {
    if (text[i] == close) ++depth;
    if (text[i] == open && --depth == 0) return text.substr(0, i);
  }
  return text;
}

/// Without spaces, and with `256` for `256u`.
std::string normalized(std::string_view text) {
  std::string result;
  bool in_number = false;
  for (const char c : text) {
    const bool starts_word =
        result.empty() || std::string_view("<,-)").find(result.back()) != std::string_view::npos;
    if (c == ' ' || (in_number && (c == 'u' || c == 'l'))) continue;
    in_number = c >= '0' && c <= '9' && (in_number || starts_word);
    result += c;
  }
  return result;
}

/// Higher is better, and 0 is no match.
int fit(std::string_view name, std::string_view symbol) {
  if (name == symbol) return 9;
  const std::string wanted = normalized(name);
  const std::string whole = normalized(signature(symbol));
  const std::string instance = without_last(whole, '(', ')');
  const std::string base = without_last(instance, '<', '>');
  std::string first_arguments;
  if (const std::size_t open = wanted.find('<'); open != std::string::npos) {
    const std::size_t end = base.size() + wanted.size() - open - 1;
    if (end < instance.size() && instance[end] == ',') first_arguments = instance.substr(0, end) + '>';
  }
  int score = 8;
  for (const std::string& form : {whole, instance, first_arguments, base}) {
    if (form == wanted) return score;
    if (form.ends_with("::" + wanted)) return score - 4;
    --score;
  }
  return 0;
}

}  // namespace

std::string cpp_name(std::string_view symbol) { return without_last(signature(symbol), '(', ')'); }

std::vector<std::string_view> symbols_named(std::string_view name,
                                            std::span<const std::string_view> symbols) {
  std::vector<std::string_view> found;
  int best = 1;
  for (const std::string_view symbol : symbols) {
    const int score = fit(name, symbol);
    if (score > best) found.clear();
    best = std::max(best, score);
    if (score == best) found.push_back(symbol);
  }
  return found;
}

std::string list_names(std::span<const std::string_view> symbols) {
  const auto listed = symbols.first(std::min(symbols.size(), max_listed));
  std::vector<std::string> names(listed.size());
  std::ranges::transform(listed, names.begin(), cpp_name);
  std::string text;
  for (std::size_t i = 0; i < listed.size(); ++i) {
    text += i == 0 ? "" : ", ";
    text += std::ranges::count(names, names[i]) == 1 ? names[i] : signature(listed[i]);
  }
  return listed.size() < symbols.size() ? fmt::format("{} and {} more", text, symbols.size() - listed.size())
                                        : text;
}

}  // namespace kiln::sim
