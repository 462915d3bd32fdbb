#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "kiln/dtype.h"
#include "kiln/error.h"

struct CUstream_st;

namespace kiln {

/// The same type as `cudaStream_t` and `CUstream`. The simulator runs each launch at once and ignores it.
using Stream = CUstream_st*;

struct DeviceInfo {
  std::string name;
  int major = 0;  ///< Compute capability.
  int minor = 0;
  int sms = 0;  ///< Those that the context may use.
  int shared_bytes_per_cta = 0;
  bool simulated = false;
  double gigabytes_per_second = 0;  ///< The peak of its memory; 0 if that is not known.
  int largest_cluster = 0;          ///< In CTAs, where the context has only a part of the GPU; otherwise 0.
};

/// A compiled kernel. A GPU loads the cubin; the simulator interprets the PTX.
struct Binary {
  std::string entry;
  std::string cubin;
  std::string ptx;     ///< With `.loc` lines that point into `source`.
  std::string source;  ///< The CUDA text, from which the simulator's reports take roles and the user's lines.
};

/// How an im2col load walks one of the dimensions between the channels and the batch: in steps, from `lower`
/// to the last coordinate plus `upper`.
struct PixelWalk {
  int step = 1;
  int lower = 0;
  int upper = 0;

  bool operator==(const PixelWalk&) const = default;
};

/// The arguments of `cuTensorMapEncodeTiled`, innermost dimension first. Out-of-bounds elements read as zero.
struct TensorMapFields {
  void* base = nullptr;
  DType dtype = fp32;
  int rank = 0;
  std::array<std::uint64_t, 5> sizes{};
  std::array<std::uint64_t, 5> stride_bytes{};  ///< Entry 0 is unused: the innermost dimension is dense.
  std::array<std::uint32_t, 5> box{};
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
  /// If not 0, it is for `cuTensorMapEncodeIm2col`: a load takes `box[0]` channels of this many pixels.
  int pixels = 0;
  std::array<PixelWalk, 3> walks{};

  bool operator==(const TensorMapFields&) const = default;
};

struct alignas(128) TensorMap {
  std::array<std::byte, 128> opaque;
};

/// Bytes that a launch may touch. The simulator reports any access outside them; a GPU ignores them.
struct MemoryRange {
  std::string_view name;
  void* begin = nullptr;
  std::size_t bytes = 0;
  bool writable = false;
  bool unchanging = false;  ///< No launch that may still be running writes it.
};

struct LaunchShape {
  std::array<std::uint32_t, 3> grid{1, 1, 1};
  std::array<std::uint32_t, 3> block{1, 1, 1};
  std::array<std::uint32_t, 3> cluster{1, 1, 1};
  std::uint32_t shared_bytes = 0;  ///< Dynamic shared memory.
  bool dependent = false;          ///< May start early: the kernel runs `griddepcontrol.wait` itself.
  bool uncaptured = false;         ///< The caller has just found that the stream is in no capture.
};

/// A kernel loaded on one device. Its methods may be called from several threads at once.
class Function {
 public:
  virtual ~Function() = default;

  /// How many clusters of this shape the device runs at once. The grid is ignored.
  virtual int resident_clusters(const LaunchShape& shape) = 0;

  /// `parameters` holds one pointer to each parameter's value, as for `cuLaunchKernel`.
  virtual void launch(const LaunchShape& shape, std::span<void*> parameters,
                      std::span<const MemoryRange> memory, Stream stream) = 0;
};

/// Launches that were recorded as a CUDA graph.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Runs them, waits, and returns the microseconds that they took on the device.
  virtual double replay() = 0;

  /// Puts them on `stream`, and does not wait.
  virtual void launch(Stream /*stream*/) { throw DeviceError("this recording can only be replayed"); }
};

/// A place in a stream's work.
class Event {
 public:
  virtual ~Event() = default;

  /// Moves it behind the work that `stream` has so far. False if that fails.
  virtual bool record(Stream stream) noexcept = 0;

  /// Whether the work before it has ended. Its stream may have been destroyed.
  virtual bool is_reached() = 0;

  /// Makes the later work of `stream` wait for it. The host does not wait.
  virtual void delay(Stream stream) = 0;
};

/// A GPU or the simulator. The simulator's memory is host memory, so any host pointer is valid there.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  /// The result is aligned to 256 bytes.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;
  /// Copies in any direction between host and device, and returns when the copy is done.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void fill(void* memory, std::uint8_t byte, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  virtual void encode(const TensorMapFields& fields, TensorMap& map) = 0;
  virtual std::unique_ptr<Function> load(const Binary& binary) = 0;

  /// False if a kernel certainly cannot touch `memory`. Too slow to ask at every launch.
  virtual bool reaches(const void* /*memory*/) { return true; }

  /// Zeroes memory and waits for that. It takes no part in any stream capture.
  virtual void clear(void* memory, std::size_t bytes) {
    fill(memory, 0, bytes, nullptr);
    synchronize(nullptr);
  }

  /// Identifies the capture that `stream` is in; 0 if there is none.
  virtual std::uint64_t capture_of(Stream /*stream*/) { return 0; }

  /// Holds `token` as long as the graph that `stream` is capturing, or any copy or launch of it, lives.
  virtual void attach_to_capture(Stream /*stream*/, const std::shared_ptr<void>& /*token*/) {}

  /// Records what `launches` puts on the stream that it is given.
  virtual std::unique_ptr<Recording> record(const std::function<void(Stream)>& /*launches*/) {
    throw DeviceError("timing needs a GPU, and this device is " + info().name);
  }

  /// A number that no other stream has or will have, unlike a handle. `stream` must be in no capture.
  virtual std::uint64_t identity_of(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream); }

  /// Null if the device has no events.
  virtual std::unique_ptr<Event> make_event() { return nullptr; }
};

/// The GPU of this thread's current CUDA context, or else GPU 0 in the primary context, which the CUDA
/// runtime uses too. Throws `DeviceError` if there is no driver or no GPU.
const std::shared_ptr<Device>& gpu();

/// GPU number `ordinal`, in its primary context.
const std::shared_ptr<Device>& gpu(int ordinal);

/// `gpu()` if there is one. Otherwise the simulator, which is said once on standard error. The environment
/// variable KILN_DEVICE overrides this: `gpu`, `sim`, or `sim:TARGET`.
const std::shared_ptr<Device>& default_device();

}  // namespace kiln
