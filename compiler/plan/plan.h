// How a kernel runs. The planner makes every one of these decisions, `attach-plan` writes them onto the IR,
// and the passes carry them out.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "compiler/layout/fragments.h"
#include "compiler/plan/facts.h"
#include "compiler/target/table.h"
#include "kiln/schedule.h"

namespace kiln::compiler {

struct MmaPlan {
  MmaKind kind = MmaKind::sync;
  bool swap = false;
  std::optional<WarpGrid> grid;  ///< Nothing if the warps cannot share its tile.
  /// Where each computed operand lies in the pool that they share; -1 for one in registers, or for a load.
  int left_offset = -1;
  int right_offset = -1;
  bool left_turned = false;  ///< It lies there with its other axis than k contiguous.
  bool right_turned = false;
  bool shifted = false;      ///< The left operand is loaded through shifted rows into registers.
  bool can_be_late = false;  ///< With `overlap`, it runs during its loop's next trip.
};

struct TransferPlan {
  enum class Path : std::uint8_t { direct, tma, threads, shifted, flat };
  Path path = Path::direct;
  bool fetched = false;  ///< The math takes this load from a ring.
};

struct Plan {
  // The phase.
  std::vector<int> sizes;  ///< For every axis.
  std::array<int, 2> cluster{1, 1};
  bool pair = false;
  int spread = 1;
  Schedule::Work work = Schedule::Work::grid;
  int splits = 0;
  int group = 1;
  int sms = 0;
  bool dependent = false;

  // The teams of warps.
  int teams = 1;
  int warps = 4;  ///< Of each.
  bool specialize = false;
  bool hoist = true;

  // The MMAs. `mma` and `swap` hold for each that is given no choice of its own.
  Schedule::Mma mma = Schedule::Mma::sync;
  bool swap = false;
  std::vector<MmaPlan> mmas;
  int pool_bytes = 0;

  // The loops.
  int stages = 1;
  std::vector<int> own_stages;  ///< If not empty, for every axis; 0 where `stages` holds.
  bool overlap = false;
  bool turns = false;

  // The loads and stores. `transfers` follows from the rest, and only `plan_of` fills it.
  std::vector<TransferPlan> transfers;
  Schedule::Store store = Schedule::Store::direct;
  Schedule::Pages pages = Schedule::Pages::threads;
  bool ring = false;
  bool preload = false;
  bool flat = false;
  int keep = 0;
  int prefetch = 0;
  bool stream = false;
  bool invariant = false;

  /// A cluster's tiles, and its CTAs.
  [[nodiscard]] int tiles() const { return cluster[0] * cluster[1]; }
  [[nodiscard]] int ctas() const { return tiles() * spread; }
  [[nodiscard]] int computing_warps() const { return teams * warps; }
  [[nodiscard]] int threads() const {
    return warp_size * (computing_warps() + (specialize ? warpgroup_warps : 0));
  }
  [[nodiscard]] bool splits_loop() const { return Schedule::splits_loop(work); }
  [[nodiscard]] int pinned_stages(int axis) const { return own_stages.empty() ? 0 : own_stages[axis]; }
  [[nodiscard]] int stages_of(int axis) const { return pinned_stages(axis) > 0 ? own_stages[axis] : stages; }
  [[nodiscard]] bool can_overlap() const;
  [[nodiscard]] bool fetches(const TransferFacts& transfer) const;
  /// Whether a load comes through a ring.
  [[nodiscard]] bool stages_load(const TransferFacts& transfer) const {
    return transfer.contiguous >= 0 || fetches(transfer);
  }
  /// Whether a tile moves as one run, if its rows turn out to be whole and to lie end to end.
  [[nodiscard]] bool moves_flat(const TransferFacts& transfer) const;
  /// The rows of each box, if TMA loads it in pages; otherwise 0.
  [[nodiscard]] int page_rows(const TransferFacts& transfer) const;
  [[nodiscard]] double elements(const Axes& axes) const;
  /// Those that are moved: along one axis, or in all.
  [[nodiscard]] int elements(const TransferFacts& transfer, int axis) const;
  [[nodiscard]] double elements(const TransferFacts& transfer) const;
};

/// The plan that a complete schedule, as the planner lists it, stands for.
Plan plan_of(const Schedule& schedule, const KernelFacts& facts, const Chip& chip);

bool goes_by_tma(const Chip& chip, const Plan& plan, const TransferFacts& transfer);
bool goes_shifted(const KernelFacts& facts, const Plan& plan, const TransferFacts& transfer);

/// For each axis, the N of a request's `stages.AXIS=N`; empty if it has no such key. Throws `UserError`.
std::vector<int> own_stages(const Schedule& request, const KernelFacts& facts);

}  // namespace kiln::compiler
