#include "runtime/recent_writes.h"

#include <algorithm>

#include "runtime/rules.h"

namespace kiln {
namespace {

constexpr std::size_t most_histories = 256;
constexpr int most_intervals = 4096;

using Interval = rules::interval;

constexpr Interval everything{0, UINTPTR_MAX};

Interval interval_of(const MemoryRange& range) {
  const auto begin = reinterpret_cast<std::uintptr_t>(range.begin);
  return {begin, begin + range.bytes};
}

}  // namespace

struct RecentWrites::History {
  StreamKey key;
  std::mutex mutex;
  rules::stream_age age{};
  std::vector<Interval> written = std::vector<Interval>(8);  ///< The first `count` are in use.
  int count = 0;

  void add(Interval interval) {
    count = rules::add_interval(written.data(), count, most_intervals, interval);
    if (count == std::ssize(written) && count < most_intervals) written.resize(2 * written.size());
  }
};

RecentWrites::Turn::Turn(RecentWrites& writes, const StreamKey& key)
    : history_(writes.history_of(key)), lock_(history_->mutex) {}

bool RecentWrites::Turn::would_race(std::span<const MemoryRange> memory) const {
  return std::ranges::any_of(memory, [&](const MemoryRange& range) {
    return range.unchanging &&
           rules::meets_interval(history_->written.data(), history_->count, interval_of(range));
  });
}

bool RecentWrites::Turn::may_be_short_lived(Device& device, Stream stream) {
  if (history_->key.is_legacy() || history_->key.capture != 0) return false;
  return rules::may_be_short_lived(&history_->age, device.identity_of(stream));
}

void RecentWrites::Turn::note(std::span<const MemoryRange> memory, bool dependent) {
  // In a capture, the launch may lie on another branch of the graph than the writer and a later reader.
  if (!dependent && history_->key.capture == 0) history_->count = 0;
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
