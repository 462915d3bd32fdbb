// A key without a prefix holds for each phase that has what the key is about. If none has, the key stays, and
// the planner refuses it.
#include "compiler/phases/keys.h"

#include <fmt/format.h>

#include "kiln/error.h"
#include "runtime/text.h"

namespace kiln::compiler {
namespace {

std::size_t free_axes(const KernelFacts& facts) {
  return std::ranges::count(facts.axes, 0, &AxisFacts::size);
}

class Dealer {
 public:
  Dealer(std::span<const Phase> phases, const Phase& own) : phases_(phases), own_(own) {}

  [[nodiscard]] Schedule keys_of(Schedule keys) const {
    using Work = Schedule::Work;
    if (lacks([&](const KernelFacts& facts) { return free_axes(facts) >= keys.tile.size(); }))
      keys.tile.resize(free_axes(own_.facts()));
    if (lacks([](const KernelFacts& facts) { return !facts.mmas.empty(); })) drop_mma_keys(keys);
    if (lacks([](const KernelFacts& facts) { return facts.chained; })) keys.overlap.reset();
    if (lacks([](const KernelFacts& facts) { return !facts.spread_axes.empty(); })) keys.spread.reset();
    if (lacks([&](const KernelFacts& facts) {
          if (Schedule::splits_loop(keys.work)) return facts.split_axis >= 0;
          return facts.countable || keys.work == Work::persistent;
        })) {
      keys.work.reset();
      keys.splits = 0;
    }
    keep_own_axes(keys.named_tile);
    keep_own_axes(keys.own_stages);
    keep_own_axes(keys.expected);
    keys.own_mma = renumbered(keys.own_mma);
    keys.own_swap = renumbered(keys.own_swap);
    return keys;
  }

 private:
  /// Whether only other phases pass the test.
  [[nodiscard]] bool lacks(llvm::function_ref<bool(const KernelFacts&)> test) const {
    return !test(own_.facts()) &&
           llvm::any_of(phases_, [&](const Phase& other) { return test(other.facts()); });
  }

  static void drop_mma_keys(Schedule& keys) {
    for (const auto key : {&Schedule::specialize, &Schedule::pair, &Schedule::swap, &Schedule::turns})
      (keys.*key).reset();
    keys.mma.reset();
    keys.stages.reset();
    keys.store.reset();
    keys.cluster.clear();
  }

  template <class ByAxis>
  void keep_own_axes(ByAxis& keys) const {
    std::erase_if(keys, [&](const auto& key) {
      return lacks([&](const KernelFacts& facts) {
        return llvm::any_of(facts.axes, [&](const AxisFacts& axis) {
          return lower_case(axis.name) == lower_case(key.first);
        });
      });
    });
  }

  /// The kernel's MMAs are counted through all phases. The last phase keeps a number that is too high.
  template <class Value>
  [[nodiscard]] std::map<int, Value> renumbered(const std::map<int, Value>& keys) const {
    int before = 0;
    for (const Phase& earlier : phases_.first(&own_ - phases_.data()))
      before += static_cast<int>(earlier.facts().mmas.size());
    std::map<int, Value> own;
    for (const auto& [number, value] : keys) {
      if (number > before && (number - before <= std::ssize(own_.facts().mmas) || &own_ == &phases_.back()))
        own[number - before] = value;
    }
    return own;
  }

  std::span<const Phase> phases_;
  const Phase& own_;
};

}  // namespace

std::vector<Schedule> keys_by_phase(const Schedule& schedule, std::span<const Phase> phases) {
  if (schedule.phases.size() > phases.size()) {
    throw UserError(fmt::format("schedule: phase{} names no phase; this kernel has {}, counted from 1",
                                schedule.phases.size(), phases.size()));
  }
  Schedule shared = schedule;
  shared.phases.clear();
  shared.launches.reset();
  std::vector<Schedule> all;
  for (const auto& [index, phase] : llvm::enumerate(phases)) {
    all.push_back(Dealer(phases, phase).keys_of(shared));
    if (index < schedule.phases.size()) all.back() = all.back().with(schedule.phases[index]);
  }
  return all;
}

}  // namespace kiln::compiler
