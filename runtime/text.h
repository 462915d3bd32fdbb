// Reads what people type. Nothing here depends on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

std::string lower_case(std::string_view text);

/// Undoes what editors and documents put into pasted text: a byte-order mark, unbreakable spaces, the sign ×.
std::string plain_text(std::string_view text);

std::string_view trimmed(std::string_view text);

/// Cuts at each of `separators`, and keeps empty parts.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Cuts at white space and at each of `separators`, and drops empty parts.
std::vector<std::string_view> words(std::string_view text, std::string_view separators = {});

/// Letters, digits and underscores, not starting with a digit.
bool is_identifier(std::string_view text);

std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

/// on, true, yes, 1 and their opposites, in any case.
std::optional<bool> parse_switch(std::string_view text);

}  // namespace kiln
