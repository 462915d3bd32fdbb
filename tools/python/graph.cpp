// The graph builder, for the module kiln.graph.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"
#include "tools/python/borrowed.h"
#include "tools/python/module.h"

namespace kiln::python {
namespace {

using namespace graph;
using nb::arg;
using Any = nb::handle;

/// Python's traceback has the user's line.
constexpr std::source_location nowhere;

graph::Operand operand(Any object) {
  if (nb::isinstance<Value>(object)) return {nb::cast<Value>(object), nowhere};
  if (std::int64_t whole = 0; PyIndex_Check(object.ptr()) && nb::try_cast(nb::int_(object), whole))
    return {whole, nowhere};
  if (PyFloat_Check(object.ptr())) return {nb::cast<double>(object), nowhere};
  throw UserError(std::string("an operand is a value of a graph or a number, not ") +
                  nb::inst_name(object).c_str());
}

DType type_named(Any name) { return parse_dtype(nb::cast<std::string>(nb::str(name))); }

template <class Choice>
Choice choice(std::string_view what, std::string_view given, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, given);
  if (found != names.end()) return static_cast<Choice>(found - names.begin());
  std::string all;
  for (const std::string_view name : names) all.append(all.empty() ? "" : ", ").append(name);
  throw UserError(std::string(what) + " is one of " + all + ", not '" + std::string(given) + "'");
}

Join join_named(std::string_view name) {
  return choice<Join>("join", name, {"replace", "sum", "mean", "product", "max", "min"});
}

void define_math(nb::module_& module, nb::class_<Value>& value) {
  using Binary = Value (*)(const graph::Operand&, const graph::Operand&);
  using Unary = Value (*)(const graph::Operand&);
  using Along = Value (*)(const graph::Operand&, const Shape&);
  const std::pair<std::string, Binary> operators[] = {
      {"add", graph::operator+ },
       {"sub", graph::operator- },
        {"mul", graph::operator* },
         {"truediv", graph::operator/ },
          {"mod", graph::operator% },
           {"and", graph::operator& },
            {"or", graph::operator| }, {"xor", graph::operator^ }, {"pow", graph::pow}, {"matmul", matmul}};
  for (const auto& [name, function] : operators) {
    value.def(("__" + name + "__").c_str(),
              [function](Any a, Any b) { return function(operand(a), operand(b)); });
    value.def(("__r" + name + "__").c_str(),
              [function](Any a, Any b) { return function(operand(b), operand(a)); });
  }
  const std::pair<const char*, Binary> orders[] = {
      {"__lt__", graph::operator<},
       {"__le__", graph::operator<= }, {"__gt__", graph::operator> }, {"__ge__", graph::operator>= } };
  for (const auto& [name, function] : orders)
    value.def(name, [function](Any a, Any b) { return function(operand(a), operand(b)); });
  value.def("__neg__", [](Any x) { return -operand(x); });
  value.def("__bool__",
            [](Any) -> bool { throw UserError("a value of a graph has no truth yet; use where()"); });
  const std::pair<const char*, Binary> pairs[] = {
      {"equal", equal}, {"maximum", maximum}, {"minimum", minimum}};
  for (const auto& [name, function] : pairs)
    module.def(name, [function](Any a, Any b) { return function(operand(a), operand(b)); });
  const std::pair<const char*, Unary> functions[] = {
      {"abs", graph::abs}, {"floor", graph::floor}, {"round", graph::round}, {"exp", graph::exp},
      {"log", graph::log}, {"sqrt", graph::sqrt}, {"sin", graph::sin}, {"cos", graph::cos},
      {"tanh", graph::tanh}, {"erf", graph::erf}, {"sigmoid", graph::sigmoid}, {"relu", graph::relu},
      {"silu", graph::silu}, {"gelu", graph::gelu}, {"logical_not", graph::operator!} };
  for (const auto& [name, function] : functions)
    module.def(name, [function](Any x) { return function(operand(x)); });
  const std::pair<const char*, Along> with_list[] = {
      {"reduce_sum", reduce_sum},         {"reduce_mean", reduce_mean},
      {"reduce_max", reduce_max},         {"reduce_min", reduce_min},
      {"reduce_product", reduce_product}, {"reshape", graph::reshape},
      {"transpose", graph::transpose},    {"squeeze", squeeze},
      {"unsqueeze", unsqueeze},           {"expand", expand}};
  for (const auto& [name, function] : with_list)
    module.def(name, [function](Any x, const Shape& list) { return function(operand(x), list); });
  module.def(
      "matmul",
      [](Any a, Any b, Any dtype) {
        if (dtype.is_none()) return matmul(operand(a), operand(b));
        if (type_named(dtype) != fp32 || !nb::isinstance<Value>(a) || !is_float(nb::cast<Value>(a).dtype()))
          throw UserError("matmul: only a product of floats takes a dtype, and only fp32");
        return matmul_as(fp32, operand(a), operand(b));
      },
      arg("a"), arg("b"), arg("dtype") = nb::none());
  module.def("where", [](Any test, Any yes, Any no) {
    return graph::where(operand(test), operand(yes), operand(no));
  });
  module.def("cast", [](Any x, Any dtype) { return graph::cast(operand(x), type_named(dtype)); });
  module.def(
      "softmax", [](Any x, int axis) { return softmax(operand(x), axis); }, arg("x"), arg("axis") = -1);
  module.def(
      "layer_norm",
      [](Any x, Any scale, Any bias, double epsilon, int axis) {
        return layer_norm(operand(x), operand(scale), operand(bias), epsilon, axis);
      },
      arg("x"), arg("scale"), arg("bias"), arg("epsilon") = 1e-5, arg("axis") = -1);
  module.def("cumsum", [](Any x, int axis) { return graph::cumsum(operand(x), axis); });
  module.def("cumprod", [](Any x, int axis) { return cumprod(operand(x), axis); });
  module.def(
      "top_k",
      [](Any x, std::int64_t k, int axis, bool largest) {
        return graph::top_k(operand(x), k, axis, largest);
      },
      arg("x"), arg("k"), arg("axis") = -1, arg("largest") = true);
  module.def("einsum", [](std::string_view equation, const std::vector<Value>& operands) {
    return einsum(equation, operands, nowhere);
  });
}

void define_movement(nb::module_& module) {
  using Values = const std::vector<Value>&;
  module.def(
      "slice",
      [](Any x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
        return graph::slice(operand(x), axis, begin, end, step);
      },
      arg("x"), arg("axis"), arg("begin"), arg("end"), arg("step") = 1);
  module.def("split",
             [](Any x, int axis, const Shape& sizes) { return graph::split(operand(x), axis, sizes); });
  module.def("concat", [](Values parts, int axis) { return graph::concat(parts, axis, nowhere); });
  module.def(
      "gather", [](Any x, Any indices, int axis) { return gather(operand(x), operand(indices), axis); },
      arg("x"), arg("indices"), arg("axis") = 0);
  module.def("take",
             [](Any x, const Shape& axes, Values indices) { return take(operand(x), axes, indices); });
  module.def(
      "scatter",
      [](Any x, const Shape& axes, Values indices, Any updates, std::string_view join) {
        return scatter(operand(x), axes, indices, operand(updates), join_named(join));
      },
      arg("x"), arg("axes"), arg("indices"), arg("updates"), arg("join") = "replace");
  module.def(
      "embedding_bag",
      [](Any table, Any indices, Any begin, Any end, std::string_view join,
         const std::optional<Value>& weights) {
        return embedding_bag(operand(table), operand(indices), operand(begin), operand(end), join_named(join),
                             weights);
      },
      arg("table"), arg("indices"), arg("begin"), arg("end"), arg("join") = "sum",
      arg("weights") = nb::none());
  module.def(
      "pad",
      [](Any x, const Shape& before, const Shape& after, std::string_view border, Any value) {
        return pad(operand(x), before, after,
                   choice<Border>("border", border, {"constant", "edge", "reflect", "wrap"}), operand(value));
      },
      arg("x"), arg("before"), arg("after"), arg("border") = "constant", arg("value") = 0);
}

void define_windows(nb::module_& module) {
  using Bias = const std::optional<Value>&;
  nb::class_<Window>(module, "Window")
      .def(nb::init<Shape, Shape, Shape, Shape, Shape, bool>(), arg("size") = Shape(),
           arg("stride") = Shape(), arg("dilation") = Shape(), arg("before") = Shape(),
           arg("after") = Shape(), arg("round_up") = false);
  module.def(
      "conv",
      [](Any x, Any filter, const Window& window, Bias bias) {
        return conv(operand(x), operand(filter), window, bias);
      },
      arg("x"), arg("filter"), arg("window") = Window(), arg("bias") = nb::none());
  module.def(
      "conv_transpose",
      [](Any x, Any filter, const Window& window, Bias bias, std::int64_t groups) {
        return conv_transpose(operand(x), operand(filter), window, bias, groups);
      },
      arg("x"), arg("filter"), arg("window") = Window(), arg("bias") = nb::none(), arg("groups") = 1);
  module.def("max_pool", [](Any x, const Window& window) { return max_pool(operand(x), window); });
  module.def("sum_pool", [](Any x, const Window& window) { return sum_pool(operand(x), window); });
  module.def(
      "average_pool",
      [](Any x, const Window& window, bool count_padding) {
        return average_pool(operand(x), window, count_padding);
      },
      arg("x"), arg("window"), arg("count_padding") = false);
}

KernelArgument kernel_argument(Any object) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (PyFloat_Check(object.ptr())) return nb::cast<double>(object);
  if (std::int64_t whole = 0; nb::try_cast(object, whole)) return whole;
  if (std::pair<Any, Shape> wanted; nb::try_cast(object, wanted))
    return NewTensor{type_named(wanted.first), wanted.second};
  throw UserError("a kernel's argument is a value, a number, or a pair of a type and a shape");
}

Value constant(Graph& graph, Any source) {
  if (nb::isinstance<Value>(source)) return graph.constant(nb::cast<Value>(source), nowhere);
  const std::string callee = "constant", name = "the tensor";
  Borrowed borrowed(callee, std::nullopt);
  const Tensor tensor = borrowed.take(source, name, false);
  if (borrowed.device()->info().simulated) return graph.constant(tensor, nowhere);
  borrowed.device()->synchronize(borrowed.stream());
  return graph.constant(HostArray(*borrowed.device(), tensor).tensor(), nowhere);
}

}  // namespace

void define_graph(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("graph");
  nb::class_<Value> value(module, "Value");
  value.def_prop_ro("dtype", [](const Value& self) { return name_of(self.dtype()); })
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("rank", &Value::rank);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("input", [](Graph& self, const std::string& name, Any dtype,
                       const Shape& shape) { return self.input(name, type_named(dtype), shape, nowhere); })
      .def("constant", constant)
      .def("full",
           [](Graph& self, Any dtype, const Shape& shape, Any number) {
             // Through a sum, an int64 keeps all its bits.
             const DType type = type_named(dtype);
             if (type != int64)
               return self.constant(type, shape, {nb::cast<double>(nb::float_(number))}, nowhere);
             return expand(self.constant(type, {}, {0}, nowhere) + operand(number), shape);
           })
      .def("output",
           [](Graph& self, const std::string& name, Any result) { self.output(name, operand(result)); })
      .def("label", &Graph::label);
  define_math(module, value);
  define_movement(module);
  define_windows(module);
  module.def("call_kernel", [](const PlacedKernel& kernel, const nb::args& given) {
    std::vector<KernelArgument> arguments;
    for (const Any object : given) arguments.push_back(kernel_argument(object));
    return call_kernel(kernel.kernel, arguments, nowhere);
  });
}

}  // namespace kiln::python
