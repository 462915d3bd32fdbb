#include "compiler/graph/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "compiler/graph/callee.h"
#include "compiler/graph/constant.h"
#include "compiler/graph/doubles.h"
#include "kiln/simulator.h"
#include "runtime/files.h"
#include "runtime/overlap.h"
#include "runtime/parallel.h"
#include "runtime/stopwatch.h"

namespace kiln::graph {
namespace {

constexpr std::size_t most_recordings = 16;

HostTensor download(Device& device, const Tensor& tensor) {
  return HostTensor::around(HostArray(device, tensor).tensor()).packed();
}

std::string names_of(std::span<const Port> ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return name_list(names, 16);
}

/// Throws unless each tensor has its port's type and sizes, where sizes of one name are equal.
void match(std::string_view what, std::span<const Port> ports, std::span<const Tensor> tensors) {
  if (tensors.size() != ports.size())
    throw UserError(fmt::format("the graph has {} {}s ({}), but was given {}", ports.size(), what,
                                names_of(ports), tensors.size()));
  std::map<std::string_view, std::pair<std::int64_t, const Port*>> sizes;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    const Tensor& tensor = tensors[i];
    if (tensor.rank < 0 || tensor.rank > max_rank)
      throw UserError(fmt::format("the {} {} was given a tensor of rank {}", what, port.str(), tensor.rank));
    const auto refuse = [&](const std::string& reason) {
      throw UserError(fmt::format("the {} {} was given {}, {}", what, port.str(), tensor.str(), reason));
    };
    if (tensor.dtype != port.dtype) refuse("whose type differs");
    if (tensor.rank != std::ssize(port.shape))
      refuse(fmt::format("which has rank {}, not {}", tensor.rank, port.shape.size()));
    for (int d = 0; d < tensor.rank; ++d) {
      const std::int64_t size = tensor.sizes[d];
      if (size < 0 || (tensor.strides[d] < 0 && size > 1)) refuse("which has a negative size or stride");
      if (port.shape[d] >= 0 && port.shape[d] != size)
        refuse(fmt::format("whose dimension {} is not {}", d, port.shape[d]));
      if (port.shape[d] >= 0 || port.sizes[d].empty()) continue;
      const auto [first, other] = sizes.try_emplace(port.sizes[d], size, &port).first->second;
      if (first != size)
        refuse(fmt::format("so {} is {}, but it is {} in {}", in_quotes(port.sizes[d]), size, first,
                           in_quotes(other->name)));
    }
  }
}

void check_reachable(const Port& port, const Tensor& tensor, Device& device, bool ask) {
  if (tensor.count() == 0) return;
  if (!tensor.data || reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(tensor.dtype) != 0)
    throw UserError(fmt::format("{} has a null pointer, or one that is not a multiple of its element's size",
                                port.str()));
  if (ask && !device.reaches(tensor.data))
    throw UserError(
        fmt::format("{} is not in memory that {} can reach; copy it there", port.str(), device.info().name));
}

}  // namespace

std::pair<Kernel, int> Library::kernel(const Recipe& recipe) {
  const std::string key = recipe.key();
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
  return kernels_.try_emplace(key, adopted(kernel_of(recipe)), static_cast<int>(kernels_.size()))
      .first->second;
}

std::pair<Kernel, int> Library::kernel(const Callee& callee) {
  // The copies of a kernel share its declaration, whatever keys they pin.
  const std::string key = fmt::format("call {}", fmt::ptr(&callee.kernel.declaration()));
  const Kernel kernel = adopted(callee.kernel);
  const std::scoped_lock lock(mutex_);
  return {kernel, kernels_.try_emplace(key, kernel, static_cast<int>(kernels_.size())).first->second.second};
}

Kernel Library::adopted(const Kernel& kernel) const {
  return (options.records ? kernel.with_records(*options.records) : kernel).on(options.device);
}

std::shared_ptr<void> Library::weight(const Buffer& buffer) {
  const std::string key =
      fmt::format("{} {}", buffer.constant->key(), fmt::join(buffer.packing.strides, ","));
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<void> known = weights_[key].lock()) return known;
  const DType dtype = buffer.constant->dtype();
  HostTensor packed = HostTensor::make(dtype, {static_cast<std::int64_t>(buffer.bytes) / size_of(dtype)});
  packed.view = buffer.packing;
  copy_elements(buffer.constant->value(), packed);
  std::shared_ptr<void> memory = allocate_owned(options.device, buffer.bytes);
  options.device->copy(memory.get(), packed.memory.get(), buffer.bytes);
  weights_[key] = memory;
  return memory;
}

Signature Signature::of(std::span<const Port> ports, std::span<const Tensor> tensors, Device& device) {
  match("input", ports, tensors);
  Signature signature;
  for (int i = 0; i < std::ssize(ports); ++i) {
    const Tensor& tensor = tensors[i];
    signature.inputs.push_back(tensor.count() == 0 ? View::row_major(tensor.shape())
                                                   : HostTensor::around(tensor).view);
    if (!ports[i].gives_shape) continue;
    check_reachable(ports[i], tensor, device, false);
    signature.values[i] = download(device, tensor);
  }
  return signature;
}

bool Signature::operator==(const Signature& other) const {
  const auto same_bytes = [](const auto& a, const auto& b) {
    return std::ranges::equal(std::span(a.second.memory.get(), a.second.bytes()),
                              std::span(b.second.memory.get(), b.second.bytes()));
  };
  return std::ranges::equal(inputs, other.inputs, &View::same_as) &&
         std::ranges::equal(values, other.values, same_bytes);
}

Executable::Executable(const Source& source, Signature given, std::shared_ptr<Library> library)
    : signature(std::move(given)),
      inputs(source.inputs),
      library_(std::move(library)),
      device_(*library_->options.device) {
  const Options& options = library_->options;
  std::vector<Shape> shapes;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    shapes.push_back(inputs[i].shape = signature.inputs[i].sizes);
  before = source.specialize(shapes, signature.values);
  const Stopwatch watch;
  after = rewrite(without_doubles(before), {options.dtype, options.fuse, options.vector_rows}, report);
  rewrite_seconds = watch.seconds();
  for (const int output : after.outputs) {
    const Node& node = after.nodes[output];
    outputs.push_back({source.outputs[outputs.size()].name, node.dtype, node.shape,
                       std::vector<std::string>(node.shape.size())});
  }
  layout = lay_out(after, signature.inputs);

  Bases pretended;
  for (std::uintptr_t i = 1; i <= layout.buffers.size(); ++i)
    pretended.push_back(reinterpret_cast<void*>(i << 40));  // NOLINT(performance-no-int-to-ptr)
  for (const Task& task : layout.tasks) {
    const auto index = static_cast<int>(launches.size());
    bindings_.push_back(binding_of(task, layout.buffers, options.dtype, options.vector_rows));
    auto [kernel, number] = task.node && task.node->callee ? library_->kernel(*task.node->callee)
                                                           : library_->kernel(bindings_.back().recipe);
    if (options.schedules.contains(index)) kernel = kernel.with(options.schedules.at(index));
    launches.push_back({summary_of(task), task.names, kernel, arguments_of(index, pretended)});
    kernel_numbers.push_back(number);
  }
  for (const auto& [index, schedule] : options.schedules) {
    if (index < 0 || index >= std::ssize(launches))
      throw UserError(fmt::format("a schedule is given for launch {}, but the plan has {}, counted from 0",
                                  index, launches.size()));
  }
}

void Executable::load() {
  const std::scoped_lock lock(mutex_);
  if (!weights_.empty()) return;
  // The launches of one kernel take turns, so that a later one can keep the schedule of an earlier.
  std::map<int, std::vector<const Launch*>> by_kernel;
  for (std::size_t i = 0; i < launches.size(); ++i) by_kernel[kernel_numbers[i]].push_back(&launches[i]);
  const std::vector<std::pair<int, std::vector<const Launch*>>> jobs(by_kernel.begin(), by_kernel.end());
  parallel_for(jobs.size(), [&](std::size_t job) {
    for (const Launch* launch : jobs[job].second) launch->kernel.schedule(launch->arguments);
  });
  std::vector<std::shared_ptr<void>> weights(layout.buffers.size());
  for (const Binding& binding : bindings_) {
    for (const auto& argument : binding.arguments) {
      const Slot* slot = std::get_if<Slot>(&argument);
      if (slot && layout.buffers[slot->buffer].constant)
        weights[slot->buffer] = library_->weight(layout.buffers[slot->buffer]);
    }
  }
  weights_ = std::move(weights);
}

void Executable::check(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) const {
  if (!signature.values.empty()) {
    if (device_.capture_of(stream) != 0)
      throw UserError("the graph takes a shape from the values of an input, so its run cannot be captured");
    device_.synchronize(stream);
  }
  if (Signature::of(inputs, in, device_) != signature)
    throw UserError(
        "the inputs' strides, or the values that give a shape, are not those of this plan; ask the model for "
        "theirs");
  match("output", outputs, out);
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (out[i].count() > 0 && !HostTensor::around(out[i]).view.same_as(View::row_major(outputs[i].shape)))
      throw UserError(fmt::format("the output {} must be row-major", outputs[i].str()));
  }
}

void Executable::check_memory(std::span<const Tensor> in, std::span<const Tensor> out, bool capturing) const {
  // Memory that a graph allocates does not exist yet while the graph is captured.
  for (std::size_t i = 0; i < in.size(); ++i) check_reachable(inputs[i], in[i], device_, !capturing);
  for (std::size_t i = 0; i < out.size(); ++i) {
    check_reachable(outputs[i], out[i], device_, !capturing);
    for (std::size_t j = 0; j < in.size() + i; ++j) {
      if (!overlap(out[i], j < in.size() ? in[j] : out[j - in.size()])) continue;
      throw UserError(fmt::format("the output {} overlaps {}; give it memory of its own",
                                  in_quotes(outputs[i].name),
                                  in_quotes(j < in.size() ? inputs[j].name : outputs[j - in.size()].name)));
    }
  }
}

Executable::Lane& Executable::prepare(Lanes::Lease& lease) const {
  Lane& lane = lease.contents<Lane>();
  if (!lane.scratch) lane.scratch = allocate_owned(library_->options.device, layout.scratch_bytes);
  if (std::exchange(lane.tunings, tunings_) != tunings_) lane.recordings.clear();
  return lane;
}

Executable::Bases Executable::bases_of(std::span<const Tensor> in, std::span<const Tensor> out,
                                       const Lane& lane) const {
  Bases bases;
  for (const Buffer& buffer : layout.buffers) {
    switch (buffer.role) {
      case Buffer::Role::input: bases.push_back(in[buffer.position].data); break;
      case Buffer::Role::output: bases.push_back(out[buffer.position].data); break;
      case Buffer::Role::constant: bases.push_back(weights_[bases.size()].get()); break;
      case Buffer::Role::scratch:
        bases.push_back(static_cast<std::byte*>(lane.scratch.get()) + buffer.position);
        break;
    }
  }
  return bases;
}

std::vector<Argument> Executable::arguments_of(std::size_t launch, const Bases& bases) const {
  std::vector<Argument> arguments;
  for (const auto& argument : bindings_[launch].arguments) {
    if (const Slot* slot = std::get_if<Slot>(&argument)) {
      const std::byte* first =
          static_cast<std::byte*>(bases[slot->buffer]) + slot->view.offset * size_of(slot->dtype);
      arguments.push_back(
          {.tensor = Tensor::strided(first, slot->dtype, slot->view.sizes, slot->view.strides)});
    } else {
      arguments.push_back(std::get<Argument>(argument));
    }
  }
  return arguments;
}

void Executable::enqueue(const Bases& bases, Stream stream) const {
  for (std::size_t i = 0; i < launches.size(); ++i) launches[i].kernel.on(stream)(arguments_of(i, bases));
}

void Executable::run(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) {
  check(in, out, stream);
  load();
  const StreamKey key = StreamKey::of(device_, stream);
  const bool capturing = key.capture != 0;
  const std::scoped_lock lock(mutex_);
  Lanes::Lease lease(lanes_, stream, key);
  Lane& lane = prepare(lease);
  std::vector<void*> pointers;
  for (const auto tensors : {in, out})
    for (const Tensor& tensor : tensors) pointers.push_back(tensor.data);
  auto& recordings = lane.recordings;
  const auto known =
      std::ranges::find(recordings, pointers, [](const auto& entry) -> auto& { return entry.first; });
  if (known != recordings.end()) {
    recordings.splice(recordings.begin(), recordings, known);
    if (!known->second)
      known->second = device_.record([&](Stream own) { enqueue(bases_of(in, out, lane), own); });
    return known->second->launch(stream);
  }
  check_memory(in, out, capturing);
  if (capturing) was_captured = true;
  enqueue(bases_of(in, out, lane), stream);
  // Making a CUDA graph costs more than launching, so memory that may never come again gets none.
  if (capturing || device_.info().simulated || launches.empty()) return;
  recordings.emplace_front(std::move(pointers), nullptr);
  if (recordings.size() > most_recordings) recordings.pop_back();
}

std::vector<Tuning> Executable::tune(std::span<const Tensor> in, const TuneOptions& options) {
  std::vector<Array> arrays;
  std::vector<Tensor> out;
  for (const Port& port : outputs)
    out.push_back(arrays.emplace_back(port.dtype, port.shape, library_->options.device).tensor());
  check(in, out, nullptr);
  check_memory(in, out, false);
  load();
  const std::scoped_lock lock(mutex_);
  ++tunings_;
  Lanes::Lease lease(lanes_, nullptr, {});
  const Bases bases = bases_of(in, out, prepare(lease));
  std::map<std::string, std::size_t> first_of;
  std::vector<Tuning> tunings;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    const std::vector<Argument> arguments = arguments_of(i, bases);
    const Node* node = layout.tasks[i].node;
    const bool pinned = library_->options.schedules.contains(static_cast<int>(i)) || (node && node->callee);
    std::string key = fmt::format("{} {}", kernel_numbers[i], pinned ? i : launches.size());
    for (const Argument& argument : arguments)
      key += fmt::format(" {} {}", argument.tensor.str(), fmt::join(argument.tensor.strides, ","));
    const auto [first, is_new] = first_of.try_emplace(key, i);
    tunings.push_back(is_new ? launches[i].kernel.tune(options, arguments) : tunings[first->second]);
    launches[i].kernel(arguments);
    device_.synchronize(nullptr);
  }
  return tunings;
}

std::vector<HostArray> Executable::reference(std::span<const Tensor> in) const {
  match("input", inputs, in);
  std::map<int, HostTensor> values;
  for (int i = 0; i < std::ssize(in); ++i) {
    check_reachable(inputs[i], in[i], device_, false);
    values[i] = download(device_, in[i]);
  }
  const std::shared_ptr<Device> host = make_simulator();
  std::vector<HostArray> results;
  for (const HostTensor& result : evaluate(before, before.outputs, values))
    results.emplace_back(*host,
                         Tensor::row_major(result.packed().memory.get(), result.dtype, result.view.sizes));
  return results;
}

}  // namespace kiln::graph
