#include "compiler/graph/executable.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "kiln/simulator.h"
#include "runtime/files.h"
#include "runtime/interface.h"
#include "runtime/notice.h"
#include "runtime/parallel.h"

namespace kiln::graph {
namespace {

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

View view_of(const Tensor& tensor) {
  return tensor.count() == 0 ? View::row_major(tensor.shape()) : HostTensor::around(tensor).view;
}

Listing listing_for(const Source& source, const Signature& signature) {
  std::vector<Shape> shapes;
  for (const View& view : signature.ends.inputs) shapes.push_back(view.sizes);
  Listing listing = source.specialize(shapes, signature.values, false);
  for (const auto& [position, output] : signature.ends.outputs) {
    const Node& node = listing.nodes[listing.outputs[position]];
    if (output.view.sizes == node.shape) continue;
    throw UserError(fmt::format("the output {} is {}, but was given the sizes [{}]",
                                in_quotes(source.outputs[position].name), node.type(),
                                fmt::join(output.view.sizes, ",")));
  }
  return listing;
}

/// A program that was written before launches were joined counts them as they were.
bool counts_joined_launches(const std::map<int, std::string>& schedules, const Layout& layout) {
  return std::ranges::all_of(schedules, [&](const auto& entry) {
    const auto& [index, keys] = entry;
    return index >= 0 && index < std::ssize(layout.launches) &&
           (layout.launches[index].size() == 1 || Schedule::parse(keys).launches);
  });
}

}  // namespace

Signature Signature::of(const Source& source, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                        Device& device) {
  match("input", source.inputs, inputs);
  Signature signature;
  std::map<const void*, int> starts;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    signature.ends.inputs.push_back(view_of(inputs[i]));
    if (!outputs.empty() && inputs[i].data && inputs[i].count() > 0) starts.emplace(inputs[i].data, i);
    if (!source.inputs[i].gives_shape) continue;
    check_reachable(source.inputs[i].name, inputs[i], device, false);
    signature.values[i] = download(device, inputs[i]);
  }
  if (outputs.size() != source.outputs.size()) return signature;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (outputs[i].rank < 0 || outputs[i].rank > max_rank || outputs[i].count() <= 0) continue;
    const View view = view_of(outputs[i]);
    const auto home = starts.find(outputs[i].data);
    if (home == starts.end() && view.same_as(View::row_major(view.sizes))) continue;
    Interface{"the model", {{source.outputs[i].name, true, true}}}.check(
        std::array{Argument{.tensor = outputs[i]}});
    signature.ends.outputs[i] = {view, home == starts.end() ? -1 : home->second};
  }
  return signature;
}

bool Signature::operator==(const Signature& other) const {
  const auto same_bytes = [](const auto& a, const auto& b) {
    return std::ranges::equal(std::span(a.second.memory.get(), a.second.bytes()),
                              std::span(b.second.memory.get(), b.second.bytes()));
  };
  const auto same_place = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.home == b.second.home && a.second.view.same_as(b.second.view);
  };
  return std::ranges::equal(ends.inputs, other.ends.inputs, &View::same_as) &&
         std::ranges::equal(ends.outputs, other.ends.outputs, same_place) &&
         std::ranges::equal(values, other.values, same_bytes);
}

Executable::Executable(std::shared_ptr<const Source> source, Signature given,
                       std::shared_ptr<Library> library)
    : signature(std::move(given)),
      draft(listing_for(*source, signature), signature.ends, library->options),
      inputs(source->inputs),
      source_(std::move(source)),
      library_(std::move(library)),
      device_(*library_->options.device) {
  const Options& options = library_->options;
  std::vector<std::string> names;
  std::vector<int> homes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i].shape = signature.ends.inputs[i].sizes;
    names.push_back(inputs[i].name);
  }
  for (int i = 0; const int output : draft.after.outputs) {
    const Node& node = draft.after.nodes[output];
    outputs.push_back(
        {source_->outputs[i].name, node.dtype, node.shape, std::vector<std::string>(node.shape.size())});
    names.push_back(outputs.back().name);
    const auto placed = signature.ends.outputs.find(i++);
    homes.push_back(placed == signature.ends.outputs.end() ? -1 : placed->second.home);
  }
  if (!counts_joined_launches(options.schedules, draft.layout)) draft.unjoin();
  replayer_.emplace(options.device, draft.layout.scratch_bytes, std::move(names), std::move(homes));

  const std::vector<void*> bases = pretended_bases(draft.layout);
  for (int index = 0; const std::vector<int>& tasks : draft.layout.launches) {
    auto [kernel, number] = library_->kernel(draft, index);
    if (options.schedules.contains(index)) kernel = kernel.with(options.schedules.at(index));
    Launch& launch =
        launches.emplace_back(Launch{"", {}, kernel, arguments_of(draft.bindings[index++], bases)});
    for (const int task : tasks) {
      const std::vector<std::string>& own = draft.layout.tasks[task].names;
      launch.summary += (launch.summary.empty() ? "" : "; ") + summary_of(draft.layout.tasks[task]);
      launch.nodes.insert(launch.nodes.end(), own.begin(), own.end());
    }
    kernel_numbers.push_back(number);
  }
  for (const auto& [index, schedule] : options.schedules) {
    if (index < 0 || index >= std::ssize(launches))
      throw UserError(fmt::format("a schedule is given for launch {}, but the plan has {}, counted from 0",
                                  index, launches.size()));
  }
}

void Executable::load() {
  std::call_once(loaded_, [&] {
    compile_all(kernel_numbers, [&](std::size_t i) { launches[i].kernel.schedule(launches[i].arguments); });
    const std::vector<Buffer>& buffers = draft.layout.buffers;
    std::vector<bool> used(buffers.size());
    for (const Binding& binding : draft.bindings)
      for (const auto& argument : binding.arguments)
        if (const Slot* slot = std::get_if<Slot>(&argument)) used[slot->buffer] = true;
    weights_.resize(buffers.size());
    parallel_for(buffers.size(), [&](std::size_t i) {
      if (used[i] && buffers[i].constant) weights_[i] = library_->weight(buffers[i]);
    });
  });
}

void Executable::check(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) const {
  if (!signature.values.empty()) {
    if (device_.capture_of(stream) != 0)
      throw UserError("the graph takes a shape from the values of an input, so its run cannot be captured");
    device_.synchronize(stream);
  }
  const Signature given = Signature::of(*source_, in, out, device_);
  match("output", outputs, out);
  if (given == signature) return;
  for (const auto& [i, output] : given.ends.outputs) {
    if (signature.ends.outputs.contains(i)) continue;
    throw UserError(fmt::format(
        "the output {} {}; give it row-major memory of its own, or ask the model for the plan of these "
        "outputs",
        in_quotes(outputs[i].name),
        output.home < 0 ? "must be row-major" : "overlaps " + in_quotes(inputs[output.home].name)));
  }
  throw UserError(
      "the tensors' strides, or the values that give a shape, are not those of this plan; ask the model for "
      "theirs");
}

std::vector<void*> Executable::bases_of(std::span<const Tensor> in, std::span<const Tensor> out,
                                        std::byte* scratch) const {
  std::vector<void*> bases;
  for (const Buffer& buffer : draft.layout.buffers) {
    switch (buffer.role) {
      case Buffer::Role::input: bases.push_back(in[buffer.position].data); break;
      case Buffer::Role::output: bases.push_back(out[buffer.position].data); break;
      case Buffer::Role::constant: bases.push_back(weights_[bases.size()].get()); break;
      case Buffer::Role::scratch: bases.push_back(scratch + buffer.position); break;
    }
  }
  return bases;
}

bool Executable::ran_on(std::span<const Tensor> in, std::span<const Tensor> out) const {
  const auto same = [](const Tensor& a, const Tensor& b) {
    return a.data == b.data && a.dtype == b.dtype && a.rank == b.rank && a.sizes == b.sizes &&
           a.strides == b.strides;
  };
  const std::scoped_lock lock(last_mutex_);
  return !last_.empty() && in.size() == inputs.size() &&
         std::ranges::equal(in, std::span(last_).first(in.size()), same) &&
         std::ranges::equal(out, std::span(last_).subspan(in.size()), same);
}

void Executable::run(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) {
  if (!ran_on(in, out)) {
    check(in, out, stream);
    const std::scoped_lock lock(last_mutex_);
    last_.clear();
    for (const auto tensors : {in, out})
      if (signature.values.empty()) last_.insert(last_.end(), tensors.begin(), tensors.end());
  }
  load();
  if (launches.empty()) return;
  replayer_->run(in, out, {}, stream, [&](std::byte* scratch, Stream own) {
    const std::vector<void*> bases = bases_of(in, out, scratch);
    for (std::size_t i = 0; i < launches.size(); ++i)
      launches[i].kernel.on(own)(arguments_of(draft.bindings[i], bases));
  });
}

std::vector<Tuning> Executable::tune(std::span<const Tensor> in, const TuneOptions& options) {
  if (!signature.ends.outputs.empty()) throw UserError("a plan is tuned with row-major outputs of their own");
  const std::shared_ptr<Device>& device = library_->options.device;
  std::vector<Array> arrays;
  std::vector<Tensor> out;
  for (const Port& port : outputs)
    out.push_back(arrays.emplace_back(port.dtype, port.shape, device).tensor());
  check(in, out, nullptr);
  replayer_->check(in, out, true);
  load();
  const std::shared_ptr<void> scratch = allocate_owned(device, draft.layout.scratch_bytes);
  const std::vector<void*> bases = bases_of(in, out, static_cast<std::byte*>(scratch.get()));
  std::map<std::string, std::size_t> first_of;
  std::vector<Tuning> tunings;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    const std::vector<Argument> arguments = arguments_of(draft.bindings[i], bases);
    const bool pinned =
        library_->options.schedules.contains(static_cast<int>(i)) || draft.bindings[i].recipes.empty();
    std::string key = fmt::format("{} {}", kernel_numbers[i], pinned ? i : launches.size());
    for (const Argument& argument : arguments)
      key += fmt::format(" {} {}", argument.tensor.str(), fmt::join(argument.tensor.strides, ","));
    TuneOptions own = options;
    const auto show = [&](const std::string& step, std::size_t done, std::size_t total) {
      show_progress(fmt::format("tuning launch {} of {}: {}", i + 1, launches.size(), step), done, total);
    };
    if (!own.progress) own.progress = show;
    const auto [first, is_new] = first_of.try_emplace(key, i);
    tunings.push_back(is_new ? launches[i].kernel.tune(own, arguments) : tunings[first->second]);
    launches[i].kernel(arguments);
    device_.synchronize(nullptr);
  }
  replayer_->forget();
  return tunings;
}

std::vector<HostArray> Executable::reference(std::span<const Tensor> in) const {
  match("input", inputs, in);
  std::map<int, HostTensor> values;
  for (int i = 0; i < std::ssize(in); ++i) {
    check_reachable(inputs[i].name, in[i], device_, false);
    values[i] = download(device_, in[i]);
  }
  const std::shared_ptr<Device> host = make_simulator();
  std::vector<HostArray> results;
  for (const HostTensor& result : evaluate(draft.before, draft.before.outputs, values))
    results.emplace_back(*host,
                         Tensor::row_major(result.packed().memory.get(), result.dtype, result.view.sizes));
  return results;
}

}  // namespace kiln::graph
