// Schedules as text. A new key needs a field in `Schedule` and a line in `for_each_key`.
#include "kiln/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "kiln/error.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln {
namespace {

// Each kind of value reads and prints its field, and says what is legal. The compiler knows the tighter
// limits.

struct Count {
  int most;
  int least = 1;

  [[nodiscard]] std::string legal() const { return fmt::format("a whole number from {} to {}", least, most); }
  bool read(std::string_view text, std::optional<int>& field) const {
    const std::optional<std::int64_t> value = parse_integer(text);
    if (!value || *value < least || *value > most) return false;
    field = static_cast<int>(*value);
    return true;
  }
  static std::string print(const std::optional<int>& field) { return field ? std::to_string(*field) : ""; }
};

struct Extents {
  int most;
  const char* example;

  [[nodiscard]] std::string legal() const {
    return fmt::format("sizes from 1 to {}, joined as in {}", most, example);
  }
  bool read(std::string_view text, std::vector<int>& field) const {
    for (const std::string_view part : split(text, "x*")) {
      std::optional<int> size;
      if (!Count{most}.read(part, size)) return false;
      field.push_back(size.value_or(0));
    }
    return true;
  }
  static std::string print(const std::vector<int>& field) { return fmt::format("{}", fmt::join(field, "x")); }
};

struct Switch {
  static std::string legal() { return "on or off"; }
  static bool read(std::string_view text, std::optional<bool>& field) {
    return (field = parse_switch(text)).has_value();
  }
  static std::string print(const std::optional<bool>& field) { return field ? *field ? "on" : "off" : ""; }
};

/// The names of an enumeration's values, in order.
struct Names {
  std::span<const std::string_view> names;

  [[nodiscard]] std::string legal() const { return fmt::format("one of {}", fmt::join(names, ", ")); }
  template <class Enum>
  bool read(std::string_view text, std::optional<Enum>& field) const {
    const auto found = std::ranges::find(names, text);
    if (found != names.end()) field = static_cast<Enum>(found - names.begin());
    return found != names.end();
  }
  template <class Enum>
  [[nodiscard]] std::string print(const std::optional<Enum>& field) const {
    return field ? std::string(names[static_cast<int>(*field)]) : "";
  }
};

constexpr int largest_tile = 1 << 20;
constexpr int most_splits = 4096;
constexpr std::array<std::string_view, 3> mma_names{"sync", "wgmma", "tcgen05"};
constexpr std::array<std::string_view, 5> work_names{"grid", "persistent", "clc", "splitk:N", "streamk"};
constexpr std::array<std::string_view, 3> store_names{"tma", "direct", "staged"};
constexpr std::array<std::string_view, 2> pages_names{"tma", "threads"};
constexpr std::array<std::string_view, 2> launches_names{"one", "several"};
constexpr std::string_view phase_prefix = "phase";
constexpr int last_phase = 1024;

/// Calls `visit(key, field, kind of value)` in the order of printing.
template <class Visit>
void for_each_key(Visit visit) {
  visit("tile", &Schedule::tile, Extents{largest_tile, "128x256x64"});
  visit("stages", &Schedule::stages, Count{64});
  visit("mma", &Schedule::mma, Names{mma_names});
  visit("specialize", &Schedule::specialize, Switch{});
  visit("cluster", &Schedule::cluster, Extents{16, "2x1"});
  visit("pair", &Schedule::pair, Switch{});
  visit("work", &Schedule::work, Names{work_names});
  visit("store", &Schedule::store, Names{store_names});
  visit("group", &Schedule::group, Count{65536});
  visit("sms", &Schedule::sms, Count{65536});
  visit("warps", &Schedule::warps, Count{32});
  visit("swap", &Schedule::swap, Switch{});
  visit("repack", &Schedule::repack, Switch{});
  visit("dependent", &Schedule::dependent, Switch{});
  visit("spread", &Schedule::spread, Count{8});
  visit("overlap", &Schedule::overlap, Switch{});
  visit("turns", &Schedule::turns, Switch{});
  visit("prefetch", &Schedule::prefetch, Count{256, 0});
  visit("keep", &Schedule::keep, Count{256, 0});
  visit("stream", &Schedule::stream, Switch{});
  visit("hoist", &Schedule::hoist, Switch{});
  visit("pages", &Schedule::pages, Names{pages_names});
  visit("ring", &Schedule::ring, Switch{});
  visit("preload", &Schedule::preload, Switch{});
  visit("flat", &Schedule::flat, Switch{});
  visit("invariant", &Schedule::invariant, Switch{});
  visit("launches", &Schedule::launches, Names{launches_names});
}

/// Calls `visit(key, field, kind of value)` for each key that takes a suffix.
template <class Visit>
void for_each_own_key(Visit visit) {
  visit("stages", &Schedule::own_stages, Count{64});
  visit("mma", &Schedule::own_mma, Names{mma_names});
  visit("swap", &Schedule::own_swap, Switch{});
  visit("expect", &Schedule::expected, Count{INT32_MAX});
}

bool read_suffix(std::string_view text, std::string& axis) { return is_identifier(axis = text); }

bool read_suffix(std::string_view text, int& number) {
  std::optional<int> count;
  const bool legal = Count{INT32_MAX}.read(text, count);
  number = count.value_or(0);
  return legal;
}

[[noreturn]] void refuse_value(std::string_view key, std::string_view value, const std::string& legal) {
  throw UserError(fmt::format("schedule: {} cannot be {}; it takes {}", key, in_quotes(value), legal));
}

int read_count(std::string_view key, std::string_view value, Count kind) {
  std::optional<int> count;
  if (!kind.read(value, count)) refuse_value(key, value, kind.legal());
  return count.value_or(0);
}

/// The schedule that has just this item.
Schedule read_item(std::string_view key, std::string value) {
  Schedule item;
  if (const std::size_t dot = key.find('.'); key.starts_with(phase_prefix) && dot != key.npos) {
    const std::string_view number = key.substr(phase_prefix.size(), dot - phase_prefix.size());
    item.phases.resize(read_count("the N of phaseN.KEY", number, {last_phase}));
    const std::string_view own = key.substr(dot + 1);
    if (own == "launches" || own == "repack" || own == "invariant" || own.starts_with(phase_prefix))
      throw UserError(fmt::format("schedule: {} is for the whole kernel; leave out {}", in_quotes(own),
                                  key.substr(0, dot + 1)));
    item.phases.back() = read_item(own, std::move(value));
    return item;
  }
  if (key.starts_with("tile.") && is_identifier(key.substr(5))) {
    item.named_tile.emplace_back(key.substr(5), read_count(key, value, {largest_tile}));
    return item;
  }
  if (key == "work") {
    std::erase_if(value, [](char c) { return c == '_'; });
    if (const std::size_t at = value.find("-k"); at != std::string::npos) value.erase(at, 1);
    if (value.starts_with("splitk:")) {
      item.splits = read_count("the N of work=splitk:N", value.substr(7), {most_splits});
      item.work = Schedule::Work::splitk;
      return item;
    }
  }
  bool known = false;
  for_each_own_key([&](std::string_view name, auto field, auto kind) {
    using Own = std::remove_reference_t<decltype(item.*field)>;
    typename Own::key_type suffix{};
    std::optional<typename Own::mapped_type> own;
    if (!key.starts_with(std::string(name) + ".") || !read_suffix(key.substr(name.size() + 1), suffix))
      return;
    known = true;
    if (!kind.read(value, own) || !own) refuse_value(key, value, kind.legal());
    (item.*field)[suffix] = *own;
  });
  std::string keys = "tile.AXIS, stages.AXIS, mma.NUMBER, swap.NUMBER, expect.AXIS";
  for_each_key([&](std::string_view name, auto field, auto kind) {
    keys += fmt::format(", {}", name);
    if (name != key) return;
    known = true;
    if (!kind.read(value, item.*field)) refuse_value(key, value, kind.legal());
  });
  if (!known)
    throw UserError(
        fmt::format("schedule: {} is not a key; the keys are {}, phaseN.KEY", in_quotes(key), keys));
  return item;
}

/// Adds the item of `key` to `schedule`. Unlike `with`, it removes no other item of the same text.
void add_item(Schedule& schedule, std::string_view key, const Schedule& item) {
  if (!item.phases.empty()) {
    schedule.phases.resize(std::max(schedule.phases.size(), item.phases.size()));
    return add_item(schedule.phases[item.phases.size() - 1], key.substr(key.find('.') + 1),
                    item.phases.back());
  }
  Schedule next = schedule.with(item);
  if (key == "tile") next.named_tile = schedule.named_tile;
  for_each_own_key([&](std::string_view name, auto field, auto) {
    if (key == name) next.*field = schedule.*field;
  });
  next.phases = std::move(schedule.phases);
  schedule = std::move(next);
}

/// Removes the keys that `other` sets, and the suffixed ones that those stand for.
void remove_keys(Schedule& schedule, const Schedule& other) {
  for_each_key([&](std::string_view key, auto field, auto kind) {
    if (kind.print(other.*field).empty()) return;
    schedule.*field = {};
    for_each_own_key([&](std::string_view name, auto own_field, auto) {
      if (name == key) (schedule.*own_field).clear();
    });
  });
  if (other.work) schedule.splits = 0;
  if (!other.tile.empty()) schedule.named_tile.clear();
}

/// In lower case, with no space inside an item and one between items.
std::string normalize(std::string_view text) {
  const std::string plain = lower_case(plain_text(text));
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  std::string joined;
  for (const std::string_view word : words(plain, ",;")) {
    const char before = joined.empty() ? '=' : joined.back();
    const bool after_times = before == 'x' && joined.size() > 1 && is_digit(joined[joined.size() - 2]);
    const bool is_times = word[0] == 'x' && (word.size() == 1 || is_digit(word[1]));
    constexpr std::string_view glue = "=:|*";
    const bool continues =
        after_times || is_times || glue.find(before) != glue.npos || glue.find(word[0]) != glue.npos;
    joined.append(continues ? "" : " ").append(word);
  }
  return joined;
}

}  // namespace

std::vector<Schedule> Schedule::parse_space(std::string_view text) {
  constexpr std::size_t largest_space = 10000;
  std::vector<Schedule> space(1);
  const std::string normal = normalize(text);
  std::vector<std::pair<std::string_view, std::string_view>> seen;
  for (const std::string_view item : words(normal)) {
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos)
      throw UserError(
          fmt::format("schedule: {} is not of the form key=value, as in stages=4", in_quotes(item)));
    const std::string_view key = item.substr(0, equals);
    const std::string_view values = item.substr(equals + 1);
    for (const auto& [earlier_key, earlier_values] : seen) {
      if (earlier_key == key && earlier_values != values)
        throw UserError(fmt::format("schedule: {} is given twice, as {} and {}", key,
                                    in_quotes(earlier_values), in_quotes(values)));
    }
    seen.emplace_back(key, values);
    std::vector<Schedule> wider;
    for (const Schedule& start : space) {
      for (const std::string_view value : split(values, "|")) {
        add_item(wider.emplace_back(start), key, read_item(key, std::string(value)));
        if (wider.size() > largest_space)
          throw UserError(
              fmt::format("schedule: the alternatives make more than {} schedules", largest_space));
      }
    }
    space = std::move(wider);
  }
  return space;
}

Schedule Schedule::parse(std::string_view text) {
  std::vector<Schedule> space = parse_space(text);
  if (space.size() > 1)
    throw UserError("schedule: alternatives with '|' are for tuning; give each key one value here");
  return std::move(space.front());
}

Schedule Schedule::with(const Schedule& other) const {
  Schedule result = *this;
  for_each_key([&](std::string_view, auto field, auto kind) {
    if (!kind.print(other.*field).empty()) result.*field = other.*field;
  });
  if (other.work) result.splits = other.splits;
  if (other.stages) result.own_stages.clear();
  if (other.mma) result.own_mma.clear();
  if (other.swap) result.own_swap.clear();
  for_each_own_key([&](std::string_view, auto field, auto) {
    for (const auto& [suffix, value] : other.*field) (result.*field)[suffix] = value;
  });
  if (!other.tile.empty()) result.named_tile.clear();
  for (const auto& axis : other.named_tile) {
    std::erase_if(result.named_tile, [&](const auto& old) { return old.first == axis.first; });
    result.named_tile.push_back(axis);
  }
  std::ranges::sort(result.named_tile);
  for (Schedule& phase : result.phases) remove_keys(phase, other);
  result.phases.resize(std::max(phases.size(), other.phases.size()));
  for (std::size_t i = 0; i < other.phases.size(); ++i)
    result.phases[i] = result.phases[i].with(other.phases[i]);
  while (!result.phases.empty() && result.phases.back() == Schedule()) result.phases.pop_back();
  return result;
}

std::string Schedule::str() const {
  std::vector<std::string> items;
  for_each_key([&](std::string_view key, auto field, auto kind) {
    std::string value = kind.print(this->*field);
    if (value == "splitk:N") value = fmt::format("splitk:{}", splits);
    if (!value.empty()) items.push_back(fmt::format("{}={}", key, value));
    for_each_own_key([&](std::string_view name, auto own_field, auto own_kind) {
      if (name != key) return;
      for (const auto& [suffix, own] : this->*own_field)
        items.push_back(fmt::format("{}.{}={}", key, suffix, own_kind.print(std::optional(own))));
    });
    if (key != "tile") return;
    for (const auto& [axis, size] : named_tile) items.push_back(fmt::format("tile.{}={}", axis, size));
  });
  for (const auto& [axis, extent] : expected) items.push_back(fmt::format("expect.{}={}", axis, extent));
  for (std::size_t i = 0; i < phases.size(); ++i) {
    const std::string own = phases[i].str();
    for (const std::string_view item : words(own))
      items.push_back(fmt::format("{}{}.{}", phase_prefix, i + 1, item));
  }
  return fmt::format("{}", fmt::join(items, " "));
}

}  // namespace kiln
