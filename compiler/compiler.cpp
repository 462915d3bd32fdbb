#include "compiler/compiler.h"

#include <fmt/format.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>

#include <bit>

#include "compiler/analysis/explicit_roles.h"
#include "compiler/analysis/facts.h"
#include "compiler/analysis/fingerprint.h"
#include "compiler/analysis/obstacles.h"
#include "compiler/dialect/launch.h"
#include "compiler/emit/cuda.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/explain.h"
#include "compiler/plan/legality.h"
#include "compiler/plan/search.h"
#include "compiler/trace/tracer.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

constexpr std::string_view planning = "attach-plan";
constexpr int tma_alignment = 16;
constexpr int tma_rank = 5;
constexpr double reachable_share = 0.89;  // of memory's peak
constexpr std::int64_t tma_stride_limit = std::int64_t{1} << 40;

int dense_dimension(const Tensor& tensor) {
  int single = -1;
  for (int i = tensor.rank; i-- > 0;) {
    if (tensor.sizes[i] > 1 && tensor.strides[i] == 1) return i;
    if (tensor.sizes[i] <= 1 && single < 0) single = i;
  }
  return single;
}

/// A module in a context of its own, so that threads share nothing.
class Unit {
 public:
  Unit() : module_(mlir::ModuleOp::create(mlir::UnknownLoc::get(context_.get()))) {}

  Unit(const std::string& text, const KernelFacts& facts, const Schedule& schedule, Target target) {
    module_ = mlir::parseSourceString<mlir::ModuleOp>(text, mlir::ParserConfig(context_.get(), false));
    if (!module_) throw InternalError("the traced IR cannot be read back: " + diagnostics_);
    kernel<tile::KernelOp>().setTarget(StringRef(name_of(target)));
    kernel<tile::KernelOp>().setSchedule(schedule.str());
    attach_plan(kernel<tile::KernelOp>(), plan_of(schedule, facts, chip_of(target)));
  }

  mlir::ModuleOp module() { return *module_; }

  template <class Op>
  Op kernel() {
    return *module_->getOps<Op>().begin();
  }

  std::string text(mlir::OpPrintingFlags flags = {}) {
    std::string result;
    llvm::raw_string_ostream stream(result);
    module_->getBody()->front().print(stream, flags.useLocalScope());
    return result + '\n';
  }

  std::string verified_text(bool locations = false) {
    return text(mlir::OpPrintingFlags().assumeVerified().enableDebugInfo(locations));
  }

  void verify(std::string_view after) {
    if (mlir::succeeded(mlir::verify(*module_))) return;
    throw InternalError(fmt::format("the IR is faulty after {}: {}", after, diagnostics_));
  }

  void run(std::span<const Pass> passes, const IrObserver& observer = {}) {
    for (const Pass& pass : passes) {
      pass.run(kernel<tile::KernelOp>());
      if (!observer) continue;
      observer(pass.name, text());
      verify(pass.name);
    }
  }

 private:
  std::unique_ptr<mlir::MLIRContext> context_ = make_context();
  std::string diagnostics_;
  mlir::ScopedDiagnosticHandler handler_{context_.get(), [this](mlir::Diagnostic& diagnostic) {
                                           if (!diagnostics_.empty()) return;
                                           const std::string line = line_of(diagnostic.getLocation());
                                           diagnostics_ =
                                               (line.empty() ? "" : line + ": ") + diagnostic.str();
                                         }};
  mlir::OwningOpRef<mlir::ModuleOp> module_;
};

/// Gives the inputs that `repack=on` copies the types of their copies, and returns their positions.
std::vector<int> assume_repacked(tile::KernelOp kernel) {
  std::vector<int> positions;
  // A copy's rows are padded, so they cannot be flattened.
  if (kernel->hasAttr("joins_rows")) return positions;
  for (BlockArgument parameter : kernel.getBody()->getArguments()) {
    const auto view = dyn_cast<tile::ViewType>(parameter.getType());
    if (!view || view.getWritable() || view.getMappable() || view.getRank() < 2) continue;
    parameter.setType(tile::ViewType::get(view.getContext(), view.getElement(), view.getRank(),
                                          view.getDense() < 0 ? view.getRank() - 1 : view.getDense(),
                                          tma_alignment, false, view.getRank() <= tma_rank, false));
    positions.push_back(static_cast<int>(parameter.getArgNumber()));
  }
  return positions;
}

/// The keys that a kernel of the explicit level has settled by hand.
Schedule settled_by(tile::KernelOp kernel) {
  Schedule schedule;
  const auto roles = declared_roles(kernel);
  if (roles.empty()) return schedule;
  for (auto load : collect<tile::LoadOp>(kernel)) {
    if (const auto slots = load.getSlots())
      schedule.stages = std::max(schedule.stages.value_or(1), static_cast<int>(*slots));
  }
  if (!schedule.stages)
    refuse(kernel.getLoc(), "the kernel has roles, but sends nothing that it uses on a channel");
  schedule.specialize = true;
  schedule.warps = roles[0].warps;
  return schedule;
}

/// Tuning records name a kernel as these passes left it in the first release.
std::string released_fingerprint(tile::KernelOp kernel) {
  const mlir::OwningOpRef<tile::KernelOp> copy(kernel.clone());
  for (const Pass& pass : preparing_passes)
    if (pass.run != allow_shifts) pass.run(*copy);
  return fingerprint_of(*copy);
}

std::vector<std::string> files_of(Operation* kernel) {
  std::vector<std::string> files;
  kernel->walk([&](Operation* op) {
    const auto line = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>();
    if (line && !llvm::is_contained(files, line.getFilename().getValue()))
      files.push_back(line.getFilename().str());
  });
  return files;
}

Chip chip_in(const Machine& machine) {
  Chip chip = chip_of(machine.target);
  if (machine.gigabytes_per_second > 0)
    chip.gigabytes_per_second = reachable_share * machine.gigabytes_per_second;
  if (machine.largest_cluster > 0) chip.largest_cluster = machine.largest_cluster;
  return chip;
}

int usable_sms(const Machine& machine, const Schedule& request) {
  return std::min(machine.sms > 0 ? machine.sms : chip_of(machine.target).sms,
                  request.sms.value_or(INT32_MAX));
}

}  // namespace

ArgumentClass classify(const Argument& argument) {
  if (argument.kind != Argument::Kind::tensor) {
    return {.kind = argument.kind, .dtype = argument.kind == Argument::Kind::integer ? int32 : fp32};
  }
  const Tensor& tensor = argument.tensor;
  const int bytes = size_of(tensor.dtype);
  const int dense = dense_dimension(tensor);
  auto address_bits = reinterpret_cast<std::uintptr_t>(tensor.data) | tma_alignment;
  bool describable = tensor.rank <= tma_rank && dense >= 0;
  for (int i = 0; i < tensor.rank; ++i) {
    describable &= tensor.sizes[i] > 0;
    if (i == dense || tensor.sizes[i] <= 1) continue;
    address_bits |= static_cast<std::uintptr_t>(tensor.strides[i]) * bytes;
    describable &= tensor.strides[i] > 0 && tensor.strides[i] < tma_stride_limit / bytes;
  }
  const int alignment = 1 << std::countr_zero(address_bits);
  return {.dtype = tensor.dtype,
          .rank = tensor.rank,
          .dense = dense,
          .alignment = alignment,
          .whole = dense >= 0 && tensor.sizes[dense] % alignment * bytes % alignment == 0,
          .mappable = describable && alignment == tma_alignment};
}

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const Pass& pass : llvm::concat<const Pass>(preparing_passes, refining_passes))
    names.emplace_back(pass.name);
  names.emplace_back(planning);
  for (const Pass& pass : llvm::concat<const Pass>(scheduling_passes, lowering_passes))
    names.emplace_back(pass.name);
  return names;
}

struct TracedKernel::State {
  std::vector<ArgumentClass> classes;
  std::vector<std::string> names;
  std::vector<SizeGuard> guards;
  std::vector<std::pair<std::string_view, std::string>> history;  ///< For observers: the IR before `text`.
  std::string text;
  std::string fingerprint;
  std::string line;  ///< Of its `tiles()`.
  KernelFacts facts;
  KernelFacts repacked_facts;
  std::vector<int> repacked;
  Schedule settled;
};

TracedKernel::TracedKernel(const Signature& signature, const std::function<void()>& body,
                           std::span<const Argument> arguments)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  for (const Argument& argument : arguments) state.classes.push_back(classify(argument));
  for (const Parameter& parameter : signature.parameters) state.names.push_back(parameter.name);
  Unit unit;
  {
    Tracer tracer(unit.module(), signature, arguments);
    body();
    tracer.finish();
    state.guards = tracer.guards();
  }
  const auto record = [&](std::string_view step) {
    unit.verify(step);
    state.history.emplace_back(step, unit.verified_text());
  };
  const auto kernel = unit.kernel<tile::KernelOp>();
  const auto run = [&](std::span<const Pass> passes) {
    for (const Pass& pass : passes) {
      pass.run(kernel);
      record(pass.name);
    }
  };
  record("trace");
  state.fingerprint = released_fingerprint(kernel);
  run(preparing_passes);
  run(refining_passes);
  state.text = unit.verified_text(true);

  state.line = line_of(kernel->getLoc());
  if (collect<tile::TilesOp>(kernel).empty())
    refuse(kernel->getLoc(), "these tiles() do nothing; store a result into an Out");
  state.settled = settled_by(kernel);
  state.facts = facts_of(kernel);
  state.repacked = assume_repacked(kernel);
  if (!state.repacked.empty()) state.repacked_facts = facts_of(kernel);
}

TracedKernel::~TracedKernel() = default;

bool TracedKernel::accepts(std::span<const Argument> arguments) const {
  const auto holds = [&](const SizeGuard& guard) {
    return arguments[guard.argument].tensor.sizes.at(guard.dimension) == guard.size;
  };
  return std::ranges::equal(arguments, state_->classes, {}, classify) &&
         std::ranges::all_of(state_->guards, holds);
}

bool TracedKernel::expects_alike(std::span<const Argument> one, std::span<const Argument> other) const {
  return std::ranges::all_of(state_->facts.axes, [&](const AxisFacts& axis) {
    const auto octave = [&](std::span<const Argument> arguments) {
      return std::bit_width<std::uint64_t>(std::max<std::int64_t>(axis.expected.evaluate(arguments), 1) - 1);
    };
    return axis.expected.steps.empty() || octave(one) == octave(other);
  });
}

const std::string& TracedKernel::fingerprint() const { return state_->fingerprint; }

std::vector<Candidate> TracedKernel::plan(const Schedule& request, const Machine& machine,
                                          std::span<const Argument> arguments) const {
  const State& state = *state_;
  const Chip chip = chip_in(machine);
  const int sms = usable_sms(machine, request);
  const Problem problem(state.facts, chip, sms, arguments, request.expected);

  const auto is_empty = [&](int position) { return arguments[position].tensor.count() == 0; };
  const bool has_empty_input = std::ranges::any_of(state.repacked, is_empty);
  std::optional<Problem> repacked;
  if (!state.repacked.empty() && !has_empty_input) {
    repacked.emplace(state.repacked_facts, chip, sms, arguments, request.expected);
    for (const int position : state.repacked) {
      const Tensor& tensor = arguments[position].tensor;
      repacked->repacked_bytes += static_cast<double>(tensor.count()) * size_of(tensor.dtype);
      ++repacked->repacked_tensors;
      repacked->pitch_alignment[position] = line_bytes;
    }
  }
  Schedule wanted = request.with(state.settled);
  if (wanted != state.settled.with(request)) {
    throw UserError(
        fmt::format("the kernel's roles and channels fix {}; leave those keys out", state.settled.str()));
  }
  if (has_empty_input) {
    // No tensor map describes an empty operand, and a cluster would have nothing of it to share.
    check_request(request, state.facts, chip);
    wanted.cluster.clear();
    wanted.pair.reset();
  }
  Found found = search(wanted, problem, repacked ? &*repacked : nullptr);
  if (!found.candidates.empty()) return std::move(found.candidates);
  // With no key pinned, it is the kernel that must change.
  if (wanted != Schedule{.expected = request.expected}) throw UserError("schedule: " + found.closest.reason);
  throw UserError(fmt::format(
      "{}: no schedule fits this kernel on {}; use other sizes in axis() or by()\n  note: in the closest, {}",
      state.line, chip.name, found.closest.reason));
}

Explanation TracedKernel::explain(const Schedule& schedule, const Machine& machine,
                                  std::span<const Argument> arguments) const {
  const Chip chip = chip_in(machine);
  const Problem problem(state_->facts, chip, usable_sms(machine, schedule), arguments, schedule.expected);
  Explanation explanation = explain_plan(problem, plan_of(schedule, state_->facts, chip));
  Unit unit(state_->text, state_->facts, schedule, machine.target);
  unit.run(scheduling_passes);
  llvm::append_range(explanation.obstacles, obstacles_in(unit.kernel<tile::KernelOp>()));
  return explanation;
}

Program TracedKernel::lower(const Schedule& schedule, Target target, const IrObserver& observer) const {
  if (observer) {
    for (const auto& [step, ir] : state_->history) observer(step, ir);
  }
  Unit unit(state_->text, state_->facts, schedule, target);
  if (observer) observer(planning, unit.text());
  unit.run(scheduling_passes, observer);
  // The verifiers of this level hold the hardware's rules on roles and barriers, which NVRTC does not check.
  unit.verify(scheduling_passes.back().name);
  unit.run(lowering_passes, observer);
  unit.verify(lowering_passes.back().name);
  const auto kernel = unit.kernel<thread::KernelOp>();
  auto [entry, source] = print_cuda(kernel);
  Program program{std::move(entry), std::move(source), launch_of(kernel), files_of(kernel)};
  for (const SizeGuard& guard : state_->guards) {
    program.launch.requirements.push_back(
        {{{{Formula::Op::size, guard.argument, guard.dimension}}},
         {{{Formula::Op::constant, guard.size}}},
         fmt::format("{} has size {{}} in dimension {}, but the kernel was compiled for {{}}",
                     state_->names[guard.argument], guard.dimension)});
  }
  return program;
}

MarkedProgram TracedKernel::lower_marked(const Schedule& schedule, Target target) const {
  Unit unit(state_->text, state_->facts, schedule, target);
  unit.run(scheduling_passes);
  auto scheduled = unit.kernel<tile::KernelOp>();
  mark_activities(scheduled);
  MarkedProgram marked;
  for (auto role : collect<sched::RoleOp>(scheduled)) marked.roles.push_back(role.getTitle().str());
  for (const StringRef activity : scheduled.getActivitiesAttr().getAsValueRange<StringAttr>())
    marked.activities.push_back(activity.str());
  unit.run(lowering_passes);
  unit.verify(lowering_passes.back().name);
  const auto kernel = unit.kernel<thread::KernelOp>();
  auto [entry, source] = print_cuda(kernel);
  marked.program = {std::move(entry), std::move(source), launch_of(kernel)};
  return marked;
}

}  // namespace kiln::compiler
