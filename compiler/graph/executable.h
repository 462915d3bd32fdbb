// What a `Plan` refers to.
#pragma once

#include <list>
#include <mutex>

#include "compiler/graph/recipe.h"
#include "compiler/graph/rewrite.h"
#include "compiler/graph/source.h"
#include "runtime/lanes.h"

namespace kiln::graph {

/// What the plans of one model share.
class Library {
 public:
  explicit Library(Options given) : options(std::move(given)) {}

  /// With its number among this library's.
  std::pair<Kernel, int> kernel(const Recipe& recipe);
  std::pair<Kernel, int> kernel(const Callee& callee);
  /// A constant's packed copy on the device, which lives as long as a plan holds it.
  std::shared_ptr<void> weight(const Buffer& buffer);

  const Options options;

 private:
  [[nodiscard]] Kernel adopted(const Kernel& kernel) const;

  std::mutex mutex_;
  std::map<std::string, std::pair<Kernel, int>> kernels_;
  std::map<std::string, std::weak_ptr<void>> weights_;
};

/// What a plan is made for.
struct Signature {
  std::vector<View> inputs;
  std::map<int, HostTensor> values;  ///< Of the inputs that give a shape.

  /// Throws `UserError` unless `tensors` fit `ports`. Reads the values after the work on the default stream.
  static Signature of(std::span<const Port> ports, std::span<const Tensor> tensors, Device& device);

  bool operator==(const Signature& other) const;
};

class Executable {
 public:
  Executable(const Source& source, Signature given, std::shared_ptr<Library> library);

  void load();
  void run(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream);
  std::vector<Tuning> tune(std::span<const Tensor> in, const TuneOptions& options);
  [[nodiscard]] std::vector<HostArray> reference(std::span<const Tensor> in) const;

  Signature signature;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Listing before;
  Listing after;
  Report report;
  double rewrite_seconds = 0;
  Layout layout;
  std::vector<Launch> launches;
  std::vector<int> kernel_numbers;  ///< By launch.
  std::atomic<bool> was_captured = false;

 private:
  /// The memory of one run: each buffer's start.
  using Bases = std::vector<void*>;

  /// What runs that cannot overlap share.
  struct Lane {
    std::shared_ptr<void> scratch;
    /// By the inputs' and outputs' pointers, the latest first. Memory that was seen once has no recording
    /// yet.
    std::list<std::pair<std::vector<void*>, std::unique_ptr<Recording>>> recordings;
    int tunings = 0;  ///< How often the plan had been tuned when they were made.
  };

  void check(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) const;
  void check_memory(std::span<const Tensor> in, std::span<const Tensor> out, bool capturing) const;
  Lane& prepare(Lanes::Lease& lease) const;
  [[nodiscard]] Bases bases_of(std::span<const Tensor> in, std::span<const Tensor> out,
                               const Lane& lane) const;
  [[nodiscard]] std::vector<Argument> arguments_of(std::size_t launch, const Bases& bases) const;
  void enqueue(const Bases& bases, Stream stream) const;

  std::shared_ptr<Library> library_;
  Device& device_;
  std::vector<Binding> bindings_;
  std::vector<std::shared_ptr<void>> weights_;  ///< By buffer.
  std::mutex mutex_;
  Lanes lanes_{device_};
  int tunings_ = 0;
};

/// For `Plan::explain` and `Plan::graphviz`.
std::string summary_of(const Task& task);
std::string explanation_of(const Executable& executable);
std::string graphviz_of(const Executable& executable, Plan::Stage stage);

}  // namespace kiln::graph
