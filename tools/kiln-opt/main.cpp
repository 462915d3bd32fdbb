// Runs any of the compiler's passes on IR text, in the manner of `mlir-opt`.
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include <functional>

#include "compiler/emit/cuda.h"
#include "compiler/graph/ir/rewrites.h"
#include "compiler/passes/passes.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

/// Applies a function to each kernel of one level, and reports what it throws as a diagnostic.
template <class Kernel>
class KernelPass : public mlir::PassWrapper<KernelPass<Kernel>, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  KernelPass(StringRef name, StringRef description, void (*run)(Kernel))
      : name_(name), description_(description), run_(run) {}

  [[nodiscard]] StringRef getArgument() const override { return name_; }
  [[nodiscard]] StringRef getDescription() const override { return description_; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override { register_dialects(registry); }

  void runOnOperation() override {
    for (Kernel kernel : collect<Kernel>(this->getOperation())) {
      const Location location = kernel.getLoc();
      try {
        run_(kernel);
      } catch (const Error& error) {
        mlir::emitError(location, error.what());
        this->signalPassFailure();
      }
    }
  }

 private:
  StringRef name_;
  StringRef description_;
  void (*run_)(Kernel);
};

template <class Kernel>
void register_pass(StringRef name, StringRef description, void (*run)(Kernel)) {
  mlir::registerPass([=] { return std::make_unique<KernelPass<Kernel>>(name, description, run); });
}

/// Applies one rewrite of graphs, or all, and prints their record as comments.
class GraphPass : public mlir::PassWrapper<GraphPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  explicit GraphPass(const graph::ir::Rewrite& rewrite)
      : name_(std::string("graph-") + rewrite.name), add_(rewrite.add) {}

  [[nodiscard]] StringRef getArgument() const override { return name_; }
  [[nodiscard]] StringRef getDescription() const override { return "Rewrites a graph"; }

  void runOnOperation() override {
    graph::ir::Session& session = graph::ir::session_of(&getContext());
    session.options.dtype = add_ == graph::ir::narrow_dots ? fp16 : fp32;
    try {
      add_ ? graph::ir::apply(getOperation(), add_, true) : graph::ir::apply_all(getOperation());
    } catch (const Error& error) {
      getOperation().emitError(error.what());
      return signalPassFailure();
    }
    const std::string text = graph::text_of(std::exchange(session.report, {}));
    for (const StringRef line : llvm::split(StringRef(text).trim(), '\n'))
      llvm::outs() << "// " << line << '\n';
    llvm::outs().flush();
  }

 private:
  std::string name_;
  void (*add_)(graph::ir::Patterns&, mlir::ModuleOp);
};

void register_passes() {
  for (const auto& rewrite : graph::ir::all_rewrites)
    mlir::registerPass([=] { return std::make_unique<GraphPass>(rewrite); });
  mlir::registerPass([] { return std::make_unique<GraphPass>(graph::ir::Rewrite{"all", nullptr}); });
  for (const Pass& pass : preparing_passes) register_pass(pass.name, "Runs once per trace", pass.run);
  for (const Pass& pass : refining_passes) register_pass(pass.name, "Runs once per trace", pass.run);
  for (const Pass& pass : scheduling_passes) register_pass(pass.name, "Carries out the plan", pass.run);
  for (const Pass& pass : lowering_passes) register_pass(pass.name, "Lowers to threads", pass.run);
  register_pass("mark-activities", "Runs only for a timeline", mark_activities);
  register_pass<thread::KernelOp>("print-cuda", "Prints each thread.kernel as CUDA, and drops it",
                                  [](thread::KernelOp kernel) {
                                    llvm::outs() << print_cuda(kernel).source;
                                    llvm::outs().flush();
                                    kernel.erase();
                                  });
}

}  // namespace
}  // namespace kiln::compiler

int main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  kiln::compiler::register_dialects(registry);
  registry.insert<kiln::graph::ir::GraphDialect>();
  kiln::compiler::register_passes();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Runs Kiln's passes on IR text\n", registry));
}
