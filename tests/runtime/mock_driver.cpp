#include "tests/runtime/mock_driver.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

using kiln::mock::controls;
using kiln::mock::submit;
using kiln::mock::Work;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUctx_st {
  unsigned long long id;
};
struct CUgraph_st {
  std::vector<Work> nodes;
  std::vector<std::shared_ptr<void>> objects;
  cuuint64_t id = 0;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  CUgraph capture = nullptr;
  unsigned long long id = 0;
};
struct CUevent_st {
  double microseconds = 0;
  std::shared_ptr<bool> reached;  ///< Null unless it was recorded behind queued work.
};
struct CUuserObject_st {
  std::shared_ptr<void> value;
};

namespace {

CUctx_st primary{1};
std::array<CUctx_st, 64> others;
std::atomic<int> contexts_made = 0;
std::atomic<int> captures = 0;
std::atomic<cuuint64_t> capture_ids = 0;
std::atomic<double> clock_microseconds = 0;
std::mutex memory_mutex;
std::mutex stream_mutex;
std::atomic<unsigned long long> stream_ids = 2;

std::vector<CUstream>& destroyed_streams() {
  static auto* const all = new std::vector<CUstream>;
  return *all;
}

/// A piece of queued work, which returns false if it must wait.
using Step = std::function<bool()>;
/// By the streams' ids. Null without a `Backlog`.
std::unique_ptr<std::map<unsigned long long, std::deque<Step>>> queues;

std::map<CUdeviceptr, std::size_t>& allocations() {
  static auto* const all = new std::map<CUdeviceptr, std::size_t>;
  return *all;
}

thread_local std::array<CUcontext, 16> context_stack{};
thread_local int context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUcontext current() { return context_depth > 0 ? context_stack.at(context_depth - 1) : nullptr; }

CUgraph capture_of(CUstream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) > 2 ? stream->capture : nullptr;
}

unsigned long long id_of(CUstream stream) {
  if (reinterpret_cast<std::uintptr_t>(stream) > 2) return stream->id;
  thread_local const unsigned long long own = stream_ids++;
  return stream == CU_STREAM_PER_THREAD ? own : 1;
}

/// Runs the next piece of each stream that is not waiting.
void take_turns() {
  for (auto& [id, steps] : *queues)
    if (!steps.empty() && steps.front()()) steps.pop_front();
  std::erase_if(*queues, [](const auto& queue) { return queue.second.empty(); });
}

void run(CUstream stream, const Work& work) {
  if (!queues) {
    clock_microseconds += work();
    return;
  }
  (*queues)[id_of(stream)].emplace_back([work] {
    clock_microseconds += work();
    return true;
  });
}

/// For calls that are not ordered in a stream.
CUresult unordered() {
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
  return captures > 0 && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
             ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
             : CUDA_SUCCESS;
}

template <class T, class Value>
CUresult give(T* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

template <class T>
CUresult destroy(T* object) {
  delete object;
  return CUDA_SUCCESS;
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

kiln::TensorMapFields fields_of(CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* sizes, const cuuint64_t* strides,
                                CUtensorMapSwizzle swizzle) {
  const std::map<CUtensorMapDataType, kiln::DType> types{{CU_TENSOR_MAP_DATA_TYPE_UINT8, kiln::uint8},
                                                         {CU_TENSOR_MAP_DATA_TYPE_FLOAT16, kiln::fp16},
                                                         {CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, kiln::bf16},
                                                         {CU_TENSOR_MAP_DATA_TYPE_FLOAT32, kiln::fp32}};
  kiln::TensorMapFields fields{.base = base,
                               .dtype = types.at(type),
                               .rank = static_cast<int>(rank),
                               .swizzle_bytes = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle};
  std::copy_n(sizes, rank, fields.sizes.begin());
  std::copy_n(strides, rank - 1, fields.stride_bytes.begin() + 1);
  return fields;
}

}  // namespace

kiln::mock::Controls& kiln::mock::controls() {
  static auto* const instance = new Controls;
  return *instance;
}

CUcontext kiln::mock::new_context() {
  const int index = contexts_made++;
  return &(others.at(index) = {100ULL + index});
}

void kiln::mock::reset(CUcontext context) { context->id += 1000; }

CUresult kiln::mock::submit(CUstream stream, const Work& work) {
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
  if (work && capture_of(stream)) stream->capture->nodes.push_back(work);
  if (work && !capture_of(stream)) run(stream, work);
  return CUDA_SUCCESS;
}

bool kiln::mock::Launch::is_dependent() const {
  return std::ranges::count(std::span(config.attrs, config.numAttrs),
                            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                            &CUlaunchAttribute::id) > 0;
}

kiln::mock::Backlog::Backlog() { queues = std::make_unique<decltype(queues)::element_type>(); }

kiln::mock::Backlog::~Backlog() {
  while (!queues->empty()) take_turns();
  queues.reset();
}

CUgraph kiln::mock::OwnedStream::capture(const std::function<void()>& launches) const {
  CUgraph graph = nullptr;
  cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  try {
    launches();
  } catch (...) {
    cuStreamEndCapture(stream_, &graph);
    throw;
  }
  cuStreamEndCapture(stream_, &graph);
  return graph;
}

CUresult cuDriverGetVersion(int* version) { return give(version, controls().version); }
CUresult cuInit(unsigned) { return controls().init_result; }
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "CUDA_ERROR_MOCK"); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  return give(text, error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : "a mock error");
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, controls().device.name.c_str(), length);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, controls().device.major);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, controls().device.minor);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, controls().device.sms);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, controls().device.shared_bytes_per_cta);
    default: return give(value, 0);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context, &primary); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) { return give(id, context->id); }
CUresult cuCtxGetDevice(CUdevice* device) { return current() ? give(device, 0) : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuCtxGetDevResource(CUcontext, CUdevResource* resource, CUdevResourceType type) {
  if (type != CU_DEV_RESOURCE_TYPE_SM) return CUDA_ERROR_INVALID_RESOURCE_TYPE;
  *resource = {.type = type};
  return give(&resource->sm.smCount, controls().green_sms > 0 ? controls().green_sms : controls().device.sms);
}
CUresult cuCtxGetExecAffinity(CUexecAffinityParam* affinity, CUexecAffinityType type) {
  if (type != CU_EXEC_AFFINITY_TYPE_SM_COUNT || controls().affinity_sms == 0)
    return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
  return give(&affinity->param.smCount.val, controls().affinity_sms);
}
CUresult cuCtxPushCurrent(CUcontext context) { return give(&context_stack.at(context_depth++), context); }
CUresult cuCtxPopCurrent(CUcontext* context) { return give(context, context_stack.at(--context_depth)); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (const CUresult refusal = unordered()) return refusal;
  if (bytes > controls().capacity - controls().allocated) return CUDA_ERROR_OUT_OF_MEMORY;
  void* memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  std::memset(memory, 0x5a, bytes);
  *address = reinterpret_cast<CUdeviceptr>(memory);
  controls().allocated += bytes;
  const std::scoped_lock lock(memory_mutex);
  return give(&allocations()[*address], bytes);
}
CUresult cuMemFree(CUdeviceptr address) {
  if (const CUresult refusal = unordered()) return refusal;
  const std::scoped_lock lock(memory_mutex);
  controls().allocated -= allocations().extract(address).mapped();
  std::free(pointer(address));
  return CUDA_SUCCESS;
}
CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = controls().capacity - controls().allocated;
  return give(total, controls().capacity);
}
CUresult cuPointerGetAttribute(void*, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && pointer(address) == controls().foreign)
    return CUDA_ERROR_INVALID_VALUE;
  const std::scoped_lock lock(memory_mutex);
  auto block = allocations().upper_bound(address);
  if (block == allocations().begin()) return CUDA_ERROR_INVALID_VALUE;
  --block;
  return address < block->first + block->second ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return submit(stream, [=] {
    std::memcpy(pointer(to), pointer(from), bytes);
    return 0;
  });
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  return submit(stream, [=] {
    std::memset(pointer(to), byte, bytes);
    return 0;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  const std::scoped_lock lock(stream_mutex);
  if (destroyed_streams().empty()) destroyed_streams().push_back(new CUstream_st);
  *stream = destroyed_streams().back();
  destroyed_streams().pop_back();
  return give(*stream, CUstream_st{.id = stream_ids++});
}
CUresult cuStreamDestroy(CUstream stream) {
  const std::scoped_lock lock(stream_mutex);
  destroyed_streams().push_back(stream);
  return CUDA_SUCCESS;
}
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return capture_of(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : give(id, id_of(stream));
}
CUresult cuStreamSynchronize(CUstream stream) {
  if (capture_of(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  while (queues && queues->contains(id_of(stream))) {
    // Other streams run only if this one waits for them.
    std::deque<Step>& steps = queues->at(id_of(stream));
    while (!steps.empty() && steps.front()()) steps.pop_front();
    if (steps.empty()) {
      queues->erase(id_of(stream));
    } else {
      take_turns();
    }
  }
  return unordered();
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ++captures;
  return give(&stream->capture, new CUgraph_st{.id = capture_ids++});
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  --captures;
  *graph = stream->capture;
  return give(&stream->capture, nullptr);
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode**, const CUgraphEdgeData**, size_t*) {
  if (!capture_of(stream)) return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  if (id) *id = stream->capture->id;
  if (graph) *graph = stream->capture;
  return give(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject* object, void* value, CUhostFn drop, unsigned, unsigned) {
  return give(object, new CUuserObject_st{{value, drop}});
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned) {
  graph->objects.push_back(object->value);
  return destroy(object);
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return give(executable, new CUgraphExec_st{*graph});
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  for (const Work& node : executable->nodes) run(stream, node);
  // A launch holds its graph's objects until it ends.
  run(stream, [objects = executable->objects] { return 0; });
  return CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }

CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  ++controls().events_recorded;
  event->reached = queues && queues->contains(id_of(stream)) ? std::make_shared<bool>(false) : nullptr;
  if (event->reached)
    (*queues)[id_of(stream)].emplace_back([reached = event->reached] { return *reached = true; });
  return give(&event->microseconds, clock_microseconds.load());
}
CUresult cuEventQuery(CUevent event) {
  if (const CUresult refusal = unordered()) return refusal;
  return !event->reached || *event->reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  if (capture_of(stream)) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  if (queues && event->reached)
    (*queues)[id_of(stream)].emplace_back([reached = event->reached] { return *reached; });
  return CUDA_SUCCESS;
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return give(milliseconds, static_cast<float>((end->microseconds - start->microseconds) / 1e3));
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (const CUresult refusal = unordered()) return refusal;
  if (controls().load_result != CUDA_SUCCESS) return controls().load_result;
  ++controls().modules;
  return give(module, static_cast<CUmodule>(controls().on_load ? controls().on_load(image) : &primary));
}
CUresult cuModuleUnload(CUmodule) {
  --controls().modules;
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* entry) {
  return give(function,
              static_cast<CUfunction>(controls().on_find ? controls().on_find(module, entry) : module));
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return give(value, 0); }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, controls().ctas_per_sm);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig* config) {
  const unsigned size = config->attrs[0].value.clusterDim.x;
  if (std::cmp_greater(size, controls().largest_cluster)) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  return config->gridDimX % size == 0
             ? give(clusters, static_cast<int>(controls().ctas_per_sm * controls().device.sms / size))
             : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuOccupancyMaxPotentialClusterSize(int* size, CUfunction, const CUlaunchConfig*) {
  return give(size, controls().largest_cluster);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  ++controls().launches;
  return submit(config->hStream,
                controls().on_launch ? controls().on_launch({*config, parameters, function}) : Work());
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
  bool legal = base && reinterpret_cast<std::uintptr_t>(base) % 16 == 0 &&
               reinterpret_cast<std::uintptr_t>(map) % 64 == 0;
  kiln::mock::Map fields{.base = base};
  for (unsigned i = 0; i < rank; ++i) {
    fields.sizes[i] = sizes[i];
    if (i > 0) fields.strides[i - 1] = strides[i - 1];
    legal = legal && sizes[i] >= 1 && sizes[i] <= 1ULL << 32 && box[i] >= 1 && box[i] <= 256 &&
            (i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40));
  }
  std::memcpy(map, &fields, sizeof fields);
  if (controls().on_encode) {
    kiln::TensorMapFields all = fields_of(type, rank, base, sizes, strides, swizzle);
    std::copy_n(box, rank, all.box.begin());
    controls().on_encode(all, *reinterpret_cast<kiln::TensorMap*>(map));
  }
  return legal ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels,
                                 const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (!controls().on_encode) return CUDA_ERROR_NOT_SUPPORTED;
  kiln::TensorMapFields fields = fields_of(type, rank, base, sizes, strides, swizzle);
  fields.box = {channels, 1, 1, 1, 1};
  fields.pixels = static_cast<int>(pixels);
  for (unsigned i = 0; i + 2 < rank; ++i)
    fields.walks.at(i) = {static_cast<int>(steps[i + 1]), lower[i], upper[i]};
  controls().on_encode(fields, *reinterpret_cast<kiln::TensorMap*>(map));
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
