#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln {

/// How a kernel runs. Kiln chooses whatever is left out.
struct Schedule {
  enum class Mma : std::uint8_t { sync, wgmma, tcgen05 };
  enum class Work : std::uint8_t { grid, persistent, clc, splitk, streamk };
  enum class Store : std::uint8_t { tma, direct, staged };
  enum class Pages : std::uint8_t { tma, threads };
  enum class Launches : std::uint8_t { one, several };

  std::vector<int> tile;                                ///< `tile=128x256x64`: axes in order of appearance.
  std::vector<std::pair<std::string, int>> named_tile;  ///< `tile.m=128`, with the name in lower case.
  std::optional<int> stages;
  std::optional<Mma> mma;
  std::optional<bool> specialize;
  std::vector<int> cluster;  ///< `cluster=2x1`
  std::optional<bool> pair;
  std::optional<Work> work;
  int splits = 0;  ///< The N of `work=splitk:N`.
  std::optional<Store> store;
  std::optional<int> group;
  std::optional<int> sms;
  std::optional<int> warps;       ///< Warps that compute on one tile.
  std::optional<bool> swap;       ///< The MMA computes the transposed product.
  std::optional<bool> repack;     ///< Unaligned inputs are first copied to aligned ones.
  std::optional<bool> dependent;  ///< Programmatic dependent launch.
  std::optional<int> spread;      ///< CTAs of a cluster that share one tile's loops.
  std::optional<bool> overlap;    ///< A loop's last MMA runs during the next iteration's math.
  std::optional<bool> turns;      ///< The warpgroups take turns, so that one's math meets another's MMAs.
  std::optional<int> prefetch;    ///< Trips of a CTA's first loop whose loads it asks of L2 as it starts.
  std::optional<int> keep;        ///< Trips of a loop whose loads stay in shared memory for a later loop.
  std::optional<bool> stream;     ///< TMA loads are marked evict-first in L2.
  std::optional<bool> hoist;      ///< Off: loops compute a thread's coordinates anew, which frees registers.
  std::optional<Pages> pages;     ///< What copies a paged operand.
  std::optional<bool> ring;       ///< Loads that feed math come through their loop's ring too.

  // A suffix addresses one operation: a loop by its axis in lower case, and an MMA by its number, from 1.
  std::map<std::string, int> own_stages;  ///< `stages.k=3`
  std::map<int, Mma> own_mma;             ///< `mma.2=sync`
  std::map<int, bool> own_swap;           ///< `swap.2=on`

  /// `expect.n=4096`: the usual value of an extent that only the device knows. It steers the other keys.
  std::map<std::string, int> expected;

  std::optional<bool> invariant;     ///< A row's bits depend neither on the other rows nor on their number.
  std::optional<Launches> launches;  ///< Whether the kernel's phases share a launch.
  /// `phase2.tile=64`: keys for one phase, which override those above. The first entry is for phase 1, and
  /// the last is never empty.
  std::vector<Schedule> phases;

  std::optional<bool> preload;  ///< What an epilogue reads comes by TMA, while the last MMAs run.
  std::optional<bool> flat;     ///< Short rows that lie end to end move as one run, through shared memory.

  /// Whether `work` cuts tiles along their reduction.
  [[nodiscard]] static constexpr bool splits_loop(std::optional<Work> work) {
    return work == Work::splitk || work == Work::streamk;
  }

  /// Reads `key=value` items. Throws `UserError` with the legal values.
  static Schedule parse(std::string_view text);

  /// Like `parse`, but a value may list alternatives, as in `stages=3|4`. Returns every combination.
  static std::vector<Schedule> parse_space(std::string_view text);

  /// This schedule, with each key that `other` sets replaced.
  [[nodiscard]] Schedule with(const Schedule& other) const;

  /// The text that `parse` reads back, with the keys in a fixed order.
  [[nodiscard]] std::string str() const;

  bool operator==(const Schedule&) const = default;
};

}  // namespace kiln
