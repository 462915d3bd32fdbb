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

#define REFUSE(...) return fail(KILN_BAD_ARGUMENT, __VA_ARGS__)

static kiln_status check_tensor(const struct parameter* wanted, const kiln_tensor* tensor) {
  const char* name = wanted->name;
  if (!tensor) REFUSE("%s is null", name);
  if (tensor->dtype != wanted->dtype) REFUSE("%s must have the type %s", name, wanted->dtype_name);
  if (tensor->rank != wanted->rank) REFUSE("%s has rank %d, not %d", name, tensor->rank, wanted->rank);
  int i = 0;
  // The pointer's alignment is left to check_layout, which knows what the code needs.
  switch (fault_of(tensor, wanted->written, 1, &i)) {
    case BAD_SIZE:
      REFUSE("%s has size %" PRId64 " in dimension %d, and sizes go from 0 to %" PRId64, name,
             tensor->sizes[i], i, largest_size);
    case NEGATIVE_STRIDE: REFUSE("%s has a negative stride in dimension %d; pass a copy", name, i);
    case TOO_LARGE: REFUSE("%s is larger than any memory", name);
    case NULL_POINTER: REFUSE("%s has a null pointer", name);
    case OVERLAPS_ITSELF: REFUSE("%s is written, but its strides let its elements overlap", name);
    default: return KILN_OK;
  }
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
