// A kernel at one shape on one machine, and what follows from a plan for it there.
#pragma once

#include <span>

#include "compiler/compiler.h"
#include "compiler/plan/products.h"
#include "compiler/target/table.h"

namespace kiln::compiler {

inline constexpr int line_bytes = 128;
inline constexpr int sector_bytes = 32;

struct Problem {
  /// `expected` holds the request's `expect.AXIS` keys. Throws `UserError` if one names no fit axis.
  Problem(const KernelFacts& kernel, const Chip& target, int usable_sms, std::span<const Argument> arguments,
          const std::map<std::string, int>& expected = {});

  const KernelFacts& facts;
  const Chip& chip;
  int sms;
  std::vector<std::int64_t> extents;  ///< For each axis; a guess where the host does not know it.
  std::vector<bool> stated;           ///< For each axis: that guess is the user's.
  std::vector<std::int64_t> rounds;   ///< For each axis, at least 1.
  std::vector<double> bytes;          ///< For each argument.
  std::vector<int> pitch_alignment;   ///< In bytes, up to a cache line.
  std::vector<bool> packed;           ///< For each argument: it has no gaps between its rows.
  double repacked_bytes = 0;          ///< What is copied before the kernel starts, and in how many launches.
  int repacked_tensors = 0;
  /// If not 0, so many CTAs share an SM under any plan, since other phases of the launch fill it as far.
  int ctas_per_sm = 0;
  bool joined = false;  ///< It is one phase of a launch with several.

  /// What a CTA may take. The hardware keeps 1 KiB for each.
  [[nodiscard]] int shared_bytes() const {
    return ctas_per_sm == 0 ? chip.shared_bytes : ((chip.shared_bytes + 1024) / ctas_per_sm) - 1024;
  }
};

/// Whether TMA could make any load a page at a time.
bool has_pages(const Problem& problem);

/// Whether few rows meet 16-bit weights that are dense along the reduction and too large for L2, as in
/// decoding. What the model knows of that case misranks narrower types, gathered rows and groups.
bool streams_weights(const Problem& problem);

/// Whether a tile that is not staged holds several whole rows, which lie end to end.
bool is_one_run(const Problem& problem, const Plan& plan, const TransferFacts& transfer);

/// CTAs of a cluster along `axis`.
int cluster_side(const Problem& problem, const Plan& plan, int axis);
/// How many CTAs of a cluster want the very same tile of a staged load.
int sharers(const Problem& problem, const Plan& plan, const TransferFacts& transfer);

/// Tiles along an axis, or one CTA's trips of its loop: at least 1.
std::int64_t steps_along(const Problem& problem, const Plan& plan, int axis);
/// The domain's tiles, counting a cluster's as one.
double cluster_tiles(const Problem& problem, const Plan& plan);

}  // namespace kiln::compiler
