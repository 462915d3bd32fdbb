#include "runtime/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "runtime/overlap.h"
#include "runtime/rules.h"

namespace kiln {
namespace {

constexpr std::size_t max_parameters = 512;
constexpr std::size_t max_tensor_maps = 64;
static_assert(max_size == rules::largest_size);

/// Says what is wrong with `tensor`, or returns an empty string.
std::string fault_of(const Tensor& tensor, bool written) {
  if (tensor.rank < 0 || tensor.rank > max_rank)
    return fmt::format("has rank {}, and ranks go from 0 to {}", tensor.rank, max_rank);
  const int bytes = size_of(tensor.dtype);
  if (bytes == 0) return "has no valid element type";
  int i = 0;
  switch (rules::fault_of(&tensor, written, bytes, &i)) {
    case rules::NO_FAULT: break;
    case rules::BAD_SIZE:
      return fmt::format("has size {} in dimension {}, and sizes go from 0 to {}", tensor.sizes[i], i,
                         max_size);
    case rules::NEGATIVE_STRIDE:
      return fmt::format("has the negative stride {} in dimension {}; pass a copy", tensor.strides[i], i);
    case rules::TOO_LARGE: return "is larger than any memory";
    case rules::NULL_POINTER: return "has a null pointer";
    case rules::MISALIGNED:
      return fmt::format("has a pointer that is not a multiple of its element's {} bytes", bytes);
    case rules::OVERLAPS_ITSELF: return "is written, but its strides let its elements overlap";
  }
  return {};
}

/// A message holds the user's names, so it is not fit to be a format string.
std::string fill_in(std::string message, std::int64_t left, std::int64_t right) {
  for (const std::int64_t value : {left, right})
    if (const std::size_t at = message.find("{}"); at != std::string::npos)
      message.replace(at, 2, std::to_string(value));
  return message;
}

union Value {
  void* pointer;
  std::int32_t narrow;
  std::int64_t wide;
  float real;
};

}  // namespace

void Interface::check(std::span<const Argument> arguments) const {
  if (arguments.size() != parameters.size()) {
    std::string names;
    for (const Parameter& parameter : parameters) names += (names.empty() ? "" : ", ") + parameter.name;
    throw UserError(fmt::format("{} takes {} arguments ({}), not {}", kernel, parameters.size(), names,
                                arguments.size()));
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.is_tensor != (arguments[i].kind == Argument::Kind::tensor)) {
      throw UserError(fmt::format("{}: {} must be {}", kernel, parameter.name,
                                  parameter.is_tensor ? "a tensor, not a number" : "a number, not a tensor"));
    }
    if (!parameter.is_tensor) continue;
    if (const std::string fault = fault_of(arguments[i].tensor, parameter.written); !fault.empty())
      throw UserError(fmt::format("{}: {} {}", kernel, parameter.name, fault));
  }
}

Launcher::Launcher(std::shared_ptr<Device> device, const Binary& binary, LaunchDescription description,
                   Interface interface)
    : device_(std::move(device)),
      pool_(WorkspacePool::of(device_)),
      description_(std::move(description)),
      interface_(std::move(interface)) {
  if (interface_.parameters.size() > max_arguments || description_.parameters.size() > max_parameters ||
      description_.tensor_maps.size() > max_tensor_maps) {
    throw UserError(fmt::format(
        "{} has too many arguments: the limits are {} arguments, {} kernel parameters and {} tensor maps",
        interface_.kernel, max_arguments, max_parameters, max_tensor_maps));
  }
  if (description_.threads < 1 || description_.cluster < 1)
    throw InternalError("a launch description has no threads");
  if (description_.shared_bytes > device_->info().shared_bytes_per_cta) {
    throw DeviceError(fmt::format("{} needs {} bytes of shared memory, and {} has {}", interface_.kernel,
                                  description_.shared_bytes, device_->info().name,
                                  device_->info().shared_bytes_per_cta));
  }
  function_ = device_->load(binary);
  shape_.block[0] = description_.threads;
  shape_.grid[0] = shape_.cluster[0] = description_.cluster;
  shape_.shared_bytes = description_.shared_bytes;
  shape_.dependent = description_.dependent;
  resident_ = function_->resident_clusters(shape_);
  if (resident_ < 1) {
    const std::string message =
        fmt::format("{} cannot run {}: a cluster of {} CTAs of {} threads does not fit", device_->info().name,
                    interface_.kernel, description_.cluster, description_.threads);
    if (description_.cluster > 1) throw ClusterError(message);
    throw DeviceError(message);
  }
  if (description_.ctas_per_sm > 0)
    resident_ =
        std::clamp(description_.ctas_per_sm * device_->info().sms / description_.cluster, 1, resident_);
  if (description_.sms > 0)
    resident_ =
        std::clamp(std::min(description_.sms, device_->info().sms) / description_.cluster, 1, resident_);
}

void Launcher::check_requirements(std::span<const Argument> arguments) const {
  for (const Requirement& requirement : description_.requirements) {
    const std::int64_t left = requirement.left.evaluate(arguments, resident_);
    const std::int64_t right = requirement.right.evaluate(arguments, resident_);
    if (left != right) throw UserError(fill_in(requirement.message, left, right));
  }
}

void Launcher::check_overlap(std::span<const Argument> arguments) const {
  const auto& parameters = interface_.parameters;
  for (int output = 0; output < std::ssize(parameters); ++output) {
    if (!parameters[output].written) continue;
    for (int other = 0; other < std::ssize(parameters); ++other) {
      if (other == output || !parameters[other].is_tensor) continue;
      if (!overlap(arguments[output].tensor, arguments[other].tensor)) continue;
      const bool in_place = std::ranges::count(description_.in_place, std::pair(output, other)) > 0;
      if (in_place && same_view(arguments[output].tensor, arguments[other].tensor)) continue;
      throw UserError(
          fmt::format("{}: the output {} overlaps {}; {}", interface_.kernel, parameters[output].name,
                      parameters[other].name,
                      in_place ? "they must be apart or the very same view" : "give it memory of its own"));
    }
  }
}

void Launcher::encode(const TensorMapDescription& description, std::span<const Argument> arguments,
                      TensorMap& map) const {
  const Tensor& tensor = arguments[description.argument].tensor;
  TensorMapFields fields{.base = tensor.data,
                         .dtype = tensor.dtype,
                         .rank = static_cast<int>(description.dimensions.size()),
                         .swizzle_bytes = description.swizzle_bytes,
                         .pixels = description.pixels};
  for (int i = 0; i < fields.rank; ++i) {
    const TensorMapDescription::Dimension& dimension = description.dimensions[i];
    const std::int64_t size = dimension.size.evaluate(arguments, resident_);
    fields.sizes.at(i) = size;
    if (i > 0 && size > 1) fields.stride_bytes[i] = dimension.stride.evaluate(arguments, resident_);
    fields.box[i] = dimension.box;
  }
  const bool used = rules::lay_out_map(&tensor, size_of(tensor.dtype), fields.rank, fields.sizes.data(),
                                       fields.stride_bytes.data());
  if (!used) fields.base = pool_->placeholder();
  for (int i = 1; fields.pixels > 0 && used && i + 1 < fields.rank; ++i) {
    const TensorMapDescription::Dimension& side = description.dimensions[i];
    fields.walks.at(i - 1) = {side.step, side.lower, side.upper};
  }
  device_->encode(fields, map);
}

std::int32_t Launcher::narrow(std::int64_t value, const char* what) const {
  if (value < std::numeric_limits<std::int32_t>::min() || value > std::numeric_limits<std::int32_t>::max()) {
    throw UserError(fmt::format("{}: the arguments are too large: {} is {}, which does not fit in 32 bits",
                                interface_.kernel, what, value));
  }
  return static_cast<std::int32_t>(value);
}

std::size_t Launcher::workspace_bytes(std::span<const Argument> arguments) const {
  if (description_.clusters.evaluate(arguments, resident_) <= 0) return 0;
  return Workspace::padded(description_.partial_bytes.evaluate(arguments, resident_)) +
         Workspace::padded(description_.counter_count.evaluate(arguments, resident_) * sizeof(std::uint32_t));
}

void Launcher::check(std::span<const Argument> arguments) const {
  check_requirements(arguments);
  check_overlap(arguments);
}

void Launcher::launch(std::span<const Argument> arguments, Workspace& workspace) const {
  const std::int64_t clusters = description_.clusters.evaluate(arguments, resident_);
  if (clusters <= 0) return;
  LaunchShape shape = shape_;
  shape.grid[0] = narrow(std::int64_t{narrow(clusters, "the grid")} * description_.cluster, "the grid");

  std::array<MemoryRange, max_arguments + 2> memory;
  std::size_t ranges = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Interface::Parameter& parameter = interface_.parameters[i];
    const Tensor& tensor = arguments[i].tensor;
    if (!parameter.is_tensor || tensor.extent() == 0) continue;
    const bool unchanging = std::ranges::count(description_.unchanging, static_cast<int>(i)) > 0;
    memory[ranges++] = {parameter.name, tensor.data, tensor.extent(), parameter.written, unchanging};
  }
  const auto scratch = [&](Workspace::Part part, const char* name, std::size_t bytes) {
    void* data = workspace.take(part, bytes);
    if (data) memory[ranges++] = {name, data, bytes, true};
    return data;
  };
  void* partials = scratch(Workspace::Part::partials, "partials",
                           description_.partial_bytes.evaluate(arguments, resident_));
  void* counters = scratch(Workspace::Part::counters, "counters",
                           description_.counter_count.evaluate(arguments, resident_) * sizeof(std::uint32_t));

  std::array<TensorMap, max_tensor_maps> maps;
  for (std::size_t i = 0; i < description_.tensor_maps.size(); ++i)
    encode(description_.tensor_maps[i], arguments, maps[i]);

  std::array<Value, max_parameters> values;
  std::array<void*, max_parameters> pointers;
  for (std::size_t i = 0; i < description_.parameters.size(); ++i) {
    const KernelParameter& parameter = description_.parameters[i];
    Value& value = values[i];
    pointers[i] = &value;
    using Kind = KernelParameter::Kind;
    switch (parameter.kind) {
      case Kind::pointer: value.pointer = arguments[parameter.index].tensor.data; break;
      case Kind::int32:
        value.narrow = narrow(parameter.formula.evaluate(arguments, resident_), "an integer parameter");
        break;
      case Kind::int64: value.wide = parameter.formula.evaluate(arguments, resident_); break;
      case Kind::real: value.real = static_cast<float>(arguments[parameter.index].real); break;
      case Kind::tensor_map: pointers[i] = &maps[parameter.index]; break;
      case Kind::partials: value.pointer = partials; break;
      case Kind::counters: value.pointer = counters; break;
    }
  }
  const std::span touched = std::span(memory).first(ranges);
  RecentWrites::Turn turn(pool_->writes(), workspace.key());
  shape.dependent =
      shape.dependent && !turn.may_be_short_lived(*device_, workspace.stream()) && !turn.would_race(touched);
  shape.uncaptured = workspace.key().capture == 0;
  function_->launch(shape, std::span(pointers).first(description_.parameters.size()), touched,
                    workspace.stream());
  turn.note(touched, shape.dependent);
}

}  // namespace kiln
