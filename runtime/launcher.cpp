#include "runtime/launcher.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/all_arguments.h"
#include "runtime/overlap.h"

namespace kiln {
namespace {

/// Calls `visit` with the number of each step from `first` to `end`, as often as the loops repeat it.
template <class Visit>
void walk(std::span<const LaunchDescription::Loop> loops, int first, int end, AllArguments& all,
          const Visit& visit) {
  for (int step = first; step < end;) {
    const auto loop = std::ranges::find(loops, step, &LaunchDescription::Loop::first);
    if (loop == loops.end()) {
      visit(step++);
      continue;
    }
    const std::int64_t to = loop->to.evaluate(all.view());
    for (std::int64_t count = loop->from.evaluate(all.view()); count < to; count += loop->stride) {
      all.set_count(*loop, count);
      walk({loop + 1, loops.end()}, step, loop->end, all, visit);
    }
    step = loop->end;
  }
}

LoadedKernel::Shared take(Workspace& workspace, LoadedKernel::Shared shared) {
  shared.partials = workspace.take(Workspace::Part::partials, shared.partial_bytes);
  shared.counters = workspace.take(Workspace::Part::counters, shared.counter_bytes);
  return shared;
}

LoadedKernel::Shared measure(std::span<const LoadedKernel> kernels, const LaunchDescription& description,
                             AllArguments& all) {
  LoadedKernel::Shared shared;
  walk(description.loops, 0, static_cast<int>(kernels.size()), all,
       [&](int step) { kernels[step].measure(all.view(), shared); });
  return shared;
}

}  // namespace

Launcher::Launcher(std::shared_ptr<Device> device, const Binary& binary, LaunchDescription description,
                   Interface interface, std::span<const Binary> first_steps)
    : device_(std::move(device)),
      pool_(WorkspacePool::of(device_)),
      description_(std::move(description)),
      interface_(std::move(interface)) {
  for (const LaunchDescription::Scratch& scratch : description_.scratch)
    interface_.parameters.push_back({.name = scratch.name, .written = true});
  for (const LaunchDescription::Loop& loop : description_.loops) {
    if (loop.argument == std::ssize(interface_.parameters))
      interface_.parameters.push_back({.name = "trip", .is_tensor = false});
  }
  if (description_.steps.empty()) {
    kernels_.emplace_back(*device_, *pool_, binary, description_, interface_);
    return;
  }
  Binary part = binary;
  for (const LaunchDescription::Step& step : description_.steps) {
    part.entry = step.entry;
    kernels_.emplace_back(*device_, *pool_,
                          kernels_.size() < first_steps.size() ? first_steps[kernels_.size()] : part,
                          step.launch, interface_);
  }
}

void Launcher::check_overlap(std::span<const Argument> arguments) const {
  const auto& parameters = interface_.parameters;
  for (int output = 0; output < std::ssize(arguments); ++output) {
    if (!parameters[output].written) continue;
    for (int other = 0; other < std::ssize(arguments); ++other) {
      if (other == output || !parameters[other].is_tensor) continue;
      if (parameters[output].storage >= 0 && parameters[output].storage == parameters[other].storage)
        continue;
      if (!overlap(arguments[output].tensor, arguments[other].tensor)) continue;
      const bool in_place = std::ranges::count(description_.in_place, std::pair(output, other)) > 0;
      if (in_place && same_view(arguments[output].tensor, arguments[other].tensor)) continue;
      throw UserError(
          fmt::format("{}: the output {} overlaps {}; {}", interface_.kernel, parameters[output].name,
                      parameters[other].name,
                      in_place ? "they must be apart or the very same view" : "give it memory of its own"));
    }
  }
}

std::size_t Launcher::workspace_bytes(std::span<const Argument> arguments) const {
  AllArguments all(description_, arguments);
  const LoadedKernel::Shared shared = measure(kernels_, description_, all);
  return all.scratch_bytes() + Workspace::padded(shared.partial_bytes) +
         Workspace::padded(shared.counter_bytes);
}

void Launcher::check(std::span<const Argument> arguments) const {
  check_sizes(arguments);
  check_overlap(arguments);
}

void Launcher::check_sizes(std::span<const Argument> arguments) const {
  if (is_plain()) {
    kernels_[0].check(arguments);
  } else {
    AllArguments all(description_, arguments);
    if (!description_.steps.empty()) check_requirements(description_.requirements, all.view());
    // A later launch must not be refused after an earlier one has written.
    walk(description_.loops, 0, static_cast<int>(kernels_.size()), all, [&](int step) {
      kernels_[step].check(all.view());
      kernels_[step].check_numbers(all.view());
    });
  }
}

void Launcher::launch(std::span<const Argument> arguments, Workspace& workspace) const {
  if (is_plain()) {
    LoadedKernel::Shared shared;
    kernels_[0].measure(arguments, shared);
    return kernels_[0].launch(arguments, workspace, take(workspace, shared));
  }
  AllArguments all(description_, arguments);
  all.place_scratch(workspace.take(Workspace::Part::scratch, all.scratch_bytes()));
  const LoadedKernel::Shared shared = take(workspace, measure(kernels_, description_, all));
  walk(description_.loops, 0, static_cast<int>(kernels_.size()), all,
       [&](int step) { kernels_[step].launch(all.view(), workspace, shared); });
}

}  // namespace kiln
