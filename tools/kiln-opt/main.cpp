// Runs any of the compiler's passes on IR text, in the manner of `mlir-opt`.
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include <functional>

#include "compiler/emit/cuda.h"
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

void register_passes() {
  for (const Pass& pass : preparing_passes) register_pass(pass.name, "Runs once per trace", pass.run);
  for (const Pass& pass : scheduling_passes) register_pass(pass.name, "Applies the schedule", pass.run);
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
  kiln::compiler::register_passes();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Runs Kiln's passes on IR text\n", registry));
}
