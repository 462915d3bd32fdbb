#include "kiln/stock.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "compiler/jit/assignments.h"
#include "compiler/jit/registry.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln {
namespace {

std::map<std::string, Family>& registry() {
  static std::map<std::string, Family> families;
  return families;
}

thread_local std::vector<Family>* diverted = nullptr;

/// The choice that `given` spells, such as "bf16" for "BFloat16" and "on" for "true".
std::string choice_for(const Family& family, const Family::Option& option, const std::string& given) {
  if (option.choices.size() == 1) return given;
  std::vector<std::string> spellings{lower_case(given)};
  if (const std::optional<bool> on = parse_switch(given)) spellings.emplace_back(*on ? "on" : "off");
  if (const std::optional<DType> type = find_dtype(given)) spellings.emplace_back(name_of(*type));
  const auto found = std::ranges::find_first_of(option.choices, spellings);
  if (found == option.choices.end()) {
    throw UserError(fmt::format("{}: {} cannot be {}; it takes {}", family.name, option.name,
                                in_quotes(given), fmt::join(option.choices, ", ")));
  }
  return *found;
}

}  // namespace

std::map<std::string, std::string> detail::parse_assignments(std::string_view text) {
  const std::string plain = plain_text(text);
  std::vector<std::string> items;
  for (const std::string_view word : words(plain, ",;")) {
    if (items.empty() || !(items.back().ends_with('=') || word.starts_with('='))) items.emplace_back();
    items.back() += word;
  }
  std::map<std::string, std::string> assignments;
  for (const std::string& item : items) {
    const std::size_t equals = item.find('=');
    const std::string name = equals == std::string::npos ? "" : lower_case(item.substr(0, equals));
    const std::string value = item.substr(equals + 1);
    if (const auto [entry, added] = assignments.try_emplace(name, value); !added && entry->second != value) {
      throw UserError(name.empty() ? fmt::format("{} is not of the form NAME=VALUE", in_quotes(item))
                                   : fmt::format("{} is given twice, as {} and {}", name,
                                                 in_quotes(entry->second), in_quotes(value)));
    }
  }
  return assignments;
}

Settings Family::take_options(std::map<std::string, std::string>& given) const {
  Settings settings;
  for (const Option& option : options) {
    const auto node = given.extract(lower_case(option.name));
    settings.values[option.name] = node ? choice_for(*this, option, node.mapped()) : option.choices.front();
  }
  return settings;
}

bool register_stock(Family family) {
  // Settings that a program wrote by hand lack the options that came later.
  family.make = [make = std::move(family.make), options = family.options](Settings settings) {
    for (const Family::Option& option : options)
      settings.values.try_emplace(option.name, option.choices.at(0));
    return make(settings);
  };
  if (diverted) {
    diverted->push_back(std::move(family));
    return true;
  }
  const std::string name = family.name;
  return registry().try_emplace(name, std::move(family)).second;
}

std::vector<Family> detail::families_registered_by(const std::function<void()>& action) {
  std::vector<Family> families;
  struct Restore {
    std::vector<Family>* outer;
    ~Restore() { diverted = outer; }
  } const restore{std::exchange(diverted, &families)};
  action();
  return families;
}

const std::map<std::string, Family>& stock_families() { return registry(); }

const Family& stock_family(std::string_view name) {
  if (const auto found = registry().find(lower_case(trimmed(name))); found != registry().end())
    return found->second;
  std::vector<std::string> names;
  for (const auto& [known, family] : registry()) names.push_back(known);
  throw UserError(
      fmt::format("{} is not a stock kernel; they are {}", in_quotes(name), fmt::join(names, ", ")));
}

Kernel stock(std::string_view name, std::string_view options) {
  return detail::member_of(stock_family(name), options);
}

Kernel detail::member_of(const Family& family, std::string_view options) {
  std::map<std::string, std::string> given = detail::parse_assignments(options);
  const Settings settings = family.take_options(given);
  if (!given.empty()) {
    std::vector<std::string> names;
    for (const auto& [known, value] : settings.values) names.push_back(known);
    const auto& [unknown, value] = *given.begin();
    if (names.empty()) throw UserError(fmt::format("{} takes no options", family.name));
    throw UserError(fmt::format("{} has no option {}; its options are {}", family.name,
                                in_quotes(unknown.empty() ? value : unknown), fmt::join(names, ", ")));
  }
  return family.make(settings);
}

}  // namespace kiln
