#include "runtime/cuda/driver.h"

#include <fmt/core.h>

#include "kiln/error.h"
#include "runtime/shared_library.h"

namespace kiln::cuda {
namespace {

/// What the driver's documentation says of a result, and its own text does not.
std::string_view advice_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
      return "; any earlier kernel may be the cause, and the process must restart to use the GPU again";
    case CUDA_ERROR_NOT_INITIALIZED: return "; CUDA does not survive fork(), so start workers with spawn";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: return "; reboot, so that the kernel's module matches libcuda";
    case CUDA_ERROR_UNKNOWN:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return "; nvidia-smi shows whether the GPU's compute mode allows its use";
    case CUDA_ERROR_CONTEXT_IS_DESTROYED: return "; the device was reset, so call gpu() again";
    case CUDA_ERROR_INVALID_HANDLE: return "; a stream must be alive, and of the kernel's device";
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
      return "; during a capture, launch with .on(the captured stream)";
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
      return "; if the stream is a green context's, make that context current and launch on gpu()";
    default: return "";
  }
}

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS)
    return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({}){}", text, name, advice_for(result));
}

Driver load() {
  const SharedLibrary library("the NVIDIA driver", {"libcuda.so.1"},
                              "install one for CUDA 13, or use the simulator");
  Driver api;
  decltype(&cuDriverGetVersion) get_version = nullptr;
  library.bind(get_version, "cuDriverGetVersion");
  if (get_version(&api.version) != CUDA_SUCCESS)
    throw DeviceError(
        "libcuda.so.1 is a stub and no driver: install a driver for CUDA 13, or use the simulator");
  if (api.version < 13000) {
    throw DeviceError(fmt::format(
        "the NVIDIA driver is too old: it runs CUDA {}.{}, and Kiln's cubins need CUDA 13 (driver 580)",
        api.version / 1000, api.version % 1000 / 10));
  }
#define KILN_QUOTE(name) #name
#define KILN_BIND(name) library.bind(api.name, KILN_QUOTE(name));
  KILN_DRIVER_FUNCTIONS(KILN_BIND)
#undef KILN_BIND
#undef KILN_QUOTE
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS)
    throw DeviceError("the NVIDIA driver did not start: " + describe(api, result));
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = load();
  return api;
}

void fail(CUresult result, const char* doing) {
  throw DeviceError(fmt::format("the GPU failed while {}: {}", doing, describe(driver(), result)));
}

// If the context cannot be made current, the call that needs it reports that.
ContextScope::ContextScope(CUcontext context) noexcept {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  pushed_ = current != context && driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

OutsideCapture::OutsideCapture(CUcontext context) noexcept : scope_(context) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

OutsideCapture::~OutsideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace kiln::cuda
