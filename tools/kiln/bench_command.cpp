// Times Kiln and cuBLAS by the method of tools/bench/peers.py.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <thread>

#include "compiler/tune/contest.h"
#include "compiler/tune/shortlist.h"
#include "kiln/source_file.h"
#include "runtime/files.h"
#include "runtime/parallel.h"
#include "runtime/stopwatch.h"
#include "runtime/text.h"
#include "tools/kiln/bench.h"
#include "tools/kiln/command.h"
#include "tools/kiln/destinations.h"
#include "tools/kiln/problem.h"

namespace kiln::cli {
namespace {

using detail::Contestant;

// For a stock kernel, the column floor_us holds every card against an H100's peaks, as the peers' script
// does.
constexpr double peak_flops = 835e12;
constexpr double peak_bytes = 3.0e12;
constexpr std::chrono::milliseconds rest(200), long_rest(1000);
constexpr double long_microseconds = 300;

/// The time of the arithmetic at the tensor cores' peak, or of moving each tensor once if that is longer.
double floor_microseconds(double flops, double bytes, std::span<const Argument> arguments) {
  // The rate follows the width of the first operand.
  const double rate = peak_flops * 2 / size_of(arguments.front().tensor.dtype);
  return std::max(flops / rate, bytes / peak_bytes) * 1e6;
}

Problem problem_of(const Workload& workload) {
  return {workload.family ? *workload.family : find_family(workload.kernel), workload.settings};
}

double geometric_mean(std::span<const double> values) {
  double logs = 0;
  for (const double value : values) logs += std::log(value);
  return std::exp(logs / static_cast<double>(values.size()));
}

struct BenchOptions {
  std::vector<std::string> agenda;
  std::vector<std::string> schedules;
  std::string csv;
  std::uint64_t seed = 0;
  std::uint64_t first = 0;
  bool model = false;
  bool exhaustive = false;
  bool tables = false;
};

std::string csv_field(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string field = "\"";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return field + '"';
}

std::vector<Variant> variants_of(const BenchOptions& options) {
  const Search search = options.model        ? Search::model
                        : options.exhaustive ? Search::exhaustive
                                             : Search::tuned;
  std::vector<Variant> variants;
  for (const std::string& text : options.schedules)
    for (const Schedule& schedule : Schedule::parse_space(text))
      variants.push_back({schedule.str(), schedule.str(), search});
  if (variants.empty()) variants.push_back({.search = search});
  return variants;
}

class Bench {
 public:
  explicit Bench(const BenchOptions& options) : options_(options) {}

  Status run() {
    if (options_.model && options_.exhaustive) throw UserError("--model and --exhaustive exclude each other");
    Agenda agenda = read_agenda(options_.agenda, options_.seed);
    if (options_.first > 0 && options_.first < agenda.workloads.size())
      agenda.workloads.resize(options_.first);
    const std::vector<Variant> usual = variants_of(options_);
    for (Workload& workload : agenda.workloads) {
      static_cast<void>(problem_of(workload));  // A mistake is refused before any work.
      check_apart_from_kernel({options_.csv}, workload.kernel);
      if (workload.variants.empty()) workload.variants = usual;
    }
    if (agenda.startup) note(measure_startup());
    if (!agenda.workloads.empty()) {
      device_ = gpu();
      note(fmt::format("{}, {} SMs", device_->info().name, device_->info().sms));
      compile_ahead(agenda.workloads);
      for (const Workload& workload : agenda.workloads) measure(workload);
      summarize();
    }
    if (agenda.graphs) measure_towers();
    if (agenda.rewrites)
      for (const std::string& line : measure_rewrites()) note(line);
    if (agenda.llama) measure_tokens();
    if (agenda.phases)
      for (const std::string& line : measure_phases(gpu())) note(line);
    if (agenda.latency)
      for (const std::string& line : measure_latency()) note(line);
    return status_;
  }

 private:
  static void say(const std::string& line) {
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  /// The file is whole after each row, so a run that is cut short keeps what it measured.
  void save(const std::string& line) {
    csv_ += line + '\n';
    if (!options_.csv.empty()) write_file(options_.csv, csv_);
  }

  void note(const std::string& line) {
    for (const std::string_view part : split(line, "\n")) save(fmt::format("# {}", part));
    say(line);
  }

  void save(const Timing& timing, double floor) {
    const double us = timing.microseconds;
    save(fmt::format("{},{},{:.2f},{:.0f},{:.2f},{:.1f}", csv_field(timing.workload), csv_field(timing.row),
                     us, timing.flops / us / 1e6, timing.bytes / us / 1e6, floor));
  }

  void measure_tokens() {
    Floors floors(gpu());
    measure_llama(variants_of(options_), [&](const Timing& timing) {
      const double floor = floors.microseconds({.bytes = timing.bytes});
      say(fmt::format("{}\n  {:9.2f} us a token, {:.0f}% of a copy's bandwidth  {}", timing.workload,
                      timing.microseconds, 100 * floor / timing.microseconds, timing.schedule));
      save(timing, floor);
    });
  }

  void measure_towers() {
    if (!options_.schedules.empty())
      throw UserError("the suite graph takes no --schedule; 'kiln graph --time' does");
    note(fmt::format("{}, {} SMs", gpu()->info().name, gpu()->info().sms));
    const auto row = [this](const Timing& timing) {
      say(fmt::format("{}\n  {:9.2f} us {:5.2f} TB/s  {}: {}", timing.workload, timing.microseconds,
                      timing.bytes / timing.microseconds / 1e6, timing.row, timing.schedule));
      save(timing, std::max(timing.flops / peak_flops, timing.bytes / peak_bytes) * 1e6);
    };
    const GraphBench bench{variants_of(options_)[0].search, options_.tables, options_.seed, row,
                           [this](const std::string& line) { note(line); }};
    if (!measure_graphs(bench)) status_ = Status::failed;
  }

  /// A kernel of its own, so that what one variant compiled or tuned does not sway another's choice.
  [[nodiscard]] Kernel kernel_for(const Workload& workload, const Variant& variant) const {
    return problem_of(workload).kernel().with(variant.schedule).with_records("").on(device_);
  }

  /// Fills the cache on all cores, where one workload alone would leave most of them idle.
  void compile_ahead(const std::vector<Workload>& workloads) const {
    const Stopwatch watch;
    const Target target = target_of(device_->info());
    std::vector<std::function<void()>> jobs;
    for (const Workload& workload : workloads) {
      const std::vector<Argument> layout = problem_of(workload).layout();
      for (const Variant& variant : workload.variants) {
        if (variant.search == Search::exhaustive) continue;  // It keeps all cores busy by itself.
        const Kernel kernel = kernel_for(workload, variant);
        const std::size_t count = variant.search == Search::model ? 1 : TuneOptions().candidates;
        ignoring_errors([&] {
          for (const Estimate& estimate : detail::shortlist(kernel.candidates(layout), count))
            jobs.emplace_back(
                [=] { static_cast<void>(kernel.with(estimate.schedule).compile(target, layout)); });
        });
      }
    }
    parallel_for(jobs.size(), [&](std::size_t i) { ignoring_errors(jobs[i]); });
    fmt::print(stderr, "kiln: prepared {} schedules in {:.1f} s\n", jobs.size(), watch.seconds());
  }

  static void ignoring_errors(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it comes again in its workload's row.
    }
  }

  struct Row : Contestant {
    Schedule request;
    std::string schedule;
  };

  Row prepare(const Workload& workload, const Variant& variant, const Operands& operands) {
    Row row{{.name = std::string(trimmed("kiln " + variant.label))}, Schedule::parse(variant.schedule)};
    try {
      const Kernel kernel = kernel_for(workload, variant);
      if (variant.search != Search::model && kernel.candidates(operands.arguments).size() > 1) {
        const Tuning tuning =
            kernel.tune({.exhaustive = variant.search == Search::exhaustive}, operands.arguments);
        const bool wrong = std::ranges::any_of(tuning.rows, &Tuning::Row::wrong);
        if (wrong) status_ = Status::failed;
        if (wrong || options_.tables)
          say(fmt::format("{}, {}: {}", workload.name, row.name, trimmed(tuning.str())));
        tried_[variant.label] += tuning.rows.size() - 1;
      }
      row.schedule = kernel.schedule(operands.arguments);
      const std::string faults = kernel.compile(target_of(device_->info()), operands.arguments).faults;
      if (!faults.empty()) row.schedule += fmt::format(" [{}]", faults);
      row.launch = Contestant::of(row.name, kernel).launch;
    } catch (const Error& error) {
      if (!is_alive()) throw;
      row.failure = error.what();
      row.wrong = dynamic_cast<const HazardError*>(&error) != nullptr;
    }
    return row;
  }

  [[nodiscard]] bool is_alive() const {
    bool alive = false;
    ignoring_errors([&] {
      device_->synchronize(nullptr);
      alive = true;
    });
    return alive;
  }

  /// Kiln and cuBLAS are each timed as the peers' script times them: alone, on a card that has had a rest.
  /// Schedules that are held against each other take turns instead.
  void time(detail::Contest& contest, std::span<Contestant* const> field, const Workload& workload,
            double floor) {
    constexpr int replays = 7;
    const std::size_t together = workload.variants.size() > 1 ? field.size() : 1;
    for (std::size_t first = 0; first < field.size(); first += together) {
      // The power limit looks back about a second, and would charge a long run to whoever follows it.
      std::this_thread::sleep_for(floor > long_microseconds ? long_rest : rest);
      contest.time(field.subspan(first, together), {replays});
    }
  }

  /// Of cuBLASLt's heuristic choices.
  Contestant fastest_cublas(detail::Contest& contest, std::span<const Argument> arguments) {
    constexpr int most_choices = 8, replays = 3;
    std::deque<Contestant> choices;
    std::vector<Contestant*> field;
    for (int choice = 0; choice < most_choices; ++choice)
      field.push_back(&choices.emplace_back(Contestant::cublas(device_, arguments, choice)));
    contest.check(field);
    contest.time(field, {.replays = replays, .rests = true});
    const auto fastest = std::ranges::min_element(
        choices, {}, [](const Contestant& one) { return one.failure.empty() ? one.microseconds : HUGE_VAL; });
    return Contestant::cublas(device_, arguments, static_cast<int>(fastest - choices.begin()));
  }

  /// Its flops, its bytes and its floor.
  std::array<double, 3> work_of(const Workload& workload, const Declaration& declaration,
                                const Operands& operands, const detail::Contest& contest) {
    const double flops = declaration.flops ? declaration.flops(declaration.match(operands.arguments)) : 0;
    const auto bytes = static_cast<double>(contest.bytes());
    if (!workload.family && source_path_of(workload.kernel).empty())
      return {flops, bytes, floor_microseconds(flops, bytes, operands.arguments)};
    Explanation work = kernel_for(workload, {}).explain(target_of(device_->info()), operands.arguments);
    if (declaration.flops && work.flops > 0) work.flops = flops;
    if (!floors_) floors_.emplace(device_);
    return {std::max(flops, work.flops), work.bytes, floors_->microseconds(work)};
  }

  void measure(const Workload& workload) {
    const Problem problem = problem_of(workload);
    const Declaration& declaration = problem.kernel().declaration();
    const Operands operands = problem.allocate(device_, options_.seed);
    std::deque<Row> rows;
    std::vector<Contestant*> field;
    if (declaration.is_gemm) field.push_back(&rows.emplace_back());
    for (const Variant& variant : workload.variants)
      field.push_back(&rows.emplace_back(prepare(workload, variant, operands)));

    detail::Contest contest(device_, declaration, operands.arguments);
    if (declaration.is_gemm) rows.front() = Row{fastest_cublas(contest, operands.arguments)};
    contest.check(field);
    const auto [flops, bytes, floor] = work_of(workload, declaration, operands, contest);
    time(contest, field, workload, floor);

    const double cublas = declaration.is_gemm ? rows.front().microseconds : 0;
    say(fmt::format("{} (floor {:.1f} us)", workload.name, floor));
    for (const Row& row : rows) {
      if (!row.failure.empty()) {
        say(fmt::format("  {}: {}", row.name, row.failure));
        if (row.wrong) status_ = Status::failed;
        if (row.name.starts_with("kiln") && status_ == Status::success) status_ = Status::refused;
        continue;
      }
      const double us = row.microseconds;
      say(fmt::format("  {:9.2f} us {:4.0f} TFLOP/s {:5.2f} TB/s {:3.0f}% of floor speed {:>6}  {}{}{}", us,
                      flops / us / 1e6, bytes / us / 1e6, 100 * floor / us,
                      cublas > 0 ? fmt::format("{:.3f}x", cublas / us) : "", row.name,
                      row.schedule.empty() ? "" : ": ", row.schedule));
      save(Timing{workload.name, row.name, us, flops, bytes}, floor);
    }
    for (const std::string& group : workload.groups)
      if (cublas > 0 && rows.back().failure.empty())
        ratios_[group].push_back(cublas / rows.back().microseconds);
    note_search(rows);
    note_streamk(workload, rows);
  }

  /// Holds each row that asks for Stream-K against the fastest that asks for whole tiles on as many SMs.
  void note_streamk(const Workload& workload, const std::deque<Row>& rows) {
    for (const Row& split : rows) {
      if (!split.failure.empty() || split.request.work != Schedule::Work::streamk) continue;
      const Row* best = nullptr;
      for (const Row& row : rows) {
        const bool whole =
            row.request.work == Schedule::Work::grid || row.request.work == Schedule::Work::persistent;
        if (whole && row.failure.empty() && row.request.sms == split.request.sms &&
            (!best || row.microseconds < best->microseconds))
          best = &row;
      }
      if (best)
        note(fmt::format("{}: {} is {:.3f}x as fast as {}", workload.name, split.name,
                         best->microseconds / split.microseconds, best->name));
    }
  }

  /// Keeps each search's speed relative to the exhaustive one's.
  void note_search(const std::deque<Row>& rows) {
    const auto best = std::ranges::find(rows, "kiln exhaustive", &Row::name);
    if (best == rows.end() || !best->failure.empty()) return;
    for (const Row& row : rows)
      if (row.failure.empty()) speeds_[row.name].push_back(best->microseconds / row.microseconds);
  }

  void summarize() {
    for (const auto& [group, ratios] : ratios_) {
      note(fmt::format("{}: {:.3f}x cuBLAS (geometric mean of {}; the worst is {:.3f}x)", group,
                       geometric_mean(ratios), ratios.size(), std::ranges::min(ratios)));
    }
    for (const auto& [name, speeds] : speeds_) {
      const auto count = static_cast<double>(speeds.size());
      note(fmt::format(
          "{}: {:.1f}% of the exhaustive search's speed (geometric mean of {} shapes; the worst is {:.1f}%), "
          "with {:.0f} schedules timed per shape",
          name, 100 * geometric_mean(speeds), speeds.size(), 100 * std::ranges::min(speeds),
          static_cast<double>(tried_[name.substr(name.find(' ') + 1)]) / count));
    }
  }

  const BenchOptions& options_;
  std::shared_ptr<Device> device_;
  std::optional<Floors> floors_;
  std::string csv_ = "workload,peer,us,tflops,tb_per_s,floor_us\n";
  std::map<std::string, std::vector<double>> speeds_;
  std::map<std::string, std::vector<double>> ratios_;
  std::map<std::string, std::size_t> tried_;
  Status status_ = Status::success;
};

}  // namespace

void define_bench(Command& command) {
  const auto options = std::make_shared<BenchOptions>();
  command.option(
      "SUITE", options->agenda,
      "spine, shapes, rowwise, language, everyday, conv, streamk, graph, rewrites, search, random, latency, "
      "or workloads such as: gemm 512x512x512 act=silu");
  command.option("--csv", options->csv, "A file for the timings");
  command.option("--schedule", options->schedules,
                 "A row with these keys pinned; repeat it, or list alternatives with '|'");
  command.flag("--model", options->model, "Take the cost model's schedule instead of tuning");
  command.flag("--exhaustive", options->exhaustive, "Tune over every legal schedule");
  command.flag("--tables", options->tables, "Print each tuning's table");
  command.option("--first", options->first, "Measure only this many of the workloads; 0 for all");
  command.option("--seed", options->seed, "Of the inputs, and of the shapes of 'search' and 'random'");
  command.action([options] { return Bench(*options).run(); });
}

}  // namespace kiln::cli
