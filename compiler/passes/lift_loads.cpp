// Starts a smaller load, such as that of a norm's weights, before the reductions that it follows. No load
// can pass their shuffles and barriers later, so its latency would add to theirs.
//
//   %x = tile.load %X[%m, %d]              %x = tile.load %X[%m, %d]
//   %s = tile.reduce add %x                %w = tile.load %W[%d]
//   %w = tile.load %W[%d]                  %s = tile.reduce add %x
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

/// The first reduction of a larger tile that only math and loads part from `load`.
Operation* first_reduction_before(tile::LoadOp load) {
  constexpr int farthest = 256;
  Operation* found = nullptr;
  Operation* op = load->getPrevNode();
  for (int i = 0; i < farthest && op != nullptr; ++i, op = op->getPrevNode()) {
    if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
      if (axes_of(reduce.getValue().getType()).size() > axes_of(load.getType()).size()) found = op;
    } else if (!isa<tile::LoadOp>(op) && !is_arithmetic(op)) {
      break;
    }
  }
  return found;
}

/// Adds what `op` takes from `place` on, operands first. False if that is more than arithmetic.
bool add_inputs(Operation* op, Operation* place, llvm::SetVector<Operation*>& found) {
  for (const Value operand : op->getOperands()) {
    Operation* input = operand.getDefiningOp();
    if (input == nullptr || input->getBlock() != place->getBlock() || input->isBeforeInBlock(place) ||
        found.contains(input))
      continue;
    if (!is_arithmetic(input) || !add_inputs(input, place, found)) return false;
  }
  found.insert(op);
  return true;
}

}  // namespace

void lift_loads(tile::KernelOp kernel) {
  // Beside an MMA, registers are scarce and rings hide the latency.
  if (!collect<tile::MmaOp>(kernel).empty()) return;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    Operation* place = first_reduction_before(load);
    llvm::SetVector<Operation*> moved;
    if (place == nullptr || !add_inputs(load, place, moved)) continue;
    for (Operation* op : moved) op->moveBefore(place);
  }
}

}  // namespace kiln::compiler
