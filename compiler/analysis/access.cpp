#include "compiler/analysis/access.h"

#include "compiler/analysis/im2col.h"
#include "compiler/analysis/pages.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

/// Index arithmetic is followed no further than this.
constexpr int deepest = 8;

/// A power of two that divides every element.
int divisor_of(Value index, int depth) {
  using enum tile::Function;
  if (!is_tile(index)) return known_divisor(index);
  auto map = index.getDefiningOp<tile::MapOp>();
  if (!map || depth == deepest) return 1;
  const auto input = [&](int i) { return divisor_of(map.getInputs()[i], depth + 1); };
  switch (map.getFunction()) {
    case broadcast: return input(0);
    case add:
    case subtract: return std::min(input(0), input(1));
    case multiply: return std::min(input(0) * input(1), 1024);
    case shift_left: return 1 << std::clamp<std::int64_t>(constant_of(map.getInputs()[1]).value_or(0), 0, 10);
    default: return 1;
  }
}

/// If `index` rises by one along `axis`, as `g * 128 + i` does along i: a power of two that divides the first
/// of each such row. Otherwise 0.
int row_divisor(Value index, StringAttr axis, int depth = 0) {
  using enum tile::Function;
  if (range_axis(index)) return range_axis(index) == axis ? known_divisor(start_of(index)) : 0;
  auto map = index.getDefiningOp<tile::MapOp>();
  if (!map || depth == deepest) return 0;
  const ValueRange inputs = map.getInputs();
  const auto along = [&](Value input) { return has_axis(input.getType(), axis); };
  if (llvm::count_if(inputs, along) != 1) return 0;
  const auto own = llvm::find_if(inputs, along) - inputs.begin();
  const int divisor = row_divisor(inputs[own], axis, depth + 1);
  // A row that is masked off starts outside the tensor, so none of it is touched.
  if (map.getFunction() == broadcast ||
      (map.getFunction() == where && own == 1 && constant_of(inputs[2]) == -1))
    return divisor;
  const bool shifts = map.getFunction() == add || (map.getFunction() == subtract && own == 0);
  return shifts ? std::min(divisor, divisor_of(inputs[1 - own], depth + 1)) : 0;
}

}  // namespace

StringAttr range_axis(Value index) {
  return index.getDefiningOp<tile::RangeOp>() ? axes_of(index.getType())[0] : StringAttr();
}

Value start_of(Value index) {
  if (auto range = index.getDefiningOp<tile::RangeOp>()) return range.getStart();
  return is_tile(index) ? Value() : index;
}

tile::SizeOp extent_of(Value start) {
  auto argument = llvm::dyn_cast_if_present<BlockArgument>(start);
  if (!argument) return {};
  Operation* owner = argument.getOwner()->getParentOp();
  if (auto domain = dyn_cast<tile::TilesOp>(owner)) {
    return domain.getExtents()[argument.getArgNumber()].getDefiningOp<tile::SizeOp>();
  }
  auto loop = dyn_cast<scf::ForOp>(owner);
  return loop && start == loop.getInductionVar() ? loop.getUpperBound().getDefiningOp<tile::SizeOp>()
                                                 : tile::SizeOp();
}

TensorAccess TensorAccess::of(Operation* op) {
  auto access = llvm::cast<tile::AccessOpInterface>(op);
  return {access.getView(), access.getIndices(), access.getLimits(), access.getShape()};
}

StringAttr TensorAccess::axis_along(int dimension) const {
  if (dimension < 0) return {};
  const Value index = indices[dimension];
  StringAttr best;
  int most = 1;
  for (const StringAttr axis : axes_of(index.getType())) {
    const auto along = [&](Value other) { return has_axis(other.getType(), axis); };
    const int divisor = row_divisor(index, axis);
    if (divisor < most || llvm::count_if(indices, along) != 1) continue;
    best = axis;
    most = divisor;
  }
  return best;
}

int TensorAccess::row_start_divisor() const {
  return dense_axis() ? row_divisor(indices[type().getDense()], dense_axis()) : 1;
}

int TensorAccess::row_alignment() const {
  const int bytes = element_bytes(type());
  return std::max(bytes, std::min(type().getAlignment(), row_start_divisor() * bytes));
}

bool TensorAccess::whole_vectors(int bytes) const {
  return bytes <= row_alignment() && ends_with_vector(bytes);
}

bool TensorAccess::ends_with_vector(int bytes) const {
  if (bytes == element_bytes(type())) return true;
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

SmallVector<int> TensorAccess::flat_dimensions() const {
  const int dense = type().getDense();
  if (!dense_axis() || !llvm::all_of(indices, start_of) || element_bytes(type()) > 4) return {};
  SmallVector<int> dimensions;
  for (int i = 0; i < type().getRank(); ++i)
    if (is_tile(indices[i])) dimensions.push_back(i);
  if (dimensions.front() != dense) std::ranges::reverse(dimensions);
  if (dimensions.front() != dense || dimensions.size() < 2 || dimensions.size() != axes_of(shape).size())
    return {};
  return dimensions;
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
  if (!dense || dense != mn) return k;
  if (dtype_of(operand.getType()) == fp32) return mn;
  if (element_bytes(operand.getType()) != 2) return k;
  // They transpose blocks of 16 by 16.
  return size_of_axis(kernel_of(load), mn) % 16 == 0 ? mn : k;
}

bool is_read_plain(tile::LoadOp load) {
  const StringAttr dense = TensorAccess::of(load).dense_axis();
  bool is_operand = false;
  for (OpOperand& use : load->getUses()) {
    auto mma = dyn_cast<tile::MmaOp>(use.getOwner());
    if (!mma || use.getOperandNumber() > 1) continue;
    if (dense != (use.getOperandNumber() == 0 ? mma.getMAttr() : mma.getNAttr())) return false;
    is_operand = true;
  }
  return is_operand && dtype_of(load.getType()) == fp32;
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

bool is_flat(Operation* op) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<tile::LoadOp, tile::StoreOp>([](auto access) { return access.getPath() == tile::Path::flat; })
      .Default(false);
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

bool is_elementwise(tile::LoadOp load, tile::StoreOp store) {
  auto domain = dyn_cast<tile::TilesOp>(store->getParentOp());
  if (!domain || store.getAtomic() || load->getBlock() != store->getBlock() ||
      !load->isBeforeInBlock(store) || !llvm::equal(load.getIndices(), store.getIndices())) {
    return false;
  }
  const auto starts = llvm::map_to_vector(store.getIndices(), start_of);
  if (!std::ranges::is_permutation(starts, SmallVector<Value>(domain.getBody()->getArguments())))
    return false;
  llvm::SetVector<Operation*> readers(load->user_begin(), load->user_end());
  for (std::size_t i = 0; i < readers.size(); ++i) {
    Operation* reader = readers[i];
    if (!isa<tile::MapOp, tile::StoreOp>(reader) || (isa<tile::StoreOp>(reader) && reader != store))
      return false;
    readers.insert(reader->user_begin(), reader->user_end());
  }
  return true;
}

bool is_updated_once(Value view) {
  const auto accesses = llvm::filter_to_vector(view.getUsers(), llvm::IsaPred<tile::AccessOpInterface>);
  if (accesses.size() != 2) return false;
  const bool loads_first = isa<tile::LoadOp>(accesses[0]);
  auto load = dyn_cast<tile::LoadOp>(accesses[loads_first ? 0 : 1]);
  auto store = dyn_cast<tile::StoreOp>(accesses[loads_first ? 1 : 0]);
  return load && store && is_elementwise(load, store) &&
         isa<tile::KernelOp>(store->getParentOp()->getParentOp());
}

bool fits_tma(tile::StoreOp store) {
  // TMA's stores finish in no order with other accesses, nor with their own of an earlier trip. Sums
  // need none.
  const TensorAccess access = TensorAccess::of(store);
  const bool adds =
      store.getAtomic() == MathFunction::add && !store.getOld() && dtype_of(access.type()) == fp32;
  return access.is_aligned_box() && (is_only_access(store) || is_updated_once(access.view)) &&
         (adds || (!store.getAtomic() && isa<tile::TilesOp>(store->getParentOp())));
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
