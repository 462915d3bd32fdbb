#include "tools/kiln/graph_settings.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln::cli {

graph::Options graph_settings(const KernelOptions& options, const std::vector<graph::Port>& inputs) {
  graph::Options settings;
  for (const std::string& setting : options.settings) {
    const std::size_t equals = setting.rfind('=');
    const std::string name = setting.substr(0, equals);
    const std::string value = equals == std::string::npos ? "" : setting.substr(equals + 1);
    const auto has_size = [&](const graph::Port& port) {
      return !name.empty() && std::ranges::count(port.sizes, name) > 0;
    };
    if (lower_case(name) == "dtype") {
      settings.dtype = parse_dtype(value);
    } else if (std::ranges::any_of(inputs, has_size) && !value.empty() && value[0] != '-') {
      const auto [least, most, usual] = settings.ranges[name] = graph::Range::parse(value);
      if (usual.value_or(least) < least || usual.value_or(least) > most)
        throw UserError(fmt::format("the range of {} must rise, and hold its usual value", in_quotes(name)));
    } else {
      throw UserError(fmt::format("{} is neither dtype=TYPE nor SIZE=N for a size of the inputs, {}",
                                  in_quotes(setting), list_of(inputs)));
    }
  }
  if (!options.records.empty()) settings.records = options.records == "none" ? "" : options.records;
  return settings;
}

std::string list_of(const std::vector<graph::Port>& ports) {
  std::string text;
  for (const graph::Port& port : ports) text += (text.empty() ? "" : "; ") + port.str();
  return text;
}

}  // namespace kiln::cli
