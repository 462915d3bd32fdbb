// `cp.async`. Like all asynchronous work, it moves its bytes at once, and the checks hold it to be unfinished
// until a wait says otherwise.
#include <fmt/core.h>

#include <cstring>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/mbarrier.h"

namespace kiln::sim {
namespace {

void copy(Decoder& d) {
  if (d.space() != Space::shared || d.space() != Space::global) d.unsupported();
  const bool policy = d.cache_hints();
  const Address to = d.address(Space::shared);
  const Address from = d.address(Space::global);
  const u64 bytes = d.immediate();
  if (bytes != 4 && bytes != 8 && bytes != 16) d.refuse("it copies 4, 8 or 16 bytes");
  Row source_bytes = d.linker.constant(bytes);
  Predicate ignore{d.linker.constant(0)};
  if (d.operands_left() > (policy ? 1 : 0)) {
    if (d.is_predicate(d.peek())) {
      ignore = d.predicate();
    } else {
      source_bytes = d.source();
    }
  }
  if (policy) d.source(types::b64);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    LaneQueues& queues = warp.queues(warp.copies);
    const Mask ignored = warp.test(ignore);
    for (const int lane : LanesOf(lanes)) {
      const u32 wanted = (ignored >> lane & 1) != 0 ? 0 : static_cast<u32>(warp.read(source_bytes)[lane]);
      if (wanted > bytes) {
        warp.fault(lane, fmt::format("out-of-bounds access: a source size of {} in a copy of {} bytes",
                                     wanted, bytes));
      }
      const Tick done{queues.first_slot + lane, ++queues.lanes[lane].issued};
      std::array<std::byte, 16> data{};
      if (wanted != 0) {
        const Place source = locate(warp, lane, from, {wanted, bytes});
        if (source.shadow != nullptr) Access(warp, lane, 0, done).touch(source, wanted);
        std::memcpy(data.data(), source.data, wanted);
      }
      const Place target = locate(warp, lane, to, {bytes, bytes, true});
      Access write(warp, lane, Stamp::write, done);
      write.same_value = std::memcmp(target.data, data.data(), bytes) == 0;
      write.touch(target, bytes);
      std::memcpy(target.data, data.data(), bytes);
    }
    return Flow::next;
  };
}

void commit(Warp& warp, Mask lanes) {
  for (const int lane : LanesOf(lanes)) warp.queues(warp.copies).lanes[lane].commit();
}

void wait(Warp& warp, Mask lanes, u64 pending) {
  const LaneQueues& queues = warp.queues(warp.copies);
  std::vector<Tick> ticks;
  for (const int lane : LanesOf(lanes))
    ticks.push_back({queues.first_slot + lane, queues.lanes[lane].finished(pending)});
  warp.learn(lanes, ticks);
}

void arrive_when_done(Decoder& d) {
  const bool counted = d.take("noinc");
  const Address address = d.address(d.space());
  d.require({"b64"});
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    const LaneQueues& queues = warp.queues(warp.copies);
    for (const int lane : LanesOf(lanes)) {
      Mbarrier& barrier = mbarrier_at(warp, lane, locate(warp, lane, address, mbarrier_extent));
      if (!counted) ++barrier.pending;
      const Tick done{queues.first_slot + lane, queues.lanes[lane].issued};
      Knowledge known;
      known.advance(warp.cluster.index, {&done, 1});
      arrive_later(warp, lane, barrier, done, std::move(known));
    }
    return Flow::next;
  };
}

}  // namespace

void add_async_copy_opcodes(Opcodes& opcodes) {
  opcodes["cp.async"] = copy;
  opcodes["cp.async.mbarrier.arrive"] = arrive_when_done;
  opcodes["cp.async.commit_group"] = [](Decoder& d) {
    d.instruction.run = [](Warp& warp, Mask lanes) {
      commit(warp, lanes);
      return Flow::next;
    };
  };
  opcodes["cp.async.wait_group"] = [](Decoder& d) {
    d.instruction.run = [pending = d.immediate()](Warp& warp, Mask lanes) {
      wait(warp, lanes, pending);
      return Flow::next;
    };
  };
  opcodes["cp.async.wait_all"] = [](Decoder& d) {
    d.instruction.run = [](Warp& warp, Mask lanes) {
      commit(warp, lanes);
      wait(warp, lanes, 0);
      return Flow::next;
    };
  };
}

}  // namespace kiln::sim
