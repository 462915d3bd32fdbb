// Schedules and declarations as people write them.
#include "kiln/declaration.h"
#include "kiln/schedule.h"
#include "tests/fixtures.h"

namespace kiln::test {
namespace {

TEST_CASE("a schedule prints each key in a fixed order, and reads that back") {
  const std::string text =
      "tile=128x256x64 tile.k=32 stages=4 mma=wgmma specialize=on cluster=2x1 pair=off work=splitk:3 "
      "store=direct "
      "group=8 sms=12 warps=8 swap=off repack=on dependent=off";
  const Schedule schedule = Schedule::parse(text);
  CHECK(schedule.str() == text);
  CHECK(schedule.tile == std::vector{128, 256, 64});
  CHECK(schedule.splits == 3);
  CHECK(Schedule::parse("").str().empty());
}

TEST_CASE("case, spacing and separators do not change a schedule") {
  for (const char* text :
       {"WORK=StreamK,Tile=128X256,pair=True", " tile = 128 x 256 ;\r\n pair= yes\twork =stream-k ",
        "\xEF\xBB\xBFtile=128\xC3\x97"
        "256\xC2\xA0pair=1 work=stream_k pair=1"})
    CHECK(Schedule::parse(text).str() == "tile=128x256 pair=on work=streamk");
  CHECK(Schedule::parse("tile.N=64 tile.m=8 work=split-k : 4").str() == "tile.m=8 tile.n=64 work=splitk:4");
}

TEST_CASE("an illegal schedule is refused with the legal values") {
  const auto refusal = [](const char* text) { return message_of([&] { Schedule::parse(text); }); };
  CHECK(refusal("stages=0") == "schedule: stages cannot be '0'; it takes a whole number from 1 to 64");
  CHECK_THAT(refusal("group=0"), says("from 1 to"));
  CHECK_THAT(refusal("sms=99999999999999999999"), says("from 1 to"));
  CHECK_THAT(refusal("work=splitk"), says("grid, persistent, clc, splitk:N, streamk"));
  CHECK_THAT(refusal("work=splitk:N"), says("the N of work=splitk:N"));
  CHECK_THAT(refusal("tile=128x"), says("128x256x64"));
  CHECK_THAT(refusal("pair=maybe"), says("on or off"));
  CHECK_THAT(refusal("stage=4"), says("the keys are tile.AXIS, ") && says("expect.AXIS, tile, stages"));
  CHECK_THAT(refusal("streamk"), says("key=value"));
  CHECK_THAT(refusal("stages=3 stages=4"), says("given twice"));
  CHECK_THAT(refusal("stages=3|4"), says("for tuning"));
}

TEST_CASE("later keys replace earlier ones, and alternatives multiply") {
  const Schedule base = Schedule::parse("tile.m=64 work=splitk:4 stages=3");
  CHECK(base.with(Schedule::parse("work=grid tile=32x32")) ==
        Schedule::parse("tile=32x32 stages=3 work=grid"));
  const std::vector<Schedule> space = Schedule::parse_space("stages=3|4 tile=64x64 | 128x64 | 8x8");
  REQUIRE(space.size() == 6);
  CHECK(space[4].str() == "tile=128x64 stages=4");
}

TEST_CASE("a declaration gives names, types, sizes and defaults") {
  const Declaration declaration(" norm ( x : BF16 [ rows , 64 ] , a*/b[] , y, eps = 1e-5 , ) ");
  CHECK(declaration.str() == "norm(x: bf16[rows,64], a*/b[], y, eps=1e-05)");
  CHECK_THAT(message_of([] { Declaration("f(a[m,k)"); }), says("expected ',' or ']' at ')'"));
  CHECK_THAT(message_of([] { Declaration("f(a"); }), says("at its end"));
  CHECK_THAT(message_of([] { Declaration("f(a: real)"); }), says("'real' is not an element type"));
}

TEST_CASE("arguments are held to their declaration") {
  const Declaration declaration("f(a: bf16[m,k], b[k,4])");
  const auto match = [&](DType type, const Shape& a, const Shape& b) {
    return declaration.match(
        {{{.tensor = Tensor::row_major(nullptr, type, a)}, {.tensor = Tensor::row_major(nullptr, fp32, b)}}});
  };
  CHECK(match(bf16, {2, 3}, {3, 4}) == Sizes{{"m", 2}, {"k", 3}});
  CHECK(message_of([&] { match(bf16, {2, 3}, {5, 4}); }) ==
        "f: b[k,4] was given fp32[5,4], so k is 5, but it is 3 in a");
  CHECK_THAT(message_of([&] { match(fp16, {2, 3}, {3, 4}); }), says("whose type differs"));
  CHECK_THAT(message_of([&] { match(bf16, {2}, {3, 4}); }), says("rank 1, not 2"));
  CHECK_THAT(message_of([&] { match(bf16, {2, 3}, {3, 5}); }), says("dimension 1 is not 4"));
}

}  // namespace
}  // namespace kiln::test
