// Lends scratch memory to streams and captures, and takes it back.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/stream_key.h"

namespace kiln {

/// A lane holds memory for work that cannot overlap: that of one stream, or of one stream in one capture.
///
/// A capture's lane is free again when its graph is gone. The driver does not tell when a stream is gone, and
/// a destroyed stream's work may still run. So each call on a stream ends with an event, after which another
/// stream may have the lane. A stream that has made many calls keeps its lane, and is spared the events.
///
/// No call frees memory or makes the host wait.
class Lanes {
  struct Lane;

 public:
  /// One call's use of a lane. Other threads' calls on the stream wait until it is destroyed.
  class Lease {
   public:
    /// `key` is that of `stream`.
    Lease(Lanes& lanes, Stream stream, const StreamKey& key);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    /// What the lane's last user left, or else a new one. All users of one `Lanes` name the same type.
    template <class Contents>
    Contents& contents() {
      std::shared_ptr<void>& held = slot();
      if (!held) held = std::make_shared<Contents>();
      return *static_cast<Contents*>(held.get());
    }

   private:
    std::shared_ptr<void>& slot();

    Lane& lane_;
    Stream stream_;
  };

  explicit Lanes(Device& device);
  ~Lanes();
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;

  /// Destroys the lanes that no graph or queued work uses, and no stream keeps.
  void trim();

  /// With this many lanes busy, a further stream waits on the device for the oldest. By default the driver
  /// has as many hardware queues.
  static constexpr int most_busy = 8;

  /// The calls after which a stream keeps its lane. That lane outlives the stream, so each further stream
  /// needs twice as many.
  static constexpr std::uint64_t calls_to_keep = 32;

 private:
  /// With the stream's identity, or 0 where the key says it all.
  using Owner = std::pair<StreamKey, std::uint64_t>;

  Lane& take(Stream stream, const StreamKey& key);
  Lane& hand_over(Stream stream, const Owner& owner);
  Lane* spare_for(Stream stream, const StreamKey& key);

  Device& device_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::map<Owner, std::uint64_t> earlier_calls_;  ///< Of streams whose lanes went to others.
  std::uint64_t calls_ = 0;
  std::uint64_t next_to_keep_ = calls_to_keep;
};

/// Device memory that is released with its last pointer.
std::shared_ptr<void> allocate_owned(const std::shared_ptr<Device>& device, std::size_t bytes);

}  // namespace kiln
