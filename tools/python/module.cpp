// The extension kiln._core. kiln/_core.pyi has its types and its documentation.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kiln/source_file.h"
#include "runtime/text.h"
#include "tools/python/borrowed.h"
#include "tools/python/module.h"

namespace kiln::python {
namespace {

using Parameter = Declaration::Parameter;

Argument to_scalar(nb::handle object, const Declaration& declaration, const Parameter& parameter) {
  const bool is_real = parameter.dtype && is_float(*parameter.dtype);
  if (!object.is_valid()) {
    if (!parameter.dtype || is_real) return {.kind = Argument::Kind::real, .real = *parameter.value};
    return {.kind = Argument::Kind::integer, .integer = static_cast<std::int64_t>(*parameter.value)};
  }
  const bool is_plain = PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr());
  // A tensor converts to a number too, but only by waiting for its device.
  if (is_plain || (nb::hasattr(object, "__float__") && !nb::hasattr(object, "__dlpack__"))) {
    if (is_real || !PyIndex_Check(object.ptr()))
      return {.kind = Argument::Kind::real, .real = static_cast<double>(nb::float_(object))};
    if (std::int64_t value = 0; nb::try_cast(nb::int_(object), value))
      return {.kind = Argument::Kind::integer, .integer = value};
    throw UserError(declaration.name + ": " + parameter.name + " is too large");
  }
  throw UserError(declaration.name + ": " + parameter.name + " must be a number, not " +
                  nb::inst_name(object).c_str());
}

/// Calls `action` with the kernel on its device and stream and with its arguments, and without the GIL.
template <class Action>
auto with_arguments(const PlacedKernel& self, const nb::args& positional, const nb::kwargs& named,
                    Action action) {
  const Declaration& declaration = self.kernel.declaration();
  const std::size_t count = declaration.parameters.size();
  if (positional.size() > count) {
    throw UserError(declaration.str() + " takes " + std::to_string(count) + " arguments, not " +
                    std::to_string(positional.size()));
  }
  for (const auto [name, value] : named) {
    if (std::cmp_less(declaration.index_of(nb::cast<std::string>(name)), positional.size()))
      throw UserError(declaration.name + ": " + nb::cast<std::string>(name) + " is given twice");
  }
  Borrowed borrowed(declaration.name, self.stream);
  std::vector<Argument> arguments(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Parameter& parameter = declaration.parameters[i];
    const nb::handle object = i < positional.size()
                                  ? PyTuple_GetItem(positional.ptr(), static_cast<Py_ssize_t>(i))
                                  : PyDict_GetItemString(named.ptr(), parameter.name.c_str());
    if (!object.is_valid() && !(parameter.access == Access::scalar && parameter.value))
      throw UserError(declaration.str() + " was not given " + parameter.name);
    if (parameter.access == Access::scalar) {
      arguments[i] = to_scalar(object, declaration, parameter);
      continue;
    }
    Tensor& tensor = arguments[i].tensor =
        borrowed.take(object, parameter.name, parameter.access != Access::in);
    if (parameter.dtype == tf32 && tensor.dtype == fp32) tensor.dtype = tf32;
  }
  const nb::gil_scoped_release unlocked;
  const std::shared_ptr<Device>& device = borrowed.device();
  return action(self.kernel.on(device).on(borrowed.stream()), arguments, *device, borrowed.stream());
}

/// A method that takes a launch's arguments.
template <class Action>
auto method(Action action) {
  return [action](const PlacedKernel& self, const nb::args& positional, const nb::kwargs& named) {
    return with_arguments(self, positional, named, action);
  };
}

void define_kernel(nb::module_& module) {
  using Arguments = const std::vector<Argument>&;
  nb::class_<Parameter>(module, "Parameter")
      .def_ro("name", &Parameter::name)
      .def_ro("sizes", &Parameter::sizes)
      .def_ro("default", &Parameter::value)
      .def_prop_ro("kind",
                   [](const Parameter& self) {
                     return std::array{"In", "Out", "InOut", "Scalar"}.at(static_cast<int>(self.access));
                   })
      .def_prop_ro("dtype", [](const Parameter& self) {
        return self.dtype ? std::optional(std::string(name_of(*self.dtype))) : std::nullopt;
      });
  nb::class_<Comparison>(module, "Comparison")
      .def("__bool__", [](const Comparison& self) { return static_cast<bool>(self); })
      .def("__repr__", &Comparison::str);
  nb::class_<PlacedKernel>(module, "Kernel")
      .def("__call__",
           method([](const Kernel& kernel, Arguments arguments, Device&, Stream) { kernel(arguments); }))
      .def("schedule", method([](const Kernel& kernel, Arguments arguments, Device&, Stream) {
             return kernel.schedule(arguments);
           }))
      .def("check", method([](const Kernel& kernel, Arguments arguments, Device&, Stream) {
             return kernel.check(arguments);
           }))
      .def("tune", method([](const Kernel& kernel, Arguments arguments, Device& device, Stream stream) {
             device.synchronize(stream);
             return kernel.tune(arguments).str();
           }))
      .def("source",
           [](const PlacedKernel& self, const std::string& target, const nb::args& positional,
              const nb::kwargs& named) {
             return with_arguments(self, positional, named,
                                   [&](const Kernel& kernel, Arguments arguments, Device&, Stream) {
                                     return kernel.source(parse_target(lower_case(target)), arguments);
                                   });
           })
      .def("with_schedule",
           [](const PlacedKernel& self, const std::string& text) {
             return PlacedKernel{self.kernel.with(text), self.stream};
           })
      .def("with_records",
           [](const PlacedKernel& self, nb::handle path) {
             const auto text = nb::cast<std::string>(nb::module_::import_("os").attr("fsdecode")(path));
             return PlacedKernel{self.kernel.with_records(text), self.stream};
           })
      .def("on", [](const PlacedKernel& self,
                    nb::handle stream) { return PlacedKernel{self.kernel, to_stream(stream)}; })
      .def_prop_ro("name", [](const PlacedKernel& self) { return self.kernel.declaration().name; })
      .def_prop_ro("parameters",
                   [](const PlacedKernel& self) { return self.kernel.declaration().parameters; })
      .def_prop_ro("compilations",
                   [](const PlacedKernel& self) { return self.kernel.statistics().compiles.count; })
      .def("derive_sizes",
           [](const PlacedKernel& self, Sizes sizes) {
             if (const auto& derive = self.kernel.declaration().derived_sizes) sizes.merge(derive(sizes));
             return sizes;
           })
      .def("__repr__",
           [](const PlacedKernel& self) { return "<kiln.Kernel " + self.kernel.declaration().str() + ">"; });
  module.def(
      "find_kernel",
      [](const std::string& name, const std::string& options) {
        return PlacedKernel{find_kernel(name, options)};
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

}  // namespace kiln::python

NB_MODULE(_core, module) {
  using namespace kiln;
  namespace nb = nanobind;
  // Custom operations and globals hold kernels until the interpreter is gone.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<UserError> user_error(module, "UserError", error);
  const nb::exception<InternalError> internal_error(module, "InternalError", error);
  const nb::exception<DeviceError> device_error(module, "DeviceError", error);
  const nb::exception<HazardError> hazard_error(module, "HazardError", device_error);
  module.attr("__version__") = KILN_VERSION;
  python::define_kernel(module);
  python::define_graph(module);
  python::define_model(module);
}
