// The CUDA driver, loaded at first use.
#pragma once

#include <cuda.h>

namespace kiln::cuda {

// cuda.h renames many of these to their current versions, in the members as in the calls.
// clang-format off
#define KILN_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) \
  X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxGetId) X(cuCtxGetDevice) \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuMemcpyAsync) \
  X(cuMemsetD8Async) X(cuPointerGetAttribute) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamGetCaptureInfo) \
  X(cuThreadExchangeStreamCaptureMode) X(cuUserObjectCreate) X(cuGraphRetainUserObject) \
  X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuEventCreate) \
  X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuFuncSetAttribute) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuOccupancyMaxActiveClusters) X(cuLaunchKernelEx) \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) X(cuStreamGetId) X(cuStreamWaitEvent) \
  X(cuEventQuery) X(cuCtxGetDevResource) X(cuCtxGetExecAffinity) X(cuOccupancyMaxPotentialClusterSize)
// clang-format on

struct Driver {
#define KILN_MEMBER(name) decltype(&::name) name = nullptr;
  KILN_DRIVER_FUNCTIONS(KILN_MEMBER)
#undef KILN_MEMBER
  int version = 0;  ///< 13000 for CUDA 13.0.
};

/// Throws `DeviceError` if the driver is missing or too old, or finds no GPU.
const Driver& driver();

[[noreturn]] void fail(CUresult result, const char* doing);

/// Throws `DeviceError`, saying what Kiln was `doing`.
inline void check(CUresult result, const char* doing) {
  if (result != CUDA_SUCCESS) fail(result, doing);
}

/// Makes a context current in this thread, and afterwards the caller's again.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) noexcept;
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

/// Lets this thread allocate, load and wait while a stream is being captured, which would otherwise end the
/// capture in an error.
class OutsideCapture {
 public:
  explicit OutsideCapture(CUcontext context) noexcept;
  ~OutsideCapture();
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  ContextScope scope_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace kiln::cuda
