#include "compiler/plan/legality.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compiler/plan/request.h"
#include "compiler/plan/resources.h"

namespace kiln::compiler {
namespace {

using Mma = Schedule::Mma;

using Rule = Refusal::Rule;

class Checker {
 public:
  Checker(const Problem& problem, const Plan& plan, Refusal& closest)
      : problem_(problem), facts_(problem.facts), plan_(plan), closest_(closest) {}

  bool warps_fit() {
    const int warps = plan_.warps;
    const bool groups = warps % warpgroup_warps == 0;
    if (plan_.turns && (!groups || warps < 8)) return object_to_warps("turns=on", "8, 12 or 16");
    if (plan_.mma == Mma::tcgen05 && (!groups || warps > 8)) return object_to_warps("mma=tcgen05", "4 or 8");
    if (plan_.mma == Mma::wgmma && (!groups || warps > 16))
      return object_to_warps("mma=wgmma", "4, 8, 12 or 16");
    if (plan_.specialize && (!groups || warps > 16))
      return object_to_warps("specialize=on", "4, 8, 12 or 16");
    return facts_.mmas.empty() || warps <= 16 || object_to_warps("mma=sync", "1 to 16");
  }

  bool shape_fits(const MmaFacts& mma) {
    const Product product(mma, plan_);
    // Tensor memory takes scales four at a time, for 128 rows or columns.
    if (mma.scale_block > 0 && (product.n % 128 != 0 || product.k % (4 * mma.scale_block) != 0)) {
      return object(Rule::shape, 0, [&] {
        return fmt::format(
            "{} does not fit an mma with scales: {} and {} take multiples of 128, and {} of {}", tile(),
            facts_.axes[mma.m].name, facts_.axes[mma.n].name, facts_.axes[mma.k].name, 4 * mma.scale_block);
      });
    }
    const bool fma = product.kind == MmaKind::fma;
    const int k_step = fma ? 4 : 32 / product.element_bytes;
    const auto whole_rows = [&](const OperandFacts& operand) {
      return fma || operand.contiguous == mma.k || plan_.sizes[operand.contiguous] % 16 == 0;
    };
    const int columns = product.n / product.grid().columns;
    if (product.kind == MmaKind::wgmma && mma.a.dtype == int8 && columns > 32 && columns % 16 != 0) {
      return object(Rule::shape, 0, [&] {
        return fmt::format("{} does not fit mma=wgmma on int8, whose columns past 32 take multiples of 16",
                           tile());
      });
    }
    const bool fits = product.k % k_step == 0 && whole_rows(mma.a) && whole_rows(mma.b) && product.own.grid;
    return fits || object(Rule::shape, 0, [&] {
             const int m = product.row_axis;
             const int n = product.column_axis;
             const int m_step = std::array{4, 16, 64, 128}.at(static_cast<std::size_t>(product.kind));
             const int n_step =
                 product.kind == MmaKind::tcgen05 || (!fma && product.right.contiguous == n) ? 16 : 8;
             return fmt::format(
                 "{} does not fit mma={} warps={}: {} takes multiples of {}, {} multiples of {}{}, and {} "
                 "multiples "
                 "of {}, and the warps must share the tile evenly, as with {} warps=4",
                 tile(), name_of(product.kind == MmaKind::sync ? Mma::sync : plan_.mma), plan_.warps,
                 facts_.axes[m].name, m_step, facts_.axes[n].name, n_step,
                 plan_.mma == Mma::sync ? "" : " up to 256", facts_.axes[mma.k].name, k_step,
                 usual_tile(fma));
           });
  }

  bool loops_fit() {
    if (plan_.specialize && !can_specialize(facts_, plan_.mma)) {
      return object(Rule::loops, 0, [] {
        return std::string(
            "a computed result decides which MMAs or loads run, which other warps cannot know; use "
            "specialize=off");
      });
    }
    const bool overlaps = plan_.overlap || (plan_.turns && facts_.chained);
    if (overlaps && !plan_.can_overlap()) {
      return object(Rule::loops, 0, [] {
        return std::string("only a wgmma with swap=off can run a trip late; use overlap=off turns=off");
      });
    }
    if (!plan_.turns || overlaps || plan_.pinned_stages(facts_.mmas[0].loops.front()) != 1) return true;
    return object(Rule::loops, 0,
                  [] { return std::string("turns=on needs two stages or more; use turns=off"); });
  }

  /// A TMA box, and a transfer's share of a multicast, hold whole periods of the swizzle.
  bool cluster_fits() {
    if (plan_.spread > problem_.sms) {
      return object(Rule::cluster, 0,
                    [] { return std::string("a spread needs an SM for each CTA; use spread=1"); });
    }
    if (plan_.ctas() > problem_.chip.largest_cluster) {
      return object(Rule::cluster, 0, [&] {
        return fmt::format("this part of the GPU runs no cluster of {} CTAs, only of up to {}; use {}",
                           plan_.ctas(), problem_.chip.largest_cluster,
                           plan_.spread > 1 ? "a smaller spread" : "cluster=1x1 pair=off");
      });
    }
    if (plan_.tiles() == 1) return true;
    const auto cannot = [&](std::string_view why) {
      return object(Rule::cluster, 0, [&] {
        return plan_.pair ? fmt::format("pair=on {}; use pair=off", why)
                          : fmt::format("cluster={} {}; use cluster=1x1", fmt::join(plan_.cluster, "x"), why);
      });
    };
    if (!plan_.specialize) return cannot("needs specialize=on");
    if (facts_.domain.size() < 2) return cannot("needs tiles() of two axes or more");
    if (plan_.ctas() > problem_.sms) return cannot("needs an SM for each of its CTAs");
    for (const MmaFacts& mma : facts_.mmas) {
      if (!plan_.pair) break;
      if (plan_.mmas[mma.index].kind != MmaKind::tcgen05 || plan_.mmas[mma.index].swap)
        return cannot("needs mma=tcgen05 swap=off");
      if (mma.a.transfer < 0 || mma.b.transfer < 0)
        return cannot("needs operands that are loaded, not computed");
      if (cluster_side(problem_, plan_, mma.m) != 2)
        return cannot("needs the mma's rows as the last axis but one");
      if (mma.follows_rows) return cannot("needs the same right operand, and the same loops, in both CTAs");
      if (mma.b.contiguous == mma.n && plan_.sizes[mma.n] % 32 != 0)
        return cannot("needs columns in multiples of 32");
      if (mma.a.dtype == int8 && plan_.sizes[mma.n] % 32 != 0)
        return cannot("on int8 needs columns in multiples of 32");
    }
    for (const TransferFacts& transfer : facts_.transfers) {
      if (transfer.contiguous < 0 || transfer.scales) continue;
      if (!transfer.box)
        return cannot("needs operands that TMA can load: aligned to 16 bytes, or with repack=on");
      const double rows = plan_.elements(transfer.axes) / plan_.sizes[transfer.contiguous];
      if (!plan_.pair && std::fmod(rows, 8 * sharers(problem_, plan_, transfer)) != 0) {
        return cannot("needs each CTA to load a multiple of 8 rows of a shared operand");
      }
    }
    return true;
  }

  bool boxes_fit() {
    for (const TransferFacts& transfer : facts_.transfers) {
      if (transfer.contiguous < 0 || !transfer.box || !goes_by_tma(problem_.chip, plan_, transfer)) continue;
      // Threads copy an fp32 operand that is dense across k, if it is too large.
      const auto swizzles = [&](const MmaFacts& mma) {
        const auto is_own = [&](const OperandFacts& one) {
          return one.transfer == &transfer - facts_.transfers.data();
        };
        return (mma.a.dtype != fp32 || transfer.dense == mma.k) && (is_own(mma.a) || is_own(mma.b));
      };
      if (!transfer.scales && std::ranges::none_of(facts_.mmas, swizzles)) continue;
      for (const int axis : transfer.axes) {
        if (axis == transfer.contiguous || plan_.sizes[axis] <= largest_box) continue;
        return object(Rule::shape, 0, [&] {
          return fmt::format("{} is too long for TMA along {}, which takes up to {}", tile(),
                             facts_.axes[axis].name, largest_box);
        });
      }
    }
    return true;
  }

  bool memory_fits(const Footprint& footprint) {
    if (footprint.tensor_columns > tensor_columns_per_sm) {
      return object(Rule::tensor_memory, footprint.tensor_columns, [&] {
        return fmt::format(
            "{} needs {} columns of tensor memory for its accumulators, but there are {}, each of 128 rows; "
            "use a "
            "smaller tile",
            tile(), footprint.tensor_columns, tensor_columns_per_sm);
      });
    }
    const int room = footprint.held_limit;
    if (footprint.held_registers > room) {
      return object(Rule::registers, static_cast<double>(footprint.held_registers) / std::max(room, 1), [&] {
        if (footprint.copies > 1) {
          return fmt::format(
              "{} divides evenly among only {:.0f} of the {} threads of warps={}, which leaves each of them "
              "more than "
              "{} values; use a smaller tile, or powers of two for both",
              tile(), warp_size * plan_.warps / footprint.copies, warp_size * plan_.warps, plan_.warps,
              most_elements);
        }
        return fmt::format(
            "{} warps={} holds {} values in each thread, but its registers have room for {}; use a "
            "smaller tile",
            tile(), plan_.warps, footprint.held_registers, room);
      });
    }
    for (const MmaFacts& mma : facts_.mmas) {
      const Product product(mma, plan_);
      if (product.kind != MmaKind::wgmma) continue;
      // ptxas wants one instruction's operands to fit the registers given at launch, whatever setmaxnreg
      // adds.
      const int widest = 2 * ((registers_per_sm / plan_.threads() / 8 * 8) - 26) / 8 * 8;
      if (product.n / product.grid().columns <= widest) continue;
      return object(Rule::registers, 1, [&] {
        return fmt::format(
            "{} warps={} leaves registers for a wgmma of up to {} columns; use fewer columns or warps",
            tile(), plan_.warps, widest);
      });
    }
    const double bytes = footprint.shared_bytes(plan_.stages);
    return bytes <= problem_.shared_bytes() || object(Rule::shared_memory, bytes, [&] {
             if (plan_.keep > 0 && footprint.kept_bytes > 0) {
               return fmt::format(
                   "{} keep={} needs {:.0f} KiB of shared memory, but {} has {}; use a smaller keep", tile(),
                   plan_.keep, std::ceil(bytes / 1024), problem_.chip.name, problem_.shared_bytes() / 1024);
             }
             const int stages = footprint.most_stages(problem_.shared_bytes());
             return fmt::format(
                 "{} stages={} needs {:.0f} KiB of shared memory, but {} has {}; use {}a smaller tile",
                 tile(), plan_.stages, std::ceil(bytes / 1024), problem_.chip.name,
                 problem_.shared_bytes() / 1024, stages >= 1 ? fmt::format("stages={} or ", stages) : "");
           });
  }

  bool split_fits() {
    if (plan_.preload && (!plan_.specialize || plan_.splits_loop() || plan_.spread > 1)) {
      return object(Rule::split, 0, [] {
        return std::string(
            "preload=on needs specialize=on, and whole tiles with no split or spread; use preload=off");
      });
    }
    if (!plan_.splits_loop()) return true;
    // An expected extent is only a hint, so it rules nothing out.
    if (std::ranges::count(problem_.stated, true) > 0) return true;
    const auto blocks = static_cast<double>(steps_along(problem_, plan_, facts_.split_axis));
    return cluster_tiles(problem_, plan_) * blocks <= INT32_MAX || object(Rule::split, 0, [&] {
             return fmt::format("{} makes 2^31 steps or more, too many to split; use work=persistent",
                                tile());
           });
  }

 private:
  [[nodiscard]] std::string tile() const {
    std::vector<int> sizes;
    for (std::size_t axis = 0; axis < facts_.axes.size(); ++axis) {
      if (facts_.axes[axis].size == 0) sizes.push_back(plan_.sizes[axis]);
    }
    return sizes.empty() ? "the kernel's tile" : fmt::format("tile={}", fmt::join(sizes, "x"));
  }

  [[nodiscard]] std::string usual_tile(bool fma) const {
    std::vector<int> sizes;
    for (int axis = 0; axis < std::ssize(facts_.axes); ++axis) {
      if (facts_.axes[axis].size != 0) continue;
      const auto is_side = [&](const MmaFacts& mma) { return mma.m == axis || mma.n == axis; };
      const int size = std::ranges::any_of(facts_.mmas, is_side) ? (fma ? 64 : 128) : (fma ? 16 : 64);
      sizes.push_back(std::ranges::count(facts_.batch, axis) > 0 ? 1 : size);
    }
    return sizes.empty() ? "mma=sync" : fmt::format("tile={}", fmt::join(sizes, "x"));
  }

  /// Always false. Most objections are never shown, so the words come only when they may be.
  template <class Explain>
  bool object(Rule rule, double excess, Explain explain) {
    if (Refusal{rule, excess}.is_closer_than(closest_)) closest_ = {rule, excess, explain()};
    return false;
  }

  bool object_to_warps(std::string_view item, std::string_view legal) {
    return object(Rule::warps, 0, [&] {
      return fmt::format("warps cannot be {}; with {} it takes {}", plan_.warps, item, legal);
    });
  }

  const Problem& problem_;
  const KernelFacts& facts_;
  const Plan& plan_;
  Refusal& closest_;
};

}  // namespace

bool is_legal_shape(const Problem& problem, const Plan& plan, Refusal& closest) {
  Checker checker(problem, plan, closest);
  return checker.warps_fit() &&
         std::ranges::all_of(problem.facts.mmas,
                             [&](const MmaFacts& mma) { return checker.shape_fits(mma); }) &&
         checker.boxes_fit() && checker.loops_fit();
}

bool is_legal(const Problem& problem, const Plan& plan, const Footprint& footprint, Refusal& closest) {
  Checker checker(problem, plan, closest);
  return checker.cluster_fits() && checker.memory_fits(footprint) && checker.split_fits();
}

}  // namespace kiln::compiler
