// How much of its GPU the current context has. A green context or a client of MPS has only a part.
#pragma once

#include "kiln/device.h"
#include "runtime/cuda/driver.h"

namespace kiln::cuda {

/// Lowers the device's SMs in `info` to the context's, and finds its largest cluster if it has fewer.
void narrow_to_context(DeviceInfo& info, CUcontext context);

}  // namespace kiln::cuda
