#include "compiler/graph/callee.h"

#include <algorithm>
#include <atomic>

#include "compiler/graph/builder.h"
#include "kiln/graph_layers.h"
#include "kiln/simulator.h"

namespace kiln::graph {
namespace {

HostTensor simulate(const Callee& callee, std::span<const HostTensor> operands) {
  const std::shared_ptr<Device> device = make_simulator();
  std::vector<Array> arrays;
  std::vector<Argument> arguments;
  for (const Callee::Parameter& parameter : callee.parameters) {
    Tensor& tensor = arguments.emplace_back(parameter.argument).tensor;
    if (parameter.argument.kind != Argument::Kind::tensor) continue;
    tensor = arrays.emplace_back(tensor.dtype, tensor.shape(), device).tensor();
    if (parameter.operand >= 0)
      device->copy(tensor.data, operands[parameter.operand].packed().memory.get(), tensor.extent());
  }
  callee.kernel.on(device)(arguments);
  device->synchronize(nullptr);
  HostTensor rows = HostTensor::make(uint8, {callee.first_rows.back(), Callee::row_bytes});
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (const int result = callee.parameters[i].result; result >= 0)
      device->copy(rows.memory.get() + callee.first_rows[result] * Callee::row_bytes,
                   arguments[i].tensor.data, arguments[i].tensor.extent());
  }
  return rows;
}

}  // namespace

std::vector<Value> call_kernel(const Kernel& kernel, const std::vector<KernelArgument>& given,
                               Operand::Here here) {
  static std::atomic<std::uint64_t> serial = 0;
  const auto value = std::ranges::find_if(
      given, [](const KernelArgument& one) { return std::holds_alternative<Value>(one); });
  const Operand first(value == given.end() ? Value() : std::get<Value>(*value), here);
  const Builder::Call call("call_kernel", {&first});
  const Declaration& declaration = kernel.declaration();
  if (given.size() != declaration.parameters.size())
    call->refuse("{} takes {} arguments, not {}", declaration.name, declaration.parameters.size(),
                 given.size());
  Callee callee{kernel, fmt::format("{} {}", declaration.name, serial++), {}, {0}, simulate};
  std::vector<Value> operands;
  std::vector<Node> results;
  std::vector<Argument> arguments;
  for (const KernelArgument& one : given) {
    const Access access = declaration.parameters[arguments.size()].access;
    const auto* read = std::get_if<Value>(&one);
    const auto* written = std::get_if<NewTensor>(&one);
    if ((access == Access::out) != (written != nullptr) ||
        (access == Access::scalar) != (!read && !written)) {
      call->refuse("argument {} of {} must be {}", arguments.size(), declaration.name,
                   access == Access::out      ? "a NewTensor"
                   : access == Access::scalar ? "a number"
                                              : "a value of the graph");
    }
    Callee::Parameter& parameter = callee.parameters.emplace_back();
    if (const auto* whole = std::get_if<std::int64_t>(&one))
      parameter.argument = {.kind = Argument::Kind::integer, .integer = *whole};
    if (const auto* real = std::get_if<double>(&one))
      parameter.argument = {.kind = Argument::Kind::real, .real = *real};
    if (read || written) {
      const auto [dtype, shape] =
          written ? *written : NewTensor{call->value_of(*read).dtype(), read->shape()};
      call->check(shape);
      if (shape.size() > max_rank || dtype == fp64)
        call->refuse("a kernel takes no fp64, and at most {} dimensions", max_rank);
      parameter.argument.tensor = Tensor::row_major(nullptr, dtype, shape);
      if (read) {
        parameter.operand = static_cast<int>(operands.size());
        operands.push_back(*read);
      }
      if (access != Access::in) {
        parameter.result = static_cast<int>(results.size());
        results.push_back({Kind::result, dtype, shape, {parameter.result, callee.first_rows.back()}});
        callee.first_rows.push_back(callee.first_rows.back() +
                                    count_of(shape) * size_of(dtype) / Callee::row_bytes + 1);
      }
    }
    arguments.push_back(parameter.argument);
  }
  if (results.empty()) call->refuse("{} writes nothing", declaration.name);
  try {
    static_cast<void>(declaration.match(arguments));
  } catch (const UserError& error) {
    call->refuse("{}", error.what());
  }
  Node node{Kind::call, uint8, {callee.first_rows.back(), Callee::row_bytes}};
  node.callee = std::make_shared<Callee>(std::move(callee));
  const Value all = call->add(std::move(node), operands);
  std::vector<Value> values;
  for (const Node& result : results) values.push_back(call->add(result, {&all, 1}));
  return values;
}

}  // namespace kiln::graph
