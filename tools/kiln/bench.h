// The parts of `kiln bench`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::cli {

enum class Search : std::uint8_t { model, tuned, exhaustive };

/// One row of Kiln's in a workload's results.
struct Variant {
  std::string label;  ///< Follows "kiln" in the row's name.
  std::string schedule;
  Search search = Search::tuned;
};

struct Workload {
  std::string name;  ///< As tools/bench/targets.csv has it.
  std::string kernel;
  std::string settings;
  std::vector<Variant> variants;  ///< If there are none, the command line's.
};

struct Agenda {
  std::vector<Workload> workloads;
  bool latency = false;
  bool startup = false;
};

/// Reads suites' names, and workloads such as "gemm 512x512x512 1024x1024x1024 act=silu". Throws `UserError`.
Agenda read_agenda(const std::vector<std::string>& arguments, std::uint64_t seed);

/// Times the first use of a kernel in this process.
std::string measure_startup();

/// Times a start with an empty and with a warm cache, each in a new process, and then launching and tuning.
std::vector<std::string> measure_latency();

}  // namespace kiln::cli
