#pragma once

#include <atomic>
#include <compare>
#include <cstdint>

#include "kiln/device.h"

namespace kiln {

/// What a stream's handle means in this thread, now. A later stream may get the same key, since the driver
/// gives a destroyed stream's handle to the next one.
struct StreamKey {
  std::uintptr_t handle = 0;
  std::uint64_t thread = 0;   ///< For CU_STREAM_PER_THREAD, which names another stream in each thread.
  std::uint64_t capture = 0;  ///< As `Device::capture_of` gives it.

  static StreamKey of(Device& device, Stream stream) {
    constexpr std::uintptr_t legacy = 1;
    constexpr std::uintptr_t per_thread = 2;
    const auto handle = reinterpret_cast<std::uintptr_t>(stream);
    if (handle <= legacy) return {};
    if (handle != per_thread) return {handle, 0, device.capture_of(stream)};
    static std::atomic<std::uint64_t> threads = 0;
    thread_local const std::uint64_t thread = ++threads;
    return {handle, thread, device.capture_of(stream)};
  }

  [[nodiscard]] bool is_legacy() const { return handle == 0; }

  auto operator<=>(const StreamKey&) const = default;
};

}  // namespace kiln
