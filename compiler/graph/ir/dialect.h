// The graph dialect, and the way between its operations and plain nodes.
#pragma once

#include <fmt/format.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringMap.h>
#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/IR/PatternMatch.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "compiler/graph/constant.h"
#include "compiler/graph/rewrite.h"

namespace kiln::graph::ir {

/// What the rewrites of one context share.
struct Session {
  RewriteOptions options;
  Report report;
  bool explaining = false;  ///< Nothing more will fire, so each refusal is final.
  llvm::StringMap<ConstantPointer> weights;
  llvm::StringMap<std::shared_ptr<const Callee>> callees;
  llvm::DenseMap<mlir::Attribute, ConstantPointer> literals;
};

}  // namespace kiln::graph::ir

// clang-format off
#include "generated/graph_dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "generated/graph_attrs.h.inc"
#define GET_OP_CLASSES
#include "generated/graph_ops.h.inc"
// clang-format on

namespace kiln::graph::ir {

using llvm::ArrayRef;
using llvm::SmallVector;
using mlir::failure;
using mlir::Location;
using mlir::LogicalResult;
using mlir::ModuleOp;
using mlir::Operation;
using mlir::PatternRewriter;
using mlir::success;
using mlir::Value;
using mlir::ValueRange;

Session& session_of(mlir::MLIRContext* context);

Shape shape_of(Value value);
DType dtype_of(Value value);
bool is_constant(Value value);
ConstantPointer constant_of(Value value);

/// `op` without its operands and names.
Node node_of(Operation* op);
std::vector<std::string> names_of(Location location);

/// Makes the operation for `node`, or a constant if all operands are.
Value make(mlir::OpBuilder& builder, Location location, const Node& node, ValueRange operands);

mlir::OwningOpRef<ModuleOp> module_of(mlir::MLIRContext* context, const Listing& listing);
/// The module must be in order.
Listing listing_of(ModuleOp module);

/// Moves each operation after its operands, and otherwise keeps their order. A module's body need not be in
/// order, which spares the rewrites the search for a place.
void put_in_order(ModuleOp module);

}  // namespace kiln::graph::ir
