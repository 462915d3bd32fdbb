// A kernel at one shape on one machine, and a choice of how to run it there.
#pragma once

#include <array>
#include <span>

#include "compiler/compiler.h"
#include "compiler/layout/fragments.h"
#include "compiler/plan/facts.h"
#include "compiler/target/table.h"

namespace kiln::compiler {

inline constexpr int line_bytes = 128;
inline constexpr int sector_bytes = 32;

struct Problem {
  Problem(const KernelFacts& kernel, const Chip& target, int usable_sms, std::span<const Argument> arguments);

  const KernelFacts& facts;
  const Chip& chip;
  int sms;
  std::vector<std::int64_t> extents;  ///< For each axis; a guess where the host does not know it.
  std::vector<std::int64_t> rounds;   ///< For each axis, at least 1.
  std::vector<double> bytes;          ///< For each argument.
  std::vector<int> pitch_alignment;   ///< In bytes, up to a cache line.
  double repacked_bytes = 0;          ///< What is copied before the kernel starts, and in how many launches.
  int repacked_tensors = 0;
};

/// A complete schedule, with a size for every axis.
struct Choice {
  std::vector<int> sizes;
  Schedule::Mma mma = Schedule::Mma::sync;
  int warps = 4;
  bool swap = false;
  bool specialize = false;
  int stages = 1;
  std::array<int, 2> cluster{1, 1};
  bool pair = false;
  Schedule::Work work = Schedule::Work::grid;
  int splits = 0;
  Schedule::Store store = Schedule::Store::direct;
  int group = 1;
  int spread = 1;
  bool overlap = false;
  bool turns = false;
  int keep = 0;

  /// A cluster's tiles, and its CTAs.
  [[nodiscard]] int tiles() const { return cluster[0] * cluster[1]; }
  [[nodiscard]] int ctas() const { return tiles() * spread; }
  [[nodiscard]] int threads() const { return warp_size * (warps + (specialize ? warpgroup_warps : 0)); }
  [[nodiscard]] bool splits_loop() const { return Schedule::splits_loop(work); }
  [[nodiscard]] double elements(const Axes& axes) const;
  /// Those that are moved: along one axis, or in all.
  [[nodiscard]] int elements(const TransferFacts& transfer, int axis) const;
  [[nodiscard]] double elements(const TransferFacts& transfer) const;
};

/// An MMA as the instruction sees it, after any swap.
struct Product {
  Product(const MmaFacts& mma, const Choice& choice);

  const OperandFacts& left;
  const OperandFacts& right;
  MmaKind kind;
  int m;
  int n;
  int k;
  int element_bytes;

  [[nodiscard]] bool left_in_registers() const {
    return left.transfer < 0 && (kind == MmaKind::sync || kind == MmaKind::wgmma);
  }
};

std::optional<WarpGrid> warp_grid(const Problem& problem, const Choice& choice, const Product& product);

bool goes_by_tma(const Problem& problem, const Choice& choice, const TransferFacts& transfer);

bool goes_shifted(const Problem& problem, const Choice& choice, const TransferFacts& transfer);

/// CTAs of a cluster along `axis`.
int cluster_side(const Problem& problem, const Choice& choice, int axis);
/// How many CTAs of a cluster want the very same tile of a staged load.
int sharers(const Problem& problem, const Choice& choice, const TransferFacts& transfer);

/// Tiles along an axis, or one CTA's trips of its loop: at least 1.
std::int64_t steps_along(const Problem& problem, const Choice& choice, int axis);
/// The domain's tiles, counting a cluster's as one.
double cluster_tiles(const Problem& problem, const Choice& choice);

/// What one CTA receives from the others that share its tile.
double mailbox_bytes(const Problem& problem, const Choice& choice);

/// What one CTA occupies.
struct Footprint {
  double fixed_bytes = 0;
  double stage_bytes = 0;
  double kept_bytes = 0;  ///< For each trip that is kept; `fixed_bytes` includes them.
  int tensor_columns = 0;
  int held_registers = 0;    ///< Per computing thread: accumulators, or the largest tile.
  int wanted_registers = 0;  ///< With what it takes to compute them.
  int register_limit = 0;

  [[nodiscard]] double shared_bytes(int stages) const { return fixed_bytes + (stages * stage_bytes); }
  /// A split keeps its piece's bounds in registers too.
  [[nodiscard]] int registers_for(const Choice& choice) const {
    if (!choice.splits_loop()) return wanted_registers;
    return wanted_registers + (choice.work == Schedule::Work::streamk ? 22 : 16);
  }
};

Footprint footprint_of(const Problem& problem, const Choice& choice);

/// How many CTAs have room on an SM, and how many of one launch share it.
int room_per_sm(const Problem& problem, const Choice& choice, const Footprint& footprint);
int ctas_per_sm(const Problem& problem, const Choice& choice, const Footprint& footprint);
/// How many clusters run at once.
int worker_count(const Problem& problem, const Choice& choice, const Footprint& footprint);

}  // namespace kiln::compiler
