// A blueprint on a device. A new size costs only the evaluation of its formulas.
#pragma once

#include <deque>

#include "runtime/engine/blueprint.h"
#include "runtime/launcher.h"
#include "runtime/replayer.h"

namespace kiln::engine {

/// The engine was not built for such tensors. Nothing has run.
class Unserved : public UserError {
 public:
  using UserError::UserError;
};

/// May be called from several threads at once.
class Engine {
 public:
  /// Throws `DeviceError` if the blueprint's code does not run on `device`.
  Engine(Blueprint blueprint, std::vector<std::shared_ptr<void>> weights,
         const std::shared_ptr<Device>& device);

  [[nodiscard]] const Blueprint& blueprint() const { return blueprint_; }

  /// Looks only at the inputs' types and sizes. Throws `Unserved`.
  [[nodiscard]] std::vector<Shape> output_shapes(std::span<const Tensor> inputs) const;

  /// Throws `Unserved`, or `UserError` for unfit memory, before anything is written.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Stream stream);

 private:
  struct Bound {
    const Program* program = nullptr;
    Shape terms;
  };

  [[nodiscard]] Shape sizes_of(std::span<const Tensor> inputs) const;
  [[nodiscard]] std::int64_t room_of(std::span<const Tensor> outputs) const;
  [[nodiscard]] Bound bind(const Shape& sizes) const;
  void check(const Bound& bound, std::int64_t room, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs) const;
  [[nodiscard]] const Launcher& choose(const Call& call, std::span<const Argument> arguments) const;
  void enqueue(const Bound& bound, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
               std::byte* scratch, Stream stream) const;

  Blueprint blueprint_;
  std::vector<std::shared_ptr<void>> weights_;
  std::deque<Launcher> launchers_;  ///< By code.
  Replayer replayer_;
};

/// Throws `DeviceError` unless the blueprint's code runs on `device`.
void check_device(const Blueprint& blueprint, const DeviceInfo& device);

}  // namespace kiln::engine
