#include "runtime/cuda/gpu.h"

#include <fmt/core.h>

#include <map>

#include "runtime/cuda/share.h"
#include "runtime/rules.h"

namespace kiln {
namespace cuda {

CUtensorMapDataType map_type(DType type) {
  switch (type) {
    case fp16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case bf16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case tf32:  // The map type TFLOAT32 would round each element as it is copied.
    case fp32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case fp64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case int32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case uint32: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case int64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

CUtensorMapSwizzle map_swizzle(int bytes) {
  switch (bytes) {
    case 0: return CU_TENSOR_MAP_SWIZZLE_NONE;
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: throw InternalError(fmt::format("no tensor map has a swizzle of {} bytes", bytes));
  }
}

namespace {

CUdeviceptr address_of(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

}  // namespace

Gpu::Gpu(CUcontext context) : context_(context) {
  const OutsideCapture scope(context_);
  check(api_.cuCtxGetId(context_, &context_id_), "examining the context");
  CUdevice device = 0;
  check(api_.cuCtxGetDevice(&device), "finding the context's device");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(api_.cuDeviceGetAttribute(&value, which, device), "reading its properties");
    return value;
  };
  std::array<char, 256> name{};
  check(api_.cuDeviceGetName(name.data(), name.size() - 1, device), "reading its name");
  info_ = {.name = name.data(),
           .major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
           .minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
           .sms = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
           .shared_bytes_per_cta = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  info_.gigabytes_per_second = 2e-6 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                               attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  reads_host_memory_ = attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0;
  narrow_to_context(info_, context_);
}

bool Gpu::is_alive() const noexcept {
  unsigned long long id = 0;
  return api_.cuCtxGetId(context_, &id) == CUDA_SUCCESS && id == context_id_;
}

void* Gpu::allocate(std::size_t bytes) {
  const OutsideCapture scope(context_);
  CUdeviceptr memory = 0;
  const CUresult result = api_.cuMemAlloc(&memory, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    api_.cuMemGetInfo(&free, &total);
    throw DeviceError(fmt::format("{} is out of memory: {} MiB were asked for, and {} of its {} MiB are free",
                                  info_.name, (bytes >> 20) + (bytes % (1 << 20) != 0), free >> 20,
                                  total >> 20));
  }
  check(result, "allocating memory");
  return reinterpret_cast<void*>(memory);
}

void Gpu::release(void* memory) noexcept {
  if (!memory || !is_alive()) return;
  const OutsideCapture scope(context_);
  api_.cuMemFree(address_of(memory));
}

void Gpu::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  check(api_.cuMemcpyAsync(address_of(to), address_of(from), bytes, nullptr), "copying memory");
  synchronize(nullptr);
}

void Gpu::fill(void* memory, std::uint8_t byte, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  check(api_.cuMemsetD8Async(address_of(memory), byte, bytes, stream), "filling memory");
}

void Gpu::synchronize(Stream stream) {
  const ContextScope scope(context_);
  check(api_.cuStreamSynchronize(stream), "running a stream's work");
}

void Gpu::encode(const TensorMapFields& fields, TensorMap& map) {
  // Programs launch on the same tensors again and again, so each thread keeps its recent maps.
  struct Recent {
    const Gpu* gpu = nullptr;
    TensorMapFields fields;
    decltype(TensorMap::opaque) bytes{};
  };
  thread_local std::array<Recent, 64> recent;
  Recent& entry = recent[(address_of(fields.base) + fields.box[1]) * 0x9E3779B97F4A7C15 >> 58];
  if (entry.gpu == this && entry.fields == fields) {
    map.opaque = entry.bytes;
    return;
  }
  encode_anew(fields, map);
  entry = {this, fields, map.opaque};
}

void Gpu::encode_anew(const TensorMapFields& fields, TensorMap& map) {
  static_assert(sizeof(TensorMap) == sizeof(CUtensorMap) && alignof(TensorMap) >= alignof(CUtensorMap));
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  for (std::size_t i = 0; i < fields.walks.size(); ++i) {
    steps.at(i + 1) = fields.walks[i].step;
    lower[i] = fields.walks[i].lower;
    upper[i] = fields.walks[i].upper;
  }
  const auto promotion =
      static_cast<CUtensorMapL2promotion>(rules::l2_promotion(fields.rank, fields.stride_bytes.data()));
  const ContextScope scope(context_);
  const auto encode_with = [&](auto* function, auto... box) {
    return function(reinterpret_cast<CUtensorMap*>(&map), map_type(fields.dtype), fields.rank, fields.base,
                    fields.sizes.data(), &fields.stride_bytes[1], box..., steps.data(),
                    CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(fields.swizzle_bytes), promotion,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  check(fields.pixels == 0 ? encode_with(api_.cuTensorMapEncodeTiled, fields.box.data())
                           : encode_with(api_.cuTensorMapEncodeIm2col, lower.data(), upper.data(),
                                         fields.box[0], fields.pixels),
        "encoding a tensor map");
  rules::mend_map(&map, info_.major, api_.version, size_of(fields.dtype), fields.rank, fields.sizes.data(),
                  fields.stride_bytes.data());
}

bool Gpu::reaches(const void* memory) {
  const OutsideCapture scope(context_);
  CUdeviceptr value = 0;
  const auto knows = [&](CUpointer_attribute attribute) {
    return api_.cuPointerGetAttribute(&value, attribute, address_of(memory)) != CUDA_ERROR_INVALID_VALUE;
  };
  // Memory that has a type but no address in this context is another GPU's. Pageable memory has neither.
  return knows(CU_POINTER_ATTRIBUTE_DEVICE_POINTER) ||
         (reads_host_memory_ && !knows(CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
}

Stream Gpu::side_stream() {
  std::call_once(side_stream_made_, [&] {
    check(api_.cuStreamCreate(&side_stream_, CU_STREAM_NON_BLOCKING), "creating a stream");
  });
  return side_stream_;
}

void Gpu::clear(void* memory, std::size_t bytes) {
  const OutsideCapture scope(context_);
  fill(memory, 0, bytes, side_stream());
  synchronize(side_stream());
}

std::uint64_t Gpu::capture_of(Stream stream) {
  if (!stream) return 0;  // The legacy stream cannot be captured.
  const ContextScope scope(context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  check(api_.cuStreamGetCaptureInfo(stream, &status, &id, nullptr, nullptr, nullptr, nullptr),
        "examining a stream");
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id + 1 : 0;
}

std::uint64_t Gpu::identity_of(Stream stream) {
  const ContextScope scope(context_);
  unsigned long long id = 0;
  check(api_.cuStreamGetId(stream, &id), "examining a stream");
  return id;
}

void Gpu::attach_to_capture(Stream stream, const std::shared_ptr<void>& token) {
  const OutsideCapture scope(context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  check(api_.cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr),
        "examining a stream");
  auto holder = std::make_unique<std::shared_ptr<void>>(token);
  const CUhostFn drop = [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); };
  CUuserObject object = nullptr;
  check(api_.cuUserObjectCreate(&object, holder.get(), drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "tying a workspace to a graph");
  [[maybe_unused]] const auto* const owned_by_object = holder.release();
  check(api_.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
        "tying a workspace to a graph");
}

namespace {

/// A context's id, unlike its handle, changes when the device is reset.
using ContextId = unsigned long long;

struct Registry {
  std::mutex mutex;
  /// The handle tells a green context from the primary one that it is a part of.
  std::map<std::pair<ContextId, CUcontext>, std::shared_ptr<Device>> devices;
  std::map<int, CUcontext> primary_contexts;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: other static objects may use a device.
  return *instance;
}

const std::shared_ptr<Device>& device_of(CUcontext context, ContextId id) {
  const std::pair key(id, context);
  thread_local std::pair<ContextId, CUcontext> last_key;
  thread_local const std::shared_ptr<Device>* last = nullptr;
  if (last && last_key == key) return *last;
  const std::scoped_lock lock(registry().mutex);
  std::shared_ptr<Device>& device = registry().devices[key];
  if (!device) device = std::make_shared<Gpu>(context);
  last_key = key;
  last = &device;
  return device;
}

CUcontext primary_context(int ordinal, ContextId& id) {
  const Driver& api = driver();
  const std::scoped_lock lock(registry().mutex);
  CUcontext& context = registry().primary_contexts[ordinal];
  if (context && api.cuCtxGetId(context, &id) == CUDA_SUCCESS) return context;
  int count = 0;
  check(api.cuDeviceGetCount(&count), "counting devices");
  if (ordinal < 0 || ordinal >= count)
    throw DeviceError(fmt::format("there is no GPU number {}: the driver sees {}", ordinal, count));
  CUdevice device = 0;
  check(api.cuDeviceGet(&device, ordinal), "opening the device");
  check(api.cuDevicePrimaryCtxRetain(&context, device), "opening its primary context");
  check(api.cuCtxGetId(context, &id), "opening its primary context");
  return context;
}

}  // namespace
}  // namespace cuda

const std::shared_ptr<Device>& gpu(int ordinal) {
  cuda::ContextId id = 0;
  CUcontext context = cuda::primary_context(ordinal, id);
  return cuda::device_of(context, id);
}

const std::shared_ptr<Device>& gpu() {
  const cuda::Driver& api = cuda::driver();
  CUcontext context = nullptr;
  cuda::ContextId id = 0;
  cuda::check(api.cuCtxGetCurrent(&context), "finding the current context");
  if (context && api.cuCtxGetId(context, &id) == CUDA_SUCCESS) return cuda::device_of(context, id);
  return gpu(0);
}

}  // namespace kiln
