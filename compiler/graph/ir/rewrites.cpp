// Runs the rewrites on MLIR's greedy driver, and keeps their record.
#include "compiler/graph/ir/rewrites.h"

#include <mlir/IR/Dominance.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Transforms/CSE.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include "kiln/error.h"

namespace kiln::graph {
namespace ir {
namespace {

constexpr std::size_t most_lines = 12;

void merge_equal_operations(ModuleOp module) {
  put_in_order(module);
  mlir::IRRewriter rewriter(module.getContext());
  mlir::DominanceInfo dominance;
  mlir::eliminateCommonSubExpressions(rewriter, dominance, module);
}

}  // namespace

void apply(ModuleOp module, ArrayRef<void (*)(Patterns&, ModuleOp)> rewrites, bool explain) {
  merge_equal_operations(module);
  Patterns patterns(module.getContext());
  simplify(patterns, module);
  for (const auto add : rewrites)
    if (add != simplify) add(patterns, module);
  const mlir::FrozenRewritePatternSet frozen(std::move(patterns));
  mlir::GreedyRewriteConfig config;
  config.setUseTopDownTraversal(true).enableFolding(false).enableConstantCSE(false);
  config.setRegionSimplificationLevel(mlir::GreedySimplifyRegionLevel::Disabled);
  // A graph that is still changing after the driver's last round is right all the same.
  static_cast<void>(mlir::applyPatternsGreedily(module, frozen, config));
  put_in_order(module);
  if (!explain) return;
  Session& session = session_of(module.getContext());
  session.explaining = true;
  static_cast<void>(mlir::applyPatternsGreedily(module, frozen, config.setMaxIterations(1)));
  session.explaining = false;
  put_in_order(module);
}

void apply_all(ModuleOp module) {
  const bool fuses = session_of(module.getContext()).options.fuse;
  const bool convolves = !module.getOps<ConvOp>().empty();
  if (fuses && convolves) apply(module, {fold_norms});
  apply(module, {narrow_dots});
  if (!fuses) return;
  // Where two convolutions are added, each keeps its own bias and rounding, so that neither stores its fp32
  // sum.
  if (convolves) apply(module, {fuse_conv_epilogues});
  apply(module, {repeat_casts, fuse_bags}, true);
  apply(module, {fuse_pointwise, widen_dots});
  apply(module, {batch_dots});
  apply(module, {hoist, batch_siblings});
  apply(module, {hoist, batch_siblings, fuse_pointwise, fuse_epilogues});
  apply(module, {hoist, batch_siblings, fuse_pointwise, fuse_epilogues, fuse_rows, absorb_casts}, true);
  apply(module, {fuse_halves, fuse_attention}, true);
  // A cast that fed two halves may now feed only chains.
  apply(module, {repeat_casts, fuse_gates}, true);
}

void fired(Operation* op, std::string_view rewrite, Text event) {
  Record& record = session_of(op->getContext()).report[std::string(rewrite)];
  ++record.fired;
  if (event && record.events.size() < most_lines) record.events.push_back(event());
}

LogicalResult missed(Operation* op, std::string_view rewrite, Text reason) {
  Session& session = session_of(op->getContext());
  if (!session.explaining) return failure();
  Record& record = session.report[std::string(rewrite)];
  ++record.missed;
  if (record.misses.size() < most_lines) record.misses.push_back(reason());
  return failure();
}

std::string title(Operation* op) { return title(ArrayRef(op)); }

std::string title(ArrayRef<Operation*> ops) {
  const std::vector<std::string> names = names_of(joint_location(ops));
  return names.empty() ? "a constant" : name_list(names, 3);
}

Location joint_location(ArrayRef<Operation*> ops) {
  return mlir::FusedLoc::get(ops[0]->getContext(),
                             llvm::map_to_vector(ops, [](Operation* op) { return op->getLoc(); }));
}

Operation* only_user(Value value) {
  return !value.use_empty() && llvm::all_equal(value.getUsers()) ? *value.user_begin() : nullptr;
}

}  // namespace ir

Listing rewrite(const Listing& listing, const RewriteOptions& options, Report& report) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  std::string fault;
  const mlir::ScopedDiagnosticHandler handler(
      &context, [&](mlir::Diagnostic& diagnostic) { fault = diagnostic.str(); });
  ir::Session& session = ir::session_of(&context);
  session.options = options;
  const auto module = ir::module_of(&context, listing);
  ir::apply_all(*module);
  if (mlir::failed(mlir::verify(*module)))
    throw InternalError("the graph is faulty after the rewrites: " + fault);
  report = std::move(session.report);
  return ir::listing_of(*module);
}

std::string text_of(const Report& report) {
  std::string fired;
  std::string missed;
  for (const ir::Rewrite& rewrite : ir::all_rewrites) {
    const auto found = report.find(rewrite.name);
    if (found == report.end()) continue;
    const Record& record = found->second;
    if (record.fired > 0) fired += fmt::format("  {}: {}\n", rewrite.name, record.fired);
    for (const std::string& event : record.events) fired += fmt::format("    {}\n", event);
    for (const std::string& miss : record.misses) missed += fmt::format("  {}: {}\n", rewrite.name, miss);
    if (const auto more = record.missed - std::ssize(record.misses); more > 0)
      missed += fmt::format("  {}: and {} more\n", rewrite.name, more);
  }
  return fmt::format("rewrites that fired:\n{}near misses:\n{}", fired.empty() ? "  none\n" : fired,
                     missed.empty() ? "  none\n" : missed);
}

std::string ir_of(const Listing& listing) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  std::string text;
  llvm::raw_string_ostream stream(text);
  ir::module_of(&context, listing)->print(stream, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
  return text + '\n';
}

}  // namespace kiln::graph
