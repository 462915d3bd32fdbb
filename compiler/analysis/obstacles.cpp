#include "compiler/analysis/obstacles.h"

#include <fmt/format.h>

#include "compiler/analysis/access.h"
#include "compiler/analysis/interleavings.h"
#include "compiler/analysis/pages.h"
#include "compiler/analysis/scalars.h"
#include "compiler/analysis/stencils.h"
#include "compiler/dialect/channels.h"

namespace kiln::compiler {
namespace {

constexpr int widest = 16;

/// Why its rows are not whole, aligned vectors; empty if they are.
std::string why_unaligned(const TensorAccess& access) {
  const tile::ViewType view = access.type();
  if (view.getDense() < 0) return "none of its dimensions has stride 1";
  if (!access.dense_axis())
    return fmt::format(
        "its index in dimension {}, whose stride is 1, does not rise by one along an axis of its own",
        view.getDense());
  if (view.getAlignment() < widest)
    return fmt::format(
        "its address or a stride has only {}-byte alignment; pad its rows to a multiple of 16 bytes",
        view.getAlignment());
  if (access.row_alignment() < widest) {
    return fmt::format("its index in dimension {} is not known to start at a multiple of {}", view.getDense(),
                       widest / element_bytes(view));
  }
  return {};
}

std::string why_no_tma(sched::CopyOp copy) {
  const TensorAccess access = TensorAccess::of(copy);
  if (std::string why = why_unaligned(access); !why.empty()) return why;
  if (!access.type().getMappable())
    return "it has over five dimensions, an empty one, or a stride that is not positive";
  if (number_of(copy.getFill()) != 0.0) return "TMA fills only with zeros";
  if (access.dense_axis() != copy.getBuffer().getType().getColumnAxis())
    return "tensor cores take only 16-bit operands transposed; store it with stride 1 along the axis of the "
           "sum";
  if (access.is_box()) return {};  // The schedule chose so.
  if (Pages::of(access))
    return "it takes pages=tma, pages of a multiple of 8 rows, and rows of a multiple of 128 bytes";
  return "its rows are gathered one by one";
}

std::string obstacle_of(Operation* op) {
  const TensorAccess access = TensorAccess::of(op);
  const tile::KernelOp kernel = kernel_of(op);
  const std::string what =
      fmt::format("{}: the {} of {}", line_of(op->getLoc()), isa<tile::StoreOp>(op) ? "store" : "load",
                  parameter_name(access.view));
  if (auto copy = dyn_cast<sched::CopyOp>(op)) {
    const bool missed = chip_of(kernel).has(Feature::tma) &&
                        written_by_threads(channel_of(copy.getBuffer().getDefiningOp())) &&
                        !(access.is_box() && axes_of(access.shape).size() < 2);
    const std::string why = missed                              ? why_no_tma(copy)
                            : chip_of(kernel).has(Feature::tma) ? ""
                                                                : why_unaligned(access);
    return why.empty() ? why : fmt::format("{} uses no {}: {}", what, missed ? "TMA" : "16-byte copies", why);
  }
  // A tile that gives each thread only an element or two gains nothing by vectors.
  const Layout layout = layout_of(access.shape);
  if (isa<sched::PrefetchOp>(op) || layout.registers() < 4 || layout.owners() < warp_size) return {};
  std::string why = why_unaligned(access);
  if (why.empty() && layout.at(access.dense_axis().strref()).vector() == 1 &&
      element_bytes(access.type()) < 8 && size_of_axis(kernel, access.dense_axis()) > 1) {
    auto store = dyn_cast<tile::StoreOp>(op);
    if (!store || store.getPath() == tile::Path::direct)
      why = fmt::format("each thread holds no neighbours along {}", access.dense_axis().strref().str());
  }
  return why.empty() ? why : fmt::format("{} uses no 16-byte vectors: {}", what, why);
}

}  // namespace

std::vector<std::string> obstacles_in(tile::KernelOp kernel) {
  std::vector<std::string> obstacles;
  // A window has vectors wherever its tensor and its tile's start allow them. A group's scale needs none.
  llvm::DenseSet<Operation*> in_vectors;
  for (const Stencil& stencil : stencils_in(kernel)) {
    const auto is_shared = [](const Stencil::Side& side) { return side.share >= widest; };
    if (stencil.row_alignment() < widest && llvm::none_of(stencil.sides, is_shared)) continue;
    for (const Stencil::Tap& tap : stencil.taps) in_vectors.insert(tap.load);
  }
  for (const Interleaving& group : interleavings_in(kernel))
    if (group.alignment == widest) in_vectors.insert(group.stores.begin(), group.stores.end());
  for (Operation* op : collect<tile::AccessOpInterface>(kernel)) {
    if (in_vectors.contains(op) || is_flat(op)) continue;
    std::string obstacle = obstacle_of(op);
    if (!obstacle.empty() && !llvm::is_contained(obstacles, obstacle))
      obstacles.push_back(std::move(obstacle));
  }
  return obstacles;
}

}  // namespace kiln::compiler
