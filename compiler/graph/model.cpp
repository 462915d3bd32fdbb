#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/graph/executable.h"
#include "runtime/files.h"

namespace kiln::graph {
namespace {

constexpr std::size_t most_plans = 64;

/// A built graph as it was when a model took it.
struct Snapshot final : Source {
  Listing listing;

  [[nodiscard]] Listing specialize(std::span<const Shape> /*shapes*/,
                                   const std::map<int, HostTensor>& /*values*/) const override {
    return listing;
  }
};

}  // namespace

struct Model::State {
  Graph graph;
  std::shared_ptr<Library> library;
  std::mutex mutex;
  std::list<std::shared_ptr<Executable>> plans;          ///< The latest first.
  std::map<std::vector<std::string>, Model> overridden;  ///< By the optional inputs that a call gave.
};

Model::Model(const Graph& graph, Options options) : state_(std::make_shared<State>()) {
  if (options.dtype != fp32 && options.dtype != tf32 && options.dtype != fp16 && options.dtype != bf16)
    throw UserError(
        fmt::format("a model's dtype is fp32, tf32, fp16 or bf16, not {}", kiln::name_of(options.dtype)));
  if (graph.source_->outputs.empty()) throw UserError("the graph has no output");
  if (!options.device) options.device = default_device();
  state_->library = std::make_shared<Library>(std::move(options));
  state_->graph = graph;
  if (graph.source_->is_final()) return;
  const auto snapshot = std::make_shared<Snapshot>();
  snapshot->inputs = graph.inputs();
  snapshot->outputs = graph.outputs();
  snapshot->listing = graph.source_->specialize({}, {});
  state_->graph.source_ = snapshot;
}

Plan Model::plan(std::span<const Tensor> inputs) const {
  const Source& source = *state_->graph.source_;
  Signature signature = Signature::of(source.inputs, inputs, *device());
  const std::scoped_lock lock(state_->mutex);
  auto& plans = state_->plans;
  const auto known =
      std::ranges::find_if(plans, [&](const auto& plan) { return plan->signature == signature; });
  if (known != plans.end()) {
    plans.splice(plans.begin(), plans, known);
    return Plan(plans.front());
  }
  plans.push_front(std::make_shared<Executable>(source, std::move(signature), state_->library));
  // A CUDA graph of the caller's may still point into a plan that was captured.
  std::size_t kept = 0;
  plans.remove_if(
      [&](const auto& plan) { return !plan->was_captured && plan.use_count() == 1 && ++kept > most_plans; });
  return Plan(plans.front());
}

Plan Model::plan(const Sizes& sizes) const {
  std::vector<Tensor> inputs;
  std::set<std::string> names;
  for (Port port : graph().inputs()) {
    if (port.gives_shape)
      throw UserError(fmt::format("the graph takes a shape from the values of {}, so a plan needs that input",
                                  port.str()));
    for (std::size_t d = 0; d < port.shape.size(); ++d) {
      if (port.shape[d] >= 0) continue;
      const auto size = sizes.find(port.sizes[d]);
      if (size == sizes.end())
        throw UserError(fmt::format("dimension {} of the input {} has no size yet", d, port.str()));
      names.insert(size->first);
      port.shape[d] = size->second;
    }
    inputs.push_back(Tensor::row_major(nullptr, port.dtype, port.shape));
  }
  for (const auto& [name, size] : sizes)
    if (!names.contains(name)) throw UserError(fmt::format("no input has a size named {}", in_quotes(name)));
  return plan(inputs);
}

std::map<std::string, Array> Model::operator()(const std::map<std::string, Array>& inputs) const {
  std::vector<std::string> optional;
  for (const Port& port : state_->graph.source_->optional_inputs)
    if (inputs.contains(port.name)) optional.push_back(port.name);
  if (!optional.empty()) {
    std::unique_lock lock(state_->mutex);
    auto found = state_->overridden.find(optional);
    if (found == state_->overridden.end())
      found =
          state_->overridden.try_emplace(optional, graph().with_inputs(optional), state_->library->options)
              .first;
    lock.unlock();
    return found->second(inputs);
  }
  const std::vector<Port>& ports = state_->graph.source_->inputs;
  std::vector<Tensor> in;
  for (const auto& [name, array] : inputs)
    if (std::ranges::count(ports, name, &Port::name) == 0)
      throw UserError(fmt::format("the graph has no input {}", in_quotes(name)));
  for (const Port& port : ports) {
    const auto given = inputs.find(port.name);
    if (given == inputs.end()) throw UserError(fmt::format("the input {} is missing", port.str()));
    const Device& home = *given->second.device();
    if (&home != device().get() && !(home.info().simulated && device()->info().simulated))
      throw UserError(fmt::format("the input {} is on {}, but the model is on {}", port.str(),
                                  home.info().name, device()->info().name));
    in.push_back(given->second.tensor());
  }
  const Plan planned = plan(in);
  std::map<std::string, Array> results;
  std::vector<Tensor> out;
  for (const Port& port : planned.outputs())
    out.push_back(results.try_emplace(port.name, port.dtype, port.shape, device()).first->second.tensor());
  planned.run(in, out);
  return results;
}

const Graph& Model::graph() const { return state_->graph; }
const std::shared_ptr<Device>& Model::device() const { return state_->library->options.device; }

const std::vector<Port>& Plan::inputs() const { return executable_->inputs; }
const std::vector<Port>& Plan::outputs() const { return executable_->outputs; }
const std::vector<Launch>& Plan::launches() const { return executable_->launches; }
std::size_t Plan::buffer_bytes() const { return executable_->layout.scratch_bytes; }
double Plan::rewrite_seconds() const { return executable_->rewrite_seconds; }
std::string Plan::explain() const { return explanation_of(*executable_); }
std::string Plan::graphviz(Stage stage) const { return graphviz_of(*executable_, stage); }
std::string Plan::ir(Stage stage) const {
  return ir_of(stage == Stage::before ? executable_->before : executable_->after);
}
void Plan::load() const { executable_->load(); }

void Plan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream) const {
  executable_->run(inputs, outputs, stream);
}

std::vector<Tuning> Plan::tune(std::span<const Tensor> inputs, const TuneOptions& options) const {
  return executable_->tune(inputs, options);
}

std::vector<HostArray> Plan::reference(std::span<const Tensor> inputs) const {
  return executable_->reference(inputs);
}

}  // namespace kiln::graph
