// The shared memory that operations outside channels pass their data through.
#pragma once

#include "compiler/analysis/access.h"
#include "compiler/layout/store_box.h"

namespace kiln::compiler {

struct BoxedStore {
  std::string rows;
  std::string columns;
  StoreBox box;
};

/// How the warps of a team of `threads` cut a store into boxes, if they can.
inline std::optional<BoxedStore> boxed_store(tile::StoreOp store, int threads) {
  const StringAttr dense = TensorAccess::of(store).dense_axis();
  if (!dense) return std::nullopt;
  const Layout layout = layout_of(store.getValue().getType());
  const auto rows = llvm::filter_to_vector(
      layout.axes(), [&](const AxisLayout& axis) { return axis.size() > 1 && dense != axis.axis; });
  if (rows.size() != 1 || layout.owners() != threads) return std::nullopt;
  const auto box = (store.getPath() == tile::Path::shifted ? staged_box : store_box)(
      rows[0], layout.at(dense.strref()), element_bytes(store.getValue().getType()));
  if (!box) return std::nullopt;
  return BoxedStore{rows[0].axis, dense.str(), *box};
}

/// Over how many warps the reduced axis is spread.
inline int warps_along(const AxisLayout& axis) {
  int warps = 1;
  for (const Digit& digit : axis.digits) warps *= digit.in_warps() ? digit.size : 1;
  return warps;
}

/// What the threads of a role hold of a value, copies included.
inline int held_bytes(Value value, sched::RoleOp role) {
  return layout_of(value.getType()).registers() * element_bytes(value.getType()) *
         static_cast<int>(role.getWarps()) * warp_size;
}

inline int sent_bytes(tile::KernelOp kernel, Type type) {
  return element_count(kernel, type) * element_bytes(type);
}

/// The room that an axis takes when a tile lies row-major in the scratch memory.
inline int scratch_extent(tile::KernelOp kernel, Type type, StringAttr axis) {
  const int size = size_of_axis(kernel, axis);
  return axis == axes_of(type).back() ? scratch_pitch(size, element_count(kernel, type), element_bytes(type))
                                      : size;
}

inline int bytes_in_scratch(tile::KernelOp kernel, Type type) {
  const int last = axes_of(type).empty() ? 1 : size_of_axis(kernel, axes_of(type).back());
  return static_cast<int>(scratch_bytes(element_count(kernel, type), last, element_bytes(type)));
}

/// The layout of the totals of a tile's groups along `axis`, where a group spans that many digits.
inline Layout without_lowest_digits(const Layout& layout, std::string_view axis, std::size_t digits) {
  std::vector<AxisLayout> axes = layout.axes();
  std::vector<Digit>& own = std::ranges::find(axes, axis, &AxisLayout::axis)->digits;
  own.erase(own.begin(), own.begin() + static_cast<std::ptrdiff_t>(digits));
  return Layout(std::move(axes));
}

/// Of such totals, when they cross warps.
inline int plane_bytes(const Layout& layout, Type element) {
  return static_cast<int>(llvm::alignTo(
      static_cast<std::uint64_t>(layout.owners()) * layout.registers() * element_bytes(element), 8));
}

/// The threads along an axis, numbered through a warp's lanes first.
inline AxisLayout threads_by_rank(AxisLayout axis) {
  std::erase_if(axis.digits, [](const Digit& digit) { return digit.in_registers(); });
  std::ranges::stable_partition(axis.digits, &Digit::in_lanes);
  return axis;
}

/// Whether each thread holds one run of the axis, in that order.
inline bool is_in_rank_order(const AxisLayout& axis) {
  return std::ranges::is_sorted(
      axis.digits, {}, [](const Digit& digit) { return std::pair(digit.in_warps(), digit.in_lanes()); });
}

inline int scratch_bytes(tile::CombineOp combine) {
  const Layout whole = layout_of(combine.getValues()[0].getType());
  const std::vector<Digit>& digits = whole.at(combine.getAxis()).digits;
  const auto crossing = std::ranges::find_if(digits, &Digit::in_warps);
  if (crossing == digits.end()) return 0;
  int bytes = 0;
  for (const Type type : combine.getValues().getTypes())
    bytes += plane_bytes(without_lowest_digits(whole, combine.getAxis(), crossing - digits.begin()), type);
  return bytes;
}

inline int scratch_bytes(Operation* op) {
  if (isa<sched::ArriveOp>(op)) return 4;
  if (is_flat(op)) return static_cast<int>(flat_bytes(sent_bytes(kernel_of(op), TensorAccess::of(op).shape)));
  if (auto combine = dyn_cast<tile::CombineOp>(op)) return scratch_bytes(combine);
  if (auto sort = dyn_cast<tile::SortOp>(op)) {
    const AxisLayout axis = sort.getType().getLayout().at(sort.getAxis());
    return warps_along(axis) == 1 && is_in_rank_order(axis) ? 0
                                                            : bytes_in_scratch(kernel_of(op), sort.getType());
  }
  if (isa<tile::HistogramOp, tile::StoreOp>(op) && op->getNumResults() > 0) {
    const Type type = op->getResult(0).getType();
    const bool has_copies = layout_of(type).owners() != static_cast<int>(role_of(op).getWarps()) * warp_size;
    return has_copies || isa<tile::HistogramOp>(op) ? bytes_in_scratch(kernel_of(op), type) : 0;
  }
  if (auto slice = dyn_cast<tile::SliceOp>(op))
    return bytes_in_scratch(kernel_of(op), slice.getValue().getType());
  if (!isa<tile::ReduceOp, tile::ConvertOp>(op)) return 0;
  const Type source = op->getOperand(0).getType();
  const Type result = op->getResult(0).getType();
  const int bytes = bytes_in_scratch(kernel_of(op), result);
  if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
    const int warps = warps_along(layout_of(source).at(reduce.getAxis()));
    return warps > 1 ? warps * bytes : 0;
  }
  return layout_of(source).same_as(layout_of(result)) ? 0 : bytes;
}

}  // namespace kiln::compiler
