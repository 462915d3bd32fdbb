#include "compiler/analysis/access.h"

#include "compiler/analysis/im2col.h"
#include "compiler/analysis/pages.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {

StringAttr range_axis(Value index) {
  return index.getDefiningOp<tile::RangeOp>() ? axes_of(index.getType())[0] : StringAttr();
}

Value start_of(Value index) {
  if (auto range = index.getDefiningOp<tile::RangeOp>()) return range.getStart();
  return is_tile(index) ? Value() : index;
}

TensorAccess TensorAccess::of(Operation* op) {
  auto access = llvm::cast<tile::AccessOpInterface>(op);
  return {access.getView(), access.getIndices(), access.getLimits(), access.getShape()};
}

StringAttr TensorAccess::dense_axis() const {
  if (type().getDense() < 0) return {};
  const StringAttr axis = range_axis(indices[type().getDense()]);
  const auto along = [&](Value index) { return has_axis(index.getType(), axis); };
  return axis && llvm::count_if(indices, along) == 1 ? axis : StringAttr();
}

int TensorAccess::row_alignment() const {
  const int bytes = element_bytes(type());
  if (!dense_axis()) return bytes;
  return std::max(
      bytes, std::min(type().getAlignment(), known_divisor(start_of(indices[type().getDense()])) * bytes));
}

bool TensorAccess::whole_vectors(int bytes) const {
  if (bytes == element_bytes(type())) return true;
  if (bytes > row_alignment()) return false;
  const Value limit = limits[type().getDense()];
  auto size = limit.getDefiningOp<tile::SizeOp>();
  const bool own = size && size.getView() == view && std::cmp_equal(size.getDimension(), type().getDense());
  return (own && type().getWhole()) || known_divisor(limit) * element_bytes(type()) >= bytes;
}

bool TensorAccess::is_aligned_box() const {
  if (!type().getMappable() || !dense_axis() || row_alignment() < 16) return false;
  llvm::DenseSet<StringAttr> axes;
  return llvm::all_of(indices, [&](Value index) {
    return start_of(index) && (!range_axis(index) || axes.insert(range_axis(index)).second);
  });
}

bool TensorAccess::is_rows() const {
  return dense_axis() && llvm::all_of(indices, start_of) && llvm::count_if(indices, is_tile) == 2 &&
         known_not_negative(start_of(indices[type().getDense()]));
}

bool TensorAccess::is_box() const { return is_aligned_box() && llvm::all_of(limits, is_map_limit); }

bool is_map_limit(Value limit) {
  // A tensor map has no empty dimension, and a limit that is clamped at zero may be one.
  return formula_of(limit) && !limit.getDefiningOp<arith::MaxSIOp>();
}

bool fills_with_zero(tile::LoadOp load) {
  const auto fill = number_of(load.getFill());
  return fill == 0.0 && !std::signbit(fill.value_or(0));
}

bool is_prefetchable(tile::LoadOp load) {
  return !depends_on(load.getResult(), is_computed) && !controlled_by(load, is_computed);
}

tile::LoadOp staged_load(Value operand) {
  auto load = operand.getDefiningOp<tile::LoadOp>();
  return load && is_prefetchable(load) ? load : tile::LoadOp();
}

StringRef contiguous_axis(Value operand, StringRef mn, StringRef k) {
  auto load = staged_load(operand);
  const StringAttr dense = load ? TensorAccess::of(load).dense_axis() : StringAttr();
  if (!dense || dense != mn || element_bytes(operand.getType()) != 2) return k;
  // They transpose blocks of 16 by 16.
  return size_of_axis(kernel_of(load), mn) % 16 == 0 ? mn : k;
}

bool is_shiftable(Value operand, StringRef k) {
  tile::LoadOp load = staged_load(operand);
  if (!load || load.getChannel()) return false;
  const TensorAccess access = TensorAccess::of(load);
  const auto beside = [&](Operation* user) {
    return isa<tile::MmaOp>(user) && user->getBlock() == load->getBlock();
  };
  return access.is_rows() && access.dense_axis() == k && access.row_alignment() < 8 &&
         fills_with_zero(load) && llvm::all_of(load->getUsers(), beside);
}

bool is_stageable(tile::StoreOp store) {
  const TensorAccess access = TensorAccess::of(store);
  return !store.getAtomic() && access.is_rows() && element_bytes(access.type()) <= 4;
}

bool is_only_access(Operation* op) {
  auto own = dyn_cast<tile::TeamOpInterface>(op);
  return llvm::none_of(TensorAccess::of(op).view.getUsers(), [&](Operation* other) {
    auto theirs = dyn_cast<tile::TeamOpInterface>(other);
    return other != op && isa<tile::AccessOpInterface>(other) &&
           (!own || !theirs || own.getTeamIndex() == theirs.getTeamIndex());
  });
}

bool fits_tma(tile::StoreOp store) {
  // TMA's stores finish in no order with other accesses, nor with their own of an earlier trip.
  return !store.getAtomic() && TensorAccess::of(store).is_aligned_box() && is_only_access(store) &&
         isa<tile::TilesOp>(store->getParentOp());
}

bool fits_pages(tile::LoadOp load, StringRef contiguous) {
  const TensorAccess access = TensorAccess::of(load);
  return access.dense_axis() && access.dense_axis() == contiguous && access.row_alignment() >= 16 &&
         fills_with_zero(load) && Pages::of(access);
}

bool fits_tma(tile::LoadOp load, StringRef contiguous) {
  const TensorAccess access = TensorAccess::of(load);
  return (access.is_box() || Im2col::of(access)) && access.dense_axis() == contiguous &&
         fills_with_zero(load);
}

}  // namespace kiln::compiler
