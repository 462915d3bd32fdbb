// Bank conflicts and sectors, against the cases that CUDA's guide works through.
#include <fmt/core.h>

#include "tests/catch.h"
#include "tests/sim/harness.h"

namespace kiln::test {
namespace {

/// The cost, and the least, of the one access that one warp makes.
std::pair<int, int> cost_of(const std::string& body) {
  std::vector<Traffic> traffic;
  const auto device =
      make_simulator({.checks = false, .traffic = [&](const std::vector<Traffic>& all) { traffic = all; }});
  const Buffer out(*device, std::vector<int>(2048));
  Arguments()
      .add(out.range("out", true))
      .launch(*device, ptx_kernel(body, ".shared .align 128 .b8 tile[8192];"), {.block = {32, 1, 1}});
  REQUIRE(traffic.size() == 1);
  return {static_cast<int>(traffic[0].cost), static_cast<int>(traffic[0].least)};
}

TEST_CASE("shared memory takes a pass for each word of its busiest bank") {
  const auto at_stride = [](int bytes, std::string_view access) {
    return cost_of(fmt::format("mad.lo.u32 %r1, %t, {}, tile; {};", bytes, access));
  };
  for (const auto& [bytes, passes] : {std::pair{0, 1}, {4, 1}, {8, 2}, {12, 1}, {128, 32}, {132, 1}})
    CHECK(at_stride(bytes, "ld.shared.u32 %r2, [%r1]") == std::pair(passes, 1));
  CHECK(at_stride(1, "st.shared.u8 [%r1], 0") == std::pair(1, 1));
  constexpr std::string_view matrices =
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r2, %r3, %r4, %r5}, [%r1]";
  CHECK(at_stride(16, matrices) == std::pair(4, 4));
  CHECK(at_stride(128, matrices) == std::pair(32, 4));
}

TEST_CASE("global memory takes each sector that a warp touches") {
  const auto at_stride = [](int bytes, int shift) {
    return cost_of(fmt::format("mad.wide.u32 %out, %t, {}, %out; st.global.u32 [%out+{}], 0;", bytes, shift));
  };
  CHECK(at_stride(4, 0) == std::pair(4, 4));
  CHECK(at_stride(4, 4) == std::pair(5, 4));
  CHECK(at_stride(8, 0) == std::pair(8, 4));
  CHECK(at_stride(128, 0) == std::pair(32, 4));
  CHECK(at_stride(0, 0) == std::pair(1, 1));
}

}  // namespace
}  // namespace kiln::test
