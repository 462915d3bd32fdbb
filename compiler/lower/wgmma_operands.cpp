#include "compiler/lower/wgmma_operands.h"

#include "compiler/lower/fences.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

/// As many as the registers hold that the loop's results leave.
int steps_to_keep(ThreadCode& t, tile::MmaOp mma) {
  constexpr int widest = 32, scratch_registers = 40;
  auto loop = dyn_cast<scf::ForOp>(mma->getParentOp());
  const Layout layout = mma.getType().getLayout();
  if (!loop || !loop_axis(loop) || !team_of(t.kernel).getHoist() || is_tile(mma.getA()) ||
      !loop.isDefinedOutsideOfLoop(mma.getA()) || buffer_of(mma.getA()).getColumnAxis() != mma.getK() ||
      layout.at(mma.getM()).registers() > 2 || layout.at(mma.getN()).registers() * 4 > widest ||
      *loop.getOps<tile::MmaOp>().begin() != mma || !loop.getOps<tile::MaskOp>().empty())
    return 0;
  int spare = static_cast<int>(t.role.getRegisters()) - scratch_registers;
  for (tile::MmaOp other : loop.getOps<tile::MmaOp>()) {
    if (other.getAcc().getDefiningOp<tile::MmaOp>() == nullptr)
      spare -= other.getType().getLayout().registers();
  }
  return std::clamp(spare / 4, 0, steps_of(mma));
}

}  // namespace

int steps_of(tile::MmaOp mma) {
  return size_of_axis(kernel_of(mma), mma.getK()) * size_of(dtype_of(mma.getA().getType())) / 32;
}

Value load_left(ThreadCode& t, tile::MmaOp mma, int steps) {
  const SharedLayout layout = shared_layout_of(buffer_of(mma.getA()));
  const Value words = t.variable("left", t.i32(), {steps, 1, 4});
  const Int row = (t.warp_part(mma.getType().getLayout().at(mma.getM())) + t.lane() % 16).named("row");
  t.repeat(steps, "step", [&](const Int& step) {
    const Int column = (step * 2 + t.lane() / 16) * (16 / layout.element_bytes);
    SmallVector<Input> inputs{t.index(mma.getA()) + layout.offset(row, column)};
    for (int word = 0; word < 4; ++word) inputs.push_back(t.reference(words, {step, 0, word}));
    t.call(load_matrices(4, false), inputs);
  });
  return words;
}

void end_reads(ThreadCode& t) {
  fence(t, sched::FenceKind::async_proxy);
  t.call("__syncwarp");
}

Value kept_left(ThreadCode& t, tile::MmaOp mma) {
  const int steps = steps_to_keep(t, mma);
  if (steps == 0) return {};
  const mlir::OpBuilder::InsertionGuard guard(t.builder);
  t.builder.setInsertionPoint(t.builder.getBlock()->getParentOp());
  const Value left = load_left(t, mma, steps);
  end_reads(t);
  return left;
}

Value rescaled_sum(ThreadCode& t, tile::MmaOp mma) {
  constexpr int fewest_registers = 128;
  auto product =
      t.arrays.contains(mma.getAcc()) ? tile::MapOp() : map_of(mma.getAcc(), MathFunction::multiply);
  if (!product || dtype_of(product.getType()) != fp32 ||
      mma.getType().getLayout().registers() < fewest_registers)
    return {};
  const Value sum = product.getInputs()[0], factor = product.getInputs()[1];
  if (sum.getType() != product.getType() || !is_tile(factor) || has_axis(factor.getType(), mma.getN()))
    return {};
  const Value array = t.new_array(sum.getType(), "acc");
  fill_array(t, array, sum);
  const auto changes = [&](const Registers& at) {
    return t.expression(t.builder.getI1Type(), "($0 != 1.0f)", element(t, factor, at));
  };
  if_any_in_warp(t, layout_of(factor.getType()), changes, [&] { fill_array(t, array, product); });
  return array;
}

}  // namespace kiln::compiler
