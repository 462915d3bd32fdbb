// The values that are worth trying for each key of a schedule, given those chosen before it.
#pragma once

#include "compiler/plan/footprint.h"

namespace kiln::compiler {

struct Sharing {
  std::array<int, 2> cluster{1, 1};
  bool pair = false;
  int spread = 1;
};

struct Overlap {
  bool on = false;
  bool turns = false;
};

/// With `widely`, a list also holds what only the best shapes of tile are given.
class Menu {
 public:
  /// A thorough menu also lists what is seldom fast.
  Menu(const Schedule& request, const Problem& problem, bool thorough)
      : request_(request), problem_(problem), facts_(problem.facts), thorough_(thorough) {}

  [[nodiscard]] std::vector<int> keeps(const Plan& plan) const;
  [[nodiscard]] std::vector<Overlap> overlaps(const Plan& plan, bool widely) const;
  [[nodiscard]] std::vector<Schedule::Mma> instructions() const;
  [[nodiscard]] std::vector<int> warps(Schedule::Mma mma) const;
  [[nodiscard]] std::vector<bool> roles(Schedule::Mma mma) const;
  [[nodiscard]] std::vector<bool> swaps() const;
  [[nodiscard]] bool is_worth_trying(const Plan& plan) const;
  [[nodiscard]] std::vector<Sharing> sharings(const Plan& plan, bool widely) const;
  [[nodiscard]] int square_group(const Plan& plan) const;
  [[nodiscard]] std::vector<Schedule::Pages> pages() const;
  /// Each is tried only if the one before it gives no plan.
  [[nodiscard]] std::vector<bool> rings() const;
  [[nodiscard]] std::vector<bool> preloads(const Plan& plan) const;
  [[nodiscard]] std::vector<bool> flats(const Plan& plan) const;
  [[nodiscard]] std::vector<Schedule::Store> stores() const;
  [[nodiscard]] std::vector<int> stages(const Plan& plan, const Footprint& footprint, bool widely) const;
  [[nodiscard]] std::vector<std::pair<Schedule::Work, int>> distributions(const Plan& plan,
                                                                          const Footprint& footprint,
                                                                          bool widely) const;

 private:
  [[nodiscard]] std::vector<Sharing> multicasts(const Plan& plan, bool widely) const;
  [[nodiscard]] std::vector<std::array<int, 2>> clusters(const Plan& plan, bool widely) const;

  const Schedule& request_;
  const Problem& problem_;
  const KernelFacts& facts_;
  bool thorough_;
};

}  // namespace kiln::compiler
