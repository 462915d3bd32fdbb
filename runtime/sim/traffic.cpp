#include "runtime/sim/traffic.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "runtime/sim/report.h"

namespace kiln {
namespace sim {
namespace {

constexpr u64 banks = 32;
constexpr u64 bank_bytes = 4;
constexpr u64 sector_bytes = 32;

/// The instruction's name if its lanes each give an address, or nothing. TMA and the MMAs work on whole
/// tiles.
std::string_view family_of(std::string_view opcode) {
  if (opcode.starts_with("cp.async.ca") || opcode.starts_with("cp.async.cg")) return "cp.async";
  const std::string_view name = opcode.substr(0, opcode.find('.'));
  constexpr std::array<std::string_view, 7> names{"ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix"};
  return std::ranges::count(names, name) > 0 ? name : std::string_view();
}

}  // namespace

TrafficMeter::TrafficMeter(const Program& program) : program_(program) {
  for (const Origin& origin : program.origins) metered_.push_back(!family_of(origin.opcode).empty());
}

void TrafficMeter::note(u32 pc, int lane, const Place& place, u64 bytes) {
  // A place in global memory is its own address, unlike a parameter or a thread's local memory.
  const bool global = std::bit_cast<u64>(place.data) == place.address;
  if (metered_[pc] && (global || place.cta != nullptr))
    (global ? global_ : shared_).push_back({lane, place.address, bytes});
}

// One pass serves 128 bytes' worth of lanes, and one word of each bank to any number of them.
void TrafficMeter::count_passes(const std::vector<Touch>& touches, Tally& tally) {
  const auto together = static_cast<int>(banks * bank_bytes / std::max(touches[0].bytes, bank_bytes));
  for (int first = 0; first < warp_size; first += together) {
    std::vector<u64> words;
    for (const Touch& touch : touches) {
      if (touch.lane < first || touch.lane >= first + together) continue;
      for (u64 at = 0; at < touch.bytes; at += bank_bytes) words.push_back((touch.address + at) / bank_bytes);
    }
    std::ranges::sort(words);
    words.erase(std::unique(words.begin(), words.end()), words.end());
    std::array<u64, banks> depths{};
    for (const u64 word : words) ++depths[word % banks];
    tally.cost += std::ranges::max(depths);
    tally.least += words.empty() ? 0 : 1;
  }
}

void TrafficMeter::count_sectors(std::vector<Touch>& touches, Tally& tally) {
  std::ranges::sort(touches, {}, &Touch::address);
  u64 bytes = 0;
  u64 end = 0;
  for (const Touch& touch : touches) {
    const u64 from = std::max(touch.address, end);
    const u64 to = touch.address + touch.bytes;
    if (to <= from) continue;
    const u64 first_new = std::max(from / sector_bytes, (end + sector_bytes - 1) / sector_bytes);
    tally.cost += ((to + sector_bytes - 1) / sector_bytes) - first_new;
    bytes += to - from;
    end = to;
  }
  tally.least += (bytes + sector_bytes - 1) / sector_bytes;
}

void TrafficMeter::settle(u32 pc) {
  for (const bool shared : {false, true}) {
    std::vector<Touch>& touches = shared ? shared_ : global_;
    if (touches.empty()) continue;
    Tally& tally = tallies_[{pc, shared}];
    ++tally.requests;
    shared ? count_passes(touches, tally) : count_sectors(touches, tally);
    touches.clear();
  }
}

std::vector<Traffic> TrafficMeter::summary() const {
  std::vector<Traffic> all;
  for (const auto& [site, tally] : tallies_) {
    const Traffic fresh{.line = describe_line(program_, site.first),
                        .instruction = std::string(family_of(program_.origins[site.first].opcode)),
                        .shared = site.second};
    auto entry = std::ranges::find_if(all, [&](const Traffic& other) {
      return other.line == fresh.line && other.instruction == fresh.instruction &&
             other.shared == fresh.shared;
    });
    if (entry == all.end()) entry = all.insert(entry, fresh);
    entry->requests += tally.requests;
    entry->cost += tally.cost;
    entry->least += tally.least;
  }
  std::ranges::sort(all, {}, [](const Traffic& one) {
    return std::tuple(-static_cast<i64>(one.cost - one.least), one.line, one.instruction, one.shared);
  });
  return all;
}

}  // namespace sim

std::string Traffic::str() const {
  const std::string_view fault = shared ? "bank conflicts" : "uncoalesced";
  const std::string verdict =
      cost == least
          ? ""
          : fmt::format("{}, {:.2f}x: ", fault, static_cast<double>(cost) / static_cast<double>(least));
  return fmt::format("{}: {}{} in {} memory takes {} {} in {} requests{}", line, verdict, instruction,
                     shared ? "shared" : "global", cost, shared ? "passes" : "sectors", requests,
                     cost == least ? "" : fmt::format(", where {} could do", least));
}

}  // namespace kiln
