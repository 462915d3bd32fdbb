#include "compiler/jit/profiler_lines.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/jit/cache.h"
#include "runtime/files.h"
#include "runtime/notice.h"
#include "runtime/text.h"

namespace kiln::detail {
namespace {

/// PTX has no escapes in a file's name.
bool is_plain(std::string_view path) {
  return std::ranges::all_of(path,
                             [](unsigned char c) { return c >= ' ' && c < 127 && c != '"' && c != '\\'; });
}

/// The `#line` that a comment `// FILE:LINE` stands for.
std::string directive_for(std::string_view line, const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    const std::string start = fmt::format("// {}:", std::filesystem::path(file).filename().string());
    if (!line.starts_with(start) || !is_plain(file)) continue;
    if (const auto number = parse_integer(line.substr(start.size())); number > 0)
      return fmt::format("#line {} \"{}\"\n", *number, file);
  }
  return "";
}

std::string with_users_lines(std::string_view source, const std::vector<std::string>& files) {
  std::string text;
  std::string directive;
  for (const std::string_view line : split(source, "\n")) {
    if (std::string next = directive_for(trimmed(line), files); !next.empty()) directive = std::move(next);
    if (!text.ends_with("\\\n")) text += directive;
    text.append(line).append("\n");
  }
  return text;
}

}  // namespace

std::optional<nvrtc::Input> input_for_profiler(nvrtc::Input input, const std::vector<std::string>& files) {
  std::string choice = lower_case(trimmed(environment("KILN_LINES")));
  if (choice.empty()) choice = environment("NV_COMPUTE_PROFILER_PERFWORKS_DIR").empty() ? "off" : "kernel";
  if (choice == "off") return std::nullopt;
  if (choice != "kernel" && choice != "cuda")
    throw UserError(fmt::format("KILN_LINES is {}; it takes kernel, cuda or off", in_quotes(choice)));
  if (const std::string path = cache::publish(input.source, ".cu"); !path.empty() && is_plain(path))
    input.file = path;
  if (choice == "kernel") input.source = with_users_lines(input.source, files);
  return input;
}

}  // namespace kiln::detail
