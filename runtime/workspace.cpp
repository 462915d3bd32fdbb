#include "runtime/workspace.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>

namespace kiln {
namespace {

struct Owner {
  Stream stream = nullptr;
  std::uint64_t thread = 0;
  std::uint64_t capture = 0;

  bool operator==(const Owner&) const = default;
};

/// The handle CU_STREAM_PER_THREAD names another stream in each thread.
std::uint64_t thread_that_owns(Stream stream) {
  if (reinterpret_cast<std::uintptr_t>(stream) != 2) return 0;
  static std::atomic<std::uint64_t> threads = 0;
  thread_local const std::uint64_t number = ++threads;
  return number;
}

}  // namespace

struct WorkspacePool::Lane {
  // Under the pool's mutex.
  Owner owner;
  std::weak_ptr<void> graph;

  std::mutex mutex;
  std::array<std::span<std::byte>, 3> parts;
  std::vector<void*> allocations;
  bool counters_are_dirty = false;

  [[nodiscard]] bool vacant() const { return owner.capture != 0 && graph.expired(); }
};

std::shared_ptr<WorkspacePool> WorkspacePool::of(const std::shared_ptr<Device>& device) {
  struct Registry {
    std::mutex mutex;
    std::map<const Device*, std::weak_ptr<WorkspacePool>> pools;
    std::vector<std::shared_ptr<WorkspacePool>> kept;
  };
  static auto* const registry = new Registry;  // Never destroyed: the driver may be gone by then.
  const std::scoped_lock lock(registry->mutex);
  std::shared_ptr<WorkspacePool> pool = registry->pools[device.get()].lock();
  if (pool) return pool;
  std::erase_if(registry->pools, [](const auto& entry) { return entry.second.expired(); });
  pool = std::make_shared<WorkspacePool>(device);
  registry->pools[device.get()] = pool;
  // On a GPU, launches and graphs outlive the kernels that made them.
  if (!device->info().simulated) registry->kept.push_back(pool);
  return pool;
}

WorkspacePool::WorkspacePool(std::shared_ptr<Device> device) : device_(std::move(device)) {}

WorkspacePool::~WorkspacePool() {
  for (const auto& lane : lanes_) release(*lane);
  if (placeholder_) device_->release(placeholder_);
}

void* WorkspacePool::placeholder() {
  std::call_once(placeholder_made_, [&] { placeholder_ = device_->allocate(Workspace::alignment); });
  return placeholder_;
}

void WorkspacePool::release(const Lane& lane) {
  for (void* memory : lane.allocations) device_->release(memory);
}

void WorkspacePool::trim() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(lanes_, [&](const auto& lane) {
    if (!lane->vacant()) return false;
    release(*lane);
    return true;
  });
}

WorkspacePool::Lane& WorkspacePool::lane_for(Stream stream) {
  const Owner owner{stream, thread_that_owns(stream), device_->capture_of(stream)};
  const std::scoped_lock lock(mutex_);
  for (const auto& lane : lanes_)
    if (lane->owner == owner) return *lane;

  const auto vacant = std::ranges::find_if(lanes_, [](const auto& lane) { return lane->vacant(); });
  const auto token = std::make_shared<char>();
  if (owner.capture != 0) device_->attach_to_capture(stream, token);
  Lane& lane = vacant != lanes_.end() ? **vacant : *lanes_.emplace_back(std::make_unique<Lane>());
  lane.owner = owner;
  lane.graph = token;
  return lane;
}

Workspace::~Workspace() {
  // A simulated launch that stops at a hazard leaves its counters part of the way.
  if (lane_ && std::uncaught_exceptions() > exceptions_) lane_->counters_are_dirty = true;
}

void* Workspace::take(Part part, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (supplied_.data()) return take_supplied(part, bytes);
  if (!lane_) {
    lane_ = &pool_.lane_for(stream_);
    lock_ = std::unique_lock(lane_->mutex);
    exceptions_ = std::uncaught_exceptions();
  }
  std::span<std::byte>& buffer = lane_->parts[static_cast<int>(part)];
  if (buffer.size() < bytes) {
    // Doubling keeps all the outgrown buffers together smaller than the current one.
    const std::size_t size = std::max({padded(bytes), 2 * buffer.size(), std::size_t{16384}});
    auto* memory = static_cast<std::byte*>(pool_.device_->allocate(size));
    lane_->allocations.push_back(memory);
    if (part == Part::counters) pool_.device_->clear(memory, size);
    buffer = {memory, size};
  }
  if (part == Part::counters && lane_->counters_are_dirty) {
    pool_.device_->fill(buffer.data(), 0, buffer.size(), stream_);
    lane_->counters_are_dirty = false;
  }
  return buffer.data();
}

void* Workspace::take_supplied(Part part, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(supplied_.data()) % alignment != 0)
    throw UserError(fmt::format("the workspace must be aligned to {} bytes", alignment));
  if (used_ + bytes > supplied_.size()) {
    throw UserError(
        fmt::format("the workspace has {} bytes, and this launch needs at least {}; ask workspace_bytes()",
                    supplied_.size(), used_ + bytes));
  }
  std::byte* memory = supplied_.data() + used_;
  used_ += padded(bytes);
  if (part == Part::counters) pool_.device_->fill(memory, 0, bytes, stream_);
  return memory;
}

}  // namespace kiln
