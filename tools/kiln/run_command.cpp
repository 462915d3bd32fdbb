#include <fmt/core.h>

#include "kiln/simulator.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/kernel_options.h"

namespace kiln::cli {
namespace {

struct RunOptions : KernelOptions {
  std::vector<std::string> outputs;
  std::string timeline;
  bool check = false;
  bool traffic = false;
};

/// A mistake in these should not wait for the end of a long run.
void check_outputs(const RunOptions& options, const Declaration& declaration,
                   const std::map<std::string, std::string>& outputs) {
  Paths files;
  if (!options.timeline.empty()) files.emplace_back(options.timeline);
  for (const auto& [name, file] : outputs) {
    const Access access = declaration.parameters[declaration.index_of(name)].access;
    if (access != Access::out && access != Access::in_out)
      throw UserError(fmt::format("{} is not an output of {}", name, declaration.name));
    files.emplace_back(file);
  }
  check_folders(files);
  options.protect_from(files);
}

Npy to_npy(const HostArray& array) {
  const Tensor& tensor = array.tensor();
  const auto strides_are = [&](const Tensor& packed) { return tensor.strides == packed.strides; };
  const bool c_order = strides_are(Tensor::row_major(nullptr, tensor.dtype, tensor.shape()));
  if (c_order || strides_are(Tensor::column_major(nullptr, tensor.dtype, tensor.shape())))
    return Npy::from(tensor.dtype, tensor.shape(), !c_order,
                     {static_cast<const std::byte*>(tensor.data), tensor.extent()});
  std::vector<std::byte> elements;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const std::byte* element = tensor.address(tensor.position(i));
    elements.insert(elements.end(), element, element + size_of(tensor.dtype));
  }
  return Npy::from(tensor.dtype, tensor.shape(), false, elements);
}

std::shared_ptr<Device> metered_simulator(const RunOptions& options) {
  if (lower_case(options.device_kind) == "gpu")
    throw UserError("--traffic needs the simulator; leave out --device gpu");
  const auto print = [](const std::vector<Traffic>& all) {
    for (const Traffic& one : all) fmt::print("{}\n", one.str());
  };
  return make_simulator({.device = typical_device(target_of(options.device(false)->info())),
                         .seed = options.seed,
                         .traffic = print});
}

Status run(const RunOptions& options) {
  const Problem problem = options.problem();
  const Declaration& declaration = problem.kernel().declaration();
  const auto outputs = parse_files("--out", options.outputs);
  check_outputs(options, declaration, outputs);
  if (!options.timeline.empty() && (options.check || options.traffic))
    throw UserError("--timeline launches a build of its own, so it goes with neither --check nor --traffic");
  const Kernel unplaced = options.kernel(problem);
  const std::shared_ptr<Device> device = options.traffic ? metered_simulator(options) : options.device(true);
  const Kernel kernel = unplaced.on(device);
  const std::string schedule = kernel.schedule(problem.layout());
  const Operands operands = problem.allocate(device, options.seed);

  Comparison comparison;
  if (options.check) {
    comparison = kernel.check(operands.arguments);
  } else if (!options.timeline.empty()) {
    write_file(options.timeline, kernel.timeline(operands.arguments));
  } else {
    kernel(operands.arguments);
    device->synchronize(nullptr);
  }
  for (const auto& [name, file] : outputs)
    write_npy(file, to_npy(HostArray(*device, operands.arguments[declaration.index_of(name)].tensor)));
  fmt::print(stderr, "kiln: ran {} on {} with {}\n", problem.str(), device->info().name, schedule);
  if (options.check) fmt::print(stderr, "kiln: {}\n", comparison.str());
  return comparison ? Status::success : Status::failed;
}

}  // namespace

void define_run(Command& command) {
  const auto options = std::make_shared<RunOptions>();
  options->declare(command);
  command.option("--out", options->outputs, "ARG=FILE.npy: where to write an output");
  command.flag("--check", options->check, "Compare the outputs with a float64 reference");
  command.option("--timeline", options->timeline, "FILE.json: when each role waits and works, for Perfetto");
  command.flag("--traffic", options->traffic,
               "Simulate, and list each line's accesses, with bank conflicts and uncoalesced ones");
  command.action([options] { return run(*options); });
}

}  // namespace kiln::cli
