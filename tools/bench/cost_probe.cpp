// Gives fit.py the cost model's times under other constants. It reads one command from each line of standard
// input, with tabs between the fields, and answers each with one line:
//
//   device TARGET SMS GB/S       the GPU of the schedules that follow
//   add WORKLOAD SCHEDULE        "ok", or why the planner refuses it
//   constants                    NAME=VALUE for each
//   estimate NAME=VALUE...       sets those constants, and prints the microseconds of all that was added
#include <fmt/format.h>

#include <iostream>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/plan/cost_constants.h"
#include "kiln/error.h"
#include "kiln/simulator.h"
#include "kiln/source_file.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/bench.h"
#include "tools/kiln/problem.h"

namespace kiln::cli {
namespace {

/// `name` is as `kiln bench` prints it.
Workload workload_named(const std::string& name) {
  for (const Workload& workload : read_agenda({"spine", "shapes", "language", "everyday"}, 0).workloads) {
    if (workload.name == name) return workload;
  }
  return read_agenda({name}, 0).workloads.at(0);
}

class Probe {
 public:
  std::string answer(std::span<const std::string_view> fields) {
    if (fields[0] == "device" && fields.size() == 4) {
      DeviceInfo info = typical_device(parse_target(fields[1]));
      info.sms = std::stoi(std::string(fields[2]));
      info.gigabytes_per_second = std::stod(std::string(fields[3]));
      device_ = make_simulator({.device = info});
      return "ok";
    }
    if (fields[0] == "add" && fields.size() == 3 && device_) return add(std::string(fields[1]), fields[2]);
    if (fields[0] == "estimate") return estimate(fields.subspan(1));
    if (fields[0] != "constants") throw UserError(fmt::format("cannot follow {}", in_quotes(fields[0])));
    std::vector<std::string> items;
    for (const auto& [name, value] : constants_) items.push_back(fmt::format("{}={}", name, *value));
    return fmt::format("{}", fmt::join(items, "\t"));
  }

 private:
  struct Case {
    Kernel kernel;
    std::span<const Argument> arguments;

    [[nodiscard]] double microseconds() const { return kernel.candidates(arguments).front().microseconds; }
  };

  std::string add(const std::string& name, std::string_view schedule) {
    try {
      const Workload workload = workload_named(name);
      const Problem& problem =
          problems_
              .try_emplace(name, workload.family ? *workload.family : find_family(workload.kernel),
                           workload.settings)
              .first->second;
      const Case added{problem.kernel().with(schedule).on(device_), problem.layout()};
      static_cast<void>(added.microseconds());
      cases_.push_back(added);
      return "ok";
    } catch (const UserError& error) {
      return std::string(split(error.what(), "\n").front());
    }
  }

  std::string estimate(std::span<const std::string_view> settings) {
    for (const std::string_view setting : settings) {
      const std::vector<std::string_view> sides = split(setting, "=");
      *constants_.at(sides.at(0)) = std::stod(std::string(sides.at(1)));
    }
    std::vector<double> times;
    times.reserve(cases_.size());
    for (const Case& one : cases_) times.push_back(one.microseconds());
    return fmt::format("{}", fmt::join(times, "\t"));
  }

  std::map<std::string_view, double*> constants_{
#include "cost_constants.inc"
  };
  std::shared_ptr<Device> device_;
  std::map<std::string, Problem> problems_;
  std::vector<Case> cases_;
};

}  // namespace
}  // namespace kiln::cli

int main() {
  try {
    kiln::cli::Probe probe;
    for (std::string line; std::getline(std::cin, line);)
      std::cout << probe.answer(kiln::split(line, "\t")) << '\n' << std::flush;
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "cost_probe: " << error.what() << '\n';
    return 1;
  }
}
