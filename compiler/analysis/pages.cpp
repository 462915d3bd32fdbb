#include "compiler/analysis/pages.h"

#include <numeric>

#include "compiler/analysis/quotients.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

/// What an index does from one row of a page to the next.
enum class Step : std::uint8_t { none, one, other };

/// The n of `range / n` or `range % n`, also where they are written with bits; otherwise 0.
std::int64_t length_in(tile::MapOp map) {
  using enum tile::Function;
  if (map.getInputs().size() != 2 || !range_axis(map.getInputs()[0])) return 0;
  const std::int64_t number = constant_of(map.getInputs()[1]).value_or(0);
  if (number <= 0 || number >= INT32_MAX) return 0;
  if (map.getFunction() == shift_right) return number < 31 ? std::int64_t{1} << number : 0;
  if (map.getFunction() == bit_and) return llvm::isMask_64(number) ? number + 1 : 0;
  return map.getFunction() == divide || map.getFunction() == remainder ? number : 0;
}

/// `budget` bounds the walk.
Step step_of(Value index, Pages& pages, int& budget) {
  using enum tile::Function;
  if (!is_tile(index)) return Step::none;
  if (range_axis(index)) return Step::one;
  Operation* op = index.getDefiningOp();
  if (--budget < 0 || !llvm::isa_and_present<tile::MapOp, tile::LoadOp>(op)) return Step::other;
  auto map = dyn_cast<tile::MapOp>(op);
  if (const std::int64_t length = map ? length_in(map) : 0) {
    pages.length = std::gcd(pages.length, static_cast<int>(length));
    pages.starts.push_back(start_of(map.getInputs()[0]));
    return map.getFunction() == divide || map.getFunction() == shift_right ? Step::none : Step::one;
  }
  const auto steps =
      llvm::map_to_vector(op->getOperands(), [&](Value x) { return step_of(x, pages, budget); });
  const auto moving = llvm::count_if(steps, [](Step step) { return step != Step::none; });
  if (moving == 0) return Step::none;
  if (!map || moving > 1 || llvm::is_contained(steps, Step::other)) return Step::other;
  const bool shifts = map.getFunction() == add || (map.getFunction() == subtract && steps[0] == Step::one);
  return shifts ? Step::one : Step::other;
}

/// The comparison in `where(range < extent, index, -1)`, as `fold-masks` leaves it.
tile::MapOp mask_of(Value index) {
  auto where = index.getDefiningOp<tile::MapOp>();
  if (!where || where.getFunction() != MathFunction::where || constant_of(where.getInputs()[2]) != -1)
    return {};
  auto less = where.getInputs()[0].getDefiningOp<tile::MapOp>();
  const bool is_edge = less && less.getFunction() == MathFunction::less && range_axis(less.getInputs()[0]) &&
                       !is_tile(less.getInputs()[1]);
  return is_edge ? less : tile::MapOp();
}

}  // namespace

std::optional<Pages> Pages::of(const TensorAccess& access) {
  const ArrayRef<StringAttr> axes = axes_of(access.shape);
  if (!access.type().getMappable() || axes.size() != 2) return std::nullopt;
  const auto dense = static_cast<unsigned>(access.type().getDense());
  const auto columns = quotient_of(access.indices[dense]);
  if (!columns) return std::nullopt;
  Pages pages{.axis = axes[axes[0] == columns->axis ? 1 : 0], .dimension = dense, .indices = access.indices};
  int budget = 64;
  for (auto [dimension, index] : llvm::enumerate(pages.indices)) {
    if (dimension == dense) continue;
    if (has_axis(index.getType(), columns->axis)) return std::nullopt;
    if (const tile::MapOp mask = pages.mask ? tile::MapOp() : mask_of(index)) {
      pages.mask = mask;
      index = index.getDefiningOp()->getOperand(1);
    }
    const Step step = step_of(index, pages, budget);
    if (step == Step::other || (step == Step::one && pages.dimension != dense)) return std::nullopt;
    if (step == Step::one) pages.dimension = dimension;
  }
  for (const auto [dimension, limit] : llvm::enumerate(access.limits))
    if (dimension != pages.dimension && !is_map_limit(limit)) return std::nullopt;
  pages.is_cut = pages.mask || !is_map_limit(access.limits[pages.dimension]);
  if (pages.dimension == dense || (pages.length == 0 && !pages.is_cut)) return std::nullopt;
  return pages;
}

int Pages::rows_in(int size) const {
  int rows = std::gcd(size, length);
  // Division rounds towards zero, so pages of negative rows would not line up.
  for (const Value start : starts)
    rows = known_not_negative(start) ? std::gcd(rows, known_divisor(start)) : 1;
  return rows % 8 == 0 ? rows : 0;
}

}  // namespace kiln::compiler
