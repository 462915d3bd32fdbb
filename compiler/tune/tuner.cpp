// Kernel::tune: draw candidates, compile them in parallel, check them, time them, and record the winner.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ostream>
#include <set>

#include "compiler/jit/definition.h"
#include "compiler/tune/contest.h"
#include "compiler/tune/shortlist.h"
#include "runtime/notice.h"
#include "runtime/parallel.h"
#include "runtime/stopwatch.h"
#include "runtime/text.h"

namespace kiln {
namespace {

using detail::ArgumentList;
using detail::Contestant;

/// How many are timed together. A larger field is first thinned out in heats of this size.
constexpr std::size_t heat_size = 16;
constexpr int confirming_runs = 5;

struct Entrant : Contestant {
  Schedule schedule;
  double estimate = 0;
  std::size_t place = 0;  ///< In the order of entry, which breaks ties.
  std::string faults;     ///< From ptxas.
  bool finalist = true;
};

class Tuner {
 public:
  Tuner(const Kernel& kernel, const Schedule& request, const std::shared_ptr<Device>& device,
        const TuneOptions& options, ArgumentList arguments)
      : kernel_(kernel.on(device).with_workspace(nullptr, 0).with_records("")),
        request_(request),
        device_(device),
        options_(options),
        arguments_(arguments),
        progress_(options.progress ? options.progress : show_progress) {}

  /// The fastest first, and failures last.
  std::vector<Entrant> run() {
    draw();
    const bool measures = !device_->info().simulated;
    std::optional<detail::Contest> contest;
    std::optional<Contestant> cublas;
    // Loading cuBLAS and copying the arguments each take about as long as a compilation.
    const auto load = [&] {
      if (measures && kernel_.declaration().is_gemm) cublas = Contestant::cublas(device_, arguments_);
    };
    const auto copy = [&] {
      if (measures) contest.emplace(device_, kernel_.declaration(), arguments_);
    };
    compile(0, {load, copy});
    if (cublas) entrants_.push_back({std::move(*cublas)});
    if (contest) measure(*contest);
    if (contest && options_.space.empty()) refine(*contest);
    rank();
    while (contest && !confirm_winner(*contest)) rank();
    return std::move(entrants_);
  }

 private:
  void rank() {
    std::ranges::sort(entrants_, {}, [](const Entrant& entrant) {
      return std::tuple(!entrant.failure.empty(), !entrant.finalist, entrant.microseconds, entrant.estimate,
                        entrant.place);
    });
  }

  /// A race spoils only some runs, so Kiln's fastest runs several times more. False if it then fails.
  bool confirm_winner(detail::Contest& contest) {
    const auto winner = std::ranges::find_if(entrants_, [](const Entrant& entrant) {
      return entrant.failure.empty() && entrant.name != detail::cublas_name;
    });
    if (winner == entrants_.end()) return true;
    contest.check(std::array<Contestant*, 1>{&*winner}, {}, confirming_runs);
    return winner->failure.empty();
  }

  void enter(const Estimate& estimate) {
    const std::string name = estimate.schedule.str();
    if (entered_.insert(name).second)
      entrants_.push_back({Contestant::of(name, kernel_.with(estimate.schedule)), estimate.schedule,
                           estimate.microseconds, entrants_.size()});
  }

  void draw() {
    if (options_.space.empty()) {
      ranked_ = kernel_.candidates(arguments_);
      for (const Estimate& estimate :
           options_.exhaustive ? ranked_ : detail::shortlist(ranked_, options_.candidates))
        enter(estimate);
    }
    for (const std::string& text : options_.space) {
      for (const Schedule& schedule : Schedule::parse_space(text)) {
        try {
          const std::vector<Estimate> all = kernel_.with(schedule).candidates(arguments_);
          for (const Estimate& estimate : std::span(all).first(options_.exhaustive ? all.size() : 1))
            enter(estimate);
        } catch (const UserError& error) {
          entrants_.push_back(
              {{.name = schedule.str(), .failure = fmt::format("refused: {}", error.what())}});
        }
      }
    }
  }

  [[nodiscard]] const Entrant* fastest() const {
    const Entrant* best = nullptr;
    for (const Entrant& entrant : entrants_) {
      if (!entrant.failure.empty() || !entrant.finalist || entrant.name == detail::cublas_name) continue;
      if (best == nullptr || entrant.microseconds < best->microseconds) best = &entrant;
    }
    return best;
  }

  /// Kiln's schedules that took less time, the fastest first.
  [[nodiscard]] std::vector<Estimate> faster_than(double microseconds) const {
    std::multimap<double, Estimate> by_time;
    for (const Entrant& entrant : entrants_) {
      if (entrant.failure.empty() && entrant.name != detail::cublas_name &&
          entrant.microseconds < microseconds)
        by_time.emplace(entrant.microseconds, Estimate{entrant.schedule, entrant.estimate});
    }
    std::vector<Estimate> sorted;
    for (const auto& [time, estimate] : by_time) sorted.push_back(estimate);
    return sorted;
  }

  /// Phases add their times, so the changes that each paid alone are tried together.
  [[nodiscard]] Schedule joint_phases() const {
    const Entrant& base = entrants_.front();
    std::vector<Schedule> faster;
    for (const Estimate& one : faster_than(base.failure.empty() ? base.microseconds : HUGE_VAL))
      faster.push_back(one.schedule);
    return detail::with_best_phases(base.schedule, faster);
  }

  /// The model is least sure of what one key does, so some neighbours of the winner get to challenge it.
  void refine(detail::Contest& contest) {
    const Entrant* best = fastest();
    if (best == nullptr) return;
    const double close = best->microseconds * 1.03;
    const std::size_t first = entrants_.size();
    const Estimate winner{best->schedule, best->estimate};
    const std::vector<Estimate> leaders = faster_than(close);
    const auto challenge = [&](const Estimate& estimate, std::size_t places) {
      if (entrants_.size() < first + places) enter(estimate);
    };
    if (!winner.schedule.phases.empty()) enter({joint_phases(), winner.microseconds});
    for (const Estimate& estimate : detail::neighbours(ranked_, winner.schedule))
      challenge(estimate, options_.candidates / 3);
    for (const Schedule& other : detail::other_hints(winner.schedule, request_))
      challenge({other, winner.microseconds}, options_.candidates * 3 / 4);
    for (const Estimate& plainer : detail::plainer(leaders, request_))
      challenge(plainer, options_.candidates);
    // Those that did not compile cleanly hand their places on.
    const auto failed = static_cast<std::size_t>(std::ranges::count_if(
        std::span(entrants_).first(first), [](const Entrant& e) { return !e.faults.empty(); }));
    if (failed > 0 && !options_.exhaustive) {
      for (const Estimate& estimate : detail::shortlist(ranked_, options_.candidates + failed))
        enter(estimate);
    }
    if (entrants_.size() == first) return;
    for (Entrant& entrant : std::span(entrants_).first(first))
      entrant.finalist &= entrant.microseconds <= close || entrant.name == detail::cublas_name;
    compile(first);
    measure(contest);
    const Entrant* last = fastest();
    const double least = last != nullptr ? last->microseconds : 0;
    // An earlier time, taken on a cooler card, must not beat the final's.
    for (Entrant& entrant : entrants_) entrant.finalist |= entrant.microseconds > least;
  }

  /// The entrants from `first` on, while `chores` run beside them.
  void compile(std::size_t first, const std::vector<std::function<void()>>& chores = {}) {
    std::mutex mutex;
    std::size_t done = first;
    parallel_for(chores.size() + entrants_.size() - first, [&](std::size_t job) {
      if (job < chores.size()) return chores[job]();
      if (Entrant& entrant = entrants_[first + job - chores.size()]; entrant.failure.empty())
        compile(entrant);
      const std::scoped_lock lock(mutex);
      progress_("compiling", ++done, entrants_.size());
    });
    if (std::ranges::any_of(entrants_,
                            [](const Entrant& e) { return e.failure.empty() && e.faults.empty(); })) {
      for (Entrant& entrant : entrants_)
        if (!entrant.faults.empty()) entrant.failure = "ptxas: " + entrant.faults;
    }
  }

  void compile(Entrant& entrant) const {
    try {
      entrant.faults = kernel_.with(entrant.schedule).compile(target_of(device_->info()), arguments_).faults;
    } catch (const Error& error) {
      entrant.failure = fmt::format("does not compile: {}", error.what());
    }
  }

  std::vector<Contestant*> remaining() {
    std::vector<Contestant*> field;
    for (Entrant& entrant : entrants_)
      if (entrant.failure.empty() && entrant.finalist) field.push_back(&entrant);
    return field;
  }

  /// A long kernel needs few calls to hide a graph's start.
  [[nodiscard]] detail::Contest::Method method(int replays) const {
    constexpr double replay_microseconds = 600;
    const double calls = replay_microseconds / std::max(entrants_.front().estimate, 1.0);
    return {replays, static_cast<std::size_t>(std::clamp(calls, 2.0, 10.0)), true};
  }

  void measure(detail::Contest& contest) {
    contest.check(remaining(),
                  [&](std::size_t done, std::size_t total) { progress_("checking", done, total); });
    std::vector<Contestant*> field = remaining();
    const std::size_t total = field.size();
    progress_("timing", 0, total);
    if (total > heat_size) {
      for (std::size_t first = 0; first < total; first += heat_size) {
        contest.time(std::span(field).subspan(first, std::min(heat_size, total - first)), method(1));
        progress_("timing", first, total);
      }
      field = remaining();
      std::ranges::sort(field, {}, &Contestant::microseconds);
      for (std::size_t place = heat_size; place < field.size(); ++place)
        static_cast<Entrant*>(field[place])->finalist = field[place]->name == detail::cublas_name;
    }
    contest.time(remaining(), method(5));
    progress_("timing", total, total);
  }

  Kernel kernel_;
  const Schedule& request_;
  const std::shared_ptr<Device>& device_;
  const TuneOptions& options_;
  ArgumentList arguments_;
  decltype(TuneOptions::progress) progress_;
  std::vector<Estimate> ranked_;
  std::vector<Entrant> entrants_;
  std::set<std::string> entered_;
};

}  // namespace

Tuning Kernel::tune_for(const TuneOptions& options, const detail::Call& call) const {
  const Stopwatch watch;
  const std::shared_ptr<Device>& device = device_for(call);
  Tuning tuning{.device = device->info().name, .measured = !device->info().simulated};
  if (options.candidates == 0) throw UserError("tuning needs at least one candidate");
  if (device->capture_of(stream_) != 0)
    throw UserError("a kernel cannot be tuned while its stream is being captured");
  const detail::RecordKey key = definition_->record_key(*request_, device->info(), call.arguments);
  const std::string records = request_->records_path();
  if (!records.empty()) detail::read_records(records);  // A bad file is refused before any time is spent.
  device->synchronize(stream_);

  const std::vector<Entrant> ranking =
      Tuner(*this, request_->schedule, device, options, call.arguments).run();
  for (const Entrant& entrant : ranking)
    tuning.rows.push_back(
        {entrant.name, entrant.microseconds, entrant.estimate, entrant.failure, entrant.wrong});
  const bool may_call_cublas = options.allow_cublas && request_->schedule.invariant != true;
  const auto winner = std::ranges::find_if(ranking, [&](const Entrant& entrant) {
    return entrant.failure.empty() && (may_call_cublas || entrant.name != detail::cublas_name);
  });
  if (winner == ranking.end()) {
    const std::string message =
        fmt::format("no schedule of {} can be chosen:\n{}", declaration().name, trimmed(tuning.str()));
    if (std::ranges::any_of(ranking, &Entrant::wrong)) throw HazardError(message);
    throw UserError(message);
  }
  tuning.chosen = winner->name;
  const detail::Record record{key, winner->name, winner->microseconds};
  definition_->adopt(record);
  if (tuning.measured && !records.empty()) {
    try {
      detail::save_record(records, record);
      tuning.records = records;
    } catch (const UserError& error) {
      throw UserError(fmt::format("{}; the best schedule was \"{}\"", error.what(), tuning.chosen));
    }
  }
  tuning.seconds = watch.seconds();
  return tuning;
}

std::string Tuning::str() const {
  const auto time_of = [&](const Row& row) { return measured ? row.microseconds : row.estimate; };
  const auto number = [](double value) {
    return value > 0 ? fmt::format("{:.{}f}", value, value < 100 ? 2 : 1) : "-";
  };
  std::string text =
      measured
          ? fmt::format("Measured on {}.\n", device)
          : fmt::format("No GPU: nothing was run, and this is the cost model's ranking for {}.\n", device);
  text += fmt::format("  {:>9} {:>7} {:>9}  schedule\n", "us", "of best", "model us");
  for (const Row& row : rows) {
    const bool ranked = row.failure.empty() && time_of(row) > 0;
    text += fmt::format("{} {:>9} {:>7} {:>9}  {}\n", !chosen.empty() && row.schedule == chosen ? '*' : ' ',
                        row.failure.empty() ? number(row.microseconds) : "failed",
                        ranked ? fmt::format("{:.1f}%", 100 * time_of(rows.front()) / time_of(row)) : "-",
                        number(row.estimate), row.schedule);
    for (const std::string_view line : split(row.failure, "\n"))
      if (!line.empty()) text += fmt::format("{:33}{}\n", "", line);
  }
  if (!chosen.empty())
    text += fmt::format("* chosen in {:.1f} s{}\n", seconds,
                        records.empty() ? "" : ", and recorded in " + records);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Tuning& tuning) { return out << tuning.str(); }

}  // namespace kiln
