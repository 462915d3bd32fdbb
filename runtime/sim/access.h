// Where an address points, and the checks that each access to memory must pass.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "runtime/sim/clock.h"
#include "runtime/sim/program.h"
#include "runtime/sim/shadow.h"

namespace kiln::sim {

struct Cta;

/// Generic addresses of everything but global memory lie where no host pointer can.
constexpr u64 window_of(Space space) {
  if (space == Space::generic || space == Space::global) return 0;
  return (u64{0x7F} << 56) | (static_cast<u64>(space == Space::cluster ? Space::shared : space) << 32);
}

/// The state space into which a generic address points: never `generic` or `shared`.
Space space_of(u64 generic_address);

/// Bytes that have passed the bounds and alignment checks.
struct Place {
  std::byte* data = nullptr;
  u64 address = 0;           ///< In global memory, or the offset into the CTA's shared memory.
  Cta* cta = nullptr;        ///< Whose shared memory it is, if anyone's.
  Shadow* shadow = nullptr;  ///< Null where no race is possible.
};

struct Extent {
  u64 bytes = 0;
  u64 alignment = 1;
  bool write = false;
};

Place locate(Warp& warp, int lane, Space space, u64 address, Extent extent);
Place locate(Warp& warp, int lane, const Address& address, Extent extent);
/// The same shared-memory offset in another CTA of the cluster.
Place locate_in(Warp& warp, int lane, u32 rank, u64 offset, Extent extent);

/// One lane's accesses in one instruction. Reports a race unless each follows the accesses it conflicts with.
class Access {
 public:
  /// A thread's own access, with the flags of `Stamp`.
  Access(Warp& warp, int lane, int flags);
  /// Work that the lane issues, and that is over when `done` is known.
  Access(Warp& warp, int lane, int flags, Tick done);

  /// Makes this another lane's access, which is cheaper than making a new one.
  void move_to(int lane);
  void touch(const Place& place, u64 bytes);
  /// Tensor memory is tracked by column, in bands of 16 lanes.
  void touch_tensor_memory(Cta& cta, u32 first_lane, u32 lanes, u32 first_column, u32 columns);
  /// Whether `earlier` happens before this access.
  [[nodiscard]] bool is_after(const Stamp& earlier) const;

  [[nodiscard]] Warp& warp() const { return warp_; }
  [[nodiscard]] int lane() const { return lane_; }

  /// For `Shadow`.
  void follow(const Stamp& earlier, u64 address);
  /// Whether this lane is among those that made `earlier`, or comes after them all.
  [[nodiscard]] bool shares_or_follows(const Stamp& earlier) const;
  [[noreturn]] void report_unwritten(u64 address) const;

  Stamp stamp;
  bool needs_data = false;    ///< It reads, from memory that starts with no value.
  bool same_value = false;    ///< It writes what is there already.
  bool non_coherent = false;  ///< It reads through a cache that sees no write of this launch.
  bool frees = false;         ///< It gives tensor memory back, which needs no tcgen05 fence.

 private:
  enum class Memory : std::uint8_t { global, shared, tensor };

  [[nodiscard]] bool covers(const Clock& clock, const Stamp& earlier, bool own_counts) const;
  void follow_in_tensor_memory(const Stamp& earlier, u64 address);
  [[nodiscard]] std::string where(u64 address) const;
  [[nodiscard]] Stamp culprit(const Stamp& earlier) const;
  [[nodiscard]] std::string both_sides(const Stamp& earlier) const;
  [[noreturn]] void report_race(const Stamp& earlier, u64 address) const;

  Warp& warp_;
  int lane_ = 0;
  const Knowledge* known_ = nullptr;
  Mask same_knowledge_ = 0;
  Memory memory_ = Memory::global;
  Cta* owner_ = nullptr;
  Stamp passed_;  ///< Neighbouring cells mostly hold the same stamp, which needs checking once.
};

/// Notes that `cta` must not exit before it knows that this use of its shared memory is over.
void note_visit(Cta& cta, const Stamp& stamp);

/// Reports whatever may still be using the CTA's memory as its last thread exits.
void check_exit(Warp& last);

}  // namespace kiln::sim
