#include "runtime/lanes.h"

#include <algorithm>

namespace kiln {
namespace {

constexpr std::size_t most_remembered_streams = 1024;

}  // namespace

struct Lanes::Lane {
  // Under the mutex of all lanes.
  Owner owner;
  std::weak_ptr<void> graph;
  std::uint64_t calls = 0;      ///< Its owner's.
  std::uint64_t last_call = 0;  ///< Among all lanes' calls.

  std::atomic<int> users = 0;
  std::atomic<bool> kept = false;
  std::mutex mutex;
  std::unique_ptr<Event> event;  ///< Behind the last call. The simulator needs none.
  std::shared_ptr<void> contents;

  [[nodiscard]] bool is_captured() const { return owner.first.capture != 0; }
  [[nodiscard]] bool is_vacant() const { return users == 0 && is_captured() && graph.expired(); }
  /// Whether its event covers all the work that uses it.
  [[nodiscard]] bool is_lent() const { return users == 0 && !is_captured() && !kept; }
  [[nodiscard]] bool is_idle() const { return is_lent() && (!event || event->is_reached()); }
};

Lanes::Lease::Lease(Lanes& lanes, Stream stream, const StreamKey& key)
    : lane_(lanes.take(stream, key)), stream_(stream) {
  lane_.mutex.lock();
}

Lanes::Lease::~Lease() {
  if (!lane_.kept && lane_.event && !lane_.event->record(stream_)) lane_.kept = true;
  lane_.mutex.unlock();
  --lane_.users;
}

std::shared_ptr<void>& Lanes::Lease::slot() { return lane_.contents; }

Lanes::Lanes(Device& device) : device_(device) {}

Lanes::~Lanes() = default;

void Lanes::trim() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(lanes_, [](const auto& lane) { return lane->is_vacant() || lane->is_idle(); });
}

Lanes::Lane& Lanes::take(Stream stream, const StreamKey& key) {
  // To ask for a stream's identity during its capture would end that in an error.
  const bool unique = key.is_legacy() || key.thread != 0 || key.capture != 0;
  const Owner owner{key, unique ? 0 : device_.identity_of(stream)};
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find_if(lanes_, [&](const auto& lane) { return lane->owner == owner; });
  Lane& lane = known != lanes_.end() ? **known : hand_over(stream, owner);
  lane.last_call = ++calls_;
  if (!lane.kept && lane.event && ++lane.calls > next_to_keep_) {
    lane.kept = true;
    next_to_keep_ *= 2;
  }
  ++lane.users;
  return lane;
}

Lanes::Lane& Lanes::hand_over(Stream stream, const Owner& owner) {
  const StreamKey& key = owner.first;
  const auto token = std::make_shared<char>();
  if (key.capture != 0) device_.attach_to_capture(stream, token);
  Lane* lane = spare_for(stream, key);
  // A graph may be replayed at any time, and the legacy stream is never destroyed.
  const bool lasting = key.capture != 0 || key.is_legacy();
  std::unique_ptr<Event> event;
  if (!lasting) event = lane && lane->event ? std::move(lane->event) : device_.make_event();

  if (!lane) {
    lane = lanes_.emplace_back(std::make_unique<Lane>()).get();
  } else if (!lane->is_captured()) {
    if (earlier_calls_.size() == most_remembered_streams) earlier_calls_.clear();
    earlier_calls_[lane->owner] = lane->calls;
  }
  const auto earlier = earlier_calls_.extract(owner);
  lane->owner = owner;
  lane->graph = token;
  lane->calls = earlier ? earlier.mapped() : 0;
  lane->kept = lasting || (!event && !device_.info().simulated);
  lane->event = std::move(event);
  return *lane;
}

Lanes::Lane* Lanes::spare_for(Stream stream, const StreamKey& key) {
  // Captures never take a stream's lane, so a stream takes theirs only in place of a new one.
  Lane* oldest = nullptr;
  int busy = 0;
  for (const auto& lane : lanes_) {
    if (key.capture != 0 || !lane->is_lent()) continue;
    if (lane->is_idle()) return lane.get();
    ++busy;
    if (!oldest || lane->last_call < oldest->last_call) oldest = lane.get();
  }
  if (oldest && busy >= most_busy && !key.is_legacy()) {
    oldest->event->delay(stream);
    return oldest;
  }
  const auto vacant = std::ranges::find_if(lanes_, [](const auto& lane) { return lane->is_vacant(); });
  return vacant == lanes_.end() ? nullptr : vacant->get();
}

std::shared_ptr<void> allocate_owned(const std::shared_ptr<Device>& device, std::size_t bytes) {
  return {device->allocate(std::max<std::size_t>(bytes, 1)),
          [device](void* memory) { device->release(memory); }};
}

}  // namespace kiln
