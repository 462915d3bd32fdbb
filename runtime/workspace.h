// The scratch memory of launches.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "kiln/device.h"
#include "runtime/lanes.h"
#include "runtime/recent_writes.h"

namespace kiln {

/// What all launches on one device share: their scratch memory, and the record of their writes.
class WorkspacePool {
 public:
  static std::shared_ptr<WorkspacePool> of(const std::shared_ptr<Device>& device);

  explicit WorkspacePool(std::shared_ptr<Device> device) : device_(std::move(device)), lanes_(*device_) {}

  /// Valid memory for a tensor map that is never used.
  void* placeholder();

  void trim() { lanes_.trim(); }

  RecentWrites& writes() { return writes_; }

 private:
  friend class Workspace;

  std::shared_ptr<Device> device_;
  Lanes lanes_;
  RecentWrites writes_;
  std::once_flag placeholder_made_;
  std::shared_ptr<void> placeholder_;
};

/// The scratch memory of one call, which may be several launches. Once it has given memory from the pool,
/// other threads' calls on the stream wait until it is destroyed, so that theirs do not come between its
/// launches.
class Workspace {
 public:
  enum class Part : std::uint8_t { repacked, scratch, partials, counters };

  /// Memory comes from `supplied`, whatever that holds, if it is not null.
  Workspace(WorkspacePool& pool, Stream stream, std::span<std::byte> supplied = {})
      : pool_(pool), stream_(stream), key_(StreamKey::of(*pool.device_, stream)), supplied_(supplied) {}
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// Each part may be taken once. Counters are zero.
  void* take(Part part, std::size_t bytes);

  [[nodiscard]] Stream stream() const { return stream_; }
  [[nodiscard]] const StreamKey& key() const { return key_; }

  /// What a part of `bytes` uses of supplied memory.
  static std::size_t padded(std::size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

  static constexpr std::size_t alignment = 256;

 private:
  struct Buffers;

  void* take_supplied(Part part, std::size_t bytes);

  WorkspacePool& pool_;
  Stream stream_;
  StreamKey key_;
  std::span<std::byte> supplied_;
  std::size_t used_ = 0;
  std::optional<Lanes::Lease> lease_;
  Buffers* buffers_ = nullptr;
  int exceptions_ = 0;
};

}  // namespace kiln
