// The launch description as attributes, so that it is part of the IR and of its text.
#pragma once

#include "compiler/dialect/dialects.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// The attribute "launch" of a kernel of either level, empty if there is none. A `thread.kernel` adds its
/// threads, cluster and shared bytes, and the parameters and tensor maps of its `thread.parameter`s in order.
LaunchDescription launch_of(Operation* kernel);
/// Everything but what a `thread.kernel` adds.
mlir::DictionaryAttr encode(mlir::MLIRContext* context, const LaunchDescription& launch);

/// Marks a phase whose CTAs the workers of a launch with other phases will stand in for.
inline constexpr llvm::StringLiteral shared_launch = "shared_launch";
inline bool shares_launch(tile::KernelOp kernel) { return kernel->hasAttr(shared_launch); }

/// Gives a kernel more threads than its roles have.
inline constexpr llvm::StringLiteral block_size = "block_size";
/// Of a CTA, once the kernel has roles.
int threads_of(tile::KernelOp kernel);

StringAttr encode(mlir::MLIRContext* context, const Formula& formula);
/// The formula in an attribute of `op`, empty if there is none.
Formula formula_in(Operation* op, StringRef attribute);

/// The `source` of a `thread.parameter`.
mlir::DictionaryAttr encode(mlir::MLIRContext* context, const KernelParameter& parameter);
mlir::DictionaryAttr encode(mlir::MLIRContext* context, const TensorMapDescription& map);

}  // namespace kiln::compiler
