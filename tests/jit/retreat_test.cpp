// Backing off from schedules that spill, on logs that the tests write.
#include "compiler/jit/retreat.h"

#include <fmt/format.h>

#include "tests/fixtures.h"

namespace kiln::test {
namespace {

std::string log_of(const std::string& entry, int spilled) {
  return fmt::format(
      "ptxas info    : Compiling entry function '{0}' for 'sm_90a'\n"
      "ptxas info    : Function properties for {0}\n"
      "    0 bytes stack frame, {1} bytes spill stores, 0 bytes spill loads\n",
      entry, spilled);
}

TEST_CASE("phases that spill back off together, and the others keep their schedules") {
  const auto candidate = [](const std::vector<int>& tiles) {
    compiler::Candidate made{Schedule::parse(fmt::format(
        "launches=several phase1.tile={} phase2.tile={} phase3.tile={}", tiles[0], tiles[1], tiles[2]))};
    for (const int tile : tiles) made.spare_by_phase.push_back(256 - tile);
    return made;
  };
  const std::vector candidates{candidate({256, 256, 256}), candidate({128, 256, 256}),
                               candidate({256, 128, 256}), candidate({256, 256, 128})};
  LaunchDescription launch;
  for (const char* entry : {"k_phase1", "k_phase2", "k_phase3"}) launch.steps.push_back({entry});

  detail::Retreat retreat(candidates);
  retreat.note({.log = log_of("k_phase3", 40) + log_of("k_phase2", 0) + log_of("k_phase1", 800)}, launch);
  const Schedule expected =
      Schedule::parse("launches=several phase1.tile=128 phase2.tile=256 phase3.tile=256 phase3.hoist=off");
  CHECK(retreat.schedule().str() == expected.str());
  CHECK_FALSE(retreat.is_over());
  retreat.note({.log = log_of("k_phase3", 0) + log_of("k_phase2", 0) + log_of("k_phase1", 0)}, launch);
  CHECK(retreat.is_over());
  CHECK(retreat.schedule().str() == expected.str());
}

}  // namespace
}  // namespace kiln::test
