// The part of the CUDA driver's interface that a launch needs, so that this file compiles without a toolkit.

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  ATTRIBUTE_SMS = 16,
  ATTRIBUTE_MAJOR = 75,
  ATTRIBUTE_MINOR = 76,
  ATTRIBUTE_READS_HOST_MEMORY = 88,
  ATTRIBUTE_SHARED_BYTES = 97,
  FUNCTION_DYNAMIC_SHARED_BYTES = 8,
  FUNCTION_LARGE_CLUSTERS = 14,
  LAUNCH_CLUSTER = 4,
  LAUNCH_DEPENDENT = 6,
  POINTER_MEMORY_TYPE = 2,
  POINTER_ON_DEVICE = 3,
  CAPTURE_RELAXED = 2,
  RESULT_INVALID_VALUE = 1,
  RESULT_INVALID_IMAGE = 200,
  RESULT_INVALID_CLUSTER = 912,
  RESOURCE_SMS = 1,
  AFFINITY_SMS = 0,
  CAPTURE_ACTIVE = 1,
  STREAM_LEGACY = 1,
  STREAM_PER_THREAD = 2
};

struct launch_attribute {
  int id;
  _Alignas(8) unsigned value[16];
};

struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  struct launch_attribute* attributes;
  unsigned attribute_count;
};

struct resource {
  _Alignas(8) unsigned char header[96];
  unsigned sms, rest[11];
};

struct affinity {
  int type;
  unsigned sms;
};

struct tensor_map {
  _Alignas(128) unsigned char bytes[128];
};

static struct {
  int (*get_version)(int*);
  int (*init)(unsigned);
  int (*error_string)(int, const char**);
  int (*get_device)(int*, int);
  int (*device_name)(char*, int, int);
  int (*device_attribute)(int*, int, int);
  int (*retain_primary)(void**, int);
  int (*current_context)(void**);
  int (*context_id)(void*, unsigned long long*);
  int (*stream_id)(void*, unsigned long long*);
  int (*context_device)(int*);
  int (*context_resource)(void*, struct resource*, int);
  int (*context_affinity)(struct affinity*, int);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  int (*exchange_capture_mode)(int*);
  int (*capture_info)(void*, int*, void*, void*, void*, void*, void*);
  int (*pointer_attribute)(void*, int, unsigned long long);
  int (*load_module)(void**, const void*);
  int (*get_function)(void**, void*, const char*);
  int (*set_attribute)(void*, int, int);
  int (*resident_ctas)(int*, void*, int, size_t);
  int (*resident_clusters)(int*, void*, const struct launch_config*);
  int (*fill)(unsigned long long, unsigned char, size_t, void*);
  int (*encode_tiled)(struct tensor_map*, int, uint32_t, const void*, const uint64_t*, const uint64_t*,
                      const uint32_t*, const uint32_t*, int, int, int, int);
  int (*encode_im2col)(struct tensor_map*, int, uint32_t, const void*, const uint64_t*, const uint64_t*,
                       const int*, const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int);
  int (*launch)(const struct launch_config*, void*, void**, void**);
  int version;
  int started;
} driver;

static _Thread_local char message[1024];

__attribute__((format(printf, 2, 3))) static kiln_status fail(kiln_status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int start = snprintf(message, sizeof message, "%.200s: ", KERNEL_NAME);
  vsnprintf(message + start, sizeof message - (size_t)start, format, values);
  va_end(values);
  return status;
}

static kiln_status check(int result, const char* doing) {
  const char* text = NULL;
  if (result == 0) return KILN_OK;
  driver.error_string(result, &text);
  return fail(KILN_DRIVER_FAILED, "the GPU failed while %s: %s (CUDA error %d)", doing,
              text ? text : "no description", result);
}

#define TRY(step)                       \
  do {                                  \
    const kiln_status outcome = (step); \
    if (outcome) return outcome;        \
  } while (0)

static kiln_status bind_function(void* library, void* function, const char* name) {
  void* symbol = dlsym(library, name);
  if (!symbol) return fail(KILN_DRIVER_FAILED, "the NVIDIA driver is too old: it lacks %s", name);
  memcpy(function, &symbol, sizeof symbol);
  return KILN_OK;
}

static kiln_status start_driver(void) {
  if (driver.started) return KILN_OK;
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (!library) return fail(KILN_DRIVER_FAILED, "the NVIDIA driver could not be loaded (%s)", dlerror());
  TRY(bind_function(library, &driver.get_version, "cuDriverGetVersion"));
  if (driver.get_version(&driver.version) != 0)
    return fail(KILN_DRIVER_FAILED, "libcuda.so.1 is a stub and no driver: install a driver for CUDA 13");
  if (driver.version < 13000) {
    return fail(KILN_DRIVER_FAILED,
                "the NVIDIA driver is too old: it runs CUDA %d.%d, and this cubin needs CUDA 13 (driver 580)",
                driver.version / 1000, driver.version % 1000 / 10);
  }
  TRY(bind_function(library, &driver.init, "cuInit"));
  TRY(bind_function(library, &driver.error_string, "cuGetErrorString"));
  TRY(bind_function(library, &driver.get_device, "cuDeviceGet"));
  TRY(bind_function(library, &driver.device_name, "cuDeviceGetName"));
  TRY(bind_function(library, &driver.device_attribute, "cuDeviceGetAttribute"));
  TRY(bind_function(library, &driver.retain_primary, "cuDevicePrimaryCtxRetain"));
  TRY(bind_function(library, &driver.current_context, "cuCtxGetCurrent"));
  TRY(bind_function(library, &driver.context_id, "cuCtxGetId"));
  TRY(bind_function(library, &driver.stream_id, "cuStreamGetId"));
  TRY(bind_function(library, &driver.context_device, "cuCtxGetDevice"));
  TRY(bind_function(library, &driver.context_resource, "cuCtxGetDevResource"));
  TRY(bind_function(library, &driver.context_affinity, "cuCtxGetExecAffinity"));
  TRY(bind_function(library, &driver.push_context, "cuCtxPushCurrent_v2"));
  TRY(bind_function(library, &driver.pop_context, "cuCtxPopCurrent_v2"));
  TRY(bind_function(library, &driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode"));
  TRY(bind_function(library, &driver.capture_info, "cuStreamGetCaptureInfo_v3"));
  TRY(bind_function(library, &driver.pointer_attribute, "cuPointerGetAttribute"));
  TRY(bind_function(library, &driver.load_module, "cuModuleLoadData"));
  TRY(bind_function(library, &driver.get_function, "cuModuleGetFunction"));
  TRY(bind_function(library, &driver.set_attribute, "cuFuncSetAttribute"));
  TRY(bind_function(library, &driver.resident_ctas, "cuOccupancyMaxActiveBlocksPerMultiprocessor"));
  TRY(bind_function(library, &driver.resident_clusters, "cuOccupancyMaxActiveClusters"));
  TRY(bind_function(library, &driver.fill, "cuMemsetD8Async"));
  TRY(bind_function(library, &driver.encode_tiled, "cuTensorMapEncodeTiled"));
  TRY(bind_function(library, &driver.encode_im2col, "cuTensorMapEncodeIm2col"));
  TRY(bind_function(library, &driver.launch, "cuLaunchKernelEx"));
  TRY(check(driver.init(0), "starting its driver"));
  driver.started = 1;
  return KILN_OK;
}
