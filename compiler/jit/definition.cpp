#include "compiler/jit/definition.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/jit/retreat.h"
#include "runtime/notice.h"

namespace kiln::detail {
namespace {

constexpr std::size_t most_routes = 8192;

/// Compiling takes half a second, so a new size keeps a compiled schedule that is nearly as good as the best.
bool nearly_as_fast(double microseconds, double best) { return microseconds <= best * 1.15 + 3; }

std::uint64_t hash_of(const Request* request, const Device* device, ArgumentList arguments) {
  std::uint64_t hash =
      reinterpret_cast<std::uintptr_t>(request) * 31 + reinterpret_cast<std::uintptr_t>(device);
  for (const Argument& argument : arguments) {
    if (argument.kind != Argument::Kind::tensor) continue;
    for (int i = 0; i < argument.tensor.rank; ++i)
      hash = (hash + argument.tensor.sizes[i]) * 0x9E3779B97F4A7C15;
  }
  return hash;
}

bool same_sizes(const Argument& a, const Argument& b) {
  return a.kind != Argument::Kind::tensor ||
         (a.tensor.rank == b.tensor.rank &&
          std::equal(a.tensor.sizes.begin(), a.tensor.sizes.begin() + a.tensor.rank, b.tensor.sizes.begin()));
}

}  // namespace

const Request* Definition::intern(const Request& request) {
  const std::scoped_lock lock(mutex_);
  return &requests_.try_emplace({request.schedule.str(), request.records}, request).first->second;
}

std::shared_ptr<const Route> Definition::route(const Request* request, const std::shared_ptr<Device>& device,
                                               ArgumentList arguments) {
  interface().check(arguments);
  const std::uint64_t hash = hash_of(request, device.get(), arguments);
  {
    const std::shared_lock lock(mutex_);
    for (auto [entry, end] = routes_.equal_range(hash); entry != end; ++entry) {
      const Route& known = *entry->second;
      if (known.request == request && known.device == device &&
          std::ranges::equal(known.example, arguments, same_sizes) &&
          known.trace->kernel.accepts(arguments) &&
          known.trace->kernel.expects_alike(known.example, arguments) &&
          (!known.cublas || known.cublas->accepts(arguments)))
        return entry->second;
    }
  }
  std::shared_ptr<const Route> made = make_route(request, device, arguments);
  const std::scoped_lock lock(mutex_);
  if (routes_.size() >= most_routes) routes_.clear();
  routes_.emplace(hash, made);
  return made;
}

std::shared_ptr<const Route> Definition::make_route(const Request* request,
                                                    const std::shared_ptr<Device>& device,
                                                    ArgumentList arguments) {
  auto route = std::make_shared<Route>();
  route->request = request;
  route->device = device;
  route->example.assign(arguments.begin(), arguments.end());
  route->trace = trace(arguments);
  if (declaration().is_gemm && recorded(*request, device->info(), arguments) == cublas_name) {
    try {
      route->cublas = std::make_unique<cuda::CublasGemm>(device, arguments);
      route->schedule = cublas_name;
      return route;
    } catch (const Error& error) {
      notify_once(fmt::format("{} was tuned to call cuBLAS, but runs its own code: {}", declaration().name,
                              error.what()));
    }
  }
  // Under MIG and MPS, only the loaded kernel shows that its cluster is too large.
  DeviceInfo info = device->info();
  while (!route->launcher) {
    const Selection choice = choose(*request, target_of(info), info, arguments);
    route->schedule = choice.schedule.str();
    route->repacks = choice.schedule.repack.value_or(false);
    try {
      route->launcher = load(*choice.build, device);
    } catch (const ClusterError&) {
      const int smaller = choice.build->launch.cluster - 1;
      if (info.largest_cluster > 0 && info.largest_cluster <= smaller) throw;
      info.largest_cluster = smaller;
    }
  }
  return route;
}

Selection Definition::choose(const Request& request, Target target, const DeviceInfo& device,
                             ArgumentList arguments) {
  const compiler::Machine machine(target, device);
  if (const auto text = recorded(request, device, arguments); text && text != cublas_name) {
    try {
      return choose_by_model(Schedule::parse(*text).with(request.schedule), machine, arguments);
    } catch (const UserError& error) {
      notify_once(fmt::format("a record in {} does not fit {}, so tune it again: {}", request.records_path(),
                              declaration().name, error.what()));
    }
  }
  return choose_by_model(request.schedule, machine, arguments);
}

Selection Definition::choose_by_model(const Schedule& request, const compiler::Machine& machine,
                                      ArgumentList arguments) {
  const std::shared_ptr<Trace> traced = trace(arguments);
  const std::vector<compiler::Candidate> candidates = plan(*traced, request, machine, arguments);
  std::shared_ptr<Trace> repacked;
  for (const compiler::Candidate& candidate : candidates) {
    const Schedule& schedule = candidate.schedule;
    if (!nearly_as_fast(candidate.microseconds, candidates.front().microseconds)) break;
    if (schedule.launches != candidates.front().schedule.launches) continue;
    Recipe wanted{traced, schedule};
    if (schedule.repack.value_or(false)) {
      if (!repacked) repacked = repacked_trace(arguments);
      wanted.trace = repacked;
      wanted.schedule.repack = false;
    }
    if (const auto ready = built(wanted, machine.target); ready && ready->output->report.clean())
      return {schedule, ready};
  }

  const auto compiled = [&](const Schedule& schedule) {
    return Selection{schedule, build(recipe(traced, schedule, machine, arguments), machine.target)};
  };
  Retreat retreat(candidates);
  while (!retreat.is_over()) {
    try {
      const std::shared_ptr<Build> made = compiled(retreat.schedule()).build;
      retreat.note(*made->output, made->launch);
    } catch (const UserError&) {
      retreat.note_refusal();  // If all are refused, the first is refused again below.
    }
  }
  Selection least_bad = compiled(retreat.schedule());
  const auto spilled = [&] { return least_bad.build->output->report.spill_bytes; };
  const auto attempt = [&](const Schedule& schedule) {
    const Selection made = compiled(schedule);
    if (badness(made.build->output->report) < badness(least_bad.build->output->report)) least_bad = made;
    return made.build->output->report.spill_bytes;
  };
  // Last, the warps that load give up their registers, or phases get more warps to hold theirs.
  std::optional<Schedule> last;
  const int harmless = least_bad.schedule.mma == Schedule::Mma::tcgen05 ? 0 : slight_spill_bytes;
  if (spilled() > harmless && !request.specialize && least_bad.schedule.specialize == true) {
    last = least_bad.schedule.with({.specialize = false});
  } else if (spilled() > 0 && !request.warps && request.phases.empty() &&
             !least_bad.schedule.phases.empty()) {
    last = request.with({.warps = 8});
  }
  if (!last) return least_bad;
  try {
    const Schedule whole = plan(*traced, *last, machine, arguments).front().schedule;
    if (attempt(whole) > 0 && !whole.hoist) attempt(without_hoisting(whole));
  } catch (const UserError&) {
    return least_bad;  // The rest of its schedule does not allow it.
  }
  return least_bad;
}

RecordKey Definition::record_key(const Request& request, const DeviceInfo& device, ArgumentList arguments) {
  const std::string fingerprint = trace(arguments)->kernel.fingerprint();
  return {.kernel = declaration().name,
          .fingerprint = fingerprint,
          .shape = shape_class(arguments),
          .device = fmt::format("{}, {} SMs", device.name, device.sms),
          .given = request.schedule.str()};
}

std::optional<std::string> Definition::recorded(const Request& request, const DeviceInfo& device,
                                                ArgumentList arguments) {
  const RecordKey key = record_key(request, device, arguments);
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = tuned_.find(key); found != tuned_.end()) return found->second;
  }
  const std::map<std::string, std::string> schedules = find_records(request.records_path(), key);
  if (schedules.empty()) return std::nullopt;
  const auto found =
      schedules.find(schedules.contains(key.fingerprint) ? key.fingerprint : former_fingerprint(arguments));
  return found == schedules.end() ? std::nullopt : std::optional(found->second);
}

void Definition::adopt(const Record& record) {
  const std::scoped_lock lock(mutex_);
  tuned_[record.key] = record.schedule;
  routes_.clear();
}

}  // namespace kiln::detail
