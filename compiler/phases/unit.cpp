#include "compiler/phases/unit.h"

#include <fmt/format.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>

#include "kiln/error.h"

namespace kiln::compiler {

Unit::Unit()
    : handler_(context_.get(),
               [this](mlir::Diagnostic& diagnostic) {
                 if (!diagnostics_.empty()) return;
                 const std::string line = line_of(diagnostic.getLocation());
                 diagnostics_ = (line.empty() ? "" : line + ": ") + diagnostic.str();
               }),
      module_(mlir::ModuleOp::create(mlir::UnknownLoc::get(context_.get()))) {}

void Unit::select(Operation* kernel) {
  if (kernel->getBlock() != nullptr) kernel->remove();
  module_->getBody()->push_front(kernel);
}

void Unit::parse(const std::string& text) {
  auto parsed = mlir::parseSourceString<mlir::ModuleOp>(text, mlir::ParserConfig(context_.get(), false));
  if (!parsed) throw InternalError("the traced IR cannot be read back: " + diagnostics_);
  select(&parsed->getBody()->front());
}

std::string Unit::text(mlir::OpPrintingFlags flags) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  module_->getBody()->front().print(stream, flags.useLocalScope());
  return result + '\n';
}

std::string Unit::verified_text(bool locations) {
  return text(mlir::OpPrintingFlags().assumeVerified().enableDebugInfo(locations));
}

void Unit::verify(std::string_view after) {
  if (mlir::succeeded(mlir::verify(&module_->getBody()->front()))) return;
  throw InternalError(fmt::format("the IR is faulty after {}: {}", after, diagnostics_));
}

void Unit::run(std::span<const Pass> passes, const IrObserver& observer) {
  for (const Pass& pass : passes) {
    pass.run(kernel<tile::KernelOp>());
    if (!observer) continue;
    observer(pass.name, text());
    verify(pass.name);
  }
}

}  // namespace kiln::compiler
