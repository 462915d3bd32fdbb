// Tensor memory: allocation, moves to and from registers, and the tcgen05 waits and fences.
#include "runtime/sim/instructions/tensor_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "runtime/sim/access.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/matrix_descriptor.h"
#include "runtime/sim/report.h"

namespace kiln::sim {
namespace {

/// The lane whose knowledge stands for the warp's: the least likely to know more than the others.
constexpr int last_lane = warp_size - 1;

void take_aligned(Decoder& d) {
  d.require({"sync"});
  d.require({"aligned"});
}

/// Whether the peer has begun the same allocation or release. It may or may not block, so it orders nothing.
bool pair_has_met(Warp& warp) {
  if (!warp.awaits_peer) {
    ++warp.cta.tensor.pair_steps;
    ++warp.cluster.changes;
  }
  warp.awaits_peer = peer_of(warp, 0).tensor.pair_steps < warp.cta.tensor.pair_steps;
  if (!warp.awaits_peer) return true;
  warp.block(
      [] { return std::string("the other CTA of its pair to allocate or free tensor memory with it"); });
  return false;
}

u32 column_count(Warp& warp, Row row) {
  const auto columns = static_cast<u32>(warp.uniform(row, all_lanes));
  if (columns < 32 || columns > TensorMemory::columns || !std::has_single_bit(columns)) {
    warp.fault(0,
               fmt::format("tensor-memory misuse: {} columns is not a power of two from 32 to 512", columns));
  }
  return columns;
}

std::optional<u32> free_columns(const TensorMemory& memory, u32 columns) {
  for (u32 first = 0; first < TensorMemory::columns; first += columns) {
    const auto overlaps = [&](const auto& held) {
      return held.first < first + columns && first < held.first + held.columns;
    };
    if (std::ranges::none_of(memory.allocations, overlaps)) return first;
  }
  return std::nullopt;
}

/// Blocks the warp if there is no room.
bool take_columns(Warp& warp, u32 columns, const Address& result) {
  TensorMemory& memory = warp.cta.tensor;
  if (memory.relinquished)
    warp.fault(0, "tensor-memory misuse: an allocation follows `relinquish_alloc_permit`");
  if (columns > memory.last_request) {
    warp.fault(0, fmt::format("tensor-memory misuse: an allocation of {} columns follows a smaller one of {}",
                              columns, memory.last_request));
  }
  const auto first = free_columns(memory, columns);
  if (!first) {
    warp.block([columns] { return fmt::format("{} free columns of tensor memory", columns); });
    return false;
  }
  Access access(warp, 0, Stamp::write);
  memory.cells.resize(std::size_t{TensorMemory::lanes} * TensorMemory::columns, ~u32{0});
  memory.allocations.push_back({*first, columns, access.stamp});
  memory.last_request = columns;
  const Place place = locate(warp, 0, result, {4, 4, true});
  access.stamp.slot = warp.joint_slot();
  access.touch(place, 4);
  std::memcpy(place.data, &*first, 4);
  return true;
}

void allocate(Decoder& d) {
  const bool paired = cta_group(d) == 2;
  take_aligned(d);
  d.require({"b32"});
  const Address result = d.address(d.space());
  whole_warp(d, [=, count = d.source()](Warp& warp) {
    // The columns are taken before the wait, since the peer may use them as soon as its own wait ends.
    if (!warp.awaits_peer && !take_columns(warp, column_count(warp, count), result)) return Flow::blocked;
    return !paired || pair_has_met(warp) ? Flow::next : Flow::blocked;
  });
}

void deallocate(Decoder& d) {
  const bool paired = cta_group(d) == 2;
  take_aligned(d);
  d.require({"b32"});
  const Row address = d.source();
  whole_warp(d, [=, count = d.source()](Warp& warp) {
    const u32 columns = column_count(warp, count);
    const u64 first = warp.uniform(address, all_lanes);
    auto& allocations = warp.cta.tensor.allocations;
    const auto held = std::ranges::find(allocations, first, &TensorMemory::Allocation::first);
    if (held == allocations.end() || held->columns != columns) {
      warp.fault(
          0, fmt::format("tensor-memory misuse: {} columns at {:#x} are freed, but no allocation gave them",
                         columns, first));
    }
    if (paired && !pair_has_met(warp)) return Flow::blocked;

    Access access(warp, last_lane, Stamp::write);
    access.frees = true;
    access.touch_tensor_memory(warp.cta, 0, TensorMemory::lanes, held->first, columns);
    allocations.erase(held);
    ++warp.cluster.changes;
    return Flow::next;
  });
}

void relinquish(Decoder& d) {
  cta_group(d);
  take_aligned(d);
  whole_warp(d, [](Warp& warp) {
    warp.cta.tensor.relinquished = true;
    return Flow::next;
  });
}

struct Move {
  bool stores = false;
  MoveShape shape = MoveShape::s32x32b;
  bool packed = false;  ///< A register holds the low halves of two neighbouring columns.
  u32 columns = 0;
  u32 second_half = 0;  ///< For `16x32bx2`: the column at which threads 16 to 31 start.
  Address address;
  std::vector<Row> registers;
};

// Lane 0 of `tensor_moves` queues the warp's loads, and lane 1 its stores.
void check_move(Warp& warp, const Move& move, u32 first_lane, u32 first_column) {
  const u32 lanes = move.shape == MoveShape::s32x32b ? 32 : 16;
  const u32 own = warp.index % 4 * 32;
  if (first_lane < own || first_lane + lanes > own + 32 || first_lane % 16 != 0) {
    warp.fault(0,
               fmt::format("tensor-memory lanes: warp {} may touch only lanes {} to {}, but touches {} to {}",
                           warp.index, own, own + 31, first_lane, first_lane + lanes - 1));
  }
  LaneQueues& queues = warp.queues(warp.tensor_moves);
  const u32 queue = move.stores ? 1 : 0;
  Access access(warp, last_lane, move.stores ? Stamp::write : 0,
                {queues.first_slot + queue, ++queues.lanes[queue].issued});
  access.needs_data = !move.stores;
  const auto touch = [&](u32 first) {
    require_allocated(warp, 0, warp.cta, first, move.columns);
    access.touch_tensor_memory(warp.cta, first_lane, lanes, first, move.columns);
  };
  touch(first_column);
  if (move.second_half != 0) touch(first_column + move.second_half);
}

void run_move(Warp& warp, const Move& move) {
  const auto address = static_cast<u32>(warp.uniform(move.address.base, all_lanes) + move.address.offset);
  const u32 first_lane = address >> 16;
  const u32 first_column = address & 0xFFFF;
  check_move(warp, move, first_lane, first_column);
  for (u32 index = 0; index < move.registers.size(); ++index) {
    for (u32 thread = 0; thread < warp_size; ++thread) {
      const TensorCell at = moved_cell(move.shape, thread, index);
      u32* cell = warp.cta.tensor.row(first_lane + at.lane) + first_column +
                  (move.packed ? 2 * at.column : at.column) + (thread < 16 ? 0 : move.second_half);
      if (!move.stores) {
        warp.write(move.registers[index])[thread] =
            move.packed ? cell[1] << 16 | (cell[0] & 0xFFFF) : cell[0];
        continue;
      }
      const auto value = static_cast<u32>(warp.read(move.registers[index])[thread]);
      cell[0] = move.packed ? value & 0xFFFF : value;
      if (move.packed) cell[1] = value >> 16;
    }
  }
}

void move_registers(Decoder& d, bool stores) {
  struct Shape {
    MoveShape shape;
    u32 registers;
    u32 columns;
  };
  static const std::map<std::string_view, Shape> shapes = {{"32x32b", {MoveShape::s32x32b, 1, 1}},
                                                           {"16x64b", {MoveShape::s16x64b, 1, 2}},
                                                           {"16x128b", {MoveShape::s16x128b, 2, 4}},
                                                           {"16x256b", {MoveShape::s16x256b, 4, 8}},
                                                           {"16x32bx2", {MoveShape::s16x32bx2, 1, 1}}};
  take_aligned(d);
  d.require({"b32"});
  const Shape shape = shapes.at(d.require({"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"}));
  const std::string_view repeats = d.require({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"}).substr(1);
  u32 count = 0;
  std::from_chars(repeats.data(), repeats.data() + repeats.size(), count);
  Move move{stores, shape.shape, d.take(stores ? "unpack::16b" : "pack::16b")};
  move.columns = count * shape.columns * (move.packed ? 2 : 1);
  if (!stores) move.registers = d.destinations(std::size_t{count} * shape.registers);
  move.address = d.address(Space::generic);
  if (shape.shape == MoveShape::s16x32bx2)
    move.second_half = static_cast<u32>(std::min<u64>(d.immediate(), 0xFFFF));
  if (stores) move.registers = d.sources(std::size_t{count} * shape.registers);
  whole_warp(d, [move](Warp& warp) {
    run_move(warp, move);
    return Flow::next;
  });
}

void wait(Decoder& d, u32 queue) {
  take_aligned(d);
  whole_warp(d, [queue](Warp& warp) {
    const LaneQueues& queues = warp.queues(warp.tensor_moves);
    const Tick done{queues.first_slot + queue, queues.lanes[queue].issued};
    warp.learn(all_lanes, {&done, 1});
    return Flow::next;
  });
}

void fence_before(Decoder& d) {
  d.instruction.run = [](Warp& warp, Mask lanes) {
    warp.update(lanes, [&](Warp::View& view) {
      view.known.tensor_fenced.join(view.known.finished);
      if (!warp.tensor_mmas) return;
      // Another thread's MMAs may queue behind these before they are over.
      std::vector<Tick> issued;
      for (const int lane : LanesOf(view.lanes)) {
        issued.push_back({warp.tensor_mmas->first_slot + lane, warp.tensor_mmas->lanes[lane].issued});
      }
      view.known.tensor_fenced.advance(warp.cluster.index, issued);
    });
    return Flow::next;
  };
}

void fence_after(Decoder& d) {
  d.instruction.run = [](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes))
      warp.fences(lane).tensor_acquired = warp.view_of(lane).known.tensor_fenced;
    return Flow::next;
  };
}

}  // namespace

u32 cta_group(Decoder& decoder) {
  const int group = decoder.require({"cta_group::1", "cta_group::2"}).back() - '0';
  if (std::exchange(decoder.linker.cta_group, group) == 3 - group) {
    decoder.refuse("a kernel's tcgen05 instructions must all name the same CTA group");
  }
  return group;
}

Cta& peer_of(Warp& warp, int lane) {
  if (warp.cluster.ctas.size() % 2 != 0) {
    warp.fault(lane,
               fmt::format("tensor-memory misuse: `cta_group::2` needs pairs, but the cluster has {} CTAs",
                           warp.cluster.ctas.size()));
  }
  return warp.cluster.ctas[warp.cta.rank ^ 1];
}

void require_allocated(Warp& warp, int lane, const Cta& cta, u32 first_column, u32 columns) {
  u32 covered = 0;
  for (const TensorMemory::Allocation& held : cta.tensor.allocations) {
    const u32 begin = std::max(held.first, first_column);
    covered += std::max(std::min(held.first + held.columns, first_column + columns), begin) - begin;
  }
  if (covered == columns) return;
  warp.fault(
      lane, fmt::format("out-of-bounds access: {} has not allocated all of columns {} to {} of tensor memory",
                        describe_cta(cta.id), first_column, first_column + columns - 1));
}

void add_tensor_memory_opcodes(Opcodes& opcodes) {
  opcodes["tcgen05.alloc"] = allocate;
  opcodes["tcgen05.dealloc"] = deallocate;
  opcodes["tcgen05.relinquish_alloc_permit"] = relinquish;
  opcodes["tcgen05.ld"] = [](Decoder& d) { move_registers(d, false); };
  opcodes["tcgen05.st"] = [](Decoder& d) { move_registers(d, true); };
  opcodes["tcgen05.wait::ld"] = [](Decoder& d) { wait(d, 0); };
  opcodes["tcgen05.wait::st"] = [](Decoder& d) { wait(d, 1); };
  opcodes["tcgen05.fence::before_thread_sync"] = fence_before;
  opcodes["tcgen05.fence::after_thread_sync"] = fence_after;
}

}  // namespace kiln::sim
