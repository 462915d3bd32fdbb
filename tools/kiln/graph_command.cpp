// Runs, explains and draws an ONNX model.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "kiln/graph.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tools/kiln/graph_settings.h"
#include "tools/kiln/graph_timing.h"
#include "tools/kiln/kernel_options.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using graph::Plan;
using graph::Port;

struct GraphOptions : KernelOptions {
  std::vector<std::string> outputs;
  std::string drawings;
  std::string sources;
  std::string ir;
  bool explain = false;
  bool no_fuse = false;
  bool no_join = false;
  bool chain = false;
  bool random = false;
  bool check = false;
  bool tune = false;
  bool time = false;
};

/// A name may hold '=' itself, so each item is cut after the longest name that it starts with.
std::map<std::string, std::string> files_for(const std::vector<Port>& ports, std::string_view option,
                                             const std::vector<std::string>& items) {
  std::map<std::string, std::string> files;
  for (const std::string& item : items) {
    const Port* found = nullptr;
    for (const Port& port : ports)
      if (item.starts_with(port.name + "=") && (!found || port.name.size() > found->name.size()))
        found = &port;
    if (!found || item.size() == found->name.size() + 1)
      throw UserError(fmt::format("{} takes NAME=FILE.npy, not {}; the model has {}", option, in_quotes(item),
                                  list_of(ports)));
    if (!files.try_emplace(found->name, item.substr(found->name.size() + 1)).second)
      throw UserError(fmt::format("{} names {} twice", option, in_quotes(found->name)));
  }
  return files;
}

/// The model, with an input for each initializer that `--in` overrides.
graph::Graph read_model(const GraphOptions& options) {
  const graph::Graph model = graph::Graph::from_onnx(options.name);
  std::vector<Port> ports = model.inputs();
  const std::vector<Port> optional = model.optional_inputs();
  ports.insert(ports.end(), optional.begin(), optional.end());
  const auto files = files_for(ports, "--in", options.inputs);
  std::vector<std::string> names;
  for (const Port& port : optional)
    if (files.contains(port.name)) names.push_back(port.name);
  return model.with_inputs(names);
}

class GraphRun {
 public:
  explicit GraphRun(const GraphOptions& options)
      : options_(options),
        graph_(read_model(options)),
        ports_(graph_.inputs()),
        input_files_(files_for(ports_, "--in", options.inputs)),
        output_files_(files_for(graph_.outputs(), "--out", options.outputs)) {}

  Status run() {
    if (!options_.ir.empty() && options_.ir != "before" && options_.ir != "after")
      throw UserError(fmt::format("--ir takes before or after, not {}", in_quotes(options_.ir)));
    // A mistake in these should not wait for the end of a long run.
    Paths results;
    for (const auto& [name, file] : output_files_) results.emplace_back(file);
    check_folders(results);
    protect_from(results);
    const bool shows =
        options_.explain || !options_.drawings.empty() || !options_.sources.empty() || !options_.ir.empty();
    const bool runs = !shows || !output_files_.empty() || options_.check || options_.tune || options_.time;
    const graph::Options settings = read_settings(runs);
    read_inputs(runs);
    const Plan plan = graph::Model(graph_, settings).plan(inputs_);
    show(plan);
    const Status status = runs ? execute(plan, settings.dtype) : Status::success;
    if (options_.explain) fmt::print("{}", plan.explain());
    return status;
  }

 private:
  graph::Options read_settings(bool runs) {
    graph::Options settings = graph_settings(options_, ports_);
    settings.fuse = !options_.no_fuse;
    settings.join = !options_.no_join;
    settings.chain = options_.chain;
    settings.schedules = parse_launch_schedules(options_.schedules);
    for (const auto& [name, range] : settings.ranges) {
      if (range.least == range.most) sizes_[name] = range.least;
      usual_[name] =
          range.usual.value_or(std::min<std::int64_t>(std::max<std::int64_t>(range.least, 1), range.most));
    }
    // One run gains nothing from compiling for a range of one value.
    if (sizes_.size() == settings.ranges.size() || !runs) settings.ranges.clear();
    settings.device = device_ =
        options_.time && options_.device_kind == "auto" ? gpu() : options_.device(runs);
    return settings;
  }

  [[nodiscard]] Array read_input(const Port& port, const std::string& path) {
    const Npy file = read_npy(path);
    std::vector<std::byte> bytes;
    try {
      bytes = file.to(port.dtype);
    } catch (const UserError& error) {
      throw UserError(fmt::format("{} does not fit the input {}: {}", path, port.str(), error.what()));
    }
    const Array array(port.dtype, file.shape, device_);
    device_->copy(array.tensor().data, bytes.data(), bytes.size());
    for (std::size_t d = 0; d < std::min(port.sizes.size(), file.shape.size()); ++d) {
      const std::string& name = port.sizes[d];
      if (!name.empty() && sizes_.try_emplace(name, file.shape[d]).first->second != file.shape[d]) {
        throw UserError(fmt::format("the input {} was given {}, so {} is {}, but it is {} elsewhere",
                                    port.str(), array.tensor().str(), in_quotes(name), file.shape[d],
                                    sizes_[name]));
      }
    }
    return file.fortran_order ? array.view(Tensor::column_major(array.tensor().data, port.dtype, file.shape))
                              : array;
  }

  /// A size that nothing gives is 1. Random integers are 0 or 1, which most indices and masks may be.
  void read_inputs(bool runs) {
    std::vector<Port> missing;
    for (const Port& port : ports_) {
      if (input_files_.contains(port.name)) {
        arrays_.emplace(port.name, read_input(port, input_files_.at(port.name)));
      } else if (port.gives_shape || (runs && !options_.random)) {
        missing.push_back(port);
      }
    }
    if (!missing.empty())
      throw UserError(fmt::format("missing input: {}; give each with --in NAME=FILE.npy", list_of(missing)));
    for (Port port : ports_) {
      for (std::size_t d = 0; d < port.shape.size(); ++d)
        if (port.shape[d] < 0)
          port.shape[d] = sizes_.contains(port.sizes[d]) ? sizes_[port.sizes[d]]
                                                         : usual_.try_emplace(port.sizes[d], 1).first->second;
      if (runs && !arrays_.contains(port.name)) {
        const std::uint64_t seed = options_.seed + inputs_.size();
        const Array normal =
            Array::random(is_float(port.dtype) ? port.dtype : fp32, port.shape, seed, device_);
        const Array& array =
            arrays_.emplace(port.name, is_float(port.dtype) ? normal : Array(port.dtype, port.shape, device_))
                .first->second;
        if (!is_float(port.dtype))
          array.upload(
              [values = normal.download()](const Coordinates& at) { return values[at] > -1 ? 1 : 0; });
      }
      inputs_.push_back(arrays_.contains(port.name) ? arrays_.at(port.name).tensor()
                                                    : Tensor::row_major(nullptr, port.dtype, port.shape));
    }
  }

  void protect_from(const Paths& outputs) const {
    check_apart(outputs, graph_.files());
    if (options_.records != "none") check_apart(outputs, {options_.records});
  }

  void show(const Plan& plan) const {
    if (!options_.ir.empty())
      fmt::print("{}", plan.ir(options_.ir == "before" ? Plan::Stage::before : Plan::Stage::after));
    Paths paths;
    std::vector<std::string> texts;
    const auto add = [&](const fs::path& folder, const std::string& name, std::string text) {
      paths.push_back(folder / name);
      texts.push_back(std::move(text));
    };
    if (!options_.drawings.empty()) {
      add(options_.drawings, "before.dot", plan.graphviz(Plan::Stage::before));
      add(options_.drawings, "after.dot", plan.graphviz(Plan::Stage::after));
    }
    for (std::size_t i = 0; !options_.sources.empty() && i < plan.launches().size(); ++i) {
      const graph::Launch& launch = plan.launches()[i];
      add(options_.sources, fmt::format("{}_{}.cu", i, launch.kernel.declaration().name),
          launch.kernel.source(target_of(device_->info()), launch.arguments));
    }
    protect_from(paths);
    for (const std::string& folder : {options_.drawings, options_.sources})
      if (!folder.empty()) make_folder(folder);
    for (std::size_t i = 0; i < paths.size(); ++i) write_file(paths[i], texts[i]);
  }

  [[nodiscard]] Status execute(const Plan& plan, DType precision) const {
    Status status = Status::success;
    if (options_.tune) {
      const std::vector<Tuning> tunings = plan.tune(inputs_);
      for (std::size_t i = 0; i < tunings.size(); ++i) {
        fmt::print("launch {}: {}\n{}\n", i, plan.launches()[i].summary, trimmed(tunings[i].str()));
        if (std::ranges::any_of(tunings[i].rows, &Tuning::Row::wrong)) status = Status::failed;
      }
    }
    const Instance instance(plan, inputs_, device_);
    instance.run(nullptr);
    device_->synchronize(nullptr);
    if (options_.time)
      fmt::print("time: {:.1f} us on {}\n", microseconds_of({&instance, 1}, *device_), device_->info().name);
    for (std::size_t i = 0; i < plan.outputs().size(); ++i) {
      const Port& port = plan.outputs()[i];
      if (!output_files_.contains(port.name)) continue;
      const HostArray values = instance.results[i].download();
      write_npy(output_files_.at(port.name),
                Npy::from(port.dtype, port.shape, false,
                          {static_cast<const std::byte*>(values.tensor().data), values.tensor().extent()}));
    }
    fmt::print(stderr, "kiln: ran {} on {} in {} launches\n", options_.name, device_->info().name,
               plan.launches().size());
    if (!options_.check) return status;
    const std::vector<Comparison> comparisons = instance.check(precision);
    for (std::size_t i = 0; i < comparisons.size(); ++i) {
      fmt::print(stderr, "kiln: {}: {}\n", plan.outputs()[i].str(), comparisons[i].str());
      if (!comparisons[i]) status = Status::failed;
    }
    return status;
  }

  const GraphOptions& options_;
  graph::Graph graph_;
  std::vector<Port> ports_;
  std::map<std::string, std::string> input_files_;
  std::map<std::string, std::string> output_files_;
  std::shared_ptr<Device> device_;
  Sizes sizes_;
  Sizes usual_;
  std::map<std::string, Array> arrays_;
  std::vector<Tensor> inputs_;
};

}  // namespace

void define_graph(Command& command) {
  const auto options = std::make_shared<GraphOptions>();
  command.required("MODEL", options->name, "An ONNX file");
  command.option("NAME=VALUE", options->settings,
                 "dtype=fp16, bf16 or tf32, and symbolic sizes such as batch=8 or batch=1..64:8");
  command.option("--in", options->inputs, "NAME=FILE.npy: an input, which also gives sizes");
  command.option("--out", options->outputs, "NAME=FILE.npy: where to write an output");
  command.flag("--random", options->random, "Make up the inputs that are not given");
  command.flag("--explain", options->explain, "Print the rewrites, the near misses and the launches");
  command.flag("--no-fuse", options->no_fuse, "Give each operation a launch of its own");
  command.flag("--no-join", options->no_join, "Keep small launches apart");
  command.flag("--chain", options->chain, "Also join tiny launches that depend on each other");
  command.option("--graphviz", options->drawings, "A folder for before.dot and after.dot");
  command.option("--cuda", options->sources, "A folder for each launch's CUDA");
  command.option("--ir", options->ir, "Print the graph's IR: before or after the rewrites");
  command.flag("--check", options->check,
               "Compare the outputs with the host's, from the graph as it was written");
  command.flag("--tune", options->tune, "Tune each launch, and record the best");
  command.flag("--time", options->time, "Time a run on the GPU");
  command.option("--schedule", options->schedules, "Keys to pin for one launch, such as \"0: work=streamk\"");
  options->declare_device(command);
  command.option("--records", options->records, "The file of tuning records, or 'none'");
  command.action([options] { return GraphRun(*options).run(); });
}

}  // namespace kiln::cli
