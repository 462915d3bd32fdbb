// How a load, a copy or a store walks its tensor.
#pragma once

#include "compiler/dialect/queries.h"

namespace kiln::compiler {

struct TensorAccess {
  Value view;
  SmallVector<Value> indices;
  SmallVector<Value> limits;
  Type shape;  ///< The tile that is moved.

  /// Of an `AccessOpInterface`.
  static TensorAccess of(Operation* op);

  [[nodiscard]] tile::ViewType type() const { return llvm::cast<tile::ViewType>(view.getType()); }
  /// The axis whose neighbours lie next to each other in memory, if any.
  [[nodiscard]] StringAttr dense_axis() const { return axis_along(type().getDense()); }
  /// The same if `dimension` had stride 1.
  [[nodiscard]] StringAttr axis_along(int dimension) const;
  /// A power of two that divides the index at which each row along that axis starts.
  [[nodiscard]] int row_start_divisor() const;
  /// Bytes, up to 16, that divide the address at which each row along the dense axis starts.
  [[nodiscard]] int row_alignment() const;
  /// Whether a vector of `bytes` along the dense axis lies either wholly inside the limits or wholly outside.
  [[nodiscard]] bool whole_vectors(int bytes) const;
  /// Whether the limit of the dense dimension is a multiple of `bytes`.
  [[nodiscard]] bool ends_with_vector(int bytes) const;
  /// Whether it is a run of rows, each a run of the dense dimension that starts at no negative index.
  [[nodiscard]] bool is_rows() const;
  /// The dimensions that its axes run along, from the dense one outward, if the tile can be one run of
  /// memory.
  [[nodiscard]] SmallVector<int> flat_dimensions() const;
  [[nodiscard]] bool is_aligned_box() const;
  /// Whether TMA can address it: a box at an aligned corner, within limits that the host knows.
  [[nodiscard]] bool is_box() const;
};

/// Whether a tensor map can hold this limit.
bool is_map_limit(Value limit);

/// The axis of `index` if it is a `tile.range`.
StringAttr range_axis(Value index);
/// A scalar index itself, or the first coordinate of a range; null for any other tile.
Value start_of(Value index);

/// Whether its fill is the one that the copy engines give.
bool fills_with_zero(tile::LoadOp load);

/// The size over which the loop runs that `start` counts, if any.
tile::SizeOp extent_of(Value start);

/// Whether other threads than those that compute can make this load, and ahead of time.
bool is_prefetchable(tile::LoadOp load);

/// The load that an MMA's operand can be fetched from straight into shared memory, if any.
tile::LoadOp staged_load(Value operand);

/// Whether its instruction can take the left operand from registers, and its plan leaves a computed one
/// there.
inline bool takes_registers(tile::MmaOp mma) {
  if (mma.getPlanAttr() && mma.getPlanAttr().getLeftOffset() >= 0) return false;
  return mma.getInstruction() == tile::Instruction::sync || mma.getInstruction() == tile::Instruction::wgmma;
}

/// Whether the plan lays out a computed operand of an MMA with its other axis than k contiguous.
inline bool is_turned(OpOperand& operand) {
  const tile::MmaAttr own = llvm::cast<tile::MmaOp>(operand.getOwner()).getPlanAttr();
  return own && (operand.getOperandNumber() == 0 ? own.getLeftTurned() : own.getRightTurned());
}

/// The axis that is contiguous in an operand's buffer. Tensor cores transpose only 16-bit elements, and the
/// CUDA cores read fp32 as it lies.
StringRef contiguous_axis(Value operand, StringRef mn, StringRef k);

/// Whether the CUDA cores multiply it, and it is dense across the k of each product. Their lanes read along
/// its rows, so its buffer has no swizzle.
bool is_read_plain(tile::LoadOp load);

/// Whether an MMA's operand has rows along `k` so badly aligned that, as the left one, it is best brought
/// through a `shifted` buffer into registers.
bool is_shiftable(Value operand, StringRef k);

/// Whether it is a load or a store that its plan moves as one run.
bool is_flat(Operation* op);

/// Whether `store=staged` applies to it.
bool is_stageable(tile::StoreOp store);

/// Whether its team makes no other access to its tensor.
bool is_only_access(Operation* op);

/// Whether each element is read only by the thread that then overwrites it, and by no other tile.
bool is_elementwise(tile::LoadOp load, tile::StoreOp store);
/// Whether all that a kernel does with a tensor is one such load and store, as in `c(m, n) += acc`.
bool is_updated_once(Value view);

bool fits_tma(tile::StoreOp store);
/// Whether TMA can fill the buffer of a staged load at once, or else a page at a time.
bool fits_tma(tile::LoadOp load, StringRef contiguous);
bool fits_pages(tile::LoadOp load, StringRef contiguous);

}  // namespace kiln::compiler
