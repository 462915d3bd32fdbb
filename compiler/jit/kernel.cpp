#include "kiln/kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/jit/definition.h"
#include "compiler/jit/reference.h"
#include "compiler/jit/repack.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace kiln {
namespace {

/// All simulators use the host's memory.
void check_same_memory(const Device& a, const Device& b) {
  if (&a != &b && !(a.info().simulated && b.info().simulated))
    throw UserError(fmt::format("a launch cannot mix two devices, but this one has {} and {}", a.info().name,
                                b.info().name));
}

/// The recipe that `choose` takes. If compiling fails, the model's first, so that its code can still be read.
detail::Recipe recipe_to_show(detail::Definition& definition, const detail::Request& request, Target target,
                              const DeviceInfo& device, std::span<const Argument> arguments) {
  const compiler::Machine machine(target, device);
  const std::shared_ptr<detail::Trace> trace = definition.trace(arguments);
  Schedule schedule;
  try {
    schedule = definition.choose(request, target, device, arguments).schedule;
  } catch (const Error&) {
    schedule = definition.plan(*trace, request.schedule, machine, arguments).front().schedule;
  }
  return definition.recipe(trace, schedule, machine, arguments);
}

}  // namespace

void detail::check_reachable(const Declaration& declaration, Device& device,
                             std::span<const Argument> arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& tensor = arguments[i].tensor;
    if (arguments[i].kind == Argument::Kind::tensor && tensor.extent() > 0 && !device.reaches(tensor.data)) {
      throw UserError(fmt::format("{}: {} is not in memory that {} can reach; copy it there",
                                  declaration.name, declaration.parameters[i].name, device.info().name));
    }
  }
}

Argument detail::Call::convert(const Array& array) {
  if (home) check_same_memory(**home, *array.device());
  if (!home) home = &array.device();
  return {.tensor = array.tensor()};
}

Kernel::Kernel(Declaration declaration, const std::vector<Access>& accesses, std::function<void()> body)
    : definition_(std::make_shared<detail::Definition>(std::move(declaration), accesses, std::move(body))),
      request_(definition_->intern({})) {}

Kernel Kernel::with(const Schedule& schedule) const {
  Kernel other = *this;
  other.request_ = definition_->intern({request_->schedule.with(schedule), request_->records});
  return other;
}

Kernel Kernel::with_records(const std::string& path) const {
  Kernel other = *this;
  other.request_ = definition_->intern({request_->schedule, path});
  return other;
}

Kernel Kernel::on(Stream stream) const {
  Kernel other = *this;
  other.stream_ = stream;
  return other;
}

Kernel Kernel::on(const std::shared_ptr<Device>& device) const {
  Kernel other = *this;
  other.device_ = device;
  return other;
}

Kernel Kernel::with_workspace(void* memory, std::size_t bytes) const {
  if (!memory && bytes > 0) throw UserError(fmt::format("a workspace of {} bytes has a null pointer", bytes));
  Kernel other = *this;
  other.workspace_ = {static_cast<std::byte*>(memory), bytes};
  return other;
}

const Declaration& Kernel::declaration() const { return definition_->declaration(); }

Statistics Kernel::statistics() const { return definition_->statistics(); }

const std::shared_ptr<Device>& Kernel::device_for(const detail::Call& call) const {
  if (device_ && call.home) check_same_memory(*device_, **call.home);
  if (device_) return device_;
  return call.home ? *call.home : default_device();
}

DeviceInfo Kernel::machine_for(Target target) const {
  return device_ && target_of(device_->info()) == target ? device_->info() : typical_device(target);
}

void Kernel::launch(const detail::Call& call) const {
  const std::shared_ptr<Device>& device = device_for(call);
  const std::shared_ptr<const detail::Route> route = definition_->route(request_, device, call.arguments);
  if (route->launcher) route->launcher->check(call.arguments);
  // Memory that a graph allocates does not exist yet while the graph is captured.
  if (!route->was_launched && device->capture_of(stream_) == 0)
    detail::check_reachable(declaration(), *device, call.arguments);
  Workspace workspace(route->cublas ? route->cublas->pool() : route->launcher->pool(), stream_, workspace_);
  if (route->cublas) {
    route->cublas->launch(call.arguments, workspace);
  } else if (route->repacks) {
    detail::Repacking repacking(declaration(), call.arguments);
    repacking.copy(device, workspace);
    route->launcher->check(repacking.arguments());
    route->launcher->launch(repacking.arguments(), workspace);
  } else {
    route->launcher->launch(call.arguments, workspace);
  }
  if (!route->was_launched) route->was_launched = true;
}

std::size_t Kernel::workspace_bytes_for(const detail::Call& call) const {
  const auto route = definition_->route(request_, device_for(call), call.arguments);
  if (route->cublas) return route->cublas->workspace_bytes();
  if (!route->repacks) return route->launcher->workspace_bytes(call.arguments);
  const detail::Repacking repacking(declaration(), call.arguments);
  return repacking.bytes() + route->launcher->workspace_bytes(repacking.arguments());
}

std::string Kernel::schedule_for(const detail::Call& call) const {
  return definition_->route(request_, device_for(call), call.arguments)->schedule;
}

std::vector<Estimate> Kernel::candidates_for(const detail::Call& call) const {
  const DeviceInfo& device = device_for(call)->info();
  std::vector<Estimate> estimates;
  for (compiler::Candidate& candidate :
       definition_->plan(*definition_->trace(call.arguments), request_->schedule, {target_of(device), device},
                         call.arguments))
    estimates.push_back({std::move(candidate.schedule), candidate.microseconds});
  return estimates;
}

Compiled Kernel::compile_for(Target target, const detail::Call& call) const {
  const detail::Selection choice =
      definition_->choose(*request_, target, machine_for(target), call.arguments);
  const nvrtc::Output& output = *choice.build->output;
  return {.schedule = choice.schedule,
          .target = target,
          .binary = output.binary,
          .launch = choice.build->launch,
          .registers = output.report.registers,
          .faults = output.report.clean() ? "" : output.report.str(),
          .fingerprint = definition_->trace(call.arguments)->kernel.fingerprint()};
}

std::string Kernel::fingerprint_for(const detail::Call& call) const {
  return definition_->trace(call.arguments)->kernel.fingerprint();
}

std::string Kernel::source_for(Target target, const detail::Call& call) const {
  const detail::Recipe recipe =
      recipe_to_show(*definition_, *request_, target, machine_for(target), call.arguments);
  if (const auto build = detail::Specializer::built(recipe, target)) return build->output->binary.source;
  return recipe.trace->kernel.lower(recipe.schedule, target).source;
}

Explanation Kernel::explain_for(Target target, const detail::Call& call) const {
  const compiler::Machine machine(target, machine_for(target));
  const Compiled compiled = compile_for(target, call);
  const detail::Recipe recipe =
      definition_->recipe(definition_->trace(call.arguments), compiled.schedule, machine, call.arguments);
  Explanation explanation = recipe.trace->kernel.explain(recipe.schedule, machine, call.arguments);
  explanation.schedule = compiled.schedule;
  if (compiled.schedule.repack == true)
    explanation.obstacles.emplace_back(
        "each launch first copies the inputs that TMA cannot read; align their rows to 16 bytes");
  if (!compiled.faults.empty()) explanation.obstacles.push_back("ptxas reports " + compiled.faults);
  return explanation;
}

std::string Kernel::ir_for(std::string_view pass, Target target, const detail::Call& call) const {
  std::vector<std::string> names = compiler::pass_names();
  if (std::ranges::count(names, "trace") == 0) names.insert(names.begin(), "trace");
  if (pass != "all" && std::ranges::count(names, pass) == 0)
    throw UserError(
        fmt::format("{} is not a pass; ask for all, {}", in_quotes(pass), fmt::join(names, ", ")));
  const detail::Recipe recipe =
      recipe_to_show(*definition_, *request_, target, machine_for(target), call.arguments);
  std::string text;
  try {
    static_cast<void>(
        recipe.trace->kernel.lower(recipe.schedule, target, [&](std::string_view name, std::string_view ir) {
          if (pass == "all") text += fmt::format("// ----- after {} -----\n{}\n", name, ir);
          if (pass == name) text = ir;
        }));
  } catch (const Error& error) {
    // The IR before a failing pass is what one needs to see.
    if (text.empty()) throw;
    for (const std::string_view line : split(error.what(), "\n"))
      text += fmt::format("\n// A later pass failed: {}", line);
    text += '\n';
  }
  return text;
}

Comparison Kernel::check_for(const detail::Call& call) const {
  if (!declaration().reference)
    throw UserError(
        fmt::format("{} cannot be checked: its declaration has no reference", declaration().name));
  Device& device = *device_for(call);
  static_cast<void>(definition_->trace(call.arguments));
  device.synchronize(stream_);
  const detail::Reference reference(declaration(), device, call.arguments);
  launch(call);
  device.synchronize(stream_);
  return reference.compare(detail::download_outputs(declaration(), device, call.arguments), 2);
}

}  // namespace kiln
