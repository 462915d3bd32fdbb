// What launches that may still be running have written. A dependent launch may overlap every kernel since its
// stream's last launch that was not dependent, and loads its `unchanging` tensors without waiting for them.

enum { HISTORY_COUNT = 64, HISTORY_INTERVALS = 256, PROBATION_LAUNCHES = 4096 };

struct interval {
  uintptr_t begin, end;
};

// Of one stream, or of all streams of one capture. It errs only by knowing of too many writes.
struct history {
  pthread_mutex_t mutex;
  uint64_t owner[3];  // All zero before its first use.
  uint64_t highest_capture;
  uint64_t stream;  // The id, plus 1, of the one that last had this handle.
  int probation;
  int count;
  struct interval written[HISTORY_INTERVALS];
};

// All built kernels that are linked together share it. Another layout needs another name.
__attribute__((weak)) struct history kiln_histories_1[HISTORY_COUNT];

static struct interval interval_of(const struct parameter* parameter, const kiln_tensor* tensor) {
  struct sums sums = {.count = 0};
  const uintptr_t begin = (uintptr_t)tensor->data;
  return (struct interval){begin,
                           begin + (uintptr_t)add_offsets(&sums, tensor, parameter->element_bytes) + 1};
}

static int was_written(const struct history* history, struct interval read) {
  for (int i = 0; i < history->count; ++i)
    if (history->written[i].begin < read.end && read.begin < history->written[i].end) return 1;
  return 0;
}

static void forget_writes(struct history* history) {
  history->written[0] = (struct interval){0, UINTPTR_MAX};
  history->count = 1;
}

static void note_write(struct history* history, struct interval next) {
  for (int i = 0; i < history->count; ++i) {
    struct interval* known = &history->written[i];
    if (next.end < known->begin || known->end < next.begin) continue;
    if (next.begin < known->begin) known->begin = next.begin;
    if (next.end > known->end) known->end = next.end;
    return;
  }
  if (history->count == HISTORY_INTERVALS) {
    forget_writes(history);
  } else {
    history->written[history->count++] = next;
  }
}

// Locks it, so that the writes are noted in the stream's order. `capture` is 0, or the capture's id plus 1.
static struct history* lock_history(uint64_t context, void* stream, uint64_t capture) {
  const uintptr_t handle = (uintptr_t)stream;
  const uint64_t place = capture                       ? 0
                         : handle == STREAM_PER_THREAD ? (uint64_t)pthread_self()
                         : handle == 0                 ? (uint64_t)STREAM_LEGACY
                                                       : handle;
  const uint64_t owner[3] = {context, place, capture};
  struct history* history =
      &kiln_histories_1[((context * 31 + place + capture) * UINT64_C(0x9E3779B97F4A7C15) >> 32) %
                        HISTORY_COUNT];
  pthread_mutex_lock(&history->mutex);
  if (memcmp(history->owner, owner, sizeof owner) == 0) return history;
  // Another may have overwritten this owner's history, unless it is the first here or a new capture.
  const int is_new = capture ? capture > history->highest_capture : !history->owner[1] && !history->owner[2];
  history->count = history->probation = 0;
  history->stream = 0;
  if (!is_new) forget_writes(history);
  if (capture > history->highest_capture) history->highest_capture = capture;
  memcpy(history->owner, owner, sizeof owner);
  return history;
}
