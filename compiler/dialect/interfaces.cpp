// Each operation's answers to the interfaces: its effects, the layouts that it takes, and its cost.
#include "compiler/dialect/queries.h"

// clang-format off
#include "generated/interfaces_ops.cpp.inc"
// clang-format on

namespace kiln::compiler {

void tile::LoadOp::getEffects(llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance>& effects) {
  // No launch lets an output overlap an input in a way that the kernel could see, so inputs are constants.
  if (getView().getType().getWritable()) effects.emplace_back(mlir::MemoryEffects::Read::get());
}

Value tile::ReduceOp::getModel(OpOperand& /*operand*/) { return getValue(); }
Value tile::CombineOp::getModel(OpOperand& /*operand*/) { return getValues()[0]; }
Value tile::SortOp::getModel(OpOperand& /*operand*/) { return getValue(); }
Value tile::HistogramOp::getModel(OpOperand& /*operand*/) { return getValue(); }
Value tile::StoreOp::getModel(OpOperand& /*operand*/) { return getOld() ? getOld() : getValue(); }
Value tile::ReportOp::getModel(OpOperand& /*operand*/) { return getWhen(); }
Value tile::SliceOp::getModel(OpOperand& operand) {
  return operand.getOperandNumber() == 0 ? operand.get() : getResult();
}
// Another CTA reads these back in the usual layout.
// NOLINTBEGIN(readability-convert-member-functions-to-static)
Value sched::SavePartialOp::getModel(OpOperand& /*operand*/) { return {}; }
Value sched::SendOp::getModel(OpOperand& /*operand*/) { return {}; }

Type tile::ReduceOp::getShape() { return getValue().getType(); }
int tile::ReduceOp::getInstructions() { return 1; }

Type tile::HistogramOp::getShape() { return getValue().getType(); }
int tile::HistogramOp::getInstructions() { return 8; }
// NOLINTEND(readability-convert-member-functions-to-static)

Type tile::CombineOp::getShape() { return getValues()[0].getType(); }
int tile::CombineOp::getInstructions() {
  // The function's operations, and about a shuffle for each tile.
  return static_cast<int>(((getScan() ? 3 : 2) * (getBody()->getOperations().size() - 1)) +
                          getValues().size());
}

Type tile::SortOp::getShape() { return getType(); }
int tile::SortOp::getInstructions() {
  const auto levels = static_cast<int>(llvm::Log2_32(size_of_axis(kernel_of(*this), getAxis())));
  return levels * (levels + 1) / 2 * element_bytes(getType()) / 2;
}

Type tile::MapOp::getShape() { return getType(); }
int tile::MapOp::getInstructions() {
  using enum tile::Function;
  const Function function = getFunction();
  if (function == broadcast || function == bitcast) return 0;
  if (function == multiply_add || function == multiply_high) return 1;
  // A byte is masked, offset and then packed.
  if (function == cast && is_float(dtype_of(getType())) &&
      llvm::is_contained({int8, uint8}, dtype_of(getInputs()[0].getType())))
    return 3;
  if (function == erf || function == random) return 20;
  // The special-function unit has an eighth of the lanes, but works beside the others.
  return function >= exp || function == divide || function == remainder ? 5 : 1;
}

}  // namespace kiln::compiler
