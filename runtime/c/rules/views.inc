// Which tensors can be launched on, and whether they share memory. `bytes` is the size of an element.

// Indices are 32 bits wide on the device, and a tile may reach past the end.
static const int64_t largest_size = (INT64_C(1) << 31) - (1 << 16);

RULE int is_empty(const kiln_tensor* tensor) {
  for (int i = 0; i < tensor->rank; ++i)
    if (tensor->sizes[i] == 0) return 1;
  return 0;
}

// The addresses from `begin` to just before `end`.
struct interval {
  uintptr_t begin, end;
};

// From the first byte of a tensor to its last. It is empty if the tensor is.
RULE struct interval interval_of(const kiln_tensor* tensor, int bytes) {
  struct interval interval = {(uintptr_t)tensor->data, (uintptr_t)tensor->data};
  int64_t last = 0;
  for (int i = 0; i < tensor->rank; ++i) {
    if (tensor->sizes[i] == 0) return interval;
    last += (tensor->sizes[i] - 1) * tensor->strides[i];
  }
  interval.end += (uintptr_t)(last + 1) * (uintptr_t)bytes;
  return interval;
}

RULE int may_overlap_itself(const kiln_tensor* tensor) {
  if (is_empty(tensor)) return 0;
  for (int i = 0; i < tensor->rank; ++i) {
    if (tensor->sizes[i] == 1) continue;
    int64_t inner = 0;
    for (int j = 0; j < tensor->rank; ++j)
      if (j != i && tensor->strides[j] <= tensor->strides[i])
        inner += (tensor->sizes[j] - 1) * tensor->strides[j];
    if (tensor->strides[i] <= inner) return 1;
  }
  return 0;
}

enum fault { NO_FAULT, BAD_SIZE, NEGATIVE_STRIDE, TOO_LARGE, NULL_POINTER, MISALIGNED, OVERLAPS_ITSELF };

// Why no kernel could take a tensor. For a size or a stride, `*dimension` says which. The other functions
// here take only tensors that have passed.
RULE enum fault fault_of(const kiln_tensor* tensor, int written, int alignment, int* dimension) {
  const int64_t most_elements = INT64_C(1) << 56;
  for (int i = 0; i < tensor->rank; ++i) {
    *dimension = i;
    if (tensor->sizes[i] < 0 || tensor->sizes[i] > largest_size) return BAD_SIZE;
  }
  int64_t count = 1, reach = 0;
  for (int i = 0; i < tensor->rank; ++i) {
    *dimension = i;
    if (tensor->sizes[i] <= 1) continue;
    if (tensor->strides[i] < 0) return NEGATIVE_STRIDE;
    if (__builtin_mul_overflow(count, tensor->sizes[i], &count) || count > most_elements ||
        __builtin_mul_overflow(tensor->sizes[i], tensor->strides[i], &reach) || reach > most_elements)
      return TOO_LARGE;
  }
  if (is_empty(tensor)) return NO_FAULT;
  if (!tensor->data) return NULL_POINTER;
  if ((uintptr_t)tensor->data & (uintptr_t)(alignment - 1)) return MISALIGNED;
  return written && may_overlap_itself(tensor) ? OVERLAPS_ITSELF : NO_FAULT;
}

// In elements, for rows that Kiln lays out itself. All but the shortest start at a cache line, since TMA is
// slow on a row that straddles two.
RULE int64_t aligned_pitch(int64_t length, int bytes) {
  const int64_t unit = (length * bytes > 64 ? 128 : 16) / bytes;
  return (length + unit - 1) / unit * unit;
}

// Gives a tensor that has only its sizes such rows. Returns 0 if a size is bad, or the whole too large.
RULE int lay_out_rows(kiln_tensor* tensor, int bytes, int dense) {
  for (int i = 0; i < tensor->rank; ++i)
    if (tensor->sizes[i] < 0 || tensor->sizes[i] > largest_size) return 0;
  int64_t stride = aligned_pitch(larger(tensor->sizes[dense], 1), bytes);
  tensor->strides[dense] = 1;
  for (int i = tensor->rank - 1; i >= 0; --i) {
    if (i == dense) continue;
    tensor->strides[i] = stride;
    if (__builtin_mul_overflow(stride, larger(tensor->sizes[i], 1), &stride) || stride > INT64_C(1) << 52)
      return 0;
  }
  return 1;
}

// The sums of stride * x, with each x from 0 to most, kept by falling stride.
struct sums {
  struct {
    int64_t stride, most;
  } terms[13];  // One for each dimension of two tensors, and one for the bytes of an element.
  int count, patience;
  int64_t largest;
};

RULE void add_term(struct sums* sums, int64_t stride, int64_t most) {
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

// Adds the offset of each byte of a tensor.
RULE void add_offsets(struct sums* sums, const kiln_tensor* tensor, int bytes) {
  add_term(sums, 1, bytes - 1);
  for (int i = 0; i < tensor->rank; ++i)
    if (tensor->sizes[i] > 1) add_term(sums, tensor->strides[i] * bytes, tensor->sizes[i] - 1);
}

RULE int may_reach(struct sums* sums, int first, int64_t total, int64_t largest) {
  if (first == sums->count) return total == 0;
  const int64_t stride = sums->terms[first].stride, most = sums->terms[first].most;
  const int64_t rest = largest - stride * most;
  const int64_t least = total > rest ? (total - rest - 1) / stride + 1 : 0;
  for (int64_t x = smaller(most, total / stride); x >= least; --x)
    if (--sums->patience < 0 || may_reach(sums, first + 1, total - x * stride, rest)) return 1;
  return 0;
}

// Views that interleave without touching, such as two column slices of one matrix, do not overlap.
RULE int overlap(const kiln_tensor* a, int a_bytes, const kiln_tensor* b, int b_bytes) {
  const struct interval first = interval_of(a, a_bytes), second = interval_of(b, b_bytes);
  if (first.end <= second.begin || second.end <= first.begin || is_empty(a) || is_empty(b)) return 0;
  // They meet if an offset from a's first byte and one back from b's last add up to the distance between
  // those.
  struct sums sums = {.patience = 100000};
  add_offsets(&sums, a, a_bytes);
  add_offsets(&sums, b, b_bytes);
  return may_reach(&sums, 0, (int64_t)(second.end - 1 - first.begin), sums.largest);
}

RULE int same_view(const kiln_tensor* a, int a_bytes, const kiln_tensor* b, int b_bytes) {
  if (a->data != b->data || a_bytes != b_bytes || a->rank != b->rank) return 0;
  for (int i = 0; i < a->rank; ++i)
    if (a->sizes[i] != b->sizes[i] || (a->sizes[i] > 1 && a->strides[i] != b->strides[i])) return 0;
  return 1;
}
