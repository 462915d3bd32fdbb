#include "runtime/workspace.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <exception>
#include <map>

namespace kiln {

/// What a lane holds. An outgrown buffer stays: it may still be in use, and freeing would stall the device.
struct Workspace::Buffers {
  std::array<std::span<std::byte>, 4> parts;
  std::vector<std::shared_ptr<void>> allocations;
  bool counters_are_dirty = false;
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

void* WorkspacePool::placeholder() {
  std::call_once(placeholder_made_, [&] { placeholder_ = allocate_owned(device_, Workspace::alignment); });
  return placeholder_.get();
}

Workspace::~Workspace() {
  // A simulated launch that stops at a hazard leaves its counters part of the way.
  if (buffers_ && std::uncaught_exceptions() > exceptions_) buffers_->counters_are_dirty = true;
}

void* Workspace::take(Part part, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (supplied_.data()) return take_supplied(part, bytes);
  if (!buffers_) {
    buffers_ = &lease_.emplace(pool_.lanes_, stream_, key_).contents<Buffers>();
    exceptions_ = std::uncaught_exceptions();
  }
  std::span<std::byte>& buffer = buffers_->parts[static_cast<int>(part)];
  if (buffer.size() < bytes) {
    // Doubling keeps all the outgrown buffers together smaller than the current one.
    const std::size_t size = std::max({padded(bytes), 2 * buffer.size(), std::size_t{16384}});
    void* memory = buffers_->allocations.emplace_back(allocate_owned(pool_.device_, size)).get();
    if (part == Part::counters) pool_.device_->clear(memory, size);
    buffer = {static_cast<std::byte*>(memory), size};
  }
  if (part == Part::counters && buffers_->counters_are_dirty) {
    pool_.device_->fill(buffer.data(), 0, buffer.size(), stream_);
    buffers_->counters_are_dirty = false;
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
