// Shuffles, votes and the like. They make the lanes wait for each other, but order no access to memory.
#include <fmt/core.h>

#include "runtime/sim/instructions/atomic.h"
#include "runtime/sim/instructions/lanewise.h"

namespace kiln::sim {
namespace {

/// Takes the member mask, and runs `body(warp, members)` for each group of lanes that name the same one.
template <class Body>
void among_members(Decoder& d, Body body) {
  d.instruction.run = [body, row = d.source()](Warp& warp, Mask lanes) {
    const Lanes masks = warp.read(row);
    Mask everyone = 0;
    for (const int lane : LanesOf(lanes)) {
      if ((masks[lane] >> lane & 1) == 0) {
        warp.fault(lane,
                   fmt::format("divergent warp: the member mask {:#x} leaves out the lane that passes it",
                               static_cast<Mask>(masks[lane])));
      }
      everyone |= static_cast<Mask>(masks[lane]);
    }
    if (!warp.converged(everyone)) return Flow::blocked;
    while (lanes != 0) {
      const Mask members = static_cast<Mask>(masks[first_lane(lanes)]) & lanes;
      body(warp, members);
      lanes &= ~members;
    }
    return Flow::next;
  };
}

/// The lane that `lane` reads, or -1 if that is outside its segment.
int shuffle_source(char mode, int lane, int b, u64 c) {
  const int segment = static_cast<int>(c >> 8 & 31);
  const int bound = (lane & segment) | (static_cast<int>(c & 31) & ~segment);
  if (mode == 'u') return lane - b >= bound ? lane - b : -1;
  int source = (lane & segment) | (b & ~segment);
  if (mode == 'd') source = lane + b;
  if (mode == 'b') source = lane ^ b;
  return source <= bound ? source : -1;
}

void shuffle(Decoder& d) {
  const char mode = d.require({"up", "down", "bfly", "idx"})[0];
  const Type type = d.type();
  const auto results = d.destination_pair();
  const Row a = d.source(type);
  const Row b = d.source();
  const Row c = d.source();
  among_members(d, [=](Warp& warp, Mask members) {
    const Lanes values = warp.read(a);
    for (const int lane : LanesOf(members)) {
      const int source =
          shuffle_source(mode, lane, static_cast<int>(warp.read(b)[lane] & 31), warp.read(c)[lane]);
      warp.write(results.first)[lane] = values[source >= 0 ? source : lane];
      warp.write(results.second)[lane] = source >= 0 ? 1 : 0;
    }
  });
}

void vote(Decoder& d) {
  const std::string_view mode = d.require({"all", "any", "uni", "ballot"});
  d.type();
  const Row result = d.destination();
  const Predicate choice = d.predicate();
  among_members(d, [=](Warp& warp, Mask members) {
    const Mask yes = warp.test(choice) & members;
    const bool outcome = mode == "any" ? yes != 0 : yes == members || (mode == "uni" && yes == 0);
    warp.fill(result, members, mode == "ballot" ? yes : Mask{outcome});
  });
}

void match(Decoder& d) {
  const bool all = d.require({"any", "all"}) == "all";
  const Type type = d.type();
  const auto results = d.destination_pair();
  const Row a = d.source(type);
  among_members(d, [=, extend = Extend(type)](Warp& warp, Mask members) {
    const Lanes values = warp.read(a);
    for (const int lane : LanesOf(members)) {
      Mask same = 0;
      for (const int other : LanesOf(members))
        same |= Mask{extend(values[other]) == extend(values[lane])} << other;
      warp.write(results.first)[lane] = all && same != members ? 0 : same;
      warp.write(results.second)[lane] = same == members ? 1 : 0;
    }
  });
}

void reduce(Decoder& d) {
  const Reduction reduction(d);
  const Row result = d.destination();
  const Row a = d.source(reduction.type);
  among_members(d, [=](Warp& warp, Mask members) {
    u64 total = warp.read(a)[first_lane(members)];
    for (const int lane : LanesOf(members & (members - 1)))
      total = reduction.apply(total, warp.read(a)[lane]);
    warp.fill(result, members, total);
  });
}

void elect(Decoder& d) {
  const auto results = d.destination_pair();
  among_members(d, [=](Warp& warp, Mask members) {
    warp.fill(results.first, members, first_lane(members));
    warp.fill(results.second, members, 0);
    warp.write(results.second)[first_lane(members)] = 1;
  });
}

void active_mask(Decoder& d) {
  d.instruction.run = [result = d.destination()](Warp& warp, Mask lanes) {
    warp.fill(result, lanes, lanes);
    return Flow::next;
  };
}

}  // namespace

void add_lane_exchange_opcodes(Opcodes& opcodes) {
  opcodes["shfl.sync"] = shuffle;
  opcodes["vote.sync"] = vote;
  opcodes["match"] = [](Decoder& d) {
    d.require({"sync"});
    match(d);
  };
  opcodes["redux.sync"] = reduce;
  opcodes["elect.sync"] = elect;
  opcodes["activemask.b32"] = active_mask;
}

}  // namespace kiln::sim
