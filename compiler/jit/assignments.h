#pragma once

#include <map>
#include <string>
#include <string_view>

namespace kiln::detail {

/// Reads "dtype=bf16, m = 512", with the names in lower case. Items that have no name, such as "512x512", go
/// under the empty name. Throws `UserError` if a name has two values.
std::map<std::string, std::string> parse_assignments(std::string_view text);

}  // namespace kiln::detail
