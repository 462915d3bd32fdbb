#include "compiler/analysis/quotients.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

/// Whether nothing but the threads that compute needs `load`: it is no MMA's operand, and gives no address.
bool only_feeds_math(tile::LoadOp load) {
  llvm::SetVector<Operation*> readers(load->user_begin(), load->user_end());
  if (llvm::any_of(readers, llvm::IsaPred<tile::MmaOp>)) return false;
  for (std::size_t i = 0; i < readers.size(); ++i) {
    Operation* reader = readers[i];
    if (isa<tile::LoadOp>(reader)) return false;
    if (isa<tile::MapOp, tile::MaskOp>(reader)) readers.insert(reader->user_begin(), reader->user_end());
  }
  return true;
}

}  // namespace

std::optional<Quotient> quotient_of(Value index) {
  if (range_axis(index)) return Quotient{range_axis(index), start_of(index)};
  auto map = index.getDefiningOp<tile::MapOp>();
  if (!map || map.getFunction() != MathFunction::divide) return std::nullopt;
  const Value range = map.getInputs()[0];
  const std::int64_t divisor = constant_of(map.getInputs()[1]).value_or(0);
  if (!range_axis(range) || divisor < 1 || !llvm::isPowerOf2_64(divisor)) return std::nullopt;
  return Quotient{range_axis(range), start_of(range), static_cast<int>(divisor)};
}

int divisor_along(tile::LoadOp load, StringRef axis) {
  const auto along =
      llvm::filter_to_vector(load.getIndices(), [&](Value index) { return has_axis(index.getType(), axis); });
  return along.size() == 1 ? quotient_of(along[0]).value_or(Quotient()).divisor : 1;
}

bool is_worth_fetching(tile::LoadOp load) {
  auto loop = dyn_cast<scf::ForOp>(load->getParentOp());
  const tile::ViewType view = load.getView().getType();
  if (!loop || !loop->hasAttr("axis") || loop.getOps<tile::MmaOp>().empty() || !view.getMappable() ||
      !fills_with_zero(load) || !declared_roles(kernel_of(load)).empty()) {
    return false;
  }
  std::size_t tiled = 0;
  for (const auto& [index, limit] : llvm::zip(load.getIndices(), load.getLimits())) {
    if ((is_tile(index) && !quotient_of(index)) || !formula_of(limit) ||
        limit.getDefiningOp<arith::MaxSIOp>())
      return false;
    tiled += is_tile(index) ? 1 : 0;
  }
  // A row of the buffer is at least 16 bytes, which a tile has only of elements that few neighbours share.
  constexpr int most_sharers = 8;
  const auto dense = quotient_of(load.getIndices()[view.getDense()]);
  return dense && dense->divisor <= most_sharers && known_divisor(dense->start) * element_bytes(view) >= 16 &&
         tiled <= 2 && tiled == axes_of(load.getType()).size() && is_prefetchable(load) &&
         depends_on(load, [&](Value value) { return value == loop.getInductionVar(); }) &&
         only_feeds_math(load);
}

bool is_scales(tile::LoadOp load) {
  return llvm::any_of(load->getUsers(), [&](Operation* user) {
    auto mma = dyn_cast<tile::MmaOp>(user);
    return mma && llvm::is_contained(mma.getScales(), load.getResult());
  });
}

}  // namespace kiln::compiler
