// scale(x: fp32[n], y: fp32[n], factor=1, offset: int32=0), built by Kiln 0.1.0. It needs only the NVIDIA driver.
#include "old_scale.h"

#define KERNEL_NAME "scale"
#define TARGET_NAMES "sm_90a"
enum { PARAMETER_COUNT = 4, TARGET_COUNT = 1, CODE_COUNT = 1, MOST_VALUES = 6, MOST_MAPS = 1 };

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
  PROMOTE_256_BYTES = 3,
  RESULT_INVALID_VALUE = 1,
  RESULT_INVALID_IMAGE = 200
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
  int (*context_device)(int*);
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
  TRY(bind_function(library, &driver.context_device, "cuCtxGetDevice"));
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

// Which tensors a kernel takes.

struct parameter {
  const char* name;
  int is_tensor, written;
  int dtype, element_bytes, map_type, rank;
  const char* dtype_name;
  int dense;      // The dimension of stride 1, or -1.
  int alignment;  // Bytes that divide the pointer and the other strides.
  int whole;      // They also divide the dense dimension.
  int mappable;   // A tensor map must be able to describe it.
};

struct argument {
  const kiln_tensor* tensor;
  int64_t integer;
  float real;
};

static int is_empty(const kiln_tensor* tensor) {
  for (int i = 0; i < tensor->rank; ++i)
    if (tensor->sizes[i] == 0) return 1;
  return 0;
}

static int may_overlap_itself(const kiln_tensor* tensor) {
  for (int i = 0; i < tensor->rank; ++i) {
    int64_t inner = 0;
    for (int j = 0; j < tensor->rank; ++j) {
      if (j != i && tensor->sizes[j] > 1 && tensor->strides[j] <= tensor->strides[i])
        inner += (tensor->sizes[j] - 1) * tensor->strides[j];
    }
    if (tensor->sizes[i] > 1 && tensor->strides[i] <= inner) return 1;
  }
  return 0;
}

#define REFUSE(...) return fail(KILN_BAD_ARGUMENT, __VA_ARGS__)

static kiln_status check_tensor(const struct parameter* wanted, const kiln_tensor* tensor) {
  // Indices are 32 bits wide on the device, and a tile may reach past the end.
  const int64_t largest_size = (INT64_C(1) << 31) - (1 << 16), most_elements = INT64_C(1) << 56;
  const char* name = wanted->name;
  if (!tensor) REFUSE("%s is null", name);
  if (tensor->dtype != wanted->dtype) REFUSE("%s must have the type %s", name, wanted->dtype_name);
  if (tensor->rank != wanted->rank) REFUSE("%s has rank %d, not %d", name, tensor->rank, wanted->rank);
  int64_t count = 1, reach = 0;
  for (int i = 0; i < tensor->rank; ++i) {
    const int64_t size = tensor->sizes[i], stride = tensor->strides[i];
    if (size < 0 || size > largest_size)
      REFUSE("%s has size %" PRId64 " in dimension %d, and sizes go from 0 to %" PRId64, name, size, i,
             largest_size);
    if (size <= 1) continue;
    if (stride < 0) REFUSE("%s has a negative stride in dimension %d; pass a copy", name, i);
    if (__builtin_mul_overflow(count, size, &count) || count > most_elements ||
        __builtin_mul_overflow(size, stride, &reach) || reach > most_elements)
      REFUSE("%s is larger than any memory", name);
  }
  if (is_empty(tensor)) return KILN_OK;
  if (!tensor->data) REFUSE("%s has a null pointer", name);
  if (wanted->written && may_overlap_itself(tensor))
    REFUSE("%s is written, but its strides let its elements overlap", name);
  return KILN_OK;
}

// Holds a tensor to what the code assumes of it.
static kiln_status check_layout(const struct parameter* wanted, const kiln_tensor* tensor) {
  const char* name = wanted->name;
  const int unit = wanted->alignment / wanted->element_bytes;
  if (wanted->mappable && is_empty(tensor)) REFUSE("%s is empty, and the kernel was not built for that", name);
  if ((uintptr_t)tensor->data % (uintptr_t)wanted->alignment != 0)
    REFUSE("%s has a pointer that is not a multiple of %d bytes", name, wanted->alignment);
  for (int i = 0; i < tensor->rank; ++i) {
    const int64_t size = tensor->sizes[i], stride = tensor->strides[i];
    if (i == wanted->dense && wanted->whole && size % unit != 0)
      REFUSE("%s has size %" PRId64 " in dimension %d, but the kernel was built for multiples of %d", name,
             size, i, unit);
    if (size <= 1) continue;
    if (i == wanted->dense && stride != 1)
      REFUSE("%s has stride %" PRId64 " in dimension %d, but the kernel was built for 1", name, stride, i);
    if (i != wanted->dense && stride % unit != 0)
      REFUSE("%s has stride %" PRId64 " in dimension %d, but the kernel was built for multiples of %d", name,
             stride, i, unit);
    if (wanted->mappable && (stride == 0 || stride >= (INT64_C(1) << 40) / wanted->element_bytes))
      REFUSE("%s has stride %" PRId64 " in dimension %d, which no tensor map can hold", name, stride, i);
  }
  return KILN_OK;
}

// The sums of stride * x, with each x from 0 to most, kept by falling stride.
struct sums {
  struct {
    int64_t stride, most;
  } terms[13];
  int count, patience;
  int64_t largest;
};

static void add_term(struct sums* sums, int64_t stride, int64_t most) {
  if (stride == 0 || most == 0) return;
  int at = 0;
  while (at < sums->count && sums->terms[at].stride > stride) ++at;
  if (at == sums->count || sums->terms[at].stride != stride) {
    for (int i = sums->count++; i > at; --i) sums->terms[i] = sums->terms[i - 1];
    sums->terms[at].stride = stride;
    sums->terms[at].most = 0;
  }
  sums->terms[at].most += most;
  sums->largest += stride * most;
}

// Adds the offset of each byte of a tensor, and returns that of its last.
static int64_t add_offsets(struct sums* sums, const kiln_tensor* tensor, int bytes) {
  const int64_t before = sums->largest;
  add_term(sums, 1, bytes - 1);
  for (int i = 0; i < tensor->rank; ++i)
    if (tensor->sizes[i] > 1) add_term(sums, tensor->strides[i] * bytes, tensor->sizes[i] - 1);
  return sums->largest - before;
}

static int may_reach(struct sums* sums, int first, int64_t total, int64_t largest) {
  if (first == sums->count) return total == 0;
  const int64_t stride = sums->terms[first].stride, most = sums->terms[first].most;
  const int64_t rest = largest - stride * most;
  const int64_t least = total > rest ? (total - rest - 1) / stride + 1 : 0;
  for (int64_t x = most < total / stride ? most : total / stride; x >= least; --x)
    if (--sums->patience < 0 || may_reach(sums, first + 1, total - x * stride, rest)) return 1;
  return 0;
}

// Views that interleave without touching, such as two column slices of one matrix, do not overlap.
static int overlap(const kiln_tensor* a, int a_bytes, const kiln_tensor* b, int b_bytes) {
  if (is_empty(a) || is_empty(b)) return 0;
  struct sums sums = {.patience = 100000};
  const uintptr_t a_last = (uintptr_t)a->data + (uintptr_t)add_offsets(&sums, a, a_bytes);
  const uintptr_t b_last = (uintptr_t)b->data + (uintptr_t)add_offsets(&sums, b, b_bytes);
  if (a_last < (uintptr_t)b->data || b_last < (uintptr_t)a->data) return 0;
  return may_reach(&sums, 0, (int64_t)(b_last - (uintptr_t)a->data), sums.largest);
}

static int same_view(const kiln_tensor* a, const kiln_tensor* b) {
  if (a->data != b->data || a->rank != b->rank) return 0;
  for (int i = 0; i < a->rank; ++i)
    if (a->sizes[i] != b->sizes[i] || (a->sizes[i] > 1 && a->strides[i] != b->strides[i])) return 0;
  return 1;
}

// One launch, and the words in which the generated code describes it.

#define WORD static inline __attribute__((unused))

struct call {
  const struct parameter* parameters;
  const struct argument* arguments;
  kiln_status status;  // The first failure. The steps after it change nothing.
  int mends_maps;
  int64_t resident;

  int64_t clusters, partial_bytes, counter_count;
  void *partials, *counters;
  int value_count, map_count;
  union {
    const void* pointer;
    int32_t narrow;
    int64_t wide;
    float real;
  } values[MOST_VALUES];
  void* pointers[MOST_VALUES];
  struct tensor_map maps[MOST_MAPS];
};

// One schedule, compiled for one target.
struct code {
  const char *target, *entry;
  int major, minor, specific;
  const unsigned char* cubin;
  int threads, cluster, shared_bytes, dependent, sms;
  int (*in_place)(int output, int input);
  void (*measure)(struct call*);
  void (*pass)(struct call*);
};

// A tuning record: on this device, sizes that round up to these take this code.
struct record {
  const char* device;
  const int64_t* sizes;
  int code;
};

#define SIZE(index, dimension) call->arguments[index].tensor->sizes[dimension]
#define STRIDE(index, dimension) call->arguments[index].tensor->strides[dimension]
#define INTEGER(index) call->arguments[index].integer

WORD int64_t checked(struct call* call, int overflow, int64_t value) {
  if (overflow && !call->status)
    call->status = fail(KILN_BAD_ARGUMENT, "the arguments are too large: a number computed from them overflows");
  return overflow ? 0 : value;
}

#define CHECKED_WORD(name, builtin)                           \
  WORD int64_t name(struct call* call, int64_t a, int64_t b) { \
    int64_t result = 0;                                       \
    const int overflow = builtin(a, b, &result);              \
    return checked(call, overflow, result);                   \
  }
CHECKED_WORD(plus, __builtin_add_overflow)
CHECKED_WORD(minus, __builtin_sub_overflow)
CHECKED_WORD(multiply, __builtin_mul_overflow)

WORD int64_t divide(struct call* call, int64_t a, int64_t b) {
  return b == -1 ? minus(call, 0, a) : b == 0 ? 0 : a / b;
}
WORD int64_t modulo(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
WORD int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
WORD int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }
WORD int32_t narrow(struct call* call, int64_t value) {
  return (int32_t)checked(call, value < INT32_MIN || value > INT32_MAX, value);
}

WORD void require(struct call* call, int64_t left, int64_t right, const char* start, const char* middle,
                  const char* end) {
  if (left != right && !call->status)
    call->status = fail(KILN_BAD_ARGUMENT, "%s%" PRId64 "%s%" PRId64 "%s", start, left, middle, right, end);
}

#define PASS(member, value)                                               \
  (call->pointers[call->value_count] = &call->values[call->value_count], \
   call->values[call->value_count++].member = (value))

struct map_dimension {
  int64_t size, stride;
  uint32_t box;
  int step, lower, upper;  // How an im2col load walks it.
};

// The innermost dimension is first. A map with a size below 1 is never used, but must be legal.
WORD void pass_map(struct call* call, int index, int swizzle, uint32_t pixels, int rank,
                   const struct map_dimension* dimensions) {
  const struct parameter* parameter = &call->parameters[index];
  const uint64_t bytes = (uint64_t)parameter->element_bytes, largest_stride = (UINT64_C(1) << 40) - 16;
  uint64_t sizes[5] = {0}, strides[5] = {0};
  uint32_t box[5] = {0}, steps[5] = {1, 1, 1, 1, 1};
  int lower[3] = {0}, upper[3] = {0}, unused = 0;
  for (int i = 0; i < rank; ++i) unused |= dimensions[i].size < 1;
  uint64_t inner = 0, extent = 0;
  for (int i = 0; i < rank; ++i) {
    sizes[i] = unused ? 1 : (uint64_t)dimensions[i].size;
    box[i] = dimensions[i].box;
    // A stride is a multiple of 16 bytes below 2^40, even where it is never used.
    const uint64_t filler = inner < largest_stride ? (inner + 15) / 16 * 16 : largest_stride;
    strides[i] = i == 0 ? bytes : sizes[i] == 1 ? filler : (uint64_t)dimensions[i].stride * bytes;
    inner = strides[i] * sizes[i];
    extent += (sizes[i] - 1) * strides[i];
  }
  for (int i = 1; pixels > 0 && !unused && i + 1 < rank; ++i) {
    steps[i] = (uint32_t)dimensions[i].step;
    lower[i - 1] = dimensions[i].lower;
    upper[i - 1] = dimensions[i].upper;
  }
  struct tensor_map* map = &call->maps[call->map_count++];
  call->pointers[call->value_count++] = map;
  if (call->status) return;
  const void* base = call->arguments[index].tensor->data;
  const int result =
      pixels > 0 ? driver.encode_im2col(map, parameter->map_type, (uint32_t)rank, base, sizes, strides + 1,
                                        lower, upper, box[0], pixels, steps, 0, swizzle, PROMOTE_256_BYTES, 0)
                 : driver.encode_tiled(map, parameter->map_type, (uint32_t)rank, base, sizes, strides + 1, box,
                                       steps, 0, swizzle, PROMOTE_256_BYTES, 0);
  call->status = check(result, "encoding a tensor map");
  // Drivers up to CUDA 13.1 may set bit 85 for a tensor under 128 KiB, which makes Blackwell fault.
  if (call->mends_maps && extent + bytes < (128U << 10)) map->bytes[85 / 8] &= (unsigned char)~(1 << 85 % 8);
}

static _Alignas(16) const unsigned char cubin_0[7184];

// old_scale.sm_90a: tile=256 stages=1 mma=sync specialize=off cluster=1x1 pair=off work=grid store=direct group=1 warps=4 swap=off repack=off dependent=on
static int in_place_0(int output, int input) {
  (void)output, (void)input;
  return (output == 1 && input == 0) || 0;
}

static void measure_0(struct call* call) {
  require(call, SIZE(1, 0), SIZE(0, 0),
          "the size n of y is ", ", but must be ", " as in x");
  require(call, SIZE(0, 0), SIZE(1, 0),
          "scale.cpp:5: size 0 of 'x' is ", ", but its loop runs over size 0 of 'y', which is ", "; index x.fill(0) if they may differ");
  call->clusters = divide(call, plus(call, SIZE(1, 0), 255), 256);
  call->partial_bytes = 0;
  call->counter_count = 0;
}

static void pass_0(struct call* call) {
  PASS(pointer, call->arguments[0].tensor->data);
  PASS(narrow, narrow(call, SIZE(0, 0)));
  PASS(pointer, call->arguments[1].tensor->data);
  PASS(narrow, narrow(call, SIZE(1, 0)));
  PASS(real, call->arguments[2].real);
  PASS(narrow, narrow(call, INTEGER(3)));
}

static const struct parameter parameters[PARAMETER_COUNT] = {
    {.name = "x", .is_tensor = 1, .written = 0, .dtype = KILN_FP32, .dtype_name = "KILN_FP32",
     .element_bytes = 4, .map_type = 7, .rank = 1, .dense = 0, .alignment = 16, .whole = 1, .mappable = 1},
    {.name = "y", .is_tensor = 1, .written = 1, .dtype = KILN_FP32, .dtype_name = "KILN_FP32",
     .element_bytes = 4, .map_type = 7, .rank = 1, .dense = 0, .alignment = 16, .whole = 1, .mappable = 1},
    {.name = "factor"},
    {.name = "offset"},
};

static const struct code codes[CODE_COUNT] = {
    {.target = "sm_90a", .entry = "scale", .major = 9, .minor = 0, .specific = 1, .cubin = cubin_0,
     .threads = 128, .cluster = 1, .shared_bytes = 0, .dependent = 1, .sms = 0,
     .in_place = in_place_0, .measure = measure_0, .pass = pass_0},
};

static const struct record records[] = {
    {NULL, NULL, 0}};

// Finds the GPU, picks the code for it, and launches. The tables `parameters`, `codes` and `records` are above.

// A context is known by its id, which unlike its handle changes when the device is reset.
struct gpu {
  struct gpu* next;
  unsigned long long id;
  char name[256];
  char record_name[300];  // As a tuning record has it, without case or spaces.
  int major, minor, sms, shared_bytes, reads_host_memory;
  int usual_code;
  void* functions[CODE_COUNT];
  int resident[CODE_COUNT];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct gpu* gpus;
static void* primary_context;

// A cubin also runs on later minor versions of its architecture, unless it is specific to one.
static int runs_on(const struct code* code, const struct gpu* gpu) {
  return code->major == gpu->major && (code->specific ? code->minor == gpu->minor : code->minor <= gpu->minor);
}

static kiln_status examine(struct gpu* gpu) {
  int device = 0;
  TRY(check(driver.context_device(&device), "finding the context's device"));
  TRY(check(driver.device_name(gpu->name, (int)sizeof gpu->name - 1, device), "reading its name"));
  int* const fields[] = {&gpu->major, &gpu->minor, &gpu->sms, &gpu->shared_bytes, &gpu->reads_host_memory};
  const int attributes[] = {ATTRIBUTE_MAJOR, ATTRIBUTE_MINOR, ATTRIBUTE_SMS, ATTRIBUTE_SHARED_BYTES,
                            ATTRIBUTE_READS_HOST_MEMORY};
  for (int i = 0; i < 5; ++i)
    TRY(check(driver.device_attribute(fields[i], attributes[i], device), "reading its properties"));
  size_t length = 0;
  for (const char* c = gpu->name; *c; ++c)
    if (*c != ' ') gpu->record_name[length++] = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
  snprintf(gpu->record_name + length, sizeof gpu->record_name - length, ",%dsms", gpu->sms);
  // The first codes are the model's, one for each target, oldest first.
  gpu->usual_code = -1;
  for (int i = 0; i < TARGET_COUNT; ++i)
    if (runs_on(&codes[i], gpu)) gpu->usual_code = i;
  if (gpu->usual_code >= 0) return KILN_OK;
  return fail(KILN_UNKNOWN_DEVICE, "%s has compute capability %d.%d, but the kernel was built for %s",
              gpu->name, gpu->major, gpu->minor, TARGET_NAMES);
}

// Uses the thread's context, or else makes that of GPU 0 current until the caller pops it. Holds the mutex.
static kiln_status find_gpu(struct gpu** found, int* pushed) {
  void* context = NULL;
  unsigned long long id = 0;
  TRY(start_driver());
  TRY(check(driver.current_context(&context), "finding the current context"));
  if (!context) {
    if (!primary_context || driver.context_id(primary_context, &id) != 0) {
      int device = 0;
      TRY(check(driver.get_device(&device, 0), "opening the device"));
      TRY(check(driver.retain_primary(&primary_context, device), "opening its primary context"));
    }
    context = primary_context;
    TRY(check(driver.push_context(context), "opening its primary context"));
    *pushed = 1;
  }
  TRY(check(driver.context_id(context, &id), "examining the current context"));
  for (*found = gpus; *found; *found = (*found)->next)
    if ((*found)->id == id) return KILN_OK;
  struct gpu examined = {.next = gpus, .id = id};
  TRY(examine(&examined));
  *found = malloc(sizeof examined);
  if (!*found) return fail(KILN_DRIVER_FAILED, "the host is out of memory");
  **found = examined;
  gpus = *found;
  return KILN_OK;
}

// Records round each size up to four significant bits.
static int has_sizes(const struct argument* arguments, const int64_t* sizes) {
  for (int i = 0; i < PARAMETER_COUNT; ++i) {
    for (int j = 0; j < parameters[i].rank; ++j) {
      const int64_t size = arguments[i].tensor->sizes[j];
      int64_t step = 1;
      while (step * 16 <= size) step *= 2;
      if ((size + step - 1) / step * step != *sizes++) return 0;
    }
  }
  return 1;
}

static int choose_code(const struct gpu* gpu, const struct argument* arguments) {
  for (const struct record* record = records; record->device; ++record) {
    if (runs_on(&codes[record->code], gpu) && has_sizes(arguments, record->sizes) &&
        strcmp(record->device, gpu->record_name) == 0)
      return record->code;
  }
  return gpu->usual_code;
}

static struct launch_config configure(const struct code* code, int ctas, int dependent, void* stream,
                                      struct launch_attribute attributes[2]) {
  struct launch_config config = {
      {(unsigned)ctas, 1, 1}, {(unsigned)code->threads, 1, 1}, (unsigned)code->shared_bytes, stream, attributes, 0};
  if (code->cluster > 1)
    attributes[config.attribute_count++] = (struct launch_attribute){LAUNCH_CLUSTER, {(unsigned)code->cluster, 1, 1}};
  if (dependent) attributes[config.attribute_count++] = (struct launch_attribute){LAUNCH_DEPENDENT, {1}};
  return config;
}

static kiln_status load_code(struct gpu* gpu, int index) {
  const struct code* code = &codes[index];
  void *module = NULL, *function = NULL;
  int resident = 0;
  if (code->shared_bytes > gpu->shared_bytes) {
    return fail(KILN_UNKNOWN_DEVICE, "its %s code needs %d bytes of shared memory, and %s has %d; build it for that GPU",
                code->target, code->shared_bytes, gpu->name, gpu->shared_bytes);
  }
  const int result = driver.load_module(&module, code->cubin);
  if (result == RESULT_INVALID_IMAGE) {
    return fail(KILN_DRIVER_FAILED, "the driver for CUDA %d.%d is too old for this cubin, or the cubin is damaged",
                driver.version / 1000, driver.version % 1000 / 10);
  }
  TRY(check(result, "loading a kernel"));
  TRY(check(driver.get_function(&function, module, code->entry), "finding a kernel in its cubin"));
  TRY(check(driver.set_attribute(function, FUNCTION_DYNAMIC_SHARED_BYTES, code->shared_bytes),
            "giving a kernel shared memory"));
  if (code->cluster > 8) driver.set_attribute(function, FUNCTION_LARGE_CLUSTERS, 1);
  if (code->cluster > 1) {
    struct launch_attribute attributes[2];
    const struct launch_config config = configure(code, code->cluster * gpu->sms, 0, NULL, attributes);
    TRY(check(driver.resident_clusters(&resident, function, &config), "computing occupancy"));
  } else {
    TRY(check(driver.resident_ctas(&resident, function, code->threads, (size_t)code->shared_bytes),
              "computing occupancy"));
    resident *= gpu->sms;
  }
  if (resident < 1) return fail(KILN_UNKNOWN_DEVICE, "a cluster of %d CTAs does not fit %s", code->cluster, gpu->name);
  if (code->sms > 0) resident = (int)smaller(larger(code->sms / code->cluster, 1), resident);
  gpu->resident[index] = resident;
  gpu->functions[index] = function;
  return KILN_OK;
}

// Loading would otherwise end a stream's capture in an error. Holds the mutex.
static kiln_status ensure_loaded(struct gpu* gpu, int index) {
  int mode = CAPTURE_RELAXED;
  if (gpu->functions[index]) return KILN_OK;
  driver.exchange_capture_mode(&mode);
  const kiln_status status = load_code(gpu, index);
  driver.exchange_capture_mode(&mode);
  return status;
}

// A kernel that is given a host pointer faults, and takes the whole context with it.
static kiln_status check_reachable(const struct gpu* gpu, const char* name, const void* memory, void* stream) {
  unsigned long long value = 0;
  int capturing = 0;
  if (driver.pointer_attribute(&value, POINTER_ON_DEVICE, (uintptr_t)memory) != RESULT_INVALID_VALUE)
    return KILN_OK;
  // Memory that has a type but no address in this context is another GPU's. Pageable memory has neither.
  if (gpu->reads_host_memory &&
      driver.pointer_attribute(&value, POINTER_MEMORY_TYPE, (uintptr_t)memory) == RESULT_INVALID_VALUE)
    return KILN_OK;
  // Memory that a graph allocates does not exist yet while the graph is captured.
  if (stream) driver.capture_info(stream, &capturing, NULL, NULL, NULL, NULL, NULL);
  if (!capturing) REFUSE("%s is not in memory that %s can reach; copy it there", name, gpu->name);
  return KILN_OK;
}

static kiln_status check_memory(const struct gpu* gpu, const struct code* code, const struct argument* arguments,
                                void* stream) {
  for (int i = 0; i < PARAMETER_COUNT; ++i) {
    const kiln_tensor* tensor = arguments[i].tensor;
    if (!tensor || is_empty(tensor)) continue;
    TRY(check_reachable(gpu, parameters[i].name, tensor->data, stream));
    for (int j = 0; j < PARAMETER_COUNT && parameters[i].written; ++j) {
      const int bytes = parameters[i].element_bytes, other_bytes = parameters[j].element_bytes;
      if (j == i || !arguments[j].tensor || !overlap(tensor, bytes, arguments[j].tensor, other_bytes)) continue;
      if (!code->in_place(i, j) || bytes != other_bytes || !same_view(tensor, arguments[j].tensor))
        REFUSE("the output %s overlaps %s; give it memory of its own", parameters[i].name, parameters[j].name);
    }
  }
  return KILN_OK;
}

// What the caller wants. With `needed`, that is only the size of the workspace.
struct request {
  const struct argument* arguments;
  size_t* needed;
  void* workspace;
  size_t workspace_bytes;
  void* stream;
};

static kiln_status run(const struct gpu* gpu, int index, const struct request* request, int has_work) {
  const struct code* code = &codes[index];
  struct call call;
  call.parameters = parameters;
  call.arguments = request->arguments;
  call.status = KILN_OK;
  call.mends_maps = gpu->major >= 10 && driver.version <= 13010;
  call.resident = gpu->resident[index];
  call.value_count = call.map_count = 0;
  code->measure(&call);
  const int ctas = narrow(&call, multiply(&call, call.clusters, code->cluster));
  if (call.status || ctas <= 0 || !has_work) return call.status;

  const size_t partial_bytes = ((size_t)call.partial_bytes + 255) / 256 * 256;
  const size_t counter_bytes = ((size_t)call.counter_count * 4 + 255) / 256 * 256;
  const size_t needed = partial_bytes + counter_bytes;
  if (request->needed) {
    *request->needed = needed;
    return KILN_OK;
  }
  TRY(check_memory(gpu, code, request->arguments, request->stream));
  if (needed > 0) {
    const size_t given = request->workspace ? request->workspace_bytes : 0;
    if (given < needed) REFUSE("the workspace has %zu bytes, and this launch needs %zu", given, needed);
    if ((uintptr_t)request->workspace % 256 != 0) REFUSE("the workspace must be aligned to 256 bytes");
    TRY(check_reachable(gpu, "the workspace", request->workspace, request->stream));
  }
  call.partials = partial_bytes ? request->workspace : NULL;
  call.counters = counter_bytes ? (char*)request->workspace + partial_bytes : NULL;
  code->pass(&call);
  TRY(call.status);
  if (counter_bytes)
    TRY(check(driver.fill((uintptr_t)call.counters, 0, counter_bytes, request->stream), "filling memory"));
  struct launch_attribute attributes[2];
  const struct launch_config config = configure(code, ctas, code->dependent, request->stream, attributes);
  return check(driver.launch(&config, gpu->functions[index], call.pointers, NULL), "launching a kernel");
}

static kiln_status serve(const struct request* request) {
  int has_work = 0;
  if (request->needed) *request->needed = 0;
  for (int i = 0; i < PARAMETER_COUNT; ++i) {
    if (!parameters[i].is_tensor) continue;
    TRY(check_tensor(&parameters[i], request->arguments[i].tensor));
    has_work |= parameters[i].written && !is_empty(request->arguments[i].tensor);
  }
  for (int i = 0; i < PARAMETER_COUNT && has_work; ++i)
    if (parameters[i].is_tensor) TRY(check_layout(&parameters[i], request->arguments[i].tensor));

  struct gpu* gpu = NULL;
  int pushed = 0, index = 0;
  pthread_mutex_lock(&mutex);
  kiln_status status = find_gpu(&gpu, &pushed);
  if (!status) index = choose_code(gpu, request->arguments);
  if (!status) status = ensure_loaded(gpu, index);
  pthread_mutex_unlock(&mutex);
  if (!status) status = run(gpu, index, request, has_work);
  void* popped = NULL;
  if (pushed) driver.pop_context(&popped);
  return status;
}

kiln_status old_scale_launch(
    const kiln_tensor* argument_0,
    const kiln_tensor* argument_1,
    float argument_2,
    int32_t argument_3,
    void* workspace, size_t workspace_bytes, void* stream) {
  const struct argument arguments[] = {{.tensor = argument_0}, {.tensor = argument_1}, {.real = argument_2}, {.integer = argument_3}};
  return serve(&(struct request){arguments, NULL, workspace, workspace_bytes, stream});
}

kiln_status old_scale_workspace(
    const kiln_tensor* argument_0,
    const kiln_tensor* argument_1,
    float argument_2,
    int32_t argument_3,
    size_t* bytes) {
  const struct argument arguments[] = {{.tensor = argument_0}, {.tensor = argument_1}, {.real = argument_2}, {.integer = argument_3}};
  size_t ignored = 0;
  return serve(&(struct request){arguments, bytes ? bytes : &ignored, NULL, 0, NULL});
}

const char* old_scale_error(void) { return message; }

static _Alignas(16) const unsigned char cubin_0[7184] = {
127,69,76,70,2,1,1,65,8,0,0,0,0,0,0,0,2,0,190,0,1,0,0,0,0,0,0,0,0,0,0,0,248,26,0,0,0,0,0,0,
184,21,0,0,0,0,0,0,4,90,0,10,64,0,56,0,5,0,64,0,21,0,1,0,0,46,115,104,115,116,114,116,97,98,0,46,115,116,114,116,
97,98,0,46,115,121,109,116,97,98,0,46,115,121,109,116,97,98,95,115,104,110,100,120,0,46,110,111,116,101,46,110,118,46,116,107,105,110,102,111,
0,46,110,111,116,101,46,110,118,46,99,117,105,110,102,111,0,46,110,118,46,105,110,102,111,0,46,110,118,46,99,111,109,112,97,116,0,46,116,101,
120,116,46,115,99,97,108,101,0,46,110,118,46,105,110,102,111,46,115,99,97,108,101,0,46,110,118,46,115,104,97,114,101,100,46,115,99,97,108,101,
0,46,110,118,46,115,104,97,114,101,100,46,114,101,115,101,114,118,101,100,46,48,0,46,100,101,98,117,103,95,102,114,97,109,101,0,46,100,101,98,
117,103,95,108,105,110,101,0,46,100,101,98,117,103,95,115,116,114,0,46,114,101,108,97,46,100,101,98,117,103,95,108,105,110,101,0,46,114,101,108,
46,100,101,98,117,103,95,108,105,110,101,0,46,110,118,95,100,101,98,117,103,95,108,105,110,101,95,115,97,115,115,0,46,114,101,108,46,110,118,95,
100,101,98,117,103,95,108,105,110,101,95,115,97,115,115,0,46,114,101,108,97,46,110,118,95,100,101,98,117,103,95,108,105,110,101,95,115,97,115,115,
0,46,110,118,95,100,101,98,117,103,95,112,116,120,95,116,120,116,0,46,114,101,108,46,100,101,98,117,103,95,102,114,97,109,101,0,46,114,101,108,
97,46,100,101,98,117,103,95,102,114,97,109,101,0,46,110,118,46,99,97,108,108,103,114,97,112,104,0,46,110,118,46,112,114,111,116,111,116,121,112,
101,0,46,110,118,46,99,111,110,115,116,97,110,116,48,46,115,99,97,108,101,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,46,115,104,115,116,114,116,97,98,0,46,115,116,114,116,97,98,0,46,115,
121,109,116,97,98,0,46,115,121,109,116,97,98,95,115,104,110,100,120,0,46,110,111,116,101,46,110,118,46,116,107,105,110,102,111,0,46,110,111,116,
101,46,110,118,46,99,117,105,110,102,111,0,46,110,118,46,105,110,102,111,0,46,110,118,46,99,111,109,112,97,116,0,46,116,101,120,116,46,115,99,
97,108,101,0,46,110,118,46,105,110,102,111,46,115,99,97,108,101,0,46,110,118,46,115,104,97,114,101,100,46,115,99,97,108,101,0,46,110,118,46,
114,101,115,101,114,118,101,100,83,109,101,109,46,111,102,102,115,101,116,48,0,46,110,118,46,115,104,97,114,101,100,46,114,101,115,101,114,118,101,100,
46,48,0,95,95,110,118,95,114,101,115,101,114,118,101,100,83,77,69,77,95,111,102,102,115,101,116,95,48,95,97,108,105,97,115,0,46,100,101,98,
117,103,95,102,114,97,109,101,0,46,100,101,98,117,103,95,108,105,110,101,0,46,100,101,98,117,103,95,115,116,114,0,46,114,101,108,97,46,100,101,
98,117,103,95,108,105,110,101,0,46,114,101,108,46,100,101,98,117,103,95,108,105,110,101,0,46,110,118,95,100,101,98,117,103,95,108,105,110,101,95,
115,97,115,115,0,46,114,101,108,46,110,118,95,100,101,98,117,103,95,108,105,110,101,95,115,97,115,115,0,46,114,101,108,97,46,110,118,95,100,101,
98,117,103,95,108,105,110,101,95,115,97,115,115,0,46,110,118,95,100,101,98,117,103,95,112,116,120,95,116,120,116,0,46,114,101,108,46,100,101,98,
117,103,95,102,114,97,109,101,0,46,114,101,108,97,46,100,101,98,117,103,95,102,114,97,109,101,0,46,110,118,46,99,97,108,108,103,114,97,112,104,
0,46,110,118,46,112,114,111,116,111,116,121,112,101,0,115,99,97,108,101,0,46,110,118,46,99,111,110,115,116,97,110,116,48,46,115,99,97,108,101,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,41,0,0,0,3,0,9,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,57,0,0,0,3,0,10,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
93,0,0,0,3,0,18,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,137,0,0,0,33,0,0,0,0,0,0,0,0,0,0,0,
4,0,0,0,0,0,0,0,184,0,0,0,32,160,19,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,217,0,0,0,3,0,4,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,230,0,0,0,3,0,5,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
242,0,0,0,3,0,6,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,30,1,0,0,3,0,7,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,99,1,0,0,3,0,8,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,152,1,0,0,3,0,14,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,180,1,0,0,18,16,18,0,0,0,0,0,0,0,0,0,0,3,0,0,0,0,0,0,
186,1,0,0,3,0,20,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,255,255,255,255,36,0,0,0,0,0,0,0,255,255,255,255,
255,255,255,255,3,0,4,124,255,255,255,255,15,12,129,128,128,40,0,8,255,129,128,40,8,129,128,128,40,0,0,0,255,255,255,255,44,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,3,0,0,0,0,0,0,4,8,0,0,0,12,129,128,128,40,0,4,
140,0,0,0,0,0,0,0,208,0,0,0,2,0,38,0,0,0,1,1,251,14,10,0,1,1,1,1,0,0,0,1,47,107,105,108,110,0,0,115,
99,97,108,101,46,99,117,0,1,0,0,0,0,0,0,0,0,9,2,0,0,0,0,0,0,0,0,4,1,3,43,1,241,0,3,144,2,0,3,92,
1,0,3,144,0,0,3,35,2,16,1,3,11,2,16,1,0,3,144,2,0,3,82,2,16,1,0,3,144,0,0,3,50,2,16,1,3,119,2,16,
1,247,3,118,2,16,1,3,7,2,128,1,1,0,3,144,11,27,3,106,1,0,3,144,0,0,3,15,2,16,1,3,5,2,32,1,3,2,2,32,
1,3,127,2,32,1,240,2,48,1,0,3,144,18,27,3,106,1,0,3,144,0,0,3,28,2,16,1,236,240,240,240,2,192,0,1,0,3,144,25,
75,3,106,1,0,3,144,0,0,3,23,2,16,1,2,176,1,0,1,1,95,90,50,49,97,119,97,105,116,95,112,114,101,118,105,111,117,115,95,107,
101,114,110,101,108,118,0,95,90,49,48,108,111,97,100,95,119,104,111,108,101,73,76,105,50,69,102,102,69,54,86,101,99,116,111,114,73,84,48,95,
88,84,95,69,69,80,75,83,49,95,98,84,49,95,0,95,90,49,49,115,116,111,114,101,95,119,104,111,108,101,73,54,86,101,99,116,111,114,73,102,
76,105,50,69,69,69,118,80,118,84,95,0,152,0,0,0,2,0,16,0,0,0,1,1,251,14,10,0,1,1,1,1,0,0,0,1,0,0,0,9,
2,0,0,0,0,0,0,0,0,4,0,3,24,1,3,17,2,16,1,243,3,26,2,16,1,3,99,2,16,1,3,48,2,16,1,3,99,2,16,1,
3,27,2,16,1,3,87,2,16,1,241,243,240,235,245,234,245,3,19,2,16,1,3,117,2,16,1,3,121,2,16,1,3,9,2,16,1,3,4,2,
32,1,3,81,2,16,1,3,45,2,16,1,3,13,2,16,1,3,2,2,48,1,3,11,2,16,1,3,121,2,16,1,241,241,243,245,3,3,2,48,
1,243,2,176,1,0,1,1,0,0,0,0,0,0,0,0,46,118,101,114,115,105,111,110,32,57,46,48,0,46,116,97,114,103,101,116,32,115,109,95,
57,48,97,0,46,97,100,100,114,101,115,115,95,115,105,122,101,32,54,52,0,0,0,0,46,118,105,115,105,98,108,101,32,46,101,110,116,114,121,32,
115,99,97,108,101,40,0,46,112,97,114,97,109,32,46,117,54,52,32,115,99,97,108,101,95,112,97,114,97,109,95,48,44,0,46,112,97,114,97,109,
32,46,117,51,50,32,115,99,97,108,101,95,112,97,114,97,109,95,49,44,0,46,112,97,114,97,109,32,46,117,54,52,32,115,99,97,108,101,95,112,
97,114,97,109,95,50,44,0,46,112,97,114,97,109,32,46,117,51,50,32,115,99,97,108,101,95,112,97,114,97,109,95,51,44,0,46,112,97,114,97,
109,32,46,102,51,50,32,115,99,97,108,101,95,112,97,114,97,109,95,52,44,0,46,112,97,114,97,109,32,46,117,51,50,32,115,99,97,108,101,95,
112,97,114,97,109,95,53,0,41,0,46,109,97,120,110,116,105,100,32,49,50,56,44,32,49,44,32,49,0,46,109,105,110,110,99,116,97,112,101,114,
115,109,32,49,0,123,0,46,114,101,103,32,46,112,114,101,100,32,9,37,112,60,51,62,59,0,46,114,101,103,32,46,102,51,50,32,9,37,102,60,
49,53,62,59,0,46,114,101,103,32,46,98,51,50,32,9,37,114,60,50,51,62,59,0,46,114,101,103,32,46,98,54,52,32,9,37,114,100,60,49,
48,62,59,0,0,0,0,108,100,46,112,97,114,97,109,46,117,54,52,32,9,37,114,100,50,44,32,91,115,99,97,108,101,95,112,97,114,97,109,95,
48,93,59,0,108,100,46,112,97,114,97,109,46,117,51,50,32,9,37,114,51,44,32,91,115,99,97,108,101,95,112,97,114,97,109,95,49,93,59,0,
108,100,46,112,97,114,97,109,46,117,54,52,32,9,37,114,100,51,44,32,91,115,99,97,108,101,95,112,97,114,97,109,95,50,93,59,0,108,100,46,
112,97,114,97,109,46,117,51,50,32,9,37,114,49,44,32,91,115,99,97,108,101,95,112,97,114,97,109,95,51,93,59,0,108,100,46,112,97,114,97,
109,46,102,51,50,32,9,37,102,55,44,32,91,115,99,97,108,101,95,112,97,114,97,109,95,52,93,59,0,108,100,46,112,97,114,97,109,46,117,51,
50,32,9,37,114,50,44,32,91,115,99,97,108,101,95,112,97,114,97,109,95,53,93,59,0,0,0,0,103,114,105,100,100,101,112,99,111,110,116,114,
111,108,46,119,97,105,116,59,0,103,114,105,100,100,101,112,99,111,110,116,114,111,108,46,108,97,117,110,99,104,95,100,101,112,101,110,100,101,110,116,
115,59,0,0,0,109,111,118,46,117,51,50,32,9,37,114,52,44,32,37,116,105,100,46,120,59,0,0,115,104,114,46,115,51,50,32,9,37,114,53,
44,32,37,114,52,44,32,51,49,59,0,115,104,114,46,117,51,50,32,9,37,114,54,44,32,37,114,53,44,32,50,55,59,0,97,100,100,46,115,51,
50,32,9,37,114,55,44,32,37,114,52,44,32,37,114,54,59,0,97,110,100,46,98,51,50,32,32,9,37,114,56,44,32,37,114,55,44,32,50,49,
52,55,52,56,51,54,49,54,59,0,115,117,98,46,115,51,50,32,9,37,114,57,44,32,37,114,52,44,32,37,114,56,59,0,115,104,108,46,98,51,
50,32,9,37,114,49,48,44,32,37,114,57,44,32,49,59,0,115,104,114,46,115,51,50,32,9,37,114,49,49,44,32,37,114,55,44,32,53,59,0,
115,104,114,46,115,51,50,32,9,37,114,49,50,44,32,37,114,55,44,32,51,49,59,0,115,104,114,46,117,51,50,32,9,37,114,49,51,44,32,37,
114,49,50,44,32,51,48,59,0,97,100,100,46,115,51,50,32,9,37,114,49,52,44,32,37,114,49,49,44,32,37,114,49,51,59,0,97,110,100,46,
98,51,50,32,32,9,37,114,49,53,44,32,37,114,49,52,44,32,54,55,49,48,56,56,54,48,59,0,115,117,98,46,115,51,50,32,9,37,114,49,
54,44,32,37,114,49,49,44,32,37,114,49,53,59,0,115,104,108,46,98,51,50,32,9,37,114,49,55,44,32,37,114,49,54,44,32,54,59,0,0,
109,111,118,46,117,51,50,32,9,37,114,49,56,44,32,37,99,116,97,105,100,46,120,59,0,0,115,104,108,46,98,51,50,32,9,37,114,49,57,44,
32,37,114,49,56,44,32,56,59,0,0,97,100,100,46,115,51,50,32,9,37,114,50,48,44,32,37,114,49,48,44,32,37,114,49,57,59,0,0,97,
100,100,46,115,51,50,32,9,37,114,50,49,44,32,37,114,50,48,44,32,37,114,49,55,59,0,0,99,118,116,46,115,54,52,46,115,51,50,32,9,
37,114,100,49,44,32,37,114,50,49,59,0,0,115,101,116,112,46,103,101,46,117,51,50,32,9,37,112,49,44,32,37,114,50,49,44,32,37,114,51,
59,0,109,111,118,46,102,51,50,32,9,37,102,49,51,44,32,48,102,48,48,48,48,48,48,48,48,59,0,0,0,109,111,118,46,102,51,50,32,9,
37,102,49,52,44,32,37,102,49,51,59,0,64,37,112,49,32,98,114,97,32,9,36,76,95,95,66,66,48,95,50,59,0,0,0,99,118,116,97,46,
116,111,46,103,108,111,98,97,108,46,117,54,52,32,9,37,114,100,52,44,32,37,114,100,50,59,0,0,115,104,108,46,98,54,52,32,9,37,114,100,
53,44,32,37,114,100,49,44,32,50,59,0,97,100,100,46,115,54,52,32,9,37,114,100,54,44,32,37,114,100,52,44,32,37,114,100,53,59,0,0,
108,100,46,103,108,111,98,97,108,46,118,50,46,102,51,50,32,9,123,37,102,49,52,44,32,37,102,49,51,125,44,32,91,37,114,100,54,93,59,0,
0,36,76,95,95,66,66,48,95,50,58,0,0,99,118,116,46,114,110,46,102,51,50,46,115,51,50,32,9,37,102,49,50,44,32,37,114,50,59,0,
0,102,109,97,46,114,110,46,102,51,50,32,9,37,102,53,44,32,37,102,49,52,44,32,37,102,55,44,32,37,102,49,50,59,0,0,102,109,97,46,
114,110,46,102,51,50,32,9,37,102,54,44,32,37,102,49,51,44,32,37,102,55,44,32,37,102,49,50,59,0,99,118,116,46,117,51,50,46,117,54,
52,32,9,37,114,50,50,44,32,37,114,100,49,59,0,0,115,101,116,112,46,103,101,46,117,51,50,32,9,37,112,50,44,32,37,114,50,50,44,32,
37,114,49,59,0,64,37,112,50,32,98,114,97,32,9,36,76,95,95,66,66,48,95,52,59,0,0,0,99,118,116,97,46,116,111,46,103,108,111,98,
97,108,46,117,54,52,32,9,37,114,100,55,44,32,37,114,100,51,59,0,0,115,104,108,46,98,54,52,32,9,37,114,100,56,44,32,37,114,100,49,
44,32,50,59,0,97,100,100,46,115,54,52,32,9,37,114,100,57,44,32,37,114,100,55,44,32,37,114,100,56,59,0,0,0,115,116,46,103,108,111,
98,97,108,46,118,50,46,102,51,50,32,9,91,37,114,100,57,93,44,32,123,37,102,53,44,32,37,102,54,125,59,0,0,36,76,95,95,66,66,48,
95,52,58,0,0,114,101,116,59,0,0,125,0,0,46,115,101,99,116,105,111,110,9,46,100,101,98,117,103,95,115,116,114,0,123,0,36,76,95,95,
105,110,102,111,95,115,116,114,105,110,103,48,58,0,0,36,76,95,95,105,110,102,111,95,115,116,114,105,110,103,49,58,0,0,0,36,76,95,95,105,
110,102,111,95,115,116,114,105,110,103,50,58,0,0,0,125,0,0,0,0,12,0,0,0,156,0,0,0,208,7,0,0,78,86,73,68,73,65,32,67,
111,114,112,0,2,0,0,0,0,0,0,0,1,0,0,0,7,0,0,0,54,0,0,0,102,0,0,0,0,112,116,120,97,115,0,67,117,100,97,32,
99,111,109,112,105,108,97,116,105,111,110,32,116,111,111,108,115,44,32,114,101,108,101,97,115,101,32,49,51,46,48,44,32,86,49,51,46,48,46,56,
56,0,66,117,105,108,100,32,115,121,115,116,101,109,32,109,117,115,116,32,100,101,102,105,110,101,32,84,79,79,76,83,95,86,69,82,83,73,79,78,
95,69,88,84,69,78,68,69,68,0,45,118,32,32,45,108,105,110,101,105,110,102,111,32,32,45,97,114,99,104,32,115,109,95,57,48,97,32,0,0,
12,0,0,0,8,0,0,0,232,3,0,0,78,86,73,68,73,65,32,67,111,114,112,0,2,0,90,0,130,0,0,0,4,47,8,0,12,0,0,0,
10,0,0,0,4,17,8,0,12,0,0,0,0,0,0,0,4,18,8,0,12,0,0,0,0,0,0,0,2,9,1,0,2,2,1,0,2,5,5,0,
3,7,1,1,2,3,0,0,2,6,1,0,4,11,8,0,0,0,0,0,0,0,0,0,4,55,4,0,130,0,0,0,4,23,12,0,0,0,0,0,
5,0,32,0,0,240,17,0,4,23,12,0,0,0,0,0,4,0,28,0,0,240,17,0,4,23,12,0,0,0,0,0,3,0,24,0,0,240,17,0,
4,23,12,0,0,0,0,0,2,0,16,0,0,240,33,0,4,23,12,0,0,0,0,0,1,0,8,0,0,240,17,0,4,23,12,0,0,0,0,0,
0,0,0,0,0,240,33,0,3,80,0,0,3,27,255,0,3,95,1,1,4,28,8,0,0,2,0,0,80,2,0,0,4,5,12,0,128,0,0,0,
1,0,0,0,1,0,0,0,3,25,36,0,4,10,8,0,13,0,0,0,16,2,36,0,4,54,4,0,8,0,0,0,0,0,0,0,255,255,255,255,
0,0,0,0,254,255,255,255,0,0,0,0,253,255,255,255,0,0,0,0,252,255,255,255,51,0,0,0,0,0,0,0,2,0,0,0,12,0,0,0,
0,0,0,0,0,0,0,0,29,0,0,0,0,0,0,0,2,0,0,0,12,0,0,0,0,0,0,0,0,0,0,0,68,0,0,0,0,0,0,0,
2,0,0,0,12,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,130,123,1,255,0,10,0,0,0,8,0,0,0,226,15,0,
46,120,0,0,0,0,0,0,0,0,0,0,0,226,15,0,25,121,5,0,0,0,0,0,0,33,0,0,0,34,14,0,185,122,4,0,0,134,0,0,
0,8,0,0,0,202,15,0,45,120,0,0,0,0,0,0,0,0,0,0,0,226,15,0,185,122,8,0,0,138,0,0,0,10,0,0,0,226,15,0,
25,121,7,0,0,0,0,0,0,37,0,0,0,98,14,0,185,122,6,0,0,140,0,0,0,8,0,0,0,226,15,0,25,120,0,255,31,0,0,0,
5,20,1,0,0,200,31,0,17,114,0,0,5,0,0,0,255,40,143,7,0,200,15,0,25,120,2,255,5,0,0,0,0,20,1,0,0,228,15,16,
25,120,3,255,31,0,0,0,0,20,1,0,0,228,15,0,18,120,0,0,224,255,255,127,255,192,142,7,0,228,15,0,17,114,3,3,2,0,0,0,
255,16,143,7,0,198,15,0,36,120,0,5,1,0,0,0,0,10,142,7,0,226,15,0,18,120,3,3,252,255,255,3,255,192,142,7,0,228,15,0,
5,120,4,0,0,0,0,0,0,255,1,0,0,226,15,0,36,120,0,7,128,0,0,0,0,2,142,7,0,228,47,0,36,120,3,2,1,0,0,0,
3,10,142,7,0,200,15,0,36,120,0,3,32,0,0,0,0,2,142,7,0,200,15,0,36,120,0,0,2,0,0,0,255,0,142,7,0,202,15,0,
12,124,0,0,4,0,0,0,112,96,240,11,0,226,15,0,185,122,4,0,0,130,0,0,0,10,0,0,0,226,15,0,25,120,7,255,31,0,0,0,
0,20,1,0,0,214,15,0,130,139,2,255,0,132,0,0,0,10,0,0,0,36,14,0,17,130,2,0,2,0,0,0,255,16,130,7,0,200,31,0,
17,130,3,0,3,0,0,0,7,20,143,0,0,202,15,0,129,137,4,2,4,0,0,0,0,27,30,12,0,162,14,0,12,124,0,0,8,0,0,0,
112,96,240,11,0,228,15,0,69,124,6,0,6,0,0,0,0,20,32,8,0,202,15,0,35,124,4,4,9,0,0,0,6,0,0,8,0,226,79,16,
35,124,5,5,9,0,0,0,6,0,0,8,0,202,15,0,77,9,0,0,0,0,0,0,0,0,128,3,0,234,15,0,185,122,6,0,0,136,0,0,
0,10,0,0,0,228,15,0,17,124,2,0,6,0,0,0,255,16,128,15,0,200,15,0,17,124,3,0,7,0,0,0,7,20,15,8,0,202,15,0,
134,121,0,2,4,0,0,0,4,27,16,12,0,226,15,0,77,121,0,0,0,0,0,0,0,0,128,3,0,234,15,0,71,121,252,0,252,255,255,255,
255,255,131,3,0,192,15,0,24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,
24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,24,121,0,0,0,0,0,0,
0,0,0,0,0,192,15,0,24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,
24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,24,121,0,0,0,0,0,0,0,0,0,0,0,192,15,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,3,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,64,0,0,0,0,0,0,0,142,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,11,0,0,0,3,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,243,1,0,0,0,0,0,0,
206,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,19,0,0,0,2,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,200,3,0,0,0,0,0,0,80,1,0,0,0,0,0,0,2,0,0,0,14,0,0,0,
8,0,0,0,0,0,0,0,24,0,0,0,0,0,0,0,159,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
24,5,0,0,0,0,0,0,104,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
172,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,128,5,0,0,0,0,0,0,212,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,184,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,84,6,0,0,0,0,0,0,112,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,228,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,196,6,0,0,0,0,0,0,
156,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,41,1,0,0,1,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,96,7,0,0,0,0,0,0,233,6,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,41,0,0,0,7,0,0,0,0,0,0,2,0,0,0,0,0,0,0,0,0,0,0,0,
76,14,0,0,0,0,0,0,180,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,4,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
57,0,0,0,7,0,0,0,64,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,15,0,0,0,0,0,0,32,0,0,0,0,0,0,0,
9,0,0,0,12,0,0,0,4,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,73,0,0,0,0,0,0,112,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,32,15,0,0,0,0,0,0,36,0,0,0,0,0,0,0,3,0,0,0,0,0,0,0,4,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,82,0,0,0,134,0,0,112,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,68,15,0,0,0,0,0,0,
36,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,4,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,105,0,0,0,0,0,0,112,
64,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,104,15,0,0,0,0,0,0,168,0,0,0,0,0,0,0,3,0,0,0,18,0,0,0,
4,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,94,1,0,0,1,0,0,112,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
16,16,0,0,0,0,0,0,32,0,0,0,0,0,0,0,3,0,0,0,0,0,0,0,4,0,0,0,0,0,0,0,8,0,0,0,0,0,0,0,
195,0,0,0,4,0,0,0,64,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,48,16,0,0,0,0,0,0,24,0,0,0,0,0,0,0,
3,0,0,0,5,0,0,0,8,0,0,0,0,0,0,0,24,0,0,0,0,0,0,0,16,1,0,0,4,0,0,0,64,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,72,16,0,0,0,0,0,0,24,0,0,0,0,0,0,0,3,0,0,0,7,0,0,0,8,0,0,0,0,0,0,0,
24,0,0,0,0,0,0,0,76,1,0,0,4,0,0,0,64,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,96,16,0,0,0,0,0,0,
24,0,0,0,0,0,0,0,3,0,0,0,4,0,0,0,8,0,0,0,0,0,0,0,24,0,0,0,0,0,0,0,93,0,0,0,1,0,0,0,
6,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,128,16,0,0,0,0,0,0,0,3,0,0,0,0,0,0,3,0,0,0,12,0,0,0,
128,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,137,0,0,0,8,0,0,0,3,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
128,19,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
122,1,0,0,1,0,0,0,66,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,128,19,0,0,0,0,0,0,52,2,0,0,0,0,0,0,
0,0,0,0,18,0,0,0,4,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,6,0,0,0,4,0,0,0,248,26,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,24,1,0,0,0,0,0,0,24,1,0,0,0,0,0,0,8,0,0,0,0,0,0,0,
1,0,0,0,4,0,0,0,248,26,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,24,1,0,0,0,0,0,0,
24,1,0,0,0,0,0,0,8,0,0,0,0,0,0,0,1,0,0,0,5,0,0,0,128,16,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
0,0,0,0,0,0,0,0,0,3,0,0,0,0,0,0,0,3,0,0,0,0,0,0,8,0,0,0,0,0,0,0,1,0,0,0,6,0,0,0,
128,19,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
8,0,0,0,0,0,0,0,1,0,0,0,4,0,0,0,128,19,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,
52,2,0,0,0,0,0,0,52,2,0,0,0,0,0,0,8,0,0,0,0,0,0,0,};
