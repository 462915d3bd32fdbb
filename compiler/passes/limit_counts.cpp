// The device counts coordinates, tiles and trips in 32 bits. A count that may not fit is checked: here if it
// is a constant, at launch if the host knows it, and otherwise by the kernel.
//
//   tile.tiles ["i", "j"] (%a, %b)       launch requires max(a, 0) * max(b, 0) <= 2^31 - 2^16
//                                        tile.tiles ["i", "j"] (%a, %b)
#include <fmt/format.h>

#include "compiler/analysis/merges.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"
#include "runtime/launcher.h"

namespace kiln::compiler {
namespace {

using Op = Formula::Op;

Formula steps_over(const Formula& extent, std::int64_t size) {
  if (size == 1) return extent;
  return formula(Op::divide, formula(Op::add, extent, formula(size - 1)), formula(size));
}

class Limiter {
 public:
  explicit Limiter(tile::KernelOp kernel)
      : kernel_(kernel), phase_(phase_of(kernel)), launch_(launch_of(kernel)) {}

  void run() {
    for (auto loop : collect<scf::ForOp>(kernel_)) {
      const StringAttr axis = loop_axis(loop);
      if (!axis) continue;
      const auto end =
          loop->hasAttr("extent") ? formula_in(loop, "extent") : formula_of(loop.getUpperBound());
      if (end) limit_extent(loop, *end, size_of_axis(kernel_, axis));
    }
    for (auto domain : collect<tile::TilesOp>(kernel_)) limit_tiles(domain);
    kernel_->setAttr("launch", encode(kernel_.getContext(), launch_));
  }

 private:
  /// `what` has a `{}` for the count.
  void require(Operation* op, const Formula& count, std::int64_t most, const std::string& what) {
    const std::string message = what + ", but 32 bits leave room for {}";
    const auto varies = [](const Formula::Step& step) {
      return step.op >= Op::size && step.op <= Op::resident;
    };
    if (llvm::none_of(count.steps, varies)) {
      if (count.evaluate({}) > most)
        refuse(op->getLoc(), fmt::format(fmt::runtime(message), count.evaluate({}), most));
      return;
    }
    launch_.requirements.push_back(
        {formula(Op::maximum, count, formula(most)), formula(most), line_of(op->getLoc()) + ": " + message});
  }

  /// The last tile reaches past the extent.
  void limit_extent(Operation* loop, const Formula& extent, std::int64_t size) {
    const std::int64_t most = INT32_MAX - (size - 1);
    const Op last = extent.steps.back().op;
    if ((last == Op::size && most >= max_size) || (last == Op::integer && size == 1)) return;
    require(loop, extent, most, "the extent of this loop is {}");
  }

  void limit_tiles(tile::TilesOp domain) {
    const std::size_t rank = domain.getAxes().size();
    SmallVector<std::int64_t> sizes;
    double fixed = 1;
    std::optional<Formula> count;
    int unknown = 0;
    for (const auto& [index, axis, extent] :
         llvm::enumerate(domain.getAxes().getAsValueRange<StringAttr>(), domain.getExtents())) {
      const std::size_t side = index + 2 - rank;
      const int ctas = rank >= 2 && side < 2 ? phase_.clusterSide(side) : 1;
      const std::int64_t size = sizes.emplace_back(std::int64_t{size_of_axis(kernel_, axis)} * ctas);
      const auto known = formula_of(extent);
      if (!known) {
        ++unknown;
        continue;
      }
      limit_extent(domain, *known, size);
      const Formula own =
          steps_over(known_not_negative(extent) ? *known : formula(Op::maximum, *known, formula(0)), size);
      if (constant_of(extent)) fixed *= static_cast<double>(own.evaluate({}));
      count = count ? formula(Op::multiply, *count, own) : own;
    }
    // A persistent CTA counts on by the number of workers, past the last tile.
    const bool queued = phase_.getWork() == tile::Work::grid || phase_.getWork() == tile::Work::clc;
    const std::int64_t most = queued ? INT32_MAX : max_size;
    if (fixed > static_cast<double>(most))
      refuse(domain.getLoc(),
             fmt::format("there are {:.0f} of these tiles, but 32 bits leave room for {}", fixed, most));
    const bool plain = rank == 1 && (sizes[0] > 1 || domain.getExtents()[0].getDefiningOp<tile::SizeOp>());
    if (count && !plain) require(domain, *count, most, "there are {} of these tiles");
    // A call of printf would cost an MMA's loop its registers. One ragged axis is the grouped GEMM's.
    if (!plain && unknown > (collect<tile::MmaOp>(kernel_).empty() ? 0 : 1)) check_on_device(domain, sizes);
    if (phase_.splitsLoop()) limit_split(domain, unknown == 0 ? count : std::nullopt);
  }

  static void check_on_device(tile::TilesOp domain, ArrayRef<std::int64_t> sizes) {
    Builder builder(domain.getLoc(), domain);
    const Type wide = builder.getI64Type();
    Int count = 1;
    for (const auto [extent, size] : llvm::zip(domain.getExtents(), sizes)) {
      const Int own = (max(Int(builder, extent), Int(0)).widened() + (size - 1)) / size;
      count = min(Int(builder, (count * own).value(builder, wide)), Int(max_size + 1));
    }
    tile::ReportOp::create(
        builder, (count > max_size).value(builder, builder.getI1Type()), ValueRange(),
        fmt::format("there are more of these tiles than 32 bits leave room for, {}", max_size), true,
        mlir::IntegerAttr());
  }

  /// The steps of all tiles that are cut are counted together, with some more for each piece.
  void limit_split(tile::TilesOp domain, const std::optional<Formula>& tiles) {
    constexpr std::int64_t most = INT32_MAX - (1 << 24);
    scf::ForOp loop = splittable_loop(domain).loop;
    const auto from = formula_of(loop.getLowerBound());
    const auto to = formula_of(loop.getUpperBound());
    if (!from || !to) return;
    const Formula steps =
        steps_over(formula(Op::subtract, *to, *from), constant_of(loop.getStep()).value_or(1));
    const Formula cut = tiles ? formula(Op::minimum, *tiles, formula(Op::resident)) : formula(Op::resident);
    require(loop, formula(Op::multiply, cut, steps), most, "this split shares out {} steps");
  }

  tile::KernelOp kernel_;
  tile::PhaseAttr phase_;
  LaunchDescription launch_;
};

}  // namespace

void limit_counts(tile::KernelOp kernel) { Limiter(kernel).run(); }

}  // namespace kiln::compiler
