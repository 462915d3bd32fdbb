// ONNX models, for the class kiln.Model.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

#include "kiln/graph.h"
#include "tools/python/borrowed.h"

namespace kiln::python {
namespace {

using graph::Port;

/// One graph, with a model for each device that it has run on.
class Models {
 public:
  Models(const std::string& path, const std::string& dtype, bool fuse)
      : Models(std::filesystem::path(path).filename(), graph::Graph::from_onnx(path),
               {.dtype = parse_dtype(dtype), .fuse = fuse}) {}

  Models(std::string name, graph::Graph graph, graph::Options options)
      : name_(std::move(name)),
        graph_(std::move(graph)),
        inputs_(graph_.inputs()),
        outputs_(graph_.outputs()),
        options_(std::move(options)) {}

  [[nodiscard]] std::unique_ptr<Models> with_inputs(const std::vector<std::string>& names) const {
    return std::make_unique<Models>(name_, graph_.with_inputs(names), options_);
  }

  [[nodiscard]] std::vector<Port> optional_inputs() const { return graph_.optional_inputs(); }
  [[nodiscard]] const std::vector<Port>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return outputs_; }

  graph::Plan plan(const nb::list& inputs) {
    Borrowed borrowed(name_, std::nullopt);
    const std::vector<Tensor> tensors = take(borrowed, inputs, inputs_, false);
    const nb::gil_scoped_release unlocked;
    return plan_on(borrowed, tensors);
  }

  void run(const nb::list& inputs, const nb::list& outputs, nb::handle stream) {
    Borrowed borrowed(name_, stream.is_none() ? std::nullopt : std::optional(to_stream(stream)));
    const std::vector<Tensor> from = take(borrowed, inputs, inputs_, false);
    const std::vector<Tensor> to = take(borrowed, outputs, outputs_, true);
    const nb::gil_scoped_release unlocked;
    plan_on(borrowed, from).run(from, to, borrowed.stream());
  }

 private:
  static std::vector<Tensor> take(Borrowed& borrowed, const nb::list& objects, const std::vector<Port>& ports,
                                  bool written) {
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < ports.size(); ++i)
      tensors.push_back(borrowed.take(objects[i], ports[i].name, written));
    return tensors;
  }

  graph::Plan plan_on(const Borrowed& borrowed, const std::vector<Tensor>& inputs) {
    const std::shared_ptr<Device>& device = borrowed.device();
    // The plan reads an input that gives a shape, which the stream may still be computing.
    if (std::ranges::any_of(inputs_, &Port::gives_shape)) device->synchronize(borrowed.stream());
    std::unique_lock lock(mutex_);
    auto found = models_.find(device.get());
    if (found == models_.end()) {
      graph::Options options = options_;
      options.device = device;
      found = models_.try_emplace(device.get(), graph_, options).first;
    }
    lock.unlock();
    return found->second.plan(inputs);
  }

  std::string name_;
  graph::Graph graph_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  graph::Options options_;
  std::mutex mutex_;
  std::map<const Device*, graph::Model> models_;
};

}  // namespace

void define_model(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("shape", &Port::shape)
      .def_prop_ro("dtype", [](const Port& self) { return std::string(name_of(self.dtype)); })
      .def("__repr__", &Port::str);
  nb::class_<graph::Plan>(module, "Plan")
      .def_prop_ro("outputs", [](const graph::Plan& self) { return self.outputs(); })
      .def("explain", &graph::Plan::explain);
  nb::class_<Models>(module, "Models")
      .def(nb::init<const std::string&, const std::string&, bool>(), nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("inputs", &Models::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Models::outputs, nb::rv_policy::copy)
      .def_prop_ro("optional_inputs", &Models::optional_inputs)
      .def("with_inputs", &Models::with_inputs)
      .def("plan", &Models::plan)
      .def("run", &Models::run, nb::arg("inputs"), nb::arg("outputs"), nb::arg("stream").none());
}

}  // namespace kiln::python
