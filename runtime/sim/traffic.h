// Counts what each warp's accesses cost: passes over shared memory's banks, and sectors of global memory.
#pragma once

#include <map>
#include <vector>

#include "kiln/simulator.h"
#include "runtime/sim/access.h"

namespace kiln::sim {

class TrafficMeter {
 public:
  explicit TrafficMeter(const Program& program);

  /// Notes one lane's part of the running instruction.
  void note(u32 pc, int lane, const Place& place, u64 bytes);
  /// Ends the instruction.
  void settle(u32 pc);
  /// By line, instruction and memory; the most wasteful first.
  [[nodiscard]] std::vector<Traffic> summary() const;

 private:
  struct Touch {
    int lane = 0;
    u64 address = 0;
    u64 bytes = 0;
  };
  struct Tally {
    u64 requests = 0;
    u64 cost = 0;
    u64 least = 0;
  };
  static void count_passes(const std::vector<Touch>& touches, Tally& tally);
  static void count_sectors(std::vector<Touch>& touches, Tally& tally);

  const Program& program_;
  std::vector<bool> metered_;  ///< By instruction.
  std::vector<Touch> shared_;
  std::vector<Touch> global_;
  std::map<std::pair<u32, bool>, Tally> tallies_;  ///< By instruction, and whether the memory is shared.
};

}  // namespace kiln::sim
