#include "runtime/cuda/share.h"

namespace kiln::cuda {
namespace {

/// The driver tells that only for a kernel, so this loads an empty one that fills an SM. 0 if it fails.
int largest_cluster(const DeviceInfo& info) {
  const Driver& api = driver();
  CUmodule module = nullptr;
  if (api.cuModuleLoadData(&module,
                           ".version 8.0\n.target sm_90\n.address_size 64\n"
                           ".visible .entry empty() { ret; }\n") != CUDA_SUCCESS)
    return 0;
  const CUlaunchConfig config{.gridDimX = 16 * static_cast<unsigned>(info.sms),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = 128,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(info.shared_bytes_per_cta)};
  CUfunction function = nullptr;
  int size = 0;
  const bool told = api.cuModuleGetFunction(&function, module, "empty") == CUDA_SUCCESS &&
                    api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                           info.shared_bytes_per_cta) == CUDA_SUCCESS &&
                    api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                                           1) == CUDA_SUCCESS &&
                    api.cuOccupancyMaxPotentialClusterSize(&size, function, &config) == CUDA_SUCCESS;
  api.cuModuleUnload(module);
  return told ? size : 0;
}

}  // namespace

void narrow_to_context(DeviceInfo& info, CUcontext context) {
  const Driver& api = driver();
  const int all = info.sms;
  const auto limit = [&](unsigned sms) {
    if (sms > 0 && sms < static_cast<unsigned>(info.sms)) info.sms = static_cast<int>(sms);
  };
  // Each call fails where the context has no limit of its kind.
  CUdevResource resource{};
  if (api.cuCtxGetDevResource(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
    limit(resource.sm.smCount);
  CUexecAffinityParam affinity{};
  if (api.cuCtxGetExecAffinity(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT) == CUDA_SUCCESS)
    limit(affinity.param.smCount.val);
  if (info.sms < all && info.major >= 9) info.largest_cluster = largest_cluster(info);
}

}  // namespace kiln::cuda
