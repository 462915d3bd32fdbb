#include "compiler/jit/specializer.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/jit/cache.h"
#include "compiler/jit/former.h"
#include "compiler/jit/profiler_lines.h"
#include "compiler/jit/repack.h"
#include "runtime/notice.h"
#include "runtime/stopwatch.h"
#include "runtime/text.h"

namespace kiln::detail {
namespace {

// A kernel that makes a size a constant has a trace for each value.
constexpr std::size_t most_traces = 256;

/// Names the parameters that have no name, and gives each its access.
void complete(Declaration& declaration, const std::vector<Access>& accesses) {
  auto& parameters = declaration.parameters;
  if (accesses.size() > max_arguments)
    throw UserError(fmt::format("{} has {} parameters, and the limit is {}", declaration.name,
                                accesses.size(), max_arguments));
  if (parameters.empty()) parameters.resize(accesses.size());
  if (parameters.size() != accesses.size()) {
    throw UserError(fmt::format("{} declares {} parameters, but its function has {}", declaration.str(),
                                parameters.size(), accesses.size()));
  }
  for (int i = 0; i < std::ssize(parameters); ++i) {
    Declaration::Parameter& parameter = parameters[i];
    parameter.access = accesses[i];
    if (parameter.name.empty()) parameter.name = fmt::format("arg{}", i);
    if (declaration.index_of(parameter.name) != i)
      throw UserError(fmt::format("{} declares {} twice", declaration.str(), parameter.name));
    if (parameter.access == Access::scalar && parameter.sizes)
      throw UserError(
          fmt::format("{} gives sizes to {}, which is a Scalar", declaration.str(), parameter.name));
  }
}

/// Throws if the user's own CUDA is why `source` does not compile. `log` is NVRTC's.
void blame_inline_cuda(const std::string& source, const std::string& log) {
  // The first error, as in "kernel.cu(12): error: ...". One of ptxas names no line of the source.
  std::string_view reason = log;
  std::int64_t faulty = 0;
  for (const std::string_view line : split(log, "\n")) {
    const std::size_t at = std::min(line.find("error"), line.find("fatal"));
    if (at == std::string_view::npos) continue;
    reason = line.substr(at);
    const std::size_t close = line.rfind("): ", at);
    const std::size_t open = line.rfind('(', close);
    if (close != std::string_view::npos && open != std::string_view::npos)
      faulty = parse_integer(line.substr(open + 1, close - open - 1)).value_or(0);
    break;
  }
  constexpr std::string_view mark = "// inline_cuda at ";
  std::vector<std::string_view> suspects;
  std::int64_t number = 0;
  for (const std::string_view line : split(source, "\n")) {
    if (++number == faulty) break;
    if (!line.starts_with(mark)) continue;
    if (faulty > 0) suspects.clear();
    suspects.push_back(line.substr(mark.size(), line.size() - mark.size() - 1));
  }
  if (suspects.empty()) return;
  throw UserError(
      fmt::format("{}: inline_cuda: the text does not compile: {}\n  note: it must be one CUDA "
                  "expression, with $0 to $9 for its operands and no header",
                  fmt::join(suspects, " or "), reason));
}

}  // namespace

Specializer::Specializer(Declaration declaration, const std::vector<Access>& accesses,
                         std::function<void()> body)
    : declaration_(std::move(declaration)), body_(std::move(body)) {
  complete(declaration_, accesses);
  interface_.kernel = signature_.name = declaration_.name;
  for (const Declaration::Parameter& parameter : declaration_.parameters) {
    interface_.parameters.push_back(
        {.name = parameter.name,
         .is_tensor = parameter.access != Access::scalar,
         .written = parameter.access == Access::out || parameter.access == Access::in_out,
         .storage = parameter.storage.value_or(-1)});
    signature_.parameters.push_back({parameter.name, parameter.access,
                                     parameter.sizes.value_or(std::vector<std::string>()),
                                     parameter.storage});
  }
}

Statistics Specializer::statistics() const {
  const std::scoped_lock lock(statistics_mutex_);
  return statistics_;
}

void Specializer::count(Statistics::Step Statistics::* step, double seconds) {
  const std::scoped_lock lock(statistics_mutex_);
  ++(statistics_.*step).count;
  (statistics_.*step).seconds += seconds;
}

std::shared_ptr<Trace> Specializer::trace(ArgumentList arguments) {
  interface_.check(arguments);
  static_cast<void>(declaration_.match(arguments));
  const std::scoped_lock lock(traces_mutex_);
  for (const std::shared_ptr<Trace>& known : traces_)
    if (known->kernel.accepts(arguments)) return known;
  const Stopwatch watch;
  traces_.push_front(std::make_shared<Trace>(signature_, body_, arguments));
  count(&Statistics::traces, watch.seconds());
  if (traces_.size() > most_traces) traces_.pop_back();
  return traces_.front();
}

std::string Specializer::former_fingerprint(ArgumentList arguments) {
  const std::shared_ptr<Trace> traced = trace(arguments);
  const std::scoped_lock lock(traces_mutex_);
  if (traced->former_fingerprint.empty()) {
    const former::Scope scope;
    traced->former_fingerprint = compiler::TracedKernel(signature_, body_, arguments).fingerprint();
  }
  return traced->former_fingerprint;
}

std::shared_ptr<Trace> Specializer::repacked_trace(ArgumentList arguments) {
  return trace(Repacking(declaration_, arguments).arguments());
}

std::vector<compiler::Candidate> Specializer::plan(const Trace& trace, const Schedule& request,
                                                   const compiler::Machine& machine, ArgumentList arguments) {
  const Stopwatch watch;
  std::vector<compiler::Candidate> candidates = trace.kernel.plan(request, machine, arguments);
  count(&Statistics::plans, watch.seconds());
  if (candidates.empty()) throw InternalError("the planner neither gave a schedule nor said why");
  return candidates;
}

Recipe Specializer::recipe(const std::shared_ptr<Trace>& trace, const Schedule& candidate,
                           const compiler::Machine& machine, ArgumentList arguments) {
  if (!candidate.repack.value_or(false)) return {trace, candidate};
  const Repacking repacking(declaration_, arguments);
  Recipe recipe{this->trace(repacking.arguments()), candidate};
  recipe.schedule.repack = false;
  recipe.schedule = plan(*recipe.trace, recipe.schedule, machine, repacking.arguments()).front().schedule;
  return recipe;
}

std::shared_ptr<Build> Specializer::built(const Recipe& recipe, Target target) {
  const std::scoped_lock lock(recipe.trace->mutex);
  const auto found = recipe.trace->slots.find({target, recipe.schedule.str()});
  return found == recipe.trace->slots.end() ? nullptr : found->second.build;
}

std::shared_ptr<Build> Specializer::build(const Recipe& recipe, Target target) {
  Trace& trace = *recipe.trace;
  const std::string schedule = recipe.schedule.str();
  std::unique_lock slots_lock(trace.mutex);
  Trace::Slot& slot = trace.slots[{target, schedule}];
  slots_lock.unlock();
  const std::scoped_lock compiling(slot.compiling);
  if (std::shared_ptr<Build> ready = built(recipe, target)) return ready;

  const Stopwatch lowering;
  compiler::Program program = trace.kernel.lower(recipe.schedule, target);
  count(&Statistics::lowerings, lowering.seconds());
  const Stopwatch watch;
  // NVRTC would put the current folder before a relative name, and so into the cubin.
  const nvrtc::Input input{.source = std::move(program.source),
                           .architecture = std::string(name_of(target)),
                           .entry = program.entry,
                           .file = "/kiln/" + program.entry + ".cu",
                           .options = {"--fmad=false"}};
  const std::optional<nvrtc::Input> profiled = input_for_profiler(input, program.files);
  cache::Result result;
  try {
    result = cache::compile(input);
    if (profiled) {
      // The PTX keeps its lines, from which the simulator's reports quote.
      const auto output = std::make_shared<nvrtc::Output>(*result.output);
      output->binary.cubin = cache::compile(*profiled).output->binary.cubin;
      result.output = output;
    }
  } catch (const UserError& error) {
    blame_inline_cuda(input.source, error.what());
    throw InternalError(fmt::format("the CUDA emitted for {} with \"{}\" is faulty: {}", declaration_.name,
                                    schedule, error.what()));
  }
  count(result.compiled ? &Statistics::compiles : &Statistics::cache_hits, watch.seconds());
  log_event(fmt::format("{} {} for {} in {:.0f} ms: {}: {}", result.compiled ? "compiled" : "found",
                        declaration_.name, name_of(target), watch.seconds() * 1e3, schedule,
                        result.output->report.str()));

  auto made = std::make_shared<Build>();
  made->schedule = recipe.schedule;
  made->target = target;
  made->launch = std::move(program.launch);
  made->output = std::move(result.output);
  const std::scoped_lock lock(trace.mutex);
  return slot.build = made;
}

std::shared_ptr<const Launcher> Specializer::load(Build& build, const std::shared_ptr<Device>& device) {
  const std::scoped_lock lock(build.mutex);
  std::shared_ptr<const Launcher>& launcher = build.launchers[device.get()];
  if (!launcher) {
    const Stopwatch watch;
    launcher = std::make_shared<Launcher>(device, build.output->binary, build.launch, interface_);
    count(&Statistics::loads, watch.seconds());
  }
  return launcher;
}

}  // namespace kiln::detail
