// Models and engines, for the class kiln.Model.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

#include "kiln/graph.h"
#include "kiln/simulator.h"
#include "runtime/engine/file.h"
#include "runtime/text.h"
#include "tools/python/borrowed.h"
#include "tools/python/module.h"

namespace kiln::python {
namespace {

using graph::Port;

/// The tensors of one call.
struct Given {
  Given(const std::string& name, const std::vector<Port>& input_ports, const std::vector<Port>& output_ports,
        const nb::list& input_objects, const nb::list& output_objects, nb::handle stream = nb::none())
      : borrowed(name, stream.is_none() ? std::nullopt : std::optional(to_stream(stream))) {
    inputs.reserve(input_ports.size());
    for (const nb::handle object : input_objects)
      inputs.push_back(borrowed.take(object, input_ports.at(inputs.size()).name, false));
    for (const nb::handle object : output_objects)
      outputs.push_back(borrowed.take(object, output_ports.at(outputs.size()).name, true));
  }

  Borrowed borrowed;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

/// What the graphs of one family share: for each device, a model whose kernels and weights the others use
/// too.
struct Relatives {
  std::mutex mutex;
  std::map<const Device*, graph::Model> models;
};

/// One graph, with a model for each device that it has run on.
class Models {
 public:
  Models(std::string name, graph::Graph graph, graph::Options options,
         std::shared_ptr<Relatives> relatives = std::make_shared<Relatives>())
      : name_(std::move(name)),
        graph_(std::move(graph)),
        inputs_(graph_.inputs()),
        outputs_(graph_.outputs()),
        options_(std::move(options)),
        relatives_(std::move(relatives)) {}

  [[nodiscard]] std::unique_ptr<Models> with_graph(const graph::Graph& graph) const {
    return std::make_unique<Models>(name_, graph, options_, relatives_);
  }
  [[nodiscard]] std::unique_ptr<Models> with_inputs(const std::vector<std::string>& names) const {
    return with_graph(graph_.with_inputs(names));
  }

  [[nodiscard]] std::vector<Port> optional_inputs() const { return graph_.optional_inputs(); }
  [[nodiscard]] const std::vector<Port>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return outputs_; }

  /// Calls `action` with the plan for these tensors, and without the GIL.
  auto with_plan(const nb::list& inputs, const nb::list& outputs, nb::handle stream, const auto& action) {
    const Given given(name_, inputs_, outputs_, inputs, outputs, stream);
    const nb::gil_scoped_release unlocked;
    const std::shared_ptr<Device>& device = given.borrowed.device();
    // The plan reads an input that gives a shape, which the stream may still be computing.
    if (std::ranges::any_of(inputs_, &Port::gives_shape)) device->synchronize(given.borrowed.stream());
    return action(model_on(device), given);
  }

  void save(const std::string& path, const std::optional<std::string>& target) {
    std::unique_lock lock(relatives_->mutex);
    // The device that it has run on has its tunings.
    std::shared_ptr<Device> device = models_.empty() ? nullptr : models_.begin()->second.device();
    lock.unlock();
    if (!device && !target) device = default_device();
    const Target chosen = target ? parse_target(lower_case(*target)) : target_of(device->info());
    if (!device) device = make_simulator({.device = typical_device(chosen)});
    model_on(device).save(path, chosen);
  }

 private:
  const graph::Model& model_on(const std::shared_ptr<Device>& device) {
    const std::scoped_lock lock(relatives_->mutex);
    if (const auto found = models_.find(device.get()); found != models_.end()) return found->second;
    graph::Options options = options_;
    options.device = device;
    const auto [first, is_new] = relatives_->models.try_emplace(device.get(), graph_, options);
    return models_.try_emplace(device.get(), is_new ? first->second : first->second.with_graph(graph_))
        .first->second;
  }

  std::string name_;
  graph::Graph graph_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  graph::Options options_;
  std::shared_ptr<Relatives> relatives_;
  std::map<const Device*, graph::Model> models_;
};

/// One file, with an engine for each device that it has run on.
class Engines {
 public:
  explicit Engines(const std::string& path) : name_(std::filesystem::path(path).filename()), file_(path) {
    const engine::Blueprint& blueprint = file_.blueprint();
    for (const auto& [from, to] : {std::pair(&blueprint.inputs, &inputs), {&blueprint.outputs, &outputs}}) {
      for (const engine::Port& port : *from) {
        Port& own = to->emplace_back(Port{port.name, port.dtype, port.shape});
        for (const int size : port.sizes) own.sizes.push_back(size < 0 ? "" : blueprint.sizes[size].name);
      }
    }
  }

  std::vector<Port> outputs_for(const nb::list& objects) {
    const Given given(name_, inputs, outputs, objects, nb::list());
    const nb::gil_scoped_release unlocked;
    std::vector<Port> ports = outputs;
    for (auto port = ports.begin(); Shape& shape : engine_on(given).output_shapes(given.inputs))
      (port++)->shape = std::move(shape);
    return ports;
  }

  void run(const nb::list& input_objects, const nb::list& output_objects, nb::handle stream) {
    const Given given(name_, inputs, outputs, input_objects, output_objects, stream);
    const nb::gil_scoped_release unlocked;
    engine_on(given).run(given.inputs, given.outputs, given.borrowed.stream());
  }

  std::vector<Port> inputs;
  std::vector<Port> outputs;

 private:
  engine::Engine& engine_on(const Given& given) {
    const std::shared_ptr<Device>& home = given.borrowed.device();
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<engine::Engine>& engine = engines_[home.get()];
    if (engine) return *engine;
    // Host tensors run in a simulator of the engine's own target.
    const bool simulated = home->info().simulated;
    engine = file_.load(
        simulated ? make_simulator({.device = typical_device(parse_target(file_.blueprint().target))})
                  : home);
    return *engine;
  }

  std::string name_;
  engine::EngineFile file_;
  std::mutex mutex_;
  std::map<const Device*, std::unique_ptr<engine::Engine>> engines_;
};

graph::Options options_of(const std::string& dtype, bool fuse, const std::optional<std::string>& records,
                          const std::map<std::string, std::string>& ranges, bool in_place,
                          bool tf32_convolutions) {
  graph::Options options{.dtype = parse_dtype(dtype),
                         .fuse = fuse,
                         .records = records,
                         .in_place = in_place,
                         .tf32_convolutions = tf32_convolutions};
  for (const auto& [name, text] : ranges) options.ranges[name] = graph::Range::parse(text);
  return options;
}

/// A method that takes the inputs, and gives what `action` makes of their plan.
auto of_inputs(auto action) {
  return [action](Models& self, const nb::list& inputs) {
    return self.with_plan(inputs, nb::list(), nb::none(), [&](const graph::Model& model, const Given& given) {
      return action(model.plan(given.inputs), given);
    });
  };
}

std::string tune(const graph::Plan& plan, const Given& given) {
  given.borrowed.device()->synchronize(given.borrowed.stream());
  std::string text;
  for (std::size_t i = 0; const Tuning& tuning : plan.tune(given.inputs)) {
    text += "launch " + std::to_string(i) + ": " + plan.launches()[i].summary + "\n" + tuning.str();
    ++i;
  }
  return text;
}

}  // namespace

void define_model(nb::module_& module) {
  using Plan = const graph::Plan&;
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("shape", &Port::shape)
      .def_prop_ro("dtype", [](const Port& self) { return std::string(name_of(self.dtype)); })
      .def("__repr__", &Port::str);
  nb::class_<graph::Options>(module, "Options")
      .def(nb::new_(&options_of), nb::arg("dtype"), nb::arg("fuse"), nb::arg("records").none(),
           nb::arg("ranges"), nb::arg("in_place"), nb::arg("tf32_convolutions") = false);
  module.def("read_onnx", [](const std::string& path) { return graph::Graph::from_onnx(path); }, unlocked);
  nb::class_<Models>(module, "Models")
      .def(nb::init<std::string, graph::Graph, graph::Options>())
      .def_prop_ro("inputs", &Models::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Models::outputs, nb::rv_policy::copy)
      .def_prop_ro("optional_inputs", &Models::optional_inputs)
      .def("with_inputs", &Models::with_inputs)
      .def("with_graph", &Models::with_graph)
      .def("outputs_for", of_inputs([](Plan plan, const Given&) { return plan.outputs(); }))
      .def(
          "explain",
          [](Models& self, const nb::list& inputs, const nb::list& outputs) {
            return self.with_plan(inputs, outputs, nb::none(),
                                  [](const graph::Model& model, const Given& given) {
                                    return model.plan(given.inputs, given.outputs).explain();
                                  });
          },
          nb::arg("inputs"), nb::arg("outputs") = nb::list())
      .def("tune", of_inputs(tune))
      .def("save", &Models::save, nb::arg("path"), nb::arg("target").none(), unlocked)
      .def(
          "run",
          [](Models& self, const nb::list& inputs, const nb::list& outputs, nb::handle stream) {
            self.with_plan(inputs, outputs, stream, [](const graph::Model& model, const Given& given) {
              model.plan(given.inputs, given.outputs)
                  .run(given.inputs, given.outputs, given.borrowed.stream());
            });
          },
          nb::arg("inputs"), nb::arg("outputs"), nb::arg("stream").none());
  nb::class_<Engines>(module, "Engines")
      .def(nb::init<const std::string&>(), unlocked)
      .def_ro("inputs", &Engines::inputs)
      .def_ro("outputs", &Engines::outputs)
      .def("outputs_for", &Engines::outputs_for)
      .def("run", &Engines::run, nb::arg("inputs"), nb::arg("outputs"), nb::arg("stream").none());
}

}  // namespace kiln::python
