// A cubin loaded on a GPU.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "runtime/cuda/gpu.h"

namespace kiln::cuda {
namespace {

std::uint32_t product(const std::array<std::uint32_t, 3>& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

/// A `CUlaunchConfig` with the attributes that it points to.
class Configuration {
 public:
  Configuration(const LaunchShape& shape, Stream stream)
      : config_{.gridDimX = shape.grid[0],
                .gridDimY = shape.grid[1],
                .gridDimZ = shape.grid[2],
                .blockDimX = shape.block[0],
                .blockDimY = shape.block[1],
                .blockDimZ = shape.block[2],
                .sharedMemBytes = shape.shared_bytes,
                .hStream = stream,
                .attrs = attributes_.data(),
                .numAttrs = 0} {
    if (product(shape.cluster) > 1)
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {shape.cluster[0], shape.cluster[1],
                                                               shape.cluster[2]};
    if (shape.dependent)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  }
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;

  [[nodiscard]] const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  std::array<CUlaunchAttribute, 2> attributes_{};
  CUlaunchConfig config_;
};

class GpuFunction final : public Function {
 public:
  GpuFunction(Gpu& gpu, const Binary& binary) : gpu_(gpu) {
    const OutsideCapture scope(gpu_.context());
    const CUresult result = api_.cuModuleLoadData(&module_, binary.cubin.data());
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU) {
      throw DeviceError(
          fmt::format("{} was compiled for another target than {}, whose compute capability is {}.{}",
                      binary.entry, gpu_.info().name, gpu_.info().major, gpu_.info().minor));
    }
    if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
      throw DeviceError(
          fmt::format("the NVIDIA driver, for CUDA {}.{}, is too old for the cubin of {}: update it, or name "
                      "an older NVRTC in KILN_NVRTC",
                      api_.version / 1000, api_.version % 1000 / 10, binary.entry));
    }
    check(result, "loading a kernel");
    try {
      prepare(binary.entry);
    } catch (...) {
      api_.cuModuleUnload(module_);
      throw;
    }
  }

  ~GpuFunction() override {
    if (captured_ || !gpu_.is_alive()) return;
    const OutsideCapture scope(gpu_.context());
    api_.cuModuleUnload(module_);
  }

  int resident_clusters(const LaunchShape& shape) override {
    const OutsideCapture scope(gpu_.context());
    int per_sm = 0;
    check(api_.cuOccupancyMaxActiveBlocksPerMultiprocessor(
              &per_sm, function_, static_cast<int>(product(shape.block)), shape.shared_bytes),
          "computing occupancy");
    const int places = per_sm * gpu_.info().sms / static_cast<int>(product(shape.cluster));
    if (product(shape.cluster) == 1) return places;
    LaunchShape full = shape;
    full.grid = {shape.cluster[0] * gpu_.info().sms, shape.cluster[1], shape.cluster[2]};
    full.dependent = false;
    int count = 0;
    const CUresult result =
        api_.cuOccupancyMaxActiveClusters(&count, function_, Configuration(full, nullptr).get());
    if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
    check(result, "computing occupancy");
    // The driver does not promise to count only the context's SMs.
    return std::min(count, places);
  }

  void launch(const LaunchShape& shape, std::span<void*> parameters, std::span<const MemoryRange> /*memory*/,
              Stream stream) override {
    const ContextScope scope(gpu_.context());
    if (!captured_ && !shape.uncaptured && gpu_.capture_of(stream) != 0) captured_ = true;
    check(api_.cuLaunchKernelEx(Configuration(shape, stream).get(), function_, parameters.data(), nullptr),
          "launching a kernel");
  }

 private:
  void prepare(const std::string& entry) {
    check(api_.cuModuleGetFunction(&function_, module_, entry.c_str()), "finding a kernel in its cubin");
    int static_bytes = 0;
    check(api_.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_),
          "examining a kernel");
    check(api_.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  gpu_.info().shared_bytes_per_cta - static_bytes),
          "giving a kernel shared memory");
    // Allows clusters of more than eight. A device without clusters refuses this, to no harm.
    if (gpu_.info().major >= 9)
      api_.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }

  const Driver& api_ = driver();
  Gpu& gpu_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  std::atomic<bool> captured_ = false;  ///< A graph may outlive this object, so the module stays loaded.
};

}  // namespace

std::unique_ptr<Function> Gpu::load(const Binary& binary) {
  return std::make_unique<GpuFunction>(*this, binary);
}

}  // namespace kiln::cuda
