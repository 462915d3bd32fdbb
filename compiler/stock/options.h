// The numbers that stock kernels are given: as options, as scalars, and as example data.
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

inline double number_of(const Argument& scalar) {
  return scalar.kind == Argument::Kind::real ? scalar.real : static_cast<double>(scalar.integer);
}

/// Spread evenly over [0, 1), for inputs whose examples cannot be standard normal.
inline double example_fraction(const Coordinates& at, std::uint64_t salt = 0) {
  for (const std::int64_t coordinate : at) {
    salt = (salt + coordinate + 1) * 0x9e3779b97f4a7c15;
    salt ^= salt >> 29U;
  }
  return static_cast<double>(salt >> 11U) * 0x1p-53;
}

}  // namespace kiln
