#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <set>

#include "compiler/graph/executable.h"
#include "compiler/graph/ranges/compile.h"
#include "runtime/engine/file.h"
#include "runtime/files.h"
#include "runtime/parallel.h"

namespace kiln::graph {
namespace {

constexpr std::size_t most_plans = 64;

/// A built graph as it was when a model took it.
struct Snapshot final : Source {
  Listing listing;

  [[nodiscard]] Listing specialize(std::span<const Shape> /*shapes*/,
                                   const std::map<int, HostTensor>& /*values*/,
                                   bool /*any_size*/) const override {
    return listing;
  }
};

}  // namespace

struct Model::State {
  using EnginePointer = std::shared_ptr<engine::Engine>;

  Graph graph;
  std::shared_ptr<Library> library;
  std::mutex mutex;
  std::list<std::shared_ptr<Executable>> plans;          ///< The latest first.
  std::map<std::vector<std::string>, Model> overridden;  ///< By the optional inputs that a call gave.
  std::list<EnginePointer> engines;  ///< The latest first. A captured run may still use any.
  std::size_t current = 0;           ///< How many of those were compiled since the last tuning.

  std::shared_ptr<Executable> executable(Signature signature) {
    const std::scoped_lock lock(mutex);
    const auto known =
        std::ranges::find_if(plans, [&](const auto& plan) { return plan->signature == signature; });
    if (known != plans.end()) {
      plans.splice(plans.begin(), plans, known);
      return plans.front();
    }
    plans.push_front(std::make_shared<Executable>(graph.source_, std::move(signature), library));
    // A CUDA graph of the caller's may still point into a plan that was captured.
    std::size_t kept = 0;
    plans.remove_if([&](const auto& plan) {
      return !plan->was_captured() && plan.use_count() == 1 && ++kept > most_plans;
    });
    return plans.front();
  }

  std::shared_ptr<Executable> executable(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
    if (const std::scoped_lock lock(mutex); !plans.empty() && plans.front()->ran_on(inputs, outputs))
      return plans.front();
    return executable(Signature::of(*graph.source_, inputs, outputs, *library->options.device));
  }

  EnginePointer latest_engine() {
    const std::scoped_lock lock(mutex);
    return current == 0 ? nullptr : engines.front();
  }

  /// The engine for these sizes. With none, that for sizes which all have ranges.
  EnginePointer engine_for(const Sizes& fixed) {
    const std::scoped_lock lock(mutex);
    const auto serves = [&](const engine::Size& size) {
      const auto value = fixed.find(size.name);
      return value == fixed.end() ? library->options.ranges.contains(size.name) || size.least < size.most
                                  : value->second >= size.least && value->second <= size.most;
    };
    for (std::size_t i = 0; const EnginePointer& known : engines)
      if (i++ < current && std::ranges::all_of(known->blueprint().sizes, serves)) return known;
    const std::shared_ptr<Device>& device = library->options.device;
    CompiledModel compiled = compile_model(*graph.source_, *library, target_of(device->info()), fixed);
    std::vector<std::shared_ptr<void>> weights(compiled.weights.size());
    parallel_for(weights.size(), [&](std::size_t i) { weights[i] = library->weight(compiled.weights[i]); });
    engines.push_front(
        std::make_shared<engine::Engine>(std::move(compiled.blueprint), std::move(weights), device));
    ++current;
    return engines.front();
  }

  /// Null without ranges. Throws `UserError` for a size outside its range.
  EnginePointer engine_for(std::span<const Tensor> inputs) {
    const std::map<std::string, Range>& ranges = library->options.ranges;
    const std::vector<Port>& ports = graph.source_->inputs;
    if (ranges.empty() || inputs.size() != ports.size()) return nullptr;
    Sizes fixed;
    for (auto tensor = inputs.begin(); const Port& port : ports) {
      if (tensor->rank != std::ssize(port.shape)) return nullptr;
      for (int d = 0; d < tensor->rank; ++d) {
        if (port.shape[d] >= 0) continue;
        const std::int64_t size = tensor->sizes[d];
        const auto range = ranges.find(port.sizes[d]);
        fixed.try_emplace(port.sizes[d], size);
        if (range != ranges.end() && (size < range->second.least || size > range->second.most)) {
          throw UserError(fmt::format("the input {} was given {}, so {} is {}, but its range is {} to {}",
                                      port.str(), tensor->str(), in_quotes(range->first), size,
                                      range->second.least, range->second.most));
        }
      }
      ++tensor;
    }
    return engine_for(fixed);
  }
};

/// What a `Plan` refers to. Where an engine serves its sizes, the launches for just those are made only for
/// what looks at them, and for tensors that lie otherwise than the engine takes them.
class Planned {
 public:
  Planned(std::shared_ptr<Model::State> state, std::span<const Tensor> inputs,
          std::span<const Tensor> outputs)
      : state_(std::move(state)), has_outputs_(!outputs.empty()) {
    if (adopt(state_->latest_engine(), inputs) || adopt(state_->engine_for(inputs), inputs)) return;
    exact_ = state_->executable(inputs, outputs);
  }

  Executable& exact() {
    if (engine_) std::call_once(made_, [&] { exact_ = state_->executable(given_, {}); });
    return *exact_;
  }

  const std::vector<Port>& outputs() {
    if (!engine_) return exact_->outputs;
    std::call_once(described_, [&] {
      for (auto shape = shapes_.begin(); const engine::Port& port : engine_->blueprint().outputs)
        outputs_.push_back({port.name, port.dtype, *shape++, std::vector<std::string>(port.shape.size())});
    });
    return outputs_;
  }

  std::size_t buffer_bytes() {
    return engine_ ? engine_->blueprint().scratch_bytes : exact_->draft.layout.scratch_bytes;
  }

  void load() {
    if (!engine_) exact_->load();
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream) {
    if (!engine_) return exact_->run(inputs, outputs, stream);
    try {
      (tuned_ ? state_->engine_for(inputs) : engine_)->run(inputs, outputs, stream);
    } catch (const engine::Unserved&) {
      state_->executable(inputs, has_outputs_ ? outputs : std::span<const Tensor>())
          ->run(inputs, outputs, stream);
    }
  }

  std::vector<Tuning> tune(std::span<const Tensor> inputs, const TuneOptions& options) {
    std::vector<Tuning> tunings = exact().tune(inputs, options);
    const std::scoped_lock lock(state_->mutex);
    state_->current = 0;
    tuned_ = true;
    return tunings;
  }

 private:
  bool adopt(std::shared_ptr<engine::Engine> engine, std::span<const Tensor> inputs) {
    if (!engine) return false;
    try {
      shapes_ = engine->output_shapes(inputs);
    } catch (const engine::Unserved&) {
      return false;
    }
    engine_ = std::move(engine);
    given_.assign(inputs.begin(), inputs.end());
    return true;
  }

  std::shared_ptr<Model::State> state_;
  bool has_outputs_;
  std::shared_ptr<engine::Engine> engine_;
  std::vector<Tensor> given_;
  std::vector<Shape> shapes_;
  std::once_flag described_;
  std::vector<Port> outputs_;
  std::once_flag made_;
  std::shared_ptr<Executable> exact_;
  std::atomic<bool> tuned_ = false;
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
  snapshot->listing = graph.source_->specialize({}, {}, false);
  state_->graph.source_ = snapshot;
}

Plan Model::plan(std::span<const Tensor> inputs) const { return plan(inputs, {}); }

Plan Model::plan(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  return Plan(std::make_shared<Planned>(state_, inputs, outputs));
}

void Model::load() const {
  if (state_->library->options.ranges.empty()) return plan().load();
  state_->engine_for(Sizes());
}

void Model::save(const std::filesystem::path& path, Target target) const {
  const CompiledModel compiled = compile_model(*state_->graph.source_, *state_->library, target, {});
  HostTensor weight;
  engine::write_engine(path, compiled.blueprint, [&](std::size_t i) {
    weight = packed(compiled.weights[i]);
    return std::string_view(reinterpret_cast<const char*>(weight.memory.get()), compiled.weights[i].bytes);
  });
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

Model Model::with_graph(const Graph& graph) const {
  Model other(graph, state_->library->options);
  other.state_->library = state_->library;
  return other;
}

const Graph& Model::graph() const { return state_->graph; }
const std::shared_ptr<Device>& Model::device() const { return state_->library->options.device; }

const std::vector<Port>& Plan::inputs() const { return planned_->exact().inputs; }
const std::vector<Port>& Plan::outputs() const { return planned_->outputs(); }
const std::vector<Launch>& Plan::launches() const { return planned_->exact().launches; }
std::size_t Plan::buffer_bytes() const { return planned_->buffer_bytes(); }
double Plan::rewrite_seconds() const { return planned_->exact().draft.rewrite_seconds; }
std::string Plan::explain() const { return explanation_of(planned_->exact()); }
std::string Plan::graphviz(Stage stage) const {
  return graphviz_of(planned_->exact().draft, outputs(), stage);
}
std::string Plan::ir(Stage stage) const {
  const Draft& draft = planned_->exact().draft;
  return ir_of(stage == Stage::before ? draft.before : draft.after);
}
void Plan::load() const { planned_->load(); }

void Plan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream) const {
  planned_->run(inputs, outputs, stream);
}

std::vector<Tuning> Plan::tune(std::span<const Tensor> inputs, const TuneOptions& options) const {
  return planned_->tune(inputs, options);
}

std::vector<HostArray> Plan::reference(std::span<const Tensor> inputs) const {
  return planned_->exact().reference(inputs);
}

}  // namespace kiln::graph
