// What each operation demands beyond the types of its operands.
#include "compiler/dialect/plan_verifiers.h"

namespace kiln::compiler {
namespace {

using mlir::LogicalResult;
using mlir::success;

/// Each operand must broadcast into `whole`, and lie in the same threads.
LogicalResult verify_broadcast(Operation* op, ValueRange operands, Type whole) {
  for (const Value operand : operands) {
    for (const StringAttr axis : axes_of(operand.getType())) {
      if (!has_axis(whole, axis))
        return op->emitOpError() << "has an operand along " << axis << ", but no result";
    }
    const Layout own = layout_of(operand.getType());
    const Layout wanted = layout_of(whole).restricted_to(axis_names(operand.getType()));
    if (!own.empty() && !wanted.empty() && !own.same_as(wanted)) {
      return op->emitOpError() << "has an operand in layout \"" << own.str() << "\", not \"" << wanted.str()
                               << '"';
    }
  }
  return success();
}

template <class Op>
LogicalResult verify_access(Op op, Type element) {
  const tile::ViewType view = op.getView().getType();
  if (std::ssize(op.getIndices()) != view.getRank()) {
    return op.emitOpError() << "needs " << view.getRank() << " indices";
  }
  if (!llvm::all_of(op.getIndices(), [](Value index) { return element_of(index.getType()).isInteger(32); })) {
    return op.emitOpError("needs i32 indices");
  }
  if (element != view.getElement()) return op.emitOpError("must move elements of the view's type");
  return success();
}

LogicalResult verify_buffers(Operation* op) {
  auto channel = op->getOperand(0).getDefiningOp<sched::ChannelOp>();
  if (!channel ||
      !llvm::equal(op->getResultTypes(), channel.getBuffers().getAsValueRange<mlir::TypeAttr>())) {
    return op->emitOpError("must give the buffers of its channel");
  }
  return success();
}

bool spans(Type type, StringRef first, StringRef second) {
  if (auto buffer = dyn_cast<sched::BufferType>(type)) {
    const auto has = [&](StringRef axis) {
      return buffer.getRowAxis() == axis || buffer.getColumnAxis() == axis;
    };
    return has(first) && has(second);
  }
  return has_axis(type, first) && has_axis(type, second);
}

int operand_count(MathFunction function) {
  using enum tile::Function;
  if (function == where || function == unpack || function == multiply_add) return 3;
  if (function == random) return 6;
  return (function >= add && function <= not_equal) || function == fast_divide || function == multiply_high
             ? 2
             : 1;
}

}  // namespace

LogicalResult tile::KernelOp::verify() {
  if (getParameters().size() != getBody()->getNumArguments())
    return emitOpError("needs a name for each parameter");
  int pool = 0;
  int warps = 0;
  for (auto role : getBody()->getOps<sched::RoleOp>()) {
    const int first = static_cast<int>(role.getFirst());
    if (first < warps) return role.emitOpError("shares warps with the role before it");
    warps = first + static_cast<int>(role.getWarps());
    if (first % warpgroup_warps == 0) {
      pool += static_cast<int>(role.getRegisters() * llvm::divideCeil(role.getWarps(), warpgroup_warps));
    }
  }
  if (warps > 32) return emitOpError("has more than 1024 threads");
  const int groups = (warps + warpgroup_warps - 1) / warpgroup_warps;
  if (groups > 0 && pool > launch_registers(groups) * groups) {
    return emitOpError() << "gives its warpgroups " << pool << " registers, but they share "
                         << launch_registers(groups) * groups;
  }
  return verify_plan(*this);
}

LogicalResult tile::SizeOp::verify() {
  if (std::cmp_greater_equal(getDimension(), getView().getType().getRank())) {
    return emitOpError("names a dimension that the view lacks");
  }
  return success();
}

LogicalResult tile::TilesOp::verify() {
  if (getAxes().size() != getExtents().size() || getBody()->getNumArguments() != getExtents().size()) {
    return emitOpError("needs an extent and a block argument for each axis");
  }
  return success();
}

LogicalResult tile::RangeOp::verify() {
  if (getType().getAxes().size() != 1 || !getType().getElement().isInteger(32)) {
    return emitOpError("must give an i32 tile of one axis");
  }
  return success();
}

LogicalResult tile::MapOp::verify() {
  if (getFunction() == Function::cuda ? !getCode()
                                      : std::ssize(getInputs()) != operand_count(getFunction())) {
    return emitOpError("has the wrong operands for its function");
  }
  return verify_broadcast(*this, getInputs(), getType());
}

LogicalResult tile::MaskOp::verify() { return verify_broadcast(*this, {getKeep(), getFill()}, getType()); }

LogicalResult tile::ReduceOp::verify() {
  if (!llvm::is_contained({Function::add, Function::minimum, Function::maximum}, getFunction())) {
    return emitOpError("must add, or take a minimum or a maximum");
  }
  const TileType source = getValue().getType();
  if (!has_axis(source, getAxis()) || has_axis(getType(), getAxis()) ||
      axes_of(getType()).size() + 1 != source.getAxes().size()) {
    return emitOpError("must drop exactly the reduced axis");
  }
  return verify_broadcast(*this, getResult(), source);
}

LogicalResult tile::CombineOp::verify() {
  if (getValues().empty() || !has_axis(getValues()[0].getType(), getAxis()))
    return emitOpError("needs tiles that have its axis");
  const SmallVector<Type> elements = llvm::map_to_vector(getValues().getTypes(), element_of);
  SmallVector<Type> twice = elements;
  llvm::append_range(twice, elements);
  if (!llvm::equal(getBody()->getArgumentTypes(), twice) ||
      !llvm::equal(getBody()->getTerminator()->getOperandTypes(), elements)) {
    return emitOpError("must take an element of each tile twice and give it once");
  }
  if (llvm::map_to_vector(getResultTypes(), element_of) != (getScan() ? twice : elements))
    return emitOpError("must give a total of each tile, and for a scan its prefixes");
  if (failed(verify_broadcast(*this, getValues(), getValues()[0].getType()))) return mlir::failure();
  return verify_broadcast(*this, getResults(), getValues()[0].getType());
}

LogicalResult tile::SortOp::verify() {
  if (!has_axis(getType(), getAxis()) || !llvm::isPowerOf2_32(size_of_axis(kernel_of(*this), getAxis())))
    return emitOpError("needs an axis of its tile whose size is a power of two");
  if (getType() != getValue().getType() || !getType().getElement().isSignlessInteger())
    return emitOpError("must take and give the same tile of integers");
  return success();
}

LogicalResult tile::HistogramOp::verify() {
  if (!has_axis(getValue().getType(), getAxis()) || has_axis(getType(), getAxis()) ||
      !has_axis(getType(), getBins()))
    return emitOpError("must replace its axis by that of the bins");
  return verify_broadcast(*this, getWeights(), getValue().getType());
}

LogicalResult tile::AgainOp::verify() {
  if (!isa<scf::ForOp>((*this)->getParentOp())) return emitOpError("must stand directly in a loop");
  return success();
}

LogicalResult tile::SliceOp::verify() {
  const TileType source = getValue().getType();
  const auto in_source = [&](StringRef axis) { return has_axis(source, axis); };
  if (getAxes().size() != getPositions().size() ||
      !llvm::all_of(getAxes().getAsValueRange<StringAttr>(), in_source)) {
    return emitOpError("needs an axis of its tile for each position");
  }
  for (const StringAttr axis : source.getAxes()) {
    if (!llvm::is_contained(getAxes(), axis) && !has_axis(getType(), axis))
      return emitOpError("must keep its tile's other axes");
  }
  return verify_broadcast(*this, getPositions(), getType());
}

LogicalResult tile::MmaOp::verify() {
  if (!spans(getA().getType(), getM(), getK()) || !spans(getB().getType(), getK(), getN()) ||
      !spans(getType(), getM(), getN())) {
    return emitOpError("needs a[m, k], b[k, n] and acc[m, n]");
  }
  if (!getScales().empty() && getScales().size() != 2) return emitOpError("needs scales for both operands");
  return success();
}

LogicalResult tile::LoadOp::verify() {
  if (failed(verify_access(*this, element_of(getType())))) return mlir::failure();
  return verify_broadcast(*this, getIndices(), getType());
}

LogicalResult tile::StoreOp::verify() {
  if (!getView().getType().getWritable()) return emitOpError("writes to a read-only view");
  if ((getOld() && !getAtomic()) || (getExpected() != nullptr) != (getAtomic() == Function::compare_swap))
    return emitOpError("has an old or an expected value that its atomic does not");
  if (failed(verify_access(*this, element_of(getValue().getType())))) return mlir::failure();
  return verify_broadcast(*this, getIndices(), getValue().getType());
}

LogicalResult tile::ConvertOp::verify() {
  if (with_layout(getType(), {}) != with_layout(getValue().getType(), {})) {
    return emitOpError("may change nothing but the layout");
  }
  return success();
}

LogicalResult tile::MergeOp::verify() {
  SmallVector<Type> twice(getValues().getTypes());
  llvm::append_range(twice, getValues().getTypes());
  if (!llvm::equal(getBody()->getArgumentTypes(), twice) || getResultTypes() != getValues().getTypes() ||
      getBody()->getTerminator()->getOperandTypes() != getValues().getTypes()) {
    return emitOpError("must take its values twice and give them once");
  }
  return success();
}

LogicalResult sched::ChannelOp::verify() {
  if (!llvm::all_of(getBuffers().getAsValueRange<mlir::TypeAttr>(), llvm::IsaPred<BufferType>)) {
    return emitOpError("must hold buffers");
  }
  // NVRTC crashes on a count of 0, and accepts one that the hardware cannot hold.
  const auto legal = [](int count) { return count >= 1 && count < (1 << 20); };
  if (getArrivals() && (getArrivals()->size() != 2 || !llvm::all_of(*getArrivals(), legal))) {
    return emitOpError("needs two arrival counts from 1 to 2^20 - 1");
  }
  return success();
}

LogicalResult sched::AcquireOp::verify() { return verify_buffers(*this); }

LogicalResult sched::WaitOp::verify() { return verify_buffers(*this); }

LogicalResult sched::CopyOp::verify() {
  if (!getBuffer().getDefiningOp<AcquireOp>()) return emitOpError("must fill an acquired buffer");
  return verify_access(*this, getBuffer().getType().getElement());
}

LogicalResult sched::FetchOp::verify() {
  if (!has_axis(getType(), getColumns()) || (!getRows().empty() && !has_axis(getType(), getRows())))
    return emitOpError("names an axis that its result lacks");
  return success();
}

LogicalResult sched::MmaIntoOp::verify() {
  const BufferType acc = getAcc().getType();
  if (acc.getSpace() != Space::tensor || !spans(getA().getType(), acc.getRowAxis(), getK()) ||
      !spans(getB().getType(), getK(), acc.getColumnAxis())) {
    return emitOpError("needs a[m, k], b[k, n] and acc[m, n] in tensor memory");
  }
  if (!getScales().empty() && getScales().size() != 3)
    return emitOpError("needs scales for both operands, and room for them");
  return success();
}

LogicalResult sched::MmaWaitOp::verify() {
  if (getValues().getTypes() != getResultTypes()) return emitOpError("must pass on its operands");
  return success();
}

LogicalResult sched::RoleOp::verify() {
  if (getRegisters() != 0 && (getRegisters() % 8 != 0 || getRegisters() < 24 || getRegisters() > 256)) {
    return emitOpError("needs a multiple of 8 registers from 24 to 256");
  }
  return success();
}

LogicalResult thread::KernelOp::verify() {
  if (getThreads() < 1 || getThreads() > 1024) return emitOpError("needs 1 to 1024 threads");
  if (getCluster() < 1 || getCluster() > 8) return emitOpError("needs a cluster of 1 to 8 CTAs");
  return success();
}

LogicalResult thread::GetOp::verify() {
  const auto rank = getVariable().getType().getRank();
  if (std::ssize(getIndices()) > rank || (std::ssize(getIndices()) < rank && !getReference())) {
    return emitOpError("needs an index for each dimension");
  }
  return success();
}

LogicalResult thread::SetOp::verify() {
  const auto type = getVariable().getType();
  if (std::ssize(getIndices()) != type.getRank() || getValue().getType() != type.getElementType()) {
    return emitOpError("needs an index for each dimension, and a value of the variable's type");
  }
  return success();
}

}  // namespace kiln::compiler
