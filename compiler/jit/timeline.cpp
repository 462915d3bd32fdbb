// Runs a build that records its roles' activities, and writes the records as a Chrome trace.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/jit/cache.h"
#include "compiler/jit/definition.h"
#include "compiler/jit/repack.h"

namespace kiln {
namespace {

constexpr int recorded_ctas = 16;
constexpr int entries_per_role = 1 << 14;

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// One role of one CTA.
struct Track {
  explicit Track(std::span<const std::uint64_t> entries)
      : start(entries[0]),
        end(entries[1]),
        marks(entries.begin() + 2, std::ranges::find(entries.subspan(2), 0)) {}

  [[nodiscard]] double clocks_to(std::uint64_t mark) const {
    return static_cast<double>(static_cast<std::int64_t>((mark & ~0xFFULL) - (marks[0] & ~0xFFULL))) / 256;
  }

  std::uint64_t start;  ///< In nanoseconds.
  std::uint64_t end;
  std::span<const std::uint64_t> marks;
};

std::string chrome_trace(const compiler::MarkedProgram& marked, std::span<const std::uint64_t> entries,
                         const std::string& title) {
  std::vector<Track> tracks;
  for (std::size_t at = 0; at < entries.size(); at += entries_per_role)
    tracks.emplace_back(entries.subspan(at, entries_per_role));
  std::erase_if(tracks, [](const Track& track) { return track.marks.empty(); });

  // The timer is coarse, but all SMs share it; an SM's clock is fine, but has an origin of its own.
  double nanoseconds = 0;
  double clocks = 0;
  std::uint64_t origin = UINT64_MAX;
  for (const Track& track : tracks) {
    nanoseconds += static_cast<double>(track.end - track.start);
    clocks += track.clocks_to(track.marks.back());
    origin = std::min(origin, track.start);
  }
  const double period = nanoseconds > 0 && clocks > 0 ? nanoseconds / clocks : 1;

  std::vector<std::string> events;
  for (std::size_t i = 0; i < tracks.size(); ++i) {
    const std::size_t role = i % marked.roles.size();
    const std::string place = fmt::format(R"("pid":{},"tid":{})", (i / marked.roles.size()) + 1, i + 1);
    const auto name = [&](std::string_view what, const std::string& text) {
      events.push_back(fmt::format(R"({{"ph":"M","name":"{}_name",{},"args":{{"name":{}}}}})", what, place,
                                   json_string(text)));
    };
    if (role == 0) name("process", fmt::format("CTA {}", i / marked.roles.size()));
    name("thread", marked.roles[role]);
    const Track& first = tracks[i - role];
    const auto time_of = [&](std::uint64_t mark) {
      return std::max(
          0.0, std::round(static_cast<double>(first.start - origin) + (first.clocks_to(mark) * period)));
    };
    const std::span<const std::uint64_t> marks = tracks[i].marks;
    for (std::size_t j = 0; j + 1 < marks.size(); ++j) {
      const bool cut = j + 4 == entries_per_role;
      const std::string activity = cut ? "not recorded" : marked.activities.at(marks[j] & 0xFF);
      events.push_back(fmt::format(R"({{"ph":"X","name":{},"cat":"{}",{},"ts":{:.3f},"dur":{:.3f}}})",
                                   json_string(activity), activity.starts_with("wait") ? "wait" : "work",
                                   place, time_of(marks[j]) / 1000,
                                   (time_of(marks[j + 1]) - time_of(marks[j])) / 1000));
    }
  }
  return fmt::format(
      "{{\"displayTimeUnit\":\"ns\",\"otherData\":{{\"launch\":{}}},\"traceEvents\":[\n{}\n]}}\n",
      json_string(title), fmt::join(events, ",\n"));
}

}  // namespace

std::string Kernel::timeline_for(const detail::Call& call) const {
  const std::shared_ptr<Device>& device = device_for(call);
  const compiler::Machine machine(target_of(device->info()), device->info());
  const Schedule schedule =
      definition_->choose(*request_, machine.target, device->info(), call.arguments).schedule;
  const detail::Recipe recipe =
      definition_->recipe(definition_->trace(call.arguments), schedule, machine, call.arguments);
  const compiler::MarkedProgram marked = recipe.trace->kernel.lower_marked(recipe.schedule, machine.target);
  const cache::Result compiled = cache::compile({.source = marked.program.source,
                                                 .architecture = std::string(name_of(machine.target)),
                                                 .entry = marked.program.entry});
  Interface interface = definition_->interface();
  interface.parameters.push_back({.name = "timeline", .written = true});
  const Launcher launcher(device, compiled.output->binary, marked.program.launch, interface);

  const Array records(int64, {recorded_ctas, std::ssize(marked.roles), entries_per_role}, device);
  device->clear(records.tensor().data, records.tensor().extent());
  std::vector<Argument> arguments(call.arguments.begin(), call.arguments.end());
  arguments.push_back({.tensor = records.tensor()});
  launcher.check(arguments);
  detail::check_reachable(declaration(), *device, call.arguments);
  {
    Workspace workspace(launcher.pool(), stream_, workspace_);
    if (schedule.repack == true) {
      detail::Repacking repacking(declaration(), call.arguments);
      repacking.copy(device, workspace);
      std::ranges::copy(repacking.arguments(), arguments.begin());
      launcher.check(arguments);
    }
    launcher.launch(arguments, workspace);
  }
  device->synchronize(stream_);
  std::vector<std::uint64_t> entries(records.tensor().count());
  device->copy(entries.data(), records.tensor().data, records.tensor().extent());
  return chrome_trace(
      marked, entries,
      fmt::format("{} on {} with {}", declaration().name, device->info().name, schedule.str()));
}

}  // namespace kiln
