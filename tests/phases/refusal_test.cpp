// Misuse of phases and scratch tensors. The faulty line of each kernel calls `mark`.
#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

unsigned marked_line = 0;

void mark(Here here = Here::current()) { marked_line = here.line(); }

template <class Function>
std::string refusal_of(Function function, std::string_view schedule = "") {
  const Array x = Array::full(int32, {64}, 1);
  try {
    jit(function).with(schedule)(x);
  } catch (const UserError& error) {
    CHECK(x.download().values() == std::vector<double>(64, 1));
    return error.what();
  }
  return "it was not refused";
}

template <class Function>
void check_refused(std::string_view cause, Function function) {
  const std::string refusal = refusal_of(function);
  CHECK_THAT(refusal, says(fmt::format("refusal_test.cpp:{}: {}", marked_line, cause)));
}

void twice(InOut x) {
  for (auto n : tiles(x.size(0))) x(n) = x(n) + 1;
  for (auto n : tiles(x.size(0))) x(n) = x(n) * 2;
}

TEST_CASE("a scratch tensor that the host cannot lay out is refused") {
  check_refused("scratch: all tiles and trips share this tensor", [](InOut x) {
    for (auto n : tiles(x.size(0))) mark(), x(n) = InOut::scratch(fp32, {4})(0);
  });
  check_refused("scratch: the host needs each size",
                [](InOut x) { mark(), (void)InOut::scratch(fp32, {x(0)}); });
  check_refused("scratch: a tensor has 1 to 6 sizes", [](InOut) { mark(), (void)InOut::scratch(fp32, {}); });
  check_refused("the scratch tensor 'own' would be", [](InOut x) {
    const InOut own = (mark(), InOut::scratch(fp32, {x.size(0) - 100}, "own"));
    for (auto n : tiles(x.size(0))) own(n) = x(n);
  });
}

TEST_CASE("several phases in a loop that the host cannot count are refused") {
  check_refused("this loop holds several loops over tiles()", [](InOut x) {
    for ([[maybe_unused]] auto trip : (mark(), each(x(0)))) twice(x);
  });
}

TEST_CASE("a later phase's requirement is checked before the first phase runs") {
  CHECK_THAT(refusal_of([](InOut x) {
               twice(x);
               require_equal(x.size(0), 3, "three are needed");
             }),
             says("three are needed"));
}

TEST_CASE("keys that the phases cannot take are refused") {
  CHECK_THAT(refusal_of(twice, "phase3.warps=4"), says("phase3 names no phase; this kernel has 2"));
  CHECK_THAT(refusal_of(twice, "phase0.warps=4"), says("the N of phaseN.KEY"));
  CHECK_THAT(refusal_of(twice, "phase1.repack=on"), says("is for the whole kernel"));
  CHECK_THAT(refusal_of(twice, "launches=one phase1.warps=4 phase2.warps=8"), says("the same warps"));
  CHECK_THAT(refusal_of(twice, "phase2.spread=2"), says("that is phase 2"));
}

}  // namespace
}  // namespace kiln::test
