#include "runtime/engine/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/files.h"

namespace kiln::engine {
namespace {

constexpr int vector_bytes = 16;
/// A tensor that comes by TMA makes up for this much difference in the work that a schedule was chosen for.
constexpr double worth_of_tma = 4;

/// A call at the sizes of one run. Its launches differ only in their pointers.
struct PreparedCall {
  /// The bytes of its buffer that a tensor lies in.
  struct Reach {
    std::size_t offset = 0;
    std::size_t extent = 0;
  };

  explicit PreparedCall(std::vector<Argument> given) : arguments(std::move(given)) {
    reaches.reserve(arguments.size());
    for (const Argument& argument : arguments)
      reaches.push_back(
          {reinterpret_cast<std::uintptr_t>(argument.tensor.data) - origin, argument.tensor.extent()});
  }

  std::vector<Argument> arguments;
  std::vector<Reach> reaches;
  const Launcher* launcher = nullptr;
};

std::vector<std::string> names_of(const Blueprint& blueprint) {
  std::vector<std::string> names;
  for (const auto* ports : {&blueprint.inputs, &blueprint.outputs})
    for (const Port& port : *ports) names.push_back(port.name);
  return names;
}

std::vector<int> homes_of(const Blueprint& blueprint) {
  std::vector<int> homes;
  for (const Port& port : blueprint.outputs) homes.push_back(port.home);
  return homes;
}

void check_kinds(std::string_view what, std::span<const Port> ports, std::span<const Tensor> tensors) {
  if (tensors.size() != ports.size())
    throw Unserved(
        fmt::format("the engine has {} {}s, but was given {}", ports.size(), what, tensors.size()));
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (tensors[i].dtype == ports[i].dtype && tensors[i].rank == std::ssize(ports[i].shape)) continue;
    throw Unserved(fmt::format("the {} {} must be {} of rank {}", what, in_quotes(ports[i].name),
                               name_of(ports[i].dtype), ports[i].shape.size()));
  }
}

void check_layout(const Port& port, const Tensor& tensor, std::int64_t room) {
  if (tensor.count() == 0) return;
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % vector_bytes != 0)
    throw Unserved(
        fmt::format("{} has a pointer that is no multiple of {}", in_quotes(port.name), vector_bytes));
  std::int64_t stride = 1;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    const std::int64_t length = d == port.growth ? room : tensor.sizes[d];
    if ((tensor.sizes[d] > 1 && tensor.strides[d] != stride) || length < tensor.sizes[d] ||
        __builtin_mul_overflow(stride, length, &stride)) {
      throw Unserved(fmt::format(
          "{} must be row-major{}", in_quotes(port.name),
          port.growth < 0 ? ""
                          : fmt::format(", with as much room along axis {} as all that grow", port.growth)));
    }
  }
}

}  // namespace

void check_device(const Blueprint& blueprint, const DeviceInfo& device) {
  if (device.major == blueprint.major &&
      (blueprint.specific ? device.minor == blueprint.minor : device.minor >= blueprint.minor))
    return;
  throw DeviceError(fmt::format("the engine was built for {}, but {} has compute capability {}.{}",
                                blueprint.target, device.name, device.major, device.minor));
}

Engine::Engine(Blueprint blueprint, std::vector<std::shared_ptr<void>> weights,
               const std::shared_ptr<Device>& device)
    : blueprint_(std::move(blueprint)),
      weights_(std::move(weights)),
      replayer_(device, blueprint_.scratch_bytes, names_of(blueprint_), homes_of(blueprint_)) {
  check_device(blueprint_, device->info());
  for (Code& code : blueprint_.codes) {
    launchers_.emplace_back(device, code.binaries.at(0), code.launch, code.interface,
                            std::span(code.binaries).subspan(1));
    code.binaries.clear();
  }
}

Shape Engine::sizes_of(std::span<const Tensor> inputs) const {
  check_kinds("input", blueprint_.inputs, inputs);
  Shape sizes(blueprint_.sizes.size(), -1);
  for (auto tensor = inputs.begin(); const Port& port : blueprint_.inputs) {
    const auto refuse = [&](const std::string& reason) {
      throw Unserved(
          fmt::format("the input {} was given {}, {}", in_quotes(port.name), tensor->str(), reason));
    };
    for (int d = 0; d < tensor->rank; ++d) {
      const std::int64_t given = tensor->sizes[d];
      if (port.sizes[d] < 0) {
        if (given != port.shape[d]) refuse(fmt::format("whose dimension {} is not {}", d, port.shape[d]));
        continue;
      }
      const auto& [name, least, most] = blueprint_.sizes[port.sizes[d]];
      std::int64_t& known = sizes[port.sizes[d]];
      if (given < least || given > most)
        refuse(fmt::format("so {} is {}, but its range is {} to {}", in_quotes(name), given, least, most));
      if (known >= 0 && known != given)
        refuse(fmt::format("so {} is {}, but it is {} in an earlier input", in_quotes(name), given, known));
      known = given;
    }
    ++tensor;
  }
  return sizes;
}

std::int64_t Engine::room_of(std::span<const Tensor> outputs) const {
  std::int64_t longest = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& tensor = outputs[i];
    const int axis = blueprint_.outputs[i].growth;
    if (axis < 0 || tensor.count() == 0) continue;
    longest = std::max(longest, tensor.sizes.at(axis));
    std::int64_t row = 1;
    for (int d = axis + 1; d < tensor.rank; ++d) row *= tensor.sizes[d];
    for (int d = axis; d-- > 0;)
      if (tensor.sizes[d] > 1) return std::min(tensor.strides[d] / row, max_size);
  }
  return longest;
}

Engine::Bound Engine::bind(const Shape& sizes) const {
  for (const Program& program : blueprint_.programs)
    if (auto terms = program.terms_at(sizes); terms && program.holds(*terms))
      return {&program, std::move(*terms)};
  std::string given;
  for (std::size_t i = 0; i < blueprint_.sizes.size(); ++i)
    given += fmt::format(" {}={}", in_quotes(blueprint_.sizes[i].name), sizes[i]);
  throw Unserved(fmt::format("the engine cannot run with{}: {}", given,
                             blueprint_.relation.empty() ? "the model does not take these sizes together"
                                                         : "it was built for " + blueprint_.relation));
}

std::vector<Shape> Engine::output_shapes(std::span<const Tensor> inputs) const {
  Shape sizes = sizes_of(inputs);
  sizes.push_back(1);
  const Bound bound = bind(sizes);
  std::vector<Shape> shapes;
  for (const std::vector<Term>& terms : bound.program->output_shapes) {
    Shape& shape = shapes.emplace_back(terms.size());
    std::ranges::transform(terms, shape.begin(), [&](Term term) { return bound.terms[term]; });
  }
  return shapes;
}

void Engine::check(const Bound& bound, std::int64_t room, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) check_layout(blueprint_.inputs[i], inputs[i], room);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = blueprint_.outputs[i];
    for (int d = 0; d < outputs[i].rank; ++d) {
      if (const std::int64_t size = bound.terms[bound.program->output_shapes[i][d]];
          outputs[i].sizes[d] != size)
        throw Unserved(fmt::format("the output {} was given {}, whose dimension {} is not {}",
                                   in_quotes(port.name), outputs[i].str(), d, size));
    }
    check_layout(port, outputs[i], room);
    if (port.home >= 0 && inputs[port.home].count() > 0 && inputs[port.home].data != outputs[i].data) {
      throw Unserved(fmt::format("the engine writes {} in place, so it must start where {} does",
                                 in_quotes(port.name), in_quotes(blueprint_.inputs[port.home].name)));
    }
    if (port.home >= 0 || outputs[i].count() == 0) continue;
    for (std::size_t other = 0; other < inputs.size(); ++other) {
      if (inputs[other].data != outputs[i].data || inputs[other].count() == 0) continue;
      throw Unserved(
          fmt::format("the output {} starts where {} does, but the engine does not write it in place",
                      in_quotes(port.name), in_quotes(blueprint_.inputs[other].name)));
    }
  }
}

const Launcher& Engine::choose(const Call& call, std::span<const Argument> arguments) const {
  const double work = call.choices.size() > 1 ? work_of(arguments) : 0;
  const Launcher* best = nullptr;
  double least = HUGE_VAL;
  for (const auto [index, own] : call.choices) {
    const Code& code = blueprint_.codes[index];
    const double distance = std::abs(own - work) - worth_of_tma * code.quality();
    if (distance >= least || !code.takes(arguments)) continue;
    least = distance;
    best = &launchers_[index];
  }
  if (!best) throw Unserved("the engine has no code for the alignment that these sizes give a tensor");
  blueprint_.codes[call.choices[0].code].interface.check(arguments);
  best->check_sizes(arguments);
  return *best;
}

void Engine::enqueue(const Bound& bound, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                     std::byte* scratch, Stream stream) const {
  const Program& program = *bound.program;
  std::vector<std::span<std::byte>> memory;
  memory.reserve(program.buffers.size());
  for (const auto [role, position, bytes] : program.buffers) {
    const auto whole = [](const Tensor& tensor) {
      return std::span(static_cast<std::byte*>(tensor.data), tensor.extent());
    };
    switch (role) {
      case Buffer::Role::input: memory.push_back(whole(inputs[position])); break;
      case Buffer::Role::output: memory.push_back(whole(outputs[position])); break;
      case Buffer::Role::weight:
        memory.emplace_back(static_cast<std::byte*>(weights_[position].get()),
                            blueprint_.weight_bytes[position]);
        break;
      case Buffer::Role::scratch: memory.emplace_back(scratch + position, bytes); break;
    }
  }
  std::vector<PreparedCall> calls;
  calls.reserve(program.calls.size());
  for (const Call& call : program.calls) {
    PreparedCall& prepared = calls.emplace_back(call.arguments(bound.terms));
    prepared.launcher = &choose(call, prepared.arguments);
  }
  for (const Launch& launch : program.launches) {
    for (auto reach = calls[launch.call].reaches.begin(); const int buffer : launch.buffers) {
      const auto [offset, extent] = *reach++;
      if (buffer >= 0 && (offset > memory[buffer].size() || extent > memory[buffer].size() - offset))
        throw Unserved("at these sizes, a tensor outgrows the buffer that the engine has for it");
    }
  }
  if (launchers_.empty()) return;
  // The launches take the pool's parts in turn, so one lease of them serves all.
  Workspace workspace(launchers_.front().pool(), stream);
  for (const Launch& launch : program.launches) {
    PreparedCall& call = calls[launch.call];
    for (std::size_t i = 0; i < launch.buffers.size(); ++i)
      if (launch.buffers[i] >= 0)
        call.arguments[i].tensor.data = memory[launch.buffers[i]].data() + call.reaches[i].offset;
    call.launcher->launch(call.arguments, workspace);
  }
}

void Engine::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream) {
  Shape sizes = sizes_of(inputs);
  check_kinds("output", blueprint_.outputs, outputs);
  sizes.push_back(room_of(outputs));
  const Bound bound = bind(sizes);
  check(bound, sizes.back(), inputs, outputs);
  replayer_.run(inputs, outputs, sizes, stream,
                [&](std::byte* scratch, Stream own) { enqueue(bound, inputs, outputs, scratch, own); });
}

}  // namespace kiln::engine
