// The kernels that come with Kiln.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/kernel.h"

namespace kiln {

/// The options that choose one kernel of a family.
struct Settings {
  std::map<std::string, std::string> values;  ///< Each option, with its default where none was given.
  std::map<std::string, int> ranks;           ///< Of the inputs that the command line has files for.
  Sizes sizes;                                ///< Those that the command line names.

  [[nodiscard]] const std::string& operator[](const std::string& option) const { return values.at(option); }
  [[nodiscard]] DType type(const std::string& option) const { return parse_dtype(values.at(option)); }
  [[nodiscard]] int rank(const std::string& input) const {
    return ranks.contains(input) ? ranks.at(input) : 0;
  }
};

/// Kernels that differ in their options.
struct Family {
  struct Option {
    std::string name;
    std::vector<std::string> choices;  ///< The first is the default. With only one, any value may be given.
  };

  std::string name;
  std::string summary;
  std::vector<Option> options;
  /// The sizes of random inputs unless others are given, in the order that "512x256x64" gives them.
  std::vector<std::pair<std::string, std::int64_t>> sizes;
  std::function<Kernel(const Settings&)> make;

  /// Moves this family's options out of `given`. Throws `UserError` with the legal values.
  [[nodiscard]] Settings take_options(std::map<std::string, std::string>& given) const;

  /// The option `dtype`, which every stock kernel has.
  static Option dtype_option() { return {"dtype", {"bf16", "fp16", "fp32", "tf32"}}; }
};

/// Adds `family` to the stock kernels. Call it before `main` starts, to initialize a variable with its
/// result.
bool register_stock(Family family);

/// By name.
const std::map<std::string, Family>& stock_families();

/// Throws `UserError` with the names.
const Family& stock_family(std::string_view name);

/// Such as `stock("gemm", "dtype=fp16 bias=on act=silu")`.
Kernel stock(std::string_view name, std::string_view options = {});

}  // namespace kiln
