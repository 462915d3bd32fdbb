// Each MMA's own part of a plan: its instruction, its orientation, how the warps share it, and where its
// operands live.
#pragma once

#include "compiler/plan/plan.h"

namespace kiln::compiler {

/// An MMA as the instruction sees it, after any swap.
struct Product {
  Product(const MmaFacts& mma, const Plan& plan);

  const MmaPlan& own;
  const OperandFacts& left;
  const OperandFacts& right;
  MmaKind kind;
  int row_axis;
  int column_axis;
  int m;
  int n;
  int k;
  int element_bytes;

  [[nodiscard]] WarpGrid grid() const { return own.grid.value_or(WarpGrid()); }
  [[nodiscard]] bool left_in_registers() const { return left.transfer < 0 && own.left_offset < 0; }
};

/// The instruction that `mma=` means for these operands.
MmaKind kind_of(const MmaFacts& mma, Schedule::Mma instruction);

/// Sets `plan.mmas` from the plan's sizes, warps, `mma` and `swap`. What `request` pins stays.
void arrange_mmas(const KernelFacts& facts, const Schedule& request, Plan& plan);

/// Whether a tile must cross threads to go from one layout to the other.
bool crosses_threads(const KernelFacts& facts, const Plan& plan, const HandoverFacts& handover);

/// Whether a left operand in registers must first be brought into the instruction's layout.
bool converts_left(const KernelFacts& facts, const Plan& plan, const Product& product);

}  // namespace kiln::compiler
