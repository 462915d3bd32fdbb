// A module in a context of its own, so that threads share nothing. Its first kernel is the one being worked
// on.
#pragma once

#include <mlir/IR/Diagnostics.h>

#include <span>

#include "compiler/compiler.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {

class Unit {
 public:
  Unit();

  mlir::ModuleOp module() { return *module_; }

  template <class Op>
  Op kernel() {
    return llvm::cast<Op>(module_->getBody()->front());
  }

  /// Makes `kernel` the first. If it stands in no block, this module takes it.
  void select(Operation* kernel);
  /// Reads a kernel, which becomes the first.
  void parse(const std::string& text);

  std::string text(mlir::OpPrintingFlags flags = {});
  std::string verified_text(bool locations = false);
  void verify(std::string_view after);
  void run(std::span<const Pass> passes, const IrObserver& observer = {});

 private:
  std::unique_ptr<mlir::MLIRContext> context_ = make_context();
  std::string diagnostics_;
  mlir::ScopedDiagnosticHandler handler_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

}  // namespace kiln::compiler
