// A stand-in for libcuda.so.1. Its memory is the host's, and it enforces the driver's rules on contexts,
// stream capture and tensor maps. A program that links it finds it when Kiln loads the driver.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <functional>

#include "kiln/device.h"

namespace kiln::mock {

struct Launch {
  const CUlaunchConfig& config;
  void** parameters;
  CUfunction function;

  template <class T>
  [[nodiscard]] const T& parameter(int index) const {
    return *static_cast<const T*>(parameters[index]);
  }

  [[nodiscard]] bool is_dependent() const;
};

/// What a tensor map of the mock's holds.
struct Map {
  void* base;
  std::uint64_t sizes[5];
  std::uint64_t strides[4];
};

/// What a launch does, when it runs or when its graph does. Returns its microseconds.
using Work = std::function<double()>;

struct Controls {
  DeviceInfo device{.name = "Mock H100", .major = 9, .sms = 132, .shared_bytes_per_cta = 232448};
  int version = 13000;
  CUresult init_result = CUDA_SUCCESS;
  CUresult load_result = CUDA_SUCCESS;
  std::size_t capacity = std::size_t{4} << 30;
  std::function<Work(const Launch&)> on_launch;
  std::function<void*(const void* cubin)> on_load;  ///< Gives the handle of the module.
  /// Gives the handle of a function, which is otherwise its module's.
  std::function<void*(void* module, const char* entry)> on_find;
  std::function<void(const TensorMapFields&, TensorMap&)> on_encode;  ///< Writes the map in place of a `Map`.
  const void* foreign = nullptr;  ///< An allocation that is another GPU's.
  int green_sms = 0;              ///< If not 0, the SMs of the context, as in a green context.
  int affinity_sms = 0;           ///< The same, as under MPS.
  int largest_cluster = 16;
  int ctas_per_sm = 1;

  std::atomic<std::size_t> allocated = 0;
  std::atomic<int> modules = 0;
  std::atomic<int> launches = 0;
  std::atomic<int> events_recorded = 0;
};

Controls& controls();

/// Runs or queues `work`, or adds it to the graph that `stream` is capturing.
CUresult submit(CUstream stream, const Work& work);

/// While it lives, work stays queued until its stream is synchronized. The rest runs at its end, where the
/// streams take turns, one piece each. It is for one thread.
class Backlog {
 public:
  Backlog();
  ~Backlog();
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
};

/// A stream whose handle, as with the real driver, may be that of one just destroyed.
class OwnedStream {
 public:
  OwnedStream() { cuStreamCreate(&stream_, 0); }
  ~OwnedStream() { cuStreamDestroy(stream_); }
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  operator Stream() const { return stream_; }

  CUgraph capture(const std::function<void()>& launches) const;

 private:
  Stream stream_ = nullptr;
};

/// A context that is not the primary one.
CUcontext new_context();

/// Gives a context another id, as a reset of its device does.
void reset(CUcontext context);

}  // namespace kiln::mock
