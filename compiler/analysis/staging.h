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

inline int scratch_bytes(Operation* op) {
  if (isa<sched::ArriveOp>(op)) return 4;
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
