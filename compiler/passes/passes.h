// The compiler, top to bottom. Each pass is one file, which opens with a before and after.
#pragma once

#include <array>
#include <string_view>

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct Plan;

void canonicalize(tile::KernelOp kernel);
void allow_shifts(tile::KernelOp kernel);
void unify_sizes(tile::KernelOp kernel);
void fold_masks(tile::KernelOp kernel);
/// Moves each `tile.require` into the launch description. `order_memory` starts with it.
void lift_requirements(tile::KernelOp kernel);
void order_memory(tile::KernelOp kernel);
void flatten_loops(tile::KernelOp kernel);
void reload_slices(tile::KernelOp kernel);
void share_gathers(tile::KernelOp kernel);
void unroll_taps(tile::KernelOp kernel);
void flatten_reductions(tile::KernelOp kernel);
void hoist_indices(tile::KernelOp kernel);
void lift_loads(tile::KernelOp kernel);
/// Runs before the scheduling passes.
void attach_plan(tile::KernelOp kernel, const Plan& plan);
void fuse_products(tile::KernelOp kernel);
void relax_functions(tile::KernelOp kernel);
void size_tiles(tile::KernelOp kernel);
void limit_counts(tile::KernelOp kernel);
void cut_chains(tile::KernelOp kernel);
void select_instructions(tile::KernelOp kernel);
void spread_tiles(tile::KernelOp kernel);
void narrow_loads(tile::KernelOp kernel);
void distribute_work(tile::KernelOp kernel);
void guard_masks(tile::KernelOp kernel);
void assign_layouts(tile::KernelOp kernel);
void defer_sums(tile::KernelOp kernel);
void stage_operands(tile::KernelOp kernel);
void cut_pages(tile::KernelOp kernel);
void prefetch_loads(tile::KernelOp kernel);
void keep_loads(tile::KernelOp kernel);
void place_accumulators(tile::KernelOp kernel);
void specialize_warps(tile::KernelOp kernel);
void pipeline_loops(tile::KernelOp kernel);
void advance_loads(tile::KernelOp kernel);
void separate_edges(tile::KernelOp kernel);
void place_mma_waits(tile::KernelOp kernel);
void synchronize_channels(tile::KernelOp kernel);
void allocate_memory(tile::KernelOp kernel);
/// Runs only for a timeline, before the lowering passes.
void mark_activities(tile::KernelOp kernel);
/// Replaces the kernel by a `thread.kernel`.
void lower_to_threads(tile::KernelOp kernel);

struct Pass {
  std::string_view name;
  void (*run)(tile::KernelOp);
};

/// These run once per trace, since they depend on neither target nor schedule.
inline constexpr std::array preparing_passes{
    Pass{"canonicalize", canonicalize}, Pass{"fold-masks", fold_masks},
    Pass{"allow-shifts", allow_shifts}, Pass{"unify-sizes", unify_sizes},
    Pass{"order-memory", order_memory}, Pass{"flatten-loops", flatten_loops},
};

/// So do these, but the fingerprint does not see them, so they may change from release to release.
inline constexpr std::array refining_passes{
    Pass{"reload-slices", reload_slices}, Pass{"share-gathers", share_gathers},
    Pass{"unroll-taps", unroll_taps},     Pass{"hoist-indices", hoist_indices},
    Pass{"lift-loads", lift_loads},       Pass{"flatten-reductions", flatten_reductions},
};

/// These carry out the plan.
inline constexpr std::array scheduling_passes{
    Pass{"fuse-products", fuse_products},
    Pass{"relax-functions", relax_functions},
    Pass{"size-tiles", size_tiles},
    Pass{"limit-counts", limit_counts},
    Pass{"cut-chains", cut_chains},
    Pass{"narrow-loads", narrow_loads},
    Pass{"select-instructions", select_instructions},
    Pass{"guard-masks", guard_masks},
    Pass{"spread-tiles", spread_tiles},
    Pass{"distribute-work", distribute_work},
    Pass{"assign-layouts", assign_layouts},
    Pass{"defer-sums", defer_sums},
    Pass{"stage-operands", stage_operands},
    Pass{"cut-pages", cut_pages},
    Pass{"prefetch-loads", prefetch_loads},
    Pass{"keep-loads", keep_loads},
    Pass{"place-accumulators", place_accumulators},
    Pass{"specialize-warps", specialize_warps},
    Pass{"pipeline-loops", pipeline_loops},
    Pass{"advance-loads", advance_loads},
    Pass{"separate-edges", separate_edges},
    Pass{"place-mma-waits", place_mma_waits},
    Pass{"synchronize-channels", synchronize_channels},
    Pass{"allocate-memory", allocate_memory},
};

inline constexpr std::array lowering_passes{
    Pass{"lower-to-threads", lower_to_threads},
};

/// Folds, merges equal operations and drops dead ones, in a kernel of either level.
void simplify(Operation* kernel);

}  // namespace kiln::compiler
