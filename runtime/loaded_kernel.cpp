#include "runtime/loaded_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "runtime/rules.h"

namespace kiln {
namespace {

constexpr std::size_t max_parameters = 512;
constexpr std::size_t max_tensor_maps = 64;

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

void check_requirements(std::span<const Requirement> requirements, std::span<const Argument> arguments,
                        int resident) {
  for (const Requirement& requirement : requirements) {
    const std::int64_t left = requirement.left.evaluate(arguments, resident);
    const std::int64_t right = requirement.right.evaluate(arguments, resident);
    if (left != right) throw UserError(fill_in(requirement.message, left, right));
  }
}

LoadedKernel::LoadedKernel(Device& device, WorkspacePool& pool, const Binary& binary,
                           const LaunchDescription& description, const Interface& interface)
    : device_(&device), pool_(&pool), description_(description), interface_(interface) {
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

void LoadedKernel::encode(const TensorMapDescription& description, std::span<const Argument> arguments,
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

std::int32_t LoadedKernel::narrow(std::int64_t value, const char* what) const {
  if (value < std::numeric_limits<std::int32_t>::min() || value > std::numeric_limits<std::int32_t>::max()) {
    throw UserError(fmt::format("{}: the arguments are too large: {} is {}, which does not fit in 32 bits",
                                interface_.kernel, what, value));
  }
  return static_cast<std::int32_t>(value);
}

std::int32_t LoadedKernel::grid(std::span<const Argument> arguments) const {
  const std::int64_t clusters =
      std::max<std::int64_t>(description_.clusters.evaluate(arguments, resident_), 0);
  return narrow(std::int64_t{narrow(clusters, "the grid")} * description_.cluster, "the grid");
}

void LoadedKernel::check(std::span<const Argument> arguments) const {
  check_requirements(description_.requirements, arguments, resident_);
}

void LoadedKernel::check_numbers(std::span<const Argument> arguments) const {
  if (grid(arguments) == 0) return;
  for (const KernelParameter& parameter : description_.parameters) {
    if (parameter.kind == KernelParameter::Kind::int32)
      static_cast<void>(narrow(parameter.formula.evaluate(arguments, resident_), "an integer parameter"));
  }
}

void LoadedKernel::measure(std::span<const Argument> arguments, Shared& shared) const {
  const std::size_t partial_bytes = description_.partial_bytes.evaluate(arguments, resident_);
  const std::size_t counters = description_.counter_count.evaluate(arguments, resident_);
  if (partial_bytes + counters == 0 || grid(arguments) == 0) return;
  shared.partial_bytes = std::max(shared.partial_bytes, partial_bytes);
  shared.counter_bytes = std::max(shared.counter_bytes, counters * sizeof(std::uint32_t));
}

void LoadedKernel::launch(std::span<const Argument> arguments, const Workspace& workspace,
                          const Shared& shared) const {
  LaunchShape shape = shape_;
  shape.grid[0] = grid(arguments);
  if (shape.grid[0] == 0) return;

  std::array<MemoryRange, max_arguments + 2> memory;
  std::size_t ranges = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Interface::Parameter& parameter = interface_.parameters[i];
    const Tensor& tensor = arguments[i].tensor;
    if (!parameter.is_tensor || tensor.extent() == 0) continue;
    const bool unchanging = std::ranges::count(description_.unchanging, static_cast<int>(i)) > 0;
    memory[ranges++] = {parameter.name, tensor.data, tensor.extent(), parameter.written, unchanging};
  }
  if (shared.partials) memory[ranges++] = {"partials", shared.partials, shared.partial_bytes, true};
  if (shared.counters) memory[ranges++] = {"counters", shared.counters, shared.counter_bytes, true};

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
      case Kind::partials: value.pointer = shared.partials; break;
      case Kind::counters: value.pointer = shared.counters; break;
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
