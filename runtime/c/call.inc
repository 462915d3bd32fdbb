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
  int threads, cluster, shared_bytes, dependent, sms, ctas_per_sm;
  uint64_t unchanging;  // A bit for each argument that is loaded before the previous kernel ends.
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
    call->status =
        fail(KILN_BAD_ARGUMENT, "the arguments are too large: a number computed from them overflows");
  return overflow ? 0 : value;
}

#define CHECKED_WORD(name, builtin)                            \
  WORD int64_t name(struct call* call, int64_t a, int64_t b) { \
    int64_t result = 0;                                        \
    const int overflow = builtin(a, b, &result);               \
    return checked(call, overflow, result);                    \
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

#define PASS(member, value)                                              \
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
  const int promotion = rank < 2 || strides[1] % 128 == 0 ? PROMOTE_256_BYTES : PROMOTE_128_BYTES;
  const int result =
      pixels > 0 ? driver.encode_im2col(map, parameter->map_type, (uint32_t)rank, base, sizes, strides + 1,
                                        lower, upper, box[0], pixels, steps, 0, swizzle, promotion, 0)
                 : driver.encode_tiled(map, parameter->map_type, (uint32_t)rank, base, sizes, strides + 1,
                                       box, steps, 0, swizzle, promotion, 0);
  call->status = check(result, "encoding a tensor map");
  // Drivers up to CUDA 13.1 may set bit 85 for a tensor under 128 KiB, which makes Blackwell fault.
  if (call->mends_maps && extent + bytes < (128U << 10)) map->bytes[85 / 8] &= (unsigned char)~(1 << 85 % 8);
}
