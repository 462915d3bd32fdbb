// A warp: its registers, where each of its lanes is in the code, and what each lane knows.
#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/sim/clock.h"
#include "runtime/sim/program.h"

namespace kiln::sim {

struct Cluster;
struct Cta;
struct Launch;

/// The set bits of a mask, for a range-based `for`.
class LanesOf {
 public:
  explicit LanesOf(Mask mask) : mask_(mask) {}
  [[nodiscard]] LanesOf begin() const { return *this; }
  [[nodiscard]] static LanesOf end() { return LanesOf(0); }
  int operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const LanesOf&) const = default;

 private:
  Mask mask_;
};

inline int first_lane(Mask mask) { return std::countr_zero(mask); }

/// One use of a named barrier or of the cluster barrier, kept alive by the warps that wait for it.
struct Gathering {
  u32 arrived = 0;
  u32 expected = 0;  ///< 0 stands for every thread that has not exited.
  u32 id = 0;
  u32 votes = 0;  ///< For `bar.red`: how many of `voters` hold true.
  u32 voters = 0;
  bool complete = false;
  Knowledge known;
};

/// Asynchronous operations that are awaited in groups, oldest first. The nth is over at time n of its slot.
struct Queue {
  u32 issued = 0;
  std::vector<u32> groups;  ///< `issued` at each commit.

  void commit() { groups.push_back(issued); }
  /// How many operations are over once at most `pending` groups are not.
  [[nodiscard]] u32 finished(u64 pending) const {
    return pending < groups.size() ? groups[groups.size() - 1 - pending] : 0;
  }
};

/// A queue for each lane.
struct LaneQueues {
  u32 first_slot = 0;
  std::array<Queue, warp_size> lanes;
};

struct WgmmaState {
  struct Register {
    u32 busy_until = 0;  ///< The number of the last wgmma that uses it.
    u32 pc = 0;          ///< Of that wgmma.
    u32 written_at = 0;  ///< 1 + the number of fences before another instruction last wrote it.
    bool accumulator = false;
  };
  Queue queue;
  u32 finished = 0;
  u32 fences = 0;
  bool fenced_since_commit = false;
  std::vector<Register> registers;
};

class Warp {
 public:
  /// Lanes that are at the same instruction.
  struct Strand {
    u32 pc = 0;
    Mask lanes = 0;
    u32 defer_to = 0;  ///< It lets strands before this pc run first.
    bool blocked = false;
    u64 blocked_at = 0;  ///< `Cluster::changes` when it blocked.
    std::function<std::string()> awaited;
    u64 failed_wait = 0;  ///< Identifies the mbarrier test that it has just failed, if any.
  };
  /// Lanes that know the same. Each lane also knows its own past, and the warp's joint accesses.
  struct View {
    Mask lanes = 0;
    Knowledge known;
  };
  /// What a lane knew at its latest fences, and keeps to itself.
  struct Fences {
    Knowledge released_in_cluster;
    Knowledge released_in_grid;
    Clock tensor_acquired;
  };
  enum class Outcome : std::uint8_t { idle, stopped, polling, preempted };

  Warp(Cta& owner, u32 number);

  /// Executes at most `budget` instructions.
  Outcome run(u32 budget);
  [[nodiscard]] bool can_run() const;

  [[nodiscard]] const Lanes& read(Row row) const {
    return row >= constant_row ? constants_[row - constant_row] : registers_[row];
  }
  Lanes& write(Row row) { return registers_[row]; }
  [[nodiscard]] Mask test(Predicate predicate) const;
  void fill(Row row, Mask lanes, u64 value);
  /// The value of an operand that every one of `lanes` must agree on.
  u64 uniform(Row row, Mask lanes, int bits = 32);
  std::span<std::byte> local_memory(int lane);

  /// Sends `lanes` of the running strand to `target`. The rest of it goes on to the next instruction.
  Flow jump(Mask lanes, u32 target);
  Flow jump(Mask lanes, const Lanes& targets);
  Flow exit(Mask lanes);
  Flow block(std::function<std::string()> awaited);
  /// Whether every lane of `members` that has not exited is at this instruction. If not, the caller blocks.
  bool converged(Mask members = all_lanes);
  /// The same, where they may be at any instruction of that kind.
  bool met(Rendezvous kind, Mask members);
  /// Moves the strands that `met` found past their instruction.
  Flow leave(Mask members);
  /// Notes a look at a flag. `polling` once the warp has looked at the same few for a while and changed
  /// nothing.
  Flow poll(u64 address);
  void made_progress();
  Strand& strand() { return strands_[current_]; }
  [[nodiscard]] const std::vector<Strand>& strands() const { return strands_; }

  [[nodiscard]] u32 index_in_cluster() const { return index_in_cluster_; }
  [[nodiscard]] u32 first_slot() const { return index_in_cluster_ * slots; }
  /// The slot of accesses that the whole warp makes as one, such as `ldmatrix`.
  [[nodiscard]] u32 joint_slot() const { return first_slot() + warp_size; }
  [[nodiscard]] const View& view_of(int lane) const;
  /// Everything that any of `lanes` knows or has done.
  Knowledge release(Mask lanes);
  /// The same through a relaxed operation, which makes writes visible only as far as the last fence.
  Knowledge release_relaxed(Mask lanes);
  void acquire(Mask lanes, const Knowledge& news);
  void learn(Mask lanes, std::span<const Tick> ticks);
  void fence_proxy(Mask lanes, bool shared, bool global);
  /// Applies `change` to what each of `lanes` knows.
  void update(Mask lanes, const std::function<void(View&)>& change);
  Fences& fences(int lane);
  [[nodiscard]] bool has_fenced() const { return !fences_.empty(); }
  const Clock& tensor_acquired(int lane) { return fences(lane).tensor_acquired; }
  /// Creates the queues on first use, with `slots_per_lane` runs of 32 slots.
  LaneQueues& queues(std::unique_ptr<LaneQueues>& which, u32 slots_per_lane = 1);

  /// Throws `HazardError` about the running instruction.
  [[noreturn]] void fault(int lane, std::string_view headline, std::string_view details = {});
  /// The same, but only a warning if `often_omitted` and the PTX is foreign.
  void complain(bool often_omitted, std::string_view headline, std::string_view details);
  [[nodiscard]] bool has_warned() const;

  static constexpr u32 slots = warp_size + 1;

  Cta& cta;
  Cluster& cluster;
  Launch& launch;
  u32 index;  ///< Within the CTA.
  Mask live = 0;
  u32 pc = 0;  ///< Of the running instruction.
  u32 time = 1;

  std::shared_ptr<Gathering> at_barrier;
  std::shared_ptr<Gathering> at_cluster_barrier;
  Mask cluster_arrived = 0;
  Mask after_dependency = 0;  ///< Lanes that are known to follow the previous launch.
  u32 register_budget = 0;    ///< For `setmaxnreg`; 0 until it first runs.
  std::unique_ptr<LaneQueues> copies, bulk_copies, tensor_mmas, tensor_moves;
  WgmmaState wgmma;
  bool awaits_peer = false;  ///< Inside an allocation that a CTA pair makes together.

 private:
  bool select_strand();
  void move(Mask lanes, u32 target);
  void add_own_past(Knowledge& known, Mask lanes) const;

  u32 index_in_cluster_;
  std::vector<Lanes> registers_;
  const Lanes* constants_;
  std::vector<std::byte> local_;
  std::vector<Strand> strands_;
  std::size_t current_ = 0;
  std::vector<View> views_;
  std::vector<Fences> fences_;
  std::array<u64, 4> polled_{};
  u32 polls_ = 0;
};

/// Reports an instruction that touches a register which a wgmma in flight owns.
void check_wgmma_registers(Warp& warp);

}  // namespace kiln::sim
