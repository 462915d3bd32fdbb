#include "runtime/recent_writes.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace kiln {
namespace {

constexpr std::size_t most_histories = 256;
constexpr std::size_t most_intervals = 4096;
constexpr int probation_launches = 4096;

struct Interval {
  std::uintptr_t begin;
  std::uintptr_t end;
};

constexpr Interval everything{0, UINTPTR_MAX};

Interval interval_of(const MemoryRange& range) {
  const auto begin = reinterpret_cast<std::uintptr_t>(range.begin);
  return {begin, begin + range.bytes};
}

}  // namespace

struct RecentWrites::History {
  StreamKey key;
  std::mutex mutex;
  std::optional<std::uint64_t> identity;  ///< Of the stream that last had this handle.
  int probation = 0;
  std::vector<Interval> written;  ///< In order, and apart.

  [[nodiscard]] bool meets(Interval interval) const {
    const auto first = std::ranges::upper_bound(written, interval.begin, {}, &Interval::end);
    return first != written.end() && first->begin < interval.end;
  }

  void add(Interval interval) {
    if (written.size() == most_intervals) written.assign(1, {written.front().begin, written.back().end});
    const auto first = std::ranges::lower_bound(written, interval.begin, {}, &Interval::end);
    auto last = first;
    for (; last != written.end() && last->begin <= interval.end; ++last)
      interval = {std::min(interval.begin, last->begin), std::max(interval.end, last->end)};
    if (first == last) {
      written.insert(first, interval);
    } else {
      *first = interval;
      written.erase(first + 1, last);
    }
  }
};

RecentWrites::Turn::Turn(RecentWrites& writes, const StreamKey& key)
    : history_(writes.history_of(key)), lock_(history_->mutex) {}

bool RecentWrites::Turn::would_race(std::span<const MemoryRange> memory) const {
  return std::ranges::any_of(memory, [&](const MemoryRange& range) {
    return range.unchanging && history_->meets(interval_of(range));
  });
}

bool RecentWrites::Turn::may_be_short_lived(Device& device, Stream stream) {
  if (history_->key.is_legacy() || history_->key.capture != 0) return false;
  const std::uint64_t identity = device.identity_of(stream);
  if (std::exchange(history_->identity, identity).value_or(identity) != identity)
    history_->probation = probation_launches;
  return history_->probation > 0 && history_->probation-- > 0;
}

void RecentWrites::Turn::note(std::span<const MemoryRange> memory, bool dependent) {
  // In a capture, the launch may lie on another branch of the graph than the writer and a later reader.
  if (!dependent && history_->key.capture == 0) history_->written.clear();
  for (const MemoryRange& range : memory)
    if (range.writable) history_->add(interval_of(range));
}

std::shared_ptr<RecentWrites::History> RecentWrites::history_of(StreamKey key) {
  // A graph's edges may join any of its capture's streams.
  if (key.capture != 0) key = {.capture = key.capture};
  const std::scoped_lock lock(mutex_);
  const auto known =
      std::ranges::find_if(histories_, [&](const auto& history) { return history->key == key; });
  if (known != histories_.end()) {
    std::rotate(histories_.begin(), known, known + 1);
    return histories_.front();
  }
  auto history = std::make_shared<History>();
  history->key = key;
  if (key.capture == 0 ? forgot_stream_ : key.capture <= highest_forgotten_capture_) history->add(everything);
  histories_.insert(histories_.begin(), history);
  while (histories_.size() > most_histories && histories_.back().use_count() == 1) {
    const std::uint64_t capture = histories_.back()->key.capture;
    forgot_stream_ = forgot_stream_ || capture == 0;
    highest_forgotten_capture_ = std::max(highest_forgotten_capture_, capture);
    histories_.pop_back();
  }
  return history;
}

}  // namespace kiln
