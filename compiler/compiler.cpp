#include "compiler/compiler.h"

#include <fmt/format.h>

#include <bit>

#include "compiler/dialect/launch.h"
#include "compiler/emit/cuda.h"
#include "compiler/phases/choices.h"
#include "compiler/phases/keys.h"
#include "compiler/phases/programs.h"
#include "compiler/phases/sequence.h"
#include "compiler/trace/tracer.h"
#include "kiln/error.h"
#include "runtime/all_arguments.h"

namespace kiln::compiler {
namespace {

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

std::vector<std::string> files_of(Operation* kernel) {
  std::vector<std::string> files;
  kernel->walk([&](Operation* op) {
    const auto line = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>();
    if (line && !llvm::is_contained(files, line.getFilename().getValue()))
      files.push_back(line.getFilename().str());
  });
  return files;
}

Setting setting_of(const Machine& machine, std::span<const Argument> arguments) {
  Chip chip = chip_of(machine.target);
  if (machine.gigabytes_per_second > 0)
    chip.gigabytes_per_second = reachable_share * machine.gigabytes_per_second;
  if (machine.largest_cluster > 0) chip.largest_cluster = machine.largest_cluster;
  return {chip, machine.sms > 0 ? machine.sms : chip.sms, arguments};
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
  /// The user's scratch tensors, which come first, have code for either being empty or not.
  std::vector<bool> empty_scratch;
  std::string trace;  ///< The IR, for observers.
  std::vector<std::string> files;
  Sequence sequence;

  /// Calls `use` with the arguments that formulas refer to.
  template <class Use>
  [[nodiscard]] auto with_all(std::span<const Argument> given, const Use& use) const {
    if (sequence.whole.scratch.empty() && sequence.whole.loops.empty()) return use(given);
    return use(AllArguments(sequence.whole, given).view());
  }
};

TracedKernel::TracedKernel(const Signature& signature, const std::function<void()>& body,
                           std::span<const Argument> arguments)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  for (const Argument& argument : arguments) state.classes.push_back(classify(argument));
  Unit unit;
  LaunchDescription own;
  mlir::OwningOpRef<tile::KernelOp> as_released;
  {
    Tracer tracer(unit.module(), signature, arguments);
    body();
    tracer.finish();
    state.guards = tracer.guards();
    own.scratch = tracer.scratch();
    as_released = tracer.take_as_released();
  }
  for (const AllArguments all(own, arguments); const Argument& scratch : all.view().subspan(arguments.size()))
    state.empty_scratch.push_back(scratch.tensor.count() == 0);
  unit.verify("trace");
  state.trace = unit.verified_text();
  auto kernel = unit.kernel<tile::KernelOp>();
  for (const StringRef name : kernel.getParameters().getAsValueRange<StringAttr>())
    state.names.push_back(name.str());
  state.files = files_of(kernel);
  state.sequence = sequence_of(unit, as_released ? *as_released : kernel, signature, std::move(own.scratch));
}

TracedKernel::~TracedKernel() = default;

bool TracedKernel::accepts(std::span<const Argument> arguments) const {
  if (!std::ranges::equal(arguments, state_->classes, {}, classify)) return false;
  const auto holds_in = [](std::span<const Argument> all) {
    return [all](const SizeGuard& guard) {
      return std::cmp_greater_equal(guard.argument, all.size()) ||
             all[guard.argument].tensor.sizes.at(guard.dimension) == guard.size;
    };
  };
  // A scratch tensor's sizes may make sense only where the caller's pass.
  if (!std::ranges::all_of(state_->guards, holds_in(arguments))) return false;
  return state_->empty_scratch.empty() || state_->with_all(arguments, [&](std::span<const Argument> all) {
    const auto is_empty = [](const Argument& scratch) { return scratch.tensor.count() == 0; };
    return std::ranges::all_of(state_->guards, holds_in(all)) &&
           std::ranges::equal(all.subspan(arguments.size(), state_->empty_scratch.size()),
                              state_->empty_scratch, {}, is_empty);
  });
}

bool TracedKernel::expects_alike(std::span<const Argument> one, std::span<const Argument> other) const {
  const auto is_alike = [&](const AxisFacts& axis) {
    const auto octave = [&](std::span<const Argument> arguments) {
      return std::bit_width<std::uint64_t>(std::max<std::int64_t>(axis.expected.evaluate(arguments), 1) - 1);
    };
    return axis.expected.steps.empty() || state_->with_all(one, octave) == state_->with_all(other, octave);
  };
  return std::ranges::all_of(state_->sequence.phases, [&](const Phase& phase) {
    return std::ranges::all_of(phase.facts().axes, is_alike);
  });
}

const std::string& TracedKernel::fingerprint() const { return state_->sequence.fingerprint; }

std::vector<Candidate> TracedKernel::plan(const Schedule& request, const Machine& machine,
                                          std::span<const Argument> arguments) const {
  return state_->with_all(arguments, [&](std::span<const Argument> all) {
    return candidates_of(state_->sequence, request, setting_of(machine, all));
  });
}

Explanation TracedKernel::explain(const Schedule& schedule, const Machine& machine,
                                  std::span<const Argument> arguments) const {
  return state_->with_all(arguments, [&](std::span<const Argument> all) {
    return explanation_of(state_->sequence, schedule, setting_of(machine, all));
  });
}

Program TracedKernel::lower(const Schedule& schedule, Target target, const IrObserver& observer) const {
  if (observer) observer("trace", state_->trace);
  Program program = program_of(state_->sequence, schedule, target, observer);
  program.files = state_->files;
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
  const Sequence& sequence = state_->sequence;
  if (!sequence.is_single() || !sequence.whole.scratch.empty()) {
    throw UserError(sequence.phases.back().line() +
                    ": a timeline records a kernel of one phase with no scratch tensor; make this phase a "
                    "kernel of its own, or use Nsight");
  }
  Unit unit;
  sequence.phases[0].open(unit, keys_by_phase(schedule, sequence.phases)[0], target);
  unit.run(scheduling_passes);
  auto scheduled = unit.kernel<tile::KernelOp>();
  mark_activities(scheduled);
  MarkedProgram marked;
  for (auto role : collect<sched::RoleOp>(scheduled)) marked.roles.push_back(role.getTitle().str());
  for (const StringRef activity : scheduled.getActivitiesAttr().getAsValueRange<StringAttr>())
    marked.activities.push_back(activity.str());
  const thread::KernelOp kernel = run_lowering_passes(unit);
  auto [entry, source] = print_cuda(kernel);
  marked.program = {std::move(entry), std::move(source), launch_of(kernel)};
  return marked;
}

}  // namespace kiln::compiler
