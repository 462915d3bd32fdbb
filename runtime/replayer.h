// Runs a model's launches: lends them their buffer, and makes a CUDA graph of a run that comes again.
#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>

#include "kiln/tensor.h"
#include "runtime/lanes.h"

namespace kiln {

/// May be called from several threads at once.
class Replayer {
 public:
  using Enqueue = std::function<void(std::byte* buffer, Stream stream)>;

  /// `names` has the inputs and then the outputs. `homes` has, for each output, the input that it overwrites
  /// or extends, or -1.
  Replayer(std::shared_ptr<Device> device, std::size_t buffer_bytes, std::vector<std::string> names,
           std::vector<int> homes);

  /// Runs with the same pointers and `sizes` must make the same launches. Throws `UserError` for unfit
  /// memory.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           std::span<const std::int64_t> sizes, Stream stream, const Enqueue& enqueue);

  /// Throws `UserError` unless the device can reach all tensors, and no output overlaps another tensor.
  void check(std::span<const Tensor> inputs, std::span<const Tensor> outputs, bool ask_device) const;

  /// The launches have changed.
  void forget();
  /// A CUDA graph of the caller's may then point into the buffer.
  [[nodiscard]] bool was_captured() const { return captured_; }

 private:
  std::shared_ptr<Device> device_;
  std::size_t buffer_bytes_;
  std::vector<std::string> names_;
  std::vector<int> homes_;
  std::mutex mutex_;
  Lanes lanes_{*device_};
  std::vector<void*> reached_;  ///< The pointers of the last run that the device was asked about.
  int generation_ = 0;
  std::atomic<bool> captured_ = false;
};

/// Throws `UserError` for a null or misaligned pointer, and with `ask_device` for one that it cannot reach.
void check_reachable(const std::string& name, const Tensor& tensor, Device& device, bool ask_device);

}  // namespace kiln
