// Reads the options of stock kernels that take a number.
#pragma once

#include <fmt/core.h>

#include "kiln/error.h"
#include "kiln/stock.h"
#include "runtime/text.h"

namespace kiln {

inline std::int64_t whole_option(std::string_view kernel, const Settings& settings, const std::string& option,
                                 std::int64_t most) {
  const std::int64_t number = parse_integer(settings[option]).value_or(-1);
  if (number < 0 || number > most)
    throw UserError(fmt::format("{}: {} takes a whole number from 0 to {}", kernel, option, most));
  return number;
}

inline double real_option(std::string_view kernel, const Settings& settings, const std::string& option,
                          double least, double most) {
  const std::optional<double> number = parse_real(settings[option]);
  if (number && *number >= least && *number <= most) return *number;
  throw UserError(fmt::format("{}: {} takes a number from {} to {}", kernel, option, least, most));
}

}  // namespace kiln
