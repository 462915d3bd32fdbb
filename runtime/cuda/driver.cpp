#include "runtime/cuda/driver.h"

#include <fmt/core.h>

#include "kiln/error.h"
#include "runtime/shared_library.h"

namespace kiln::cuda {
namespace {

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS)
    return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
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
