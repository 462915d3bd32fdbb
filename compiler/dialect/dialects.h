// Kiln's three dialects, and the parts of MLIR that every pass uses.
#pragma once

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/IR/PatternMatch.h>
#include <mlir/Interfaces/InferTypeOpInterface.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "compiler/layout/layout.h"

namespace kiln::compiler {

inline llvm::hash_code hash_value(const Layout& layout) { return llvm::hash_value(layout.str()); }

namespace tile {

/// See `Tile_Computed`.
template <class Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility)
class Computed : public mlir::OpTrait::TraitBase<Op, Computed> {};

/// See `Tile_KeepsLayout`.
template <class Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility)
class KeepsLayout : public mlir::OpTrait::TraitBase<Op, KeepsLayout> {};

}  // namespace tile
}  // namespace kiln::compiler

// clang-format off
#include "generated/tile_dialect.h.inc"
#include "generated/sched_dialect.h.inc"
#include "generated/thread_dialect.h.inc"
#include "generated/sched_enums.h.inc"
#include "generated/interfaces_ops.h.inc"
#define GET_ATTRDEF_CLASSES
#include "generated/tile_attrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/tile_types.h.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/sched_types.h.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/thread_types.h.inc"
#define GET_OP_CLASSES
#include "generated/tile_ops.h.inc"
#define GET_OP_CLASSES
#include "generated/sched_ops.h.inc"
#define GET_OP_CLASSES
#include "generated/thread_ops.h.inc"
// clang-format on

namespace kiln::compiler {

namespace arith = mlir::arith;
namespace scf = mlir::scf;
using llvm::ArrayRef;
using llvm::dyn_cast;
using llvm::isa;
using llvm::SmallVector;
using llvm::StringRef;
using mlir::Block;
using mlir::BlockArgument;
using mlir::Location;
using mlir::Operation;
using mlir::OpOperand;
using mlir::StringAttr;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
using Builder = mlir::ImplicitLocOpBuilder;
using MathFunction = tile::Function;

void register_dialects(mlir::DialectRegistry& registry);

/// A single-threaded context with the dialects loaded.
std::unique_ptr<mlir::MLIRContext> make_context();

}  // namespace kiln::compiler
