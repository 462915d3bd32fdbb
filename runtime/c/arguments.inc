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
  if (wanted->mappable && is_empty(tensor))
    REFUSE("%s is empty, and the kernel was not built for that", name);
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
