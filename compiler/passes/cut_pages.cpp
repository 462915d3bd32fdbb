// Turns TMA's copy of paged rows into a box for each page. A mask becomes the limit of each box's rows. With
// 32 rows in pages of 16:
//
//   %p = tile.load %table[range(%n) / 16]        %p0 = tile.load %table[%n / 16]
//   %to = sched.acquire %ring                    %p1 = tile.load %table[(%n + 16) / 16]
//   sched.copy %kv[%p, range(%n) % 16, %d]       %to = sched.acquire %ring
//                                                sched.copy %kv[%p0, range(%n % 16), %d]
//                                                sched.copy %kv[%p1, range((%n + 16) % 16), %d] {first = 16}
#include "compiler/analysis/pages.h"
#include "compiler/dialect/integer.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

/// One element of a tile of indices, as a scalar.
Value element_at(Builder& builder, Value index, int row) {
  if (!is_tile(index)) return index;
  if (range_axis(index)) return (Int(builder, start_of(index)) + row).value(builder);
  mlir::IRMapping mapping;
  for (const Value operand : index.getDefiningOp()->getOperands())
    mapping.map(operand, element_at(builder, operand, row));
  Value element = builder.clone(*index.getDefiningOp(), mapping)->getResult(0);
  element.setType(element_of(index.getType()));
  return element;
}

void cut(sched::CopyOp copy) {
  const TensorAccess access = TensorAccess::of(copy);
  std::optional<Pages> pages = Pages::of(access);
  if (!pages) throw InternalError(line_of(copy.getLoc()) + ": the plan has pages for a load that has none");
  const auto rows = static_cast<int>(copy.getRows());
  // The table is read while the slot may still be in use.
  Builder early(copy.getLoc(), copy.getBuffer().getDefiningOp());
  for (int first = 0; first < copy.getBuffer().getType().getRows(); first += rows) {
    SmallVector<Value> indices = pages->indices;
    for (auto [dimension, index] : llvm::enumerate(indices))
      if (std::cmp_not_equal(dimension, access.type().getDense())) index = element_at(early, index, first);
    const Int row(early, indices[pages->dimension]);
    indices[pages->dimension] =
        tile::RangeOp::create(early, pages->indices[pages->dimension].getType(), row.value(early));
    Int limit(early, access.limits[pages->dimension]);
    if (pages->mask) {
      const ValueRange sides = pages->mask.getInputs();
      const Int left = Int(early, sides[1]) - Int(early, element_at(early, sides[0], first));
      limit = min(limit, row + min(left, Int(rows)));
    }
    auto page = llvm::cast<sched::CopyOp>(mlir::OpBuilder(copy).clone(*copy));
    page.getIndicesMutable().assign(indices);
    page.getLimitsMutable()[pages->dimension].set(limit.value(early));
    page.setFirst(first);
    page.setCut(pages->is_cut);
  }
  copy.erase();
}

}  // namespace

void cut_pages(tile::KernelOp kernel) {
  const auto paged = llvm::filter_to_vector(collect<sched::CopyOp>(kernel),
                                            [](sched::CopyOp copy) { return copy.getRows() > 0; });
  for (const sched::CopyOp copy : paged) cut(copy);
  if (!paged.empty()) canonicalize(kernel);
}

}  // namespace kiln::compiler
