// `kiln sim`: runs a .ptx or .cu file from any source in the simulator, with every check.
#include <fmt/core.h>

#include <algorithm>

#include "kiln/error.h"
#include "kiln/simulator.h"
#include "runtime/sim/function.h"
#include "tools/kiln/command.h"
#include "tools/kiln/sim_arguments.h"
#include "tools/kiln/sim_source.h"
#ifdef KILN_HAS_COMPILER
#include "kiln/target.h"
#endif

namespace kiln::cli {
namespace {

struct SimFlags {
  std::string file, grid, block, cluster = "1", entry, save, target;
  std::uint64_t shared_bytes = 0, seed = 0, sms = 0;
  bool no_checks = false, strict = false, traffic = false;
  std::vector<std::string> arguments, include_folders, macros, variables;
};

std::array<std::uint32_t, 3> parse_triple(std::string_view flag, std::string_view text) {
  std::array<std::uint32_t, 3> triple{1, 1, 1};
  std::ranges::copy(parse_sizes(flag, text, triple.size()), triple.begin());
  return triple;
}

SimulatorOptions options_for(const SimFlags& flags, [[maybe_unused]] const std::string& ptx_target) {
  SimulatorOptions options{.seed = flags.seed, .checks = !flags.no_checks, .foreign = !flags.strict};
  if (flags.traffic) {
    options.traffic = [](const std::vector<Traffic>& all) {
      for (const Traffic& one : all) fmt::print("{}\n", one.str());
    };
  }
#ifdef KILN_HAS_COMPILER
  for (const Target target : all_targets()) {
    if (name_of(target) == ptx_target || name_of(target) == ptx_target + "a")
      options.device = typical_device(target);
  }
  if (!flags.target.empty() && flags.target != ptx_target)
    options.device = typical_device(parse_target(flags.target));
#endif
  if (flags.sms != 0) options.device.sms = static_cast<int>(std::min<std::uint64_t>(flags.sms, 1 << 16));
  return options;
}

Status simulate(const SimFlags& flags) {
  const LaunchShape shape{
      parse_triple("--grid", flags.grid), parse_triple("--block", flags.block),
      parse_triple("--cluster", flags.cluster),
      static_cast<std::uint32_t>(std::min<std::uint64_t>(flags.shared_bytes, UINT32_MAX))};
  sim::Program program = load_source({.file = flags.file,
                                      .entry = flags.entry,
                                      .architecture = flags.target.empty() ? "sm_90a" : flags.target,
                                      .include_folders = flags.include_folders,
                                      .macros = flags.macros},
                                     flags.seed);
  if (flags.arguments.size() != program.parameters.size()) {
    throw UserError(fmt::format("{} takes {} arguments, but was given {}", program.name,
                                program.parameters.size(), flags.arguments.size()));
  }
  const SimulatorOptions options = options_for(flags, program.target);
  const auto device = make_simulator(options);
  SimArguments arguments(*device);
  for (std::size_t i = 0; i < flags.arguments.size(); ++i)
    arguments.add(flags.arguments[i], program.parameters[i]);
  for (const std::string& assignment : flags.variables) arguments.set(assignment, program);
  std::vector<std::string> sources{flags.file};
  for (const auto& [index, file] : program.files) sources.push_back(file.name);
  if (!flags.save.empty()) arguments.prepare(flags.save, sources);
  const std::string name = program.name;
  const auto function = sim::make_function(std::move(program), options);
  function->launch(shape, arguments.pointers(), arguments.memory(), nullptr);
  if (!flags.save.empty()) arguments.save(flags.save);
  fmt::print(stderr, "{} ran to its end on a {}{}\n", name, device->info().name,
             flags.no_checks ? ", unchecked" : ", with no hazard found");
  return Status::success;
}

}  // namespace

void define_sim(Command& command) {
  const auto flags = std::make_shared<SimFlags>();
  command.required("file", flags->file, "A .ptx, .cu or .cuh file");
  command.option(
      "arguments", flags->arguments,
      "The kernel's arguments: numbers, .npy files for pointers, map:BOX:SWIZZLE:FILE.npy for tensor maps, "
      "struct:FIELD,FIELD for structs");
  command.required("--grid", flags->grid, "CTAs: X[,Y,Z]");
  command.required("--block", flags->block, "Threads of a CTA: X[,Y,Z]");
  command.option("--cluster", flags->cluster, "CTAs of a cluster: X[,Y,Z]");
  command.option("--smem", flags->shared_bytes, "Bytes of dynamic shared memory");
  command.option("--entry", flags->entry, "The kernel's C++ name, such as 'scale<float, 4>'");
  command.option("-I", flags->include_folders, "Look for headers in this folder");
  command.option("-D", flags->macros, "Define a macro: NAME or NAME=VALUE");
  command.option("--set", flags->variables,
                 "Fill a __device__ or __constant__ variable: NAME=VALUE or NAME=FILE.npy");
  command.option("--save", flags->save, "Write each buffer into this folder, under its file's name");
  command.option("--target", flags->target,
                 "What to compile a .cu file for (sm_90a), and the device to simulate");
  command.option("--seed", flags->seed, "Draw another interleaving, and vary the arithmetic as hardware may");
  command.option("--sms", flags->sms, "Simulate this many SMs");
  command.flag("--strict", flags->strict,
               "Treat the fences that published kernels omit as hazards, not warnings");
  command.flag("--traffic", flags->traffic,
               "List each line's accesses, with bank conflicts and uncoalesced ones");
  command.flag("--no-checks", flags->no_checks, "Skip the checks of ordering");
  command.action([flags] { return simulate(*flags); });
}

}  // namespace kiln::cli
