#pragma once

#include <mutex>

#include "kiln/device.h"
#include "runtime/cuda/driver.h"

namespace kiln::cuda {

// What a tensor map calls an element type and a swizzle.
CUtensorMapDataType map_type(DType type);
CUtensorMapSwizzle map_swizzle(int bytes);

/// A GPU, in one context. It lives until the process ends.
class Gpu final : public Device {
 public:
  explicit Gpu(CUcontext context);

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  void* allocate(std::size_t bytes) override;
  void release(void* memory) noexcept override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void fill(void* memory, std::uint8_t byte, std::size_t bytes, Stream stream) override;
  void synchronize(Stream stream) override;
  void encode(const TensorMapFields& fields, TensorMap& map) override;
  std::unique_ptr<Function> load(const Binary& binary) override;
  bool reaches(const void* memory) override;
  void clear(void* memory, std::size_t bytes) override;
  std::uint64_t capture_of(Stream stream) override;
  void attach_to_capture(Stream stream, const std::shared_ptr<void>& token) override;
  std::unique_ptr<Recording> record(const std::function<void(Stream)>& launches) override;
  std::uint64_t identity_of(Stream stream) override;
  std::unique_ptr<Event> make_event() override;

  [[nodiscard]] CUcontext context() const { return context_; }

  /// False once the device was reset. Its handles and addresses are then void, and may be given to others.
  [[nodiscard]] bool is_alive() const noexcept;

 private:
  void encode_anew(const TensorMapFields& fields, TensorMap& map);

  /// A stream of Kiln's own, which waits for no other.
  Stream side_stream();

  const Driver& api_ = driver();
  CUcontext context_;
  unsigned long long context_id_ = 0;
  DeviceInfo info_;
  bool reads_host_memory_ = false;
  std::once_flag side_stream_made_;
  Stream side_stream_ = nullptr;
};

}  // namespace kiln::cuda
