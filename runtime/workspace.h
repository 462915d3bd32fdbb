// The scratch memory of launches.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kiln/device.h"

namespace kiln {

/// All the scratch memory of one device.
///
/// Launches on one stream follow each other, so they share a lane of it. A graph may be replayed on any
/// stream, so each stream of each capture gets a lane of its own, which is free again when the graph is gone.
/// A launch never frees memory: an outgrown buffer may still be in use, and freeing would stall the device.
class WorkspacePool {
 public:
  static std::shared_ptr<WorkspacePool> of(const std::shared_ptr<Device>& device);

  explicit WorkspacePool(std::shared_ptr<Device> device);
  ~WorkspacePool();
  WorkspacePool(const WorkspacePool&) = delete;
  WorkspacePool& operator=(const WorkspacePool&) = delete;

  /// Valid memory for a tensor map that is never used.
  void* placeholder();

  /// Frees the lanes whose graphs are gone.
  void trim();

 private:
  friend class Workspace;
  struct Lane;

  Lane& lane_for(Stream stream);
  void release(const Lane& lane);

  std::shared_ptr<Device> device_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::once_flag placeholder_made_;
  void* placeholder_ = nullptr;
};

/// The scratch memory of one call, which may be several launches. Once it has given memory from the pool,
/// other threads' calls on the stream wait until it is destroyed, so that theirs do not come between its
/// launches.
class Workspace {
 public:
  enum class Part : std::uint8_t { repacked, partials, counters };

  /// Memory comes from `supplied`, whatever that holds, if it is not null.
  Workspace(WorkspacePool& pool, Stream stream, std::span<std::byte> supplied = {})
      : pool_(pool), stream_(stream), supplied_(supplied) {}
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// Each part may be taken once. Counters are zero.
  void* take(Part part, std::size_t bytes);

  [[nodiscard]] Stream stream() const { return stream_; }

  /// What a part of `bytes` uses of supplied memory.
  static std::size_t padded(std::size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

  static constexpr std::size_t alignment = 256;

 private:
  void* take_supplied(Part part, std::size_t bytes);

  WorkspacePool& pool_;
  Stream stream_;
  std::span<std::byte> supplied_;
  std::size_t used_ = 0;
  WorkspacePool::Lane* lane_ = nullptr;
  std::unique_lock<std::mutex> lock_;
  int exceptions_ = 0;
};

}  // namespace kiln
