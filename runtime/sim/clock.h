// Vector clocks, which say what happens before what.
//
// Each cluster numbers its agents with slots: its threads, and every queue of asynchronous work that finishes
// in order, such as one thread's copies or the phases of one mbarrier. An access is stamped with a slot and a
// time.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

struct Tick {
  u32 slot = 0;
  u32 time = 0;
};

/// The latest known time of each slot of each cluster. Copies share their storage.
class Clock {
 public:
  [[nodiscard]] std::span<const u32> times(u32 cluster) const;
  [[nodiscard]] bool is(const Clock& other) const { return parts_ == other.parts_; }
  void join(const Clock& other);
  void advance(u32 cluster, std::span<const Tick> ticks);

 private:
  using Times = std::shared_ptr<const std::vector<u32>>;
  struct Part {
    u32 cluster = 0;
    Times times;
    bool operator==(const Part&) const = default;
  };
  static Times later_of(const Times& a, const Times& b);

  std::shared_ptr<const std::vector<Part>> parts_;  ///< Sorted by cluster.
};

/// What a thread knows, and hands on when it synchronizes.
struct Knowledge {
  Clock finished;       ///< Accesses that are over. Even a relaxed barrier passes this on.
  Clock visible;        ///< Ordinary writes that can be read. Only a release passes this on.
  Clock shared_proxy;   ///< Accesses to shared memory that a proxy fence has followed.
  Clock global_proxy;   ///< The same for global memory.
  Clock tensor_fenced;  ///< tcgen05 work that a commit or `fence::before_thread_sync` has followed.

  void join(const Knowledge& other);
  /// Advances `finished` and `visible`.
  void advance(u32 cluster, std::span<const Tick> ticks);
};

}  // namespace kiln::sim
