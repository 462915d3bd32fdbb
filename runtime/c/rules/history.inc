// What a launcher remembers of a stream, to decide whether the next launch may be dependent.

struct stream_age {
  uint64_t stream;  // The id, plus 1, of the one that last had this handle.
  int probation;    // How many more ordinary launches it must make.
};

// Counts a launch, and says whether its stream is young and has the handle of a destroyed one. With driver
// 580, dependent launches hang when several streams are destroyed while they work.
RULE int may_be_short_lived(struct stream_age* age, uint64_t id) {
  if (age->stream != 0 && age->stream != id + 1) age->probation = 4096;
  age->stream = id + 1;
  return age->probation > 0 && age->probation-- > 0;
}

// The addresses that were written are a set of `count` intervals, which are in order and apart.
RULE int first_ending_from(const struct interval* set, int count, uintptr_t address) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (set[middle].end < address) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

RULE int meets_interval(const struct interval* set, int count, struct interval other) {
  const int first = first_ending_from(set, count, other.begin + 1);
  return first < count && set[first].begin < other.end;
}

// Returns the new count. A full set first becomes one interval, so it errs only by holding too much.
RULE int add_interval(struct interval* set, int count, int capacity, struct interval next) {
  if (count == capacity) {
    set[0].end = set[count - 1].end;
    count = 1;
  }
  const int first = first_ending_from(set, count, next.begin);
  int last = first;
  for (; last < count && set[last].begin <= next.end; ++last) {
    if (set[last].begin < next.begin) next.begin = set[last].begin;
    if (set[last].end > next.end) next.end = set[last].end;
  }
  if (last != first + 1 && last < count)
    memmove(&set[first + 1], &set[last], (size_t)(count - last) * sizeof next);
  set[first] = next;
  return count - (last - first) + 1;
}
