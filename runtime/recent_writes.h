// What launches that may still be running have written.
//
// A dependent launch may start before the kernel ahead of it ends, and that kernel before the one ahead of
// it. So a load that does not wait races with every write since the stream's last launch that was not
// dependent.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/stream_key.h"

namespace kiln {

/// For all streams of one device. It errs only by knowing of too many writes.
class RecentWrites {
  struct History;

 public:
  /// One launch. Other threads' launches on the stream wait until it is destroyed, so that the writes are
  /// noted in the stream's order.
  class Turn {
   public:
    Turn(RecentWrites& writes, const StreamKey& key);

    /// Whether a range that is marked `unchanging` may still be being written.
    [[nodiscard]] bool would_race(std::span<const MemoryRange> memory) const;

    /// Whether the stream is young, and has the handle of one that was destroyed. Its launches are then not
    /// dependent: with driver 580, those hang when several streams are destroyed while they work.
    bool may_be_short_lived(Device& device, Stream stream);

    /// After the launch. Allocates nothing for ranges that it has held before.
    void note(std::span<const MemoryRange> memory, bool dependent);

   private:
    std::shared_ptr<History> history_;
    std::scoped_lock<std::mutex> lock_;
  };

 private:
  std::shared_ptr<History> history_of(StreamKey key);

  std::mutex mutex_;
  std::vector<std::shared_ptr<History>> histories_;  ///< The latest first.
  bool forgot_stream_ = false;
  std::uint64_t highest_forgotten_capture_ = 0;
};

}  // namespace kiln
