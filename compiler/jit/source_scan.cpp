#include "compiler/jit/source_scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>

#include "runtime/text.h"

namespace kiln::detail {
namespace {

using Tokens = std::span<const std::string_view>;

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, token) > 0;
}

/// The preprocessor escapes quotes and backslashes in a file's name, and may spell other bytes in octal.
std::string unescaped(std::string_view text) {
  std::string name;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\' && i + 3 < text.size() && text[i + 1] >= '0' && text[i + 1] <= '3') {
      name += static_cast<char>((text[i + 1] - '0') * 64 + (text[i + 2] - '0') * 8 + (text[i + 3] - '0'));
      i += 3;
    } else {
      name += text[i] == '\\' && i + 1 < text.size() ? text[++i] : text[i];
    }
  }
  return name;
}

/// Follows the line markers, `# LINE "FILE" FLAGS`, of which the first names the user's file.
std::string own_text(std::string_view preprocessed, std::vector<std::string>& inputs) {
  std::string text;
  bool own = false;
  for (const std::string_view line : split(preprocessed, "\n")) {
    const std::size_t open = line.find('"');
    const std::size_t close = line.rfind('"');
    if (line.starts_with("# ") && open < close) {
      const std::string file = unescaped(line.substr(open + 1, close - open - 1));
      const bool is_system = line.find('3', close) != std::string_view::npos;
      if (!is_system && !file.starts_with('<') && std::ranges::count(inputs, file) == 0)
        inputs.push_back(file);
      own = !inputs.empty() && file == inputs.front();
    } else if (own && !line.starts_with('#')) {
      text.append(line).append("\n");
    }
  }
  return text;
}

std::size_t token_length(std::string_view text) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto in_word = [&](char c) {
    return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z') || (c & 128) != 0 ||
           (c == '\'' && is_digit(text[0]));
  };
  std::size_t end = std::ranges::find_if_not(text, in_word) - text.begin();
  if (text.substr(end).starts_with('"') && is_one_of(text.substr(0, end), {"R", "LR", "uR", "UR", "u8R"})) {
    const std::string closing = fmt::format("){}\"", text.substr(end + 1, text.find('(', end) - end - 1));
    return std::min(text.find(closing, end), text.size()) + closing.size();
  }
  if (end > 0) return end;
  if (text[0] != '"' && text[0] != '\'') return 1;
  for (end = 1; end < text.size() && text[end] != text[0];) end += text[end] == '\\' ? 2 : 1;
  return end + 1;
}

/// Leaves out what does not change which kernels there are: qualifiers, colons and ampersands.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!(text = trimmed(text)).empty()) {
    const std::string_view token = text.substr(0, token_length(text));
    text.remove_prefix(token.size());
    const bool is_qualifier =
        token == "kiln" && text.starts_with("::") && (tokens.empty() || tokens.back() != "namespace");
    if (!is_qualifier && !is_one_of(token, {"const", "static", "inline", "extern", "noexcept", ":", "&"}))
      tokens.push_back(token);
  }
  return tokens;
}

/// The names of the parameters in `void NAME(...)`, if they are a kernel's.
std::optional<std::vector<std::string>> parameters_of(Tokens head) {
  if (head.size() < 5 || head[0] != "void" || head[2] != "(" || head.back() != ")") return std::nullopt;
  std::vector<std::string> names;
  bool writes = false;
  for (std::size_t i = 3; i < head.size(); ++i) {
    if (!is_one_of(head[i], {"In", "Out", "InOut", "Scalar"})) return std::nullopt;
    writes = writes || head[i].ends_with("Out");
    const bool named = !is_one_of(head[++i], {",", ")"});
    names.push_back(named ? std::string(head[i++]) : fmt::format("arg{}", names.size()));
    if (i >= head.size() || !is_one_of(head[i], {",", ")"})) return std::nullopt;
  }
  return writes ? std::optional(names) : std::nullopt;
}

/// The literals of the first `jit(NAME, "...")` anywhere in the file.
std::string declaration_of(std::string_view name, Tokens all) {
  const std::array<std::string_view, 4> call{"jit", "(", name, ","};
  const auto begin = std::ranges::search(all, call).end();
  const auto end = std::find_if_not(begin, all.end(), [](auto token) { return token.ends_with('"'); });
  return end != all.end() && *end == ")" ? fmt::format("{}", fmt::join(begin, end, " ")) : "";
}

bool defines_kernel(Tokens head, std::string_view next) {
  if (head.size() < 2 || !is_identifier(head[1])) return false;
  if (head[0] == "Kernel") return head.size() == 2 ? next == "{" : head[2] == "=";
  return head[0] == "auto" && head.size() > 3 && head[2] == "=" && is_one_of(head[3], {"jit", "stock"});
}

/// The variables of a declaration such as `a = ..., b{...};`, with which `rest` starts.
std::vector<std::string> declared_names(Tokens rest) {
  std::vector<std::string> names{std::string(rest[0])};
  int depth = 0;
  for (std::size_t i = 1; i + 3 < rest.size() && (depth > 0 || rest[i] != ";"); ++i) {
    depth += static_cast<int>(is_one_of(rest[i], {"(", "[", "{"})) -
             static_cast<int>(is_one_of(rest[i], {")", "]", "}"}));
    // A comma may also part the arguments of a template.
    const bool initialized =
        rest[i + 2] == "=" ? rest[i + 3] != "=" : rest[i + 2] == "{" && rest[i + 3] != "}";
    if (depth == 0 && rest[i] == "," && is_identifier(rest[i + 1]) && initialized)
      names.emplace_back(rest[i + 1]);
  }
  return names;
}

}  // namespace

ScannedSource scan_source(std::string_view preprocessed) {
  ScannedSource source;
  const std::string text = own_text(preprocessed, source.inputs);
  const std::vector<std::string_view> all = tokens_of(text);
  std::vector<std::string> scopes{"::"};
  for (std::size_t begin = 0, at = 0; at < all.size(); ++at) {
    if (!is_one_of(all[at], {";", "{", "}"})) continue;
    const Tokens head = Tokens(all).subspan(begin, at - begin);
    if (all[at] == "}") {
      if (scopes.size() > 1) scopes.pop_back();
    } else if (all[at] == "{" && !head.empty() && head[0] == "namespace") {
      scopes.push_back(scopes.back());
      for (const std::string_view name : head.subspan(1)) scopes.back().append(name).append("::");
    } else {
      const std::string name(head.size() > 1 ? head[1] : "");
      if (defines_kernel(head, all[at])) {
        for (const std::string& variable : declared_names(Tokens(all).subspan(begin + 1)))
          source.variables.push_back({variable, scopes.back() + variable});
      } else if (const auto names = parameters_of(head); names && all[at] == "{") {
        std::string declaration = declaration_of(name, all);
        if (declaration.empty()) declaration = fmt::format("\"{}({})\"", name, fmt::join(*names, ", "));
        source.functions.push_back(
            {name, fmt::format("::kiln::jit({}{}, {})", scopes.back(), name, declaration)});
      }
      for (int depth = all[at] == "{"; depth > 0 && ++at < all.size();)
        depth += static_cast<int>(all[at] == "{") - static_cast<int>(all[at] == "}");
    }
    begin = at + 1;
  }
  // No expression names one of several overloads.
  const std::vector<ScannedSource::Entry> functions = source.functions;
  std::erase_if(source.functions, [&](const auto& function) {
    return std::ranges::count(functions, function.name, &ScannedSource::Entry::name) > 1;
  });
  return source;
}

}  // namespace kiln::detail
