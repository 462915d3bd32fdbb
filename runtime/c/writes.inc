// What launches that may still be running have written. A dependent launch may overlap every kernel since its
// stream's last launch that was not dependent, and loads its `unchanging` tensors without waiting for them.

enum { HISTORY_COUNT = 64, HISTORY_INTERVALS = 256 };

// Of one stream, or of all streams of one capture. It errs only by knowing of too many writes.
struct history {
  pthread_mutex_t mutex;
  uint64_t owner[3];  // All zero before its first use.
  uint64_t highest_capture;
  struct stream_age age;
  int count;
  struct interval written[HISTORY_INTERVALS];
};

// All built kernels that are linked together share it. Another layout needs another name.
__attribute__((weak)) struct history kiln_histories_2[HISTORY_COUNT];

// Locks it, so that the writes are noted in the stream's order. `capture` is 0, or the capture's id plus 1.
static struct history* lock_history(uint64_t context, void* stream, uint64_t capture) {
  const uintptr_t handle = (uintptr_t)stream;
  const uint64_t place = capture                       ? 0
                         : handle == STREAM_PER_THREAD ? (uint64_t)pthread_self()
                         : handle == 0                 ? (uint64_t)STREAM_LEGACY
                                                       : handle;
  const uint64_t owner[3] = {context, place, capture};
  struct history* history =
      &kiln_histories_2[((context * 31 + place + capture) * UINT64_C(0x9E3779B97F4A7C15) >> 32) %
                        HISTORY_COUNT];
  pthread_mutex_lock(&history->mutex);
  if (memcmp(history->owner, owner, sizeof owner) == 0) return history;
  // Another may have overwritten this owner's history, unless it is the first here or a new capture.
  const int is_new = capture ? capture > history->highest_capture : !history->owner[1] && !history->owner[2];
  history->count = 0;
  history->age = (struct stream_age){0, 0};
  if (!is_new) history->written[history->count++] = (struct interval){0, UINTPTR_MAX};
  if (capture > history->highest_capture) history->highest_capture = capture;
  memcpy(history->owner, owner, sizeof owner);
  return history;
}
