#include "compiler/analysis/anchors.h"

#include <bit>

#include "compiler/analysis/homes.h"
#include "compiler/analysis/positions.h"
#include "compiler/layout/fragments.h"
#include "kiln/error.h"

namespace kiln::compiler {

Anchors::Anchors(tile::KernelOp kernel, const llvm::DenseSet<Value>& free)
    : kernel_(kernel),
      threads_(team_of(kernel).getWarps() * warp_size),
      free_(free),
      stencils_(stencils_in(kernel)) {
  find_anchors(collect<Operation*>(kernel));
  if (!accumulators_.empty()) return;
  for (auto reduce : collect<tile::ReduceOp>(kernel)) add_broadcast_anchor(reduce.getValue().getType());
}

AxisSize Anchors::sized(StringRef axis) const { return {axis.str(), size_of_axis(kernel_, axis)}; }

Layout fitted(const Layout& layout, Type type) {
  std::vector<AxisLayout> axes;
  for (const std::string& axis : axis_names(type)) {
    if (layout.find(axis) == nullptr) axes.push_back({axis, {}});
  }
  const Layout shared = layout.restricted_to(axis_names(type));
  llvm::append_range(axes, shared.axes());
  return Layout(std::move(axes));
}

std::vector<AxisSize> Anchors::shape_of(Type type, StringAttr last) const {
  std::vector<AxisSize> shape;
  for (const StringAttr axis : axes_of(type)) {
    if (axis != last) shape.push_back(sized(axis));
  }
  if (last) shape.push_back(sized(last));
  return shape;
}

Layout Anchors::blocked(Type type, StringAttr dense, int vector, int threads) const {
  return blocked_layout(shape_of(type, dense), threads > 0 ? threads : threads_, dense ? vector : 1);
}

Layout Anchors::coalesced(const TensorAccess& access, int threads, int longest) const {
  // Rows that start at odd addresses are still read 16 bytes at a time, and shifted into place.
  const int bytes =
      access.row_alignment() < 4 && element_bytes(access.type()) == 2 ? 16 : access.row_alignment();
  return blocked(access.shape, access.dense_axis(), std::min(bytes / element_bytes(access.type()), longest),
                 threads);
}

/// Narrow elements make do with 8 bytes, so that a request for wider ones in a tile as large fills its
/// sectors.
int Anchors::longest_vector(const TensorAccess& access, ArrayRef<TensorAccess> all) const {
  int widest = 1;
  for (const TensorAccess& other : all) {
    if (other.dense_axis() && element_count(kernel_, other.shape) == element_count(kernel_, access.shape))
      widest = std::max(widest, element_bytes(other.type()));
  }
  return std::max(16 / widest, access.row_alignment() < 4 ? 8 : 8 / element_bytes(access.type()));
}

/// For an access that has vectors only in its window, or has the axes of a stencil whose taps overlap.
std::optional<Layout> Anchors::for_stencil(const TensorAccess& access) const {
  for (const Stencil& stencil : stencils_) {
    std::vector<std::string> shifted;
    for (const Stencil::Side& side : stencil.sides)
      if (side.overlaps()) shifted.push_back(side.axis.str());
    const TensorAccess own = TensorAccess::of(stencil.taps[0].load);
    if (axes_of(own.shape) != axes_of(access.shape)) continue;
    if (!access.dense_axis() && own.view == access.view && own.type().getDense() >= 0) {
      const Stencil::Side& dense = stencil.sides[own.type().getDense()];
      if (!dense.axis) continue;
      const int vector =
          window_vector(stencil.row_alignment() / element_bytes(own.type()), dense.step, dense.share);
      return stencil_layout(shape_of(access.shape, dense.axis), threads_, vector, element_bytes(own.type()),
                            shifted, static_cast<int>(stencil.taps.size()));
    }
    if (shifted.empty() || !access.dense_axis()) continue;
    return stencil_layout(shape_of(access.shape, access.dense_axis()), threads_,
                          access.row_alignment() / element_bytes(access.type()), element_bytes(own.type()),
                          shifted, static_cast<int>(stencil.taps.size()));
  }
  return std::nullopt;
}

/// For an access and the others of the same axes. If some are dense along another axis, as in a transpose,
/// both kinds get vectors. The kind of the last access, mostly a store, goes first.
Layout Anchors::shared_by(const TensorAccess& access, ArrayRef<TensorAccess> all) const {
  SmallVector<const TensorAccess*> sides;
  for (const TensorAccess& other : llvm::reverse(all)) {
    const bool is_alike = axes_of(other.shape) == axes_of(access.shape) && other.dense_axis() &&
                          sized(other.dense_axis()).size > 1;
    if (is_alike && (sides.empty() || sides[0]->dense_axis() != other.dense_axis())) sides.push_back(&other);
  }
  if (sides.size() < 2)
    return for_stencil(access).value_or(coalesced(access, threads_, longest_vector(access, all)));
  std::vector<AxisSize> shape;
  for (const StringAttr axis : axes_of(access.shape))
    if (axis != sides[0]->dense_axis() && axis != sides[1]->dense_axis()) shape.push_back(sized(axis));
  shape.insert(shape.end(), {sized(sides[1]->dense_axis()), sized(sides[0]->dense_axis())});
  const auto vector = [](const TensorAccess* side) {
    return side->row_alignment() / element_bytes(side->type());
  };
  return crossed_layout(shape, threads_, vector(sides[0]), vector(sides[1]));
}

int Anchors::loading_threads() const {
  return (team_of(kernel_).getSpecialize() ? warpgroup_warps * warp_size : threads_);
}

Layout Anchors::copied(Value load, StringRef mn, StringRef k) const {
  const TensorAccess access = TensorAccess::of(load.getDefiningOp());
  const bool transposes =
      access.dense_axis() && access.dense_axis() == mn && contiguous_axis(load, mn, k) == k;
  return transposes ? transposing_layout(sized(k), sized(mn), loading_threads() / warp_size)
                    : coalesced(access, loading_threads());
}

Layout Anchors::in_vectors(Value load, int most_bytes) const {
  const TensorAccess access = TensorAccess::of(load.getDefiningOp());
  const int vector = std::min(access.row_alignment(), most_bytes) / element_bytes(access.type());
  const auto vectors = static_cast<unsigned>(std::max(element_count(kernel_, access.shape) / vector, 1));
  return blocked(access.shape, access.dense_axis(), vector,
                 std::min(loading_threads(), static_cast<int>(std::bit_floor(vectors))));
}

Layout Anchors::fetched(Value load, bool is_operand) const {
  return is_operand ? coalesced(TensorAccess::of(load.getDefiningOp()), loading_threads())
                    : in_vectors(load, 16);
}

Layout Anchors::planned_accumulator(tile::MmaOp mma) const {
  const tile::MmaAttr own = mma.getPlanAttr();
  if (!own) throw InternalError("assign-layouts needs a plan for each mma");
  const auto kind = static_cast<MmaKind>(mma.getInstruction().value_or(tile::Instruction::sync));
  const auto is_dense = [&](Value operand, StringRef mn) {
    return !phase_of(kernel_).getInvariant() && contiguous_axis(operand, mn, mma.getK()) == mn;
  };
  return fitted(
      accumulator_layout(kind, sized(mma.getM()), sized(mma.getN()), {own.getRows(), own.getColumns()},
                         {is_dense(mma.getA(), mma.getM()), is_dense(mma.getB(), mma.getN())}),
      mma.getType());
}

void Anchors::find_anchors(ArrayRef<Operation*> all) {
  SmallVector<TensorAccess> accesses;
  for (Operation* op : all) {
    if (auto mma = dyn_cast<tile::MmaOp>(op)) {
      anchors_.push_back(accumulators_[op] = planned_accumulator(mma));
    }
    if (isa<tile::AccessOpInterface>(op)) accesses.push_back(TensorAccess::of(op));
  }
  for (auto mma : collect<tile::MmaOp>(kernel_)) add_operand_anchor(mma);
  if (phase_of(kernel_).getInvariant()) return add_row_major_anchors(accesses);
  // The largest tile decides. Among equals, the narrowest elements do, since they need the longest vectors.
  const auto weight = [&](const TensorAccess& access) {
    return std::tuple(element_count(kernel_, access.shape), access.dense_axis() != nullptr,
                      access.row_alignment() / element_bytes(access.type()));
  };
  SmallVector<TensorAccess> ranked = accesses;
  llvm::stable_sort(ranked,
                    [&](const TensorAccess& a, const TensorAccess& b) { return weight(a) > weight(b); });
  for (const TensorAccess& access : ranked) {
    if (const std::optional<Layout> own = for_flat(access, all)) {
      anchors_.push_back(*own);
    } else {
      anchors_.push_back(accumulators_.empty() ? shared_by(access, accesses) : coalesced(access, threads_));
    }
  }
}

/// For an access with the axes of a flat one. Unless a direct one has them too, scratch memory lets a
/// thread take whole rows, which it then reduces by itself.
std::optional<Layout> Anchors::for_flat(const TensorAccess& access, ArrayRef<Operation*> all) const {
  const auto first_alike = [&](bool flat) {
    return llvm::find_if(all, [&](Operation* op) {
      return isa<tile::AccessOpInterface>(op) && is_flat(op) == flat &&
             axes_of(TensorAccess::of(op).shape) == axes_of(access.shape);
    });
  };
  const auto* flat = first_alike(true);
  if (flat == all.end()) return std::nullopt;
  if (const auto* direct = first_alike(false); direct != all.end())
    return coalesced(TensorAccess::of(*direct), threads_);
  const StringAttr dense = TensorAccess::of(*flat).dense_axis();
  return blocked(access.shape, dense, sized(dense).size);
}

/// A sum along k beside an MMA, as of a row's squares, is made of the elements that the left operand takes.
void Anchors::add_operand_anchor(tile::MmaOp mma) {
  const Type type = mma.getA().getType();
  const auto is_beside = [&](tile::ReduceOp reduce) {
    return reduce.getAxis() == mma.getK() && free_.contains(reduce.getValue()) &&
           axes_of(reduce.getValue().getType()) == axes_of(type);
  };
  if (!takes_registers(mma) || mma.getPlanAttr().getColumns() > 1 ||
      llvm::none_of(mma->getBlock()->getOps<tile::ReduceOp>(), is_beside))
    return;
  anchors_.push_back(
      left_operand_layout(accumulators_[mma].at(mma.getM()), sized(mma.getK()), element_bytes(type)));
}

/// A layout decides the order of a sum, so these do not depend on strides or on alignment.
void Anchors::add_row_major_anchors(SmallVector<TensorAccess> accesses) {
  const auto weight = [&](const TensorAccess& access) {
    return std::pair(element_count(kernel_, access.shape), -element_bytes(access.type()));
  };
  llvm::stable_sort(accesses,
                    [&](const TensorAccess& a, const TensorAccess& b) { return weight(a) > weight(b); });
  for (const TensorAccess& access : accesses) {
    anchors_.push_back(blocked(access.shape, access.axis_along(access.type().getRank() - 1),
                               16 / element_bytes(access.type())));
  }
}

/// A tile that is only made to be reduced may have more axes than any access, as the product of a few rows
/// with a matrix has. It lies as the first access that keeps all threads busy, and each thread takes its
/// other axes whole.
void Anchors::add_broadcast_anchor(Type type) {
  if (anchor_of(type) != nullptr) return;
  for (const Layout& anchor : anchors_) {
    std::vector<AxisLayout> axes = anchor.restricted_to(axis_names(type)).axes();
    if (Layout(axes).owners() != threads_) continue;
    for (const StringAttr axis : axes_of(type))
      if (anchor.find(axis.strref()) == nullptr) axes.push_back({axis.str(), {{sized(axis).size}}});
    anchors_.emplace_back(std::move(axes));
    return;
  }
}

const Layout* Anchors::anchor_of(Type type) const {
  for (const Layout& anchor : anchors_) {
    const auto covered = [&](StringAttr axis) { return anchor.find(axis.strref()) || sized(axis).size == 1; };
    if (llvm::all_of(axes_of(type), covered)) return &anchor;
  }
  return nullptr;
}

void Anchors::add(tile::SliceOp slice, const Layout& source) {
  if (anchor_of(slice.getType()) != nullptr) return;
  if (const auto own = layout_in_place(slice, source))
    anchors_.insert(anchors_.begin() + accumulators_.size(), *own);
}

Layout Anchors::preferred(Type type) const {
  const Layout* anchor = anchor_of(type);
  return anchor != nullptr ? fitted(*anchor, type) : blocked(type, {}, 1);
}

}  // namespace kiln::compiler
