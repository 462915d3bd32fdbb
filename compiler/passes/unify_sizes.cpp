// Where a loop over one tensor's size indexes another tensor, the two sizes must be equal at launch, unless
// the user asked for a fill. A mismatch is then an error instead of silent zeros, and the access needs one
// limit:
//
//   tile.load %b[%k, %n] below [min(size(b, 0), size(a, 1)), ...]
//
//   tile.require size(b, 0), size(a, 1)
//   tile.load %b[%k, %n] below [size(b, 0), ...]
#include <fmt/format.h>
#include <llvm/ADT/ScopeExit.h>

#include "compiler/analysis/access.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// Text that a format string shows as it is.
std::string literal(std::string text) {
  for (std::size_t at = text.find_first_of("{}"); at != std::string::npos;
       at = text.find_first_of("{}", at + 2)) {
    text.insert(at, 1, text[at]);
  }
  return text;
}

template <class Op>
void unify(tile::KernelOp kernel, Op access,
           llvm::DenseSet<std::tuple<Value, unsigned, Value, unsigned>>& required) {
  const llvm::scope_exit forget([&] { access.removeShiftedAttr(); });
  for (unsigned dimension = 0; !access.getPadded() && dimension < access.getIndices().size(); ++dimension) {
    tile::SizeOp extent = extent_of(start_of(access.getIndices()[dimension]));
    if (!extent || (extent.getView() == access.getView() && extent.getDimension() == dimension)) continue;
    if (llvm::is_contained(access.getShifted().value_or(ArrayRef<int>()), static_cast<int>(dimension)))
      continue;
    // The last part of a flattened dimension is indexed past its own size.
    if (dimension > 0 && constant_of(access.getLimits()[dimension - 1])) continue;
    auto builder = Builder::atBlockBegin(access.getLoc(), kernel.getBody());
    const Value own = tile::SizeOp::create(builder, builder.getI32Type(), access.getView(), dimension);
    if (required.insert({access.getView(), dimension, extent.getView(), extent.getDimension()}).second) {
      const std::string name = literal(parameter_name(access.getView()));
      tile::RequireOp::create(
          builder, own, builder.clone(*extent)->getResult(0),
          fmt::format("{}: size {} of '{}' is {{}}, but its loop runs over size {} of '{}', which is {{}}; "
                      "index {}.fill(0) if they may differ",
                      literal(line_of(access.getLoc())), dimension, name, extent.getDimension(),
                      literal(parameter_name(extent.getView())), name));
    }
    auto both = access.getLimits()[dimension].template getDefiningOp<arith::MinSIOp>();
    if (both && llvm::is_contained(both->getOperands(), extent.getResult()) &&
        llvm::all_of(both->getOperands(), [](Value size) { return size.getDefiningOp<tile::SizeOp>(); })) {
      access.getLimitsMutable()[dimension].set(own);
    }
  }
}

}  // namespace

void unify_sizes(tile::KernelOp kernel) {
  llvm::DenseSet<std::tuple<Value, unsigned, Value, unsigned>> required;
  for (auto load : collect<tile::LoadOp>(kernel)) unify(kernel, load, required);
  for (auto store : collect<tile::StoreOp>(kernel)) unify(kernel, store, required);
  canonicalize(kernel);
}

}  // namespace kiln::compiler
