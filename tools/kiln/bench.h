// The parts of `kiln bench`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kiln/stock.h"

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
  std::vector<Variant> variants;    ///< If there are none, the command line's.
  std::vector<std::string> groups;  ///< Each gets a line with its workloads' speed against cuBLAS.
  std::optional<Family> family;     ///< Stands in for `kernel`.
};

std::vector<Workload> everyday_workloads();

/// Measures each of the card's rates when it is first needed.
class Floors {
 public:
  explicit Floors(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  double microseconds(const Explanation& work);

 private:
  std::shared_ptr<Device> device_;
  double bytes_ = 0;  ///< In a microsecond.
  std::map<DType, double> flops_;
};

struct Agenda {
  std::vector<Workload> workloads;
  bool latency = false;
  bool startup = false;
  bool graphs = false;
  bool rewrites = false;
  bool phases = false;
  bool llama = false;
};

/// Reads suites' names, and workloads such as "gemm 512x512x512 1024x1024x1024 act=silu". Throws `UserError`.
Agenda read_agenda(const std::vector<std::string>& arguments, std::uint64_t seed);

/// Times the first use of a kernel in this process.
std::string measure_startup();

/// Times a start with an empty and with a warm cache, each in a new process, and then launching and tuning.
std::vector<std::string> measure_latency();

/// Times a phase that does next to nothing but wait for the one before it.
std::vector<std::string> measure_phases(const std::shared_ptr<Device>& device);

struct Timing {
  std::string workload;
  std::string row;
  double microseconds = 0;
  double flops = 0;
  double bytes = 0;
  std::string schedule;
};

/// Times a token of three models under each variant's keys. A row's bytes are the weights that it reads.
void measure_llama(const std::vector<Variant>& variants, const std::function<void(const Timing&)>& row);

struct GraphBench {
  Search search = Search::tuned;
  bool tables = false;
  std::uint64_t seed = 0;
  std::function<void(const Timing&)> row;
  std::function<void(const std::string&)> note;
};

/// Checks and times the towers. False if a result was wrong.
bool measure_graphs(const GraphBench& bench);

/// Times the rewriting of small and of large graphs.
std::vector<std::string> measure_rewrites();

}  // namespace kiln::cli
