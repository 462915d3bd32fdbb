// Small questions about the IR that many passes ask.
#pragma once

#include <string>
#include <vector>

#include "compiler/dialect/dialects.h"
#include "compiler/layout/shared_layout.h"
#include "compiler/plan/resources.h"
#include "compiler/target/table.h"
#include "kiln/dtype.h"

namespace kiln::compiler {

// A scalar counts as a tile with no axes.
ArrayRef<StringAttr> axes_of(Type type);
std::vector<std::string> axis_names(Type type);
bool has_axis(Type type, StringRef axis);
Layout layout_of(Type type);
Type with_layout(Type type, const Layout& layout);
Type with_element(Type type, Type element);
/// Also of views and buffers.
Type element_of(Type type);
inline bool is_tile(Value value) { return isa<tile::TileType>(value.getType()); }

DType dtype_of(Type type);
Type type_of(mlir::MLIRContext* context, DType dtype);
inline int element_bytes(Type type) { return size_of(dtype_of(type)); }
SharedLayout shared_layout_of(sched::BufferType buffer);

tile::KernelOp kernel_of(Operation* op);
tile::AxisAttr axis_of(tile::KernelOp kernel, StringRef name);
inline int size_of_axis(tile::KernelOp kernel, StringRef name) { return axis_of(kernel, name).getSize(); }
int element_count(tile::KernelOp kernel, Type type);
std::string parameter_name(Value parameter);
/// The parts of the plan. One that the kernel lacks has its defaults.
tile::PhaseAttr phase_of(tile::KernelOp kernel);
tile::TeamAttr team_of(tile::KernelOp kernel);
tile::MemoryAttr memory_of(tile::KernelOp kernel);
/// The axis that a loop of the user's runs along; null for any other operation.
inline StringAttr loop_axis(Operation* loop) { return loop->getAttrOfType<StringAttr>("axis"); }
/// What must hold for a `repeat_while` to go on; null for any other operation.
Value condition_of(Operation* loop);
/// Of a loop along an axis; for any other operation, one stage and nothing else.
tile::LoopAttr pipeline_of(Operation* loop);
const Chip& chip_of(tile::KernelOp kernel);

/// The channel of an acquire, commit, skip, wait or release; null for any other operation.
sched::ChannelOp channel_of(Operation* op);
sched::RoleOp role_of(Operation* op);

/// The map that makes `value`, if it applies `function`.
tile::MapOp map_of(Value value, MathFunction function);
/// Whether it only computes from its operands, and so may move anywhere behind them.
bool is_arithmetic(Operation* op);
std::optional<std::int64_t> constant_of(Value value);
/// The number that a constant, or a cast or a broadcast of one, was made from.
std::optional<double> number_of(Value value);

/// A tile or a scalar of `type`.
Value create_zeros(Builder& builder, Type type);

/// In program order, outer operations first. Unlike a walk, the caller may then erase them or throw.
template <class Op>
SmallVector<Op> collect(Operation* root) {
  SmallVector<Op> found;
  root->walk<mlir::WalkOrder::PreOrder>([&](Op op) { found.push_back(op); });
  return found;
}

/// "linear.cpp:9", or nothing if the location names no line.
std::string line_of(Location location);
/// What to call a value in the emitted CUDA. It is kept in the location, where it hinders no CSE.
Location named(Location location, const llvm::Twine& name);
StringRef name_hint(Location location);

/// Throws a `UserError` that starts with the user's file and line.
[[noreturn]] void refuse(Location location, const std::string& message);

}  // namespace kiln::compiler
