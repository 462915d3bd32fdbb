// `kiln build MODEL.onnx`.
#include <fmt/core.h>

#include "compiler/jit/records.h"
#include "kiln/simulator.h"
#include "runtime/files.h"
#include "tools/kiln/build_options.h"
#include "tools/kiln/graph_settings.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// Records name their device. So where they are for another one than this machine has, that stands in for it.
std::shared_ptr<Device> device_for(Target target, const BuildOptions& options) {
  KernelOptions own = options;
  own.target = name_of(target);
  std::shared_ptr<Device> device = own.device(false);
  if (!device->info().simulated || options.records.empty() || options.records == "none") return device;
  std::set<std::string> names;
  for (const detail::Record& record : detail::read_records(options.records)) names.insert(record.key.device);
  if (names.size() > 1)
    throw UserError(
        fmt::format("{} has records of several devices, and an engine takes those of one", options.records));
  DeviceInfo info = device->info();
  for (const std::string& name : names) {
    const std::size_t comma = name.rfind(',');
    info.name = name.substr(0, comma);
    if (comma != std::string::npos) info.sms = std::max(std::atoi(name.c_str() + comma + 1), 1);  // NOLINT
  }
  return make_simulator({.device = info});
}

}  // namespace

Status build_engines(const BuildOptions& options) {
  if (!options.inputs.empty() || !options.schedules.empty())
    throw UserError(
        "an engine takes neither --in nor --schedule; give sizes such as batch=1..64, and --records");
  std::error_code unknown;
  if (!options.records.empty() && options.records != "none" && !fs::exists(options.records, unknown))
    throw UserError(fmt::format("there are no tuning records at {}", options.records));
  const graph::Graph model = graph::Graph::from_onnx(options.name);
  graph::Options settings = graph_settings(options, model.inputs());
  settings.in_place = options.in_place;
  const std::string name = options.symbol.empty() ? fs::path(options.name).stem().string() : options.symbol;
  if (name.find('/') != std::string::npos)
    throw UserError(fmt::format("{} is no name of a file", in_quotes(name)));
  const auto path_of = [&](Target target) {
    return fs::path(options.folder) / fmt::format("{}.{}.engine", name, name_of(target));
  };
  const std::set<Target> targets = options.target_list();
  Paths outputs;
  for (const Target target : targets) outputs.push_back(path_of(target));
  if (!options.depfile.empty()) outputs.emplace_back(options.depfile);
  check_apart(outputs, model.files());
  if (options.records != "none") check_apart(outputs, {options.records});
  make_folder(options.folder);
  for (const Target target : targets) {
    settings.device = device_for(target, options);
    graph::Model(model, settings).save(path_of(target), target);
    fmt::print(stderr, "kiln: built {}\n", path_of(target).string());
  }
  options.write_depfile(outputs[0], model.files());
  return Status::success;
}

}  // namespace kiln::cli
