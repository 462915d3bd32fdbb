#include "compiler/analysis/interleavings.h"

#include <map>
#include <numeric>

#include "compiler/analysis/linear.h"

namespace kiln::compiler {
namespace {

/// The index of a store in its dense dimension, as `where(coordinates < end, value, -1)` or `value` alone.
struct Column {
  Value value;
  Value coordinates;
  Value end;

  explicit Column(tile::StoreOp store) : value(store.getIndices()[store.getView().getType().getDense()]) {
    auto where = value.getDefiningOp<tile::MapOp>();
    if (!where || where.getFunction() != MathFunction::where || constant_of(where.getInputs()[2]) != -1)
      return;
    auto less = where.getInputs()[0].getDefiningOp<tile::MapOp>();
    if (!less || less.getFunction() != MathFunction::less || !range_axis(less.getInputs()[0]) ||
        is_tile(less.getInputs()[1]) || axes_of(less.getType()) != axes_of(where.getInputs()[1].getType()))
      return;
    value = where.getInputs()[1];
    coordinates = less.getInputs()[0];
    end = less.getInputs()[1];
  }
};

bool is_plain(tile::StoreOp store) { return !store.getAtomic() && store.getPath() == tile::Path::direct; }

/// The next store of the same tensor, if nothing before it could see that `store` came late.
tile::StoreOp next_store(tile::StoreOp store) {
  for (Operation* op = store->getNextNode(); op != nullptr; op = op->getNextNode()) {
    auto access = dyn_cast<tile::AccessOpInterface>(op);
    if (access && access.getView() == store.getView()) return dyn_cast<tile::StoreOp>(op);
    auto fence = dyn_cast<sched::FenceOp>(op);
    if (!isa<tile::MapOp, tile::RangeOp, tile::SizeOp, tile::LoadOp>(op) &&
        !isa<arith::ArithDialect>(op->getDialect()) && (!fence || fence.getKind() != sched::FenceKind::team))
      break;
  }
  return {};
}

std::optional<Interleaving> interleaving_from(tile::StoreOp first) {
  const tile::ViewType view = first.getView().getType();
  const int bytes = element_bytes(view);
  if (view.getDense() < 0 || bytes > 4) return std::nullopt;
  const Column column(first);
  const Linear line(column.value);
  const auto along = [&](Value index) { return has_axis(index.getType(), line.axis); };
  if (!line || line.step < 2 || llvm::count_if(first.getIndices(), along) != 1) return std::nullopt;

  std::map<std::int64_t, tile::StoreOp> by_shift;
  Interleaving group{.axis = line.axis, .coordinates = column.coordinates, .end = column.end};
  for (tile::StoreOp store = first; std::ssize(by_shift) < line.step; store = next_store(store)) {
    if (!store || !is_plain(store) || store.getValue().getType() != first.getValue().getType() ||
        !llvm::equal(store.getLimits(), first.getLimits()))
      return std::nullopt;
    const Column own(store);
    const Linear shifted(own.value);
    const auto same_row = [&](Value one, Value other) {
      return one == other || (along(one) && along(other));
    };
    if (!shifted || !shifted.is_parallel_to(line) || own.coordinates != column.coordinates ||
        own.end != column.end || llvm::count_if(store.getIndices(), along) != 1 ||
        !llvm::equal(store.getIndices(), first.getIndices(), same_row) ||
        !by_shift.emplace(shifted.constant, store).second)
      return std::nullopt;
    group.last = store;
  }
  const std::int64_t lowest = by_shift.begin()->first;
  const auto divisor = static_cast<int>(std::gcd<std::int64_t>(line.divisor(), lowest));
  group.alignment = std::min(view.getAlignment(), divisor * bytes);
  if (by_shift.rbegin()->first - lowest != line.step - 1 || group.alignment < std::max(4, 2 * bytes))
    return std::nullopt;
  llvm::append_range(group.stores, llvm::make_second_range(by_shift));
  group.access = TensorAccess::of(group.stores[0]);
  group.access.indices[view.getDense()] = Column(group.stores[0]).value;
  return group;
}

}  // namespace

std::vector<Interleaving> interleavings_in(tile::KernelOp kernel) {
  std::vector<Interleaving> all;
  llvm::DenseSet<Operation*> taken;
  for (auto store : collect<tile::StoreOp>(kernel)) {
    if (taken.contains(store)) continue;
    if (std::optional<Interleaving> group = interleaving_from(store)) {
      taken.insert(group->stores.begin(), group->stores.end());
      all.push_back(std::move(*group));
    }
  }
  return all;
}

}  // namespace kiln::compiler
