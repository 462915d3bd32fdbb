// One call, and the words in which the generated code describes it.

struct call {
  const struct gpu* gpu;
  const struct code* code;
  const struct parameter* parameters;
  // The caller's, and then the code's own: its tensors in the workspace, and the counts of its loops.
  struct argument arguments[MOST_ARGUMENTS];
  kiln_tensor own_tensors[MOST_ARGUMENTS];
  kiln_status status;  // The first failure. The steps after it change nothing.
  int gpu_major;
  void* stream;
  size_t most_partial_bytes, most_counter_bytes;

  // The rest is for the launch at hand.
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

// One entry of a cubin.
struct kernel {
  const char* entry;
  const unsigned char* cubin;
  int threads, cluster, shared_bytes, dependent, sms, ctas_per_sm;
  uint64_t unchanging;  // A bit for each argument that is loaded before the previous kernel ends.
  void (*measure)(struct call*);
  void (*pass)(struct call*);
};

// One schedule, compiled for one target.
struct code {
  const char* target;
  int major, minor, specific, cluster;
  int first_kernel, kernel_count;
  const struct parameter* parameters;
  int (*in_place)(int output, int input);
  void (*prepare)(struct call*);
  // Visits each launch in order, by the number of its kernel among this code's.
  void (*walk)(struct call*, kiln_status (*visit)(struct call*, int));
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

RULE int64_t checked(struct call* call, int overflow, int64_t value) {
  if (overflow && !call->status)
    call->status =
        fail(KILN_BAD_ARGUMENT, "the arguments are too large: a number computed from them overflows");
  return overflow ? 0 : value;
}

#define CHECKED_WORD(name, builtin)                            \
  RULE int64_t name(struct call* call, int64_t a, int64_t b) { \
    int64_t result = 0;                                        \
    const int overflow = builtin(a, b, &result);               \
    return checked(call, overflow, result);                    \
  }
CHECKED_WORD(plus, __builtin_add_overflow)
CHECKED_WORD(minus, __builtin_sub_overflow)
CHECKED_WORD(multiply, __builtin_mul_overflow)
CHECKED_WORD(divide, divide_overflow)

RULE int32_t narrow(struct call* call, int64_t value) {
  return (int32_t)checked(call, value < INT32_MIN || value > INT32_MAX, value);
}

RULE void require(struct call* call, int64_t left, int64_t right, const char* start, const char* middle,
                  const char* end) {
  if (left != right && !call->status)
    call->status = fail(KILN_BAD_ARGUMENT, "%s%" PRId64 "%s%" PRId64 "%s", start, left, middle, right, end);
}

// A tensor of the code's own. It gets its pointer once the workspace is known.
RULE void add_tensor(struct call* call, int index, int dense, const int64_t* sizes) {
  const struct parameter* parameter = &call->parameters[index];
  kiln_tensor* tensor = &call->own_tensors[index];
  *tensor = (kiln_tensor){.dtype = parameter->dtype, .rank = parameter->rank};
  memcpy(tensor->sizes, sizes, (size_t)tensor->rank * sizeof *sizes);
  call->arguments[index].tensor = tensor;
  if (!lay_out_rows(tensor, parameter->element_bytes, dense) && !call->status)
    call->status = fail(KILN_BAD_ARGUMENT, "%s would have a negative size, or be too large", parameter->name);
}

#define PASS(member, value)                                              \
  (call->pointers[call->value_count] = &call->values[call->value_count], \
   call->values[call->value_count++].member = (value))

struct map_dimension {
  int64_t size, stride;
  uint32_t box;
  int step, lower, upper;  // How an im2col load walks it.
};

// The innermost dimension is first.
RULE void pass_map(struct call* call, int index, int swizzle, uint32_t pixels, int rank,
                   const struct map_dimension* dimensions) {
  const struct parameter* parameter = &call->parameters[index];
  const kiln_tensor* tensor = call->arguments[index].tensor;
  uint64_t sizes[5] = {0}, strides[5] = {0};
  uint32_t box[5] = {0}, steps[5] = {1, 1, 1, 1, 1};
  int lower[3] = {0}, upper[3] = {0};
  for (int i = 0; i < rank; ++i) {
    sizes[i] = (uint64_t)dimensions[i].size;
    strides[i] = (uint64_t)dimensions[i].stride;
    box[i] = dimensions[i].box;
  }
  const int used = lay_out_map(tensor, parameter->element_bytes, rank, sizes, strides);
  for (int i = 1; pixels > 0 && used && i + 1 < rank; ++i) {
    steps[i] = (uint32_t)dimensions[i].step;
    lower[i - 1] = dimensions[i].lower;
    upper[i - 1] = dimensions[i].upper;
  }
  struct tensor_map* map = &call->maps[call->map_count++];
  call->pointers[call->value_count++] = map;
  if (call->status) return;
  const void* base = tensor->data;
  const int promotion = l2_promotion(rank, strides);
  const int result =
      pixels > 0 ? driver.encode_im2col(map, parameter->map_type, (uint32_t)rank, base, sizes, strides + 1,
                                        lower, upper, box[0], pixels, steps, 0, swizzle, promotion, 0)
                 : driver.encode_tiled(map, parameter->map_type, (uint32_t)rank, base, sizes, strides + 1,
                                       box, steps, 0, swizzle, promotion, 0);
  call->status = check(result, "encoding a tensor map");
  mend_map(map, call->gpu_major, driver.version, parameter->element_bytes, rank, sizes, strides);
}
