// A model's launches for tensors of certain sizes and strides.
#pragma once

#include "compiler/graph/library.h"
#include "compiler/graph/source.h"
#include "runtime/replayer.h"

namespace kiln::graph {

/// What a plan is made for.
struct Signature {
  Ends ends;
  std::map<int, HostTensor> values;  ///< Of the inputs that give a shape.

  /// Throws `UserError` unless the inputs fit the source's. Reads the values after the work on the default
  /// stream. `outputs` may be empty.
  static Signature of(const Source& source, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                      Device& device);

  bool operator==(const Signature& other) const;
};

class Executable {
 public:
  Executable(std::shared_ptr<const Source> source, Signature given, std::shared_ptr<Library> library);

  void load();
  void run(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream);
  std::vector<Tuning> tune(std::span<const Tensor> in, const TuneOptions& options);
  [[nodiscard]] std::vector<HostArray> reference(std::span<const Tensor> in) const;
  /// Whether the tensors lie as in the last run. Allocates nothing.
  [[nodiscard]] bool ran_on(std::span<const Tensor> in, std::span<const Tensor> out) const;
  [[nodiscard]] bool was_captured() const { return replayer_->was_captured(); }

  Signature signature;
  Draft draft;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Launch> launches;
  std::vector<int> kernel_numbers;  ///< By launch.

 private:
  void check(std::span<const Tensor> in, std::span<const Tensor> out, Stream stream) const;
  [[nodiscard]] std::vector<void*> bases_of(std::span<const Tensor> in, std::span<const Tensor> out,
                                            std::byte* scratch) const;

  std::shared_ptr<const Source> source_;
  std::shared_ptr<Library> library_;
  Device& device_;
  std::vector<std::shared_ptr<void>> weights_;  ///< By buffer.
  std::once_flag loaded_;
  mutable std::mutex last_mutex_;
  std::vector<Tensor> last_;  ///< The inputs and outputs of the last run.
  std::optional<Replayer> replayer_;
};

/// For `Plan::explain` and `Plan::graphviz`.
std::string summary_of(const Task& task);
std::string explanation_of(const Executable& executable);
std::string graphviz_of(const Draft& draft, std::span<const Port> outputs, Plan::Stage stage);

}  // namespace kiln::graph
