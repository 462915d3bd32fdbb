// TMA: bulk copies and reductions, of plain bytes or through a tensor map.
#include <fmt/core.h>

#include <cstring>

#include "runtime/sim/instructions/atomic.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/mbarrier.h"
#include "runtime/sim/tensor_map.h"

namespace kiln::sim {
namespace {

constexpr int async_read = Stamp::async_proxy;
constexpr int async_write = Stamp::async_proxy | Stamp::write;

struct BulkCopy {
  Address to;
  Address from;
  Row bytes = 0;
  std::vector<Row> coordinates;  ///< If there are any, the side in global memory is a tensor map.
  std::vector<Row> offsets;      ///< Of im2col mode.
  std::optional<Address> barrier;
  std::optional<Row> multicast;
  std::optional<Reduction> reduction;
  bool paired = false;
};

void read_offsets(Warp& warp, int lane, const std::vector<Row>& offsets, Box& box) {
  if ((box.map.pixels == 0) != offsets.empty())
    warp.fault(lane, "bad tensor map: the map and the copy must both be for im2col mode, or neither");
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    box.offsets.at(i) = static_cast<i64>(warp.read(offsets[i])[lane] & 0xFFFF);
    const PixelWalk& walk = box.map.walks.at(i);
    const i64 first = box.start.at(i + 1);
    if (box.offsets[i] >> im2col_bits(box.map.rank) != 0) {
      warp.fault(lane, fmt::format("out-of-bounds access: the im2col offset {} has more than {} bits",
                                   box.offsets[i], im2col_bits(box.map.rank)));
    }
    if (first < walk.lower || first >= static_cast<i64>(box.map.sizes.at(i + 1)) + walk.upper) {
      warp.fault(
          lane,
          fmt::format("out-of-bounds access: an im2col copy starts at {}, outside its bounding box", first));
    }
  }
}

Box box_of(Warp& warp, int lane, const Address& address, const BulkCopy& copy) {
  const std::vector<Row>& coordinates = copy.coordinates;
  const auto map = decode_tensor_map(locate(warp, lane, address, {sizeof(TensorMap), 64}).data);
  if (!map) warp.fault(lane, "bad tensor map: these 128 bytes were not encoded by this device");
  if (static_cast<std::size_t>(map->rank) != coordinates.size()) {
    warp.fault(lane, fmt::format("bad tensor map: it has rank {}, but the copy has {} coordinates", map->rank,
                                 coordinates.size()));
  }
  Box box{*map};
  for (int axis = 0; axis < map->rank; ++axis)
    box.start[axis] = static_cast<int>(warp.read(coordinates[axis])[lane]);
  if (box.start[0] * size_of(map->dtype) % 16 != 0) {
    warp.fault(
        lane,
        fmt::format("misaligned access: a TMA box starts at element {} of a row, which is not a multiple "
                    "of 16 bytes",
                    box.start[0]));
  }
  read_offsets(warp, lane, copy.offsets, box);
  return box;
}

u32 plain_bytes(Warp& warp, int lane, const BulkCopy& copy) {
  const auto bytes = static_cast<u32>(warp.read(copy.bytes)[lane]);
  if (bytes % 16 != 0) {
    warp.fault(lane, fmt::format("misaligned access: a bulk copy of {} bytes, which is not a multiple of 16",
                                 bytes));
  }
  return bytes;
}

Type element_type(DType type) {
  const std::map<DType, std::string_view> names = {{int32, "s32"}, {int64, "s64"}, {fp16, "f16"},
                                                   {bf16, "bf16"}, {tf32, "f32"},  {fp32, "f32"},
                                                   {fp64, "f64"},  {uint32, "u32"}};
  const auto name = names.find(type);
  return *type_named(name != names.end() ? name->second : "u8");
}

void deliver(std::byte* to, const std::byte* from, u64 bytes, const std::optional<Reduction>& reduction) {
  if (!reduction) {
    std::memmove(to, from, bytes);
    return;
  }
  const int step = reduction->type.bytes();
  for (u64 at = 0; at < bytes; at += step) {
    u64 old = 0;
    u64 value = 0;
    std::memcpy(&old, to + at, step);
    std::memcpy(&value, from + at, step);
    const u64 fresh = reduction->apply(old, value);
    std::memcpy(to + at, &fresh, step);
  }
}

/// The CTAs that receive a load.
Mask receivers(Warp& warp, int lane, const BulkCopy& copy, const Place& target) {
  if (!copy.multicast) return Mask{1} << target.cta->rank;
  const auto mask = static_cast<Mask>(warp.read(*copy.multicast)[lane] & 0xFFFF);
  if (mask == 0 || mask >> warp.cluster.ctas.size() != 0) {
    warp.fault(
        lane, fmt::format("out-of-bounds access: the multicast mask {:#b} does not fit a cluster of {}", mask,
                          warp.cluster.ctas.size()));
  }
  return mask;
}

/// The barrier that hears of the bytes that land in `rank`: its own, or in a pair that of either CTA.
Mbarrier& barrier_for(Warp& warp, int lane, const BulkCopy& copy, u32 rank) {
  const Place named = locate(warp, lane, *copy.barrier, mbarrier_extent);
  if (named.cta == nullptr) return mbarrier_at(warp, lane, named);
  const u32 owner = copy.paired ? (rank & ~1U) | (named.cta->rank & 1) : rank;
  if (!copy.multicast && owner != named.cta->rank) {
    warp.fault(lane, fmt::format("mbarrier misuse: a copy into rank {} cannot signal rank {}{}", rank,
                                 named.cta->rank, copy.paired ? "" : " without `.cta_group::2`"));
  }
  return mbarrier_at(warp, lane, locate_in(warp, lane, owner, named.address, mbarrier_extent));
}

void load(Warp& warp, int lane, const BulkCopy& copy) {
  const bool tensor = !copy.coordinates.empty();
  const Box box = tensor ? box_of(warp, lane, copy.from, copy) : Box{};
  const u64 bytes = tensor ? box_bytes(box.map) : plain_bytes(warp, lane, copy);
  const Place first = locate(warp, lane, copy.to, {bytes, tensor ? 128U : 16U, true});
  if (first.cta == nullptr)
    warp.fault(lane, "out-of-bounds access: the copy's target is not in shared memory");
  for (const u32 rank : LanesOf(receivers(warp, lane, copy, first))) {
    const Tick done = complete_later(warp, lane, barrier_for(warp, lane, copy, rank), bytes);
    Access read(warp, lane, async_read, done);
    Access write(warp, lane, async_write | (copy.reduction ? Stamp::strong : 0), done);
    if (!tensor) {
      const Place source = locate(warp, lane, copy.from, {bytes, 16});
      const Place target = locate_in(warp, lane, rank, first.address, {bytes, 16, true});
      read.touch(source, bytes);
      write.touch(target, bytes);
      deliver(target.data, source.data, bytes, copy.reduction);
      continue;
    }
    for_each_piece(box, static_cast<u32>(first.address), [&](const BoxPiece& piece) {
      const Place target = locate_in(warp, lane, rank, piece.shared, {16, 16, true});
      write.touch(target, 16);
      std::memset(target.data, 0, 16);
      if (piece.inside == 0) return;
      const Place source = locate(warp, lane, Space::global, piece.global, {piece.inside});
      read.touch(source, piece.inside);
      std::memcpy(target.data, source.data, piece.inside);
    });
  }
}

// A store has two slots, since `wait_group.read` tells only that its source may be reused.
void store(Warp& warp, int lane, const BulkCopy& copy) {
  LaneQueues& queues = warp.queues(warp.bulk_copies, 2);
  const u32 number = ++queues.lanes[lane].issued;
  Access read(warp, lane, async_read, {queues.first_slot + lane, number});
  Access write(warp, lane, async_write | (copy.reduction ? Stamp::strong : 0),
               {queues.first_slot + warp_size + lane, number});
  std::optional<Reduction> reduction = copy.reduction;
  const auto move = [&](const Place& source, const Place& target, u64 bytes) {
    read.touch(source, bytes);
    write.touch(target, bytes);
    deliver(target.data, source.data, bytes, reduction);
  };
  if (copy.coordinates.empty()) {
    const u32 bytes = plain_bytes(warp, lane, copy);
    return move(locate(warp, lane, copy.from, {bytes, 16}), locate(warp, lane, copy.to, {bytes, 16, true}),
                bytes);
  }
  const Box box = box_of(warp, lane, copy.to, copy);
  for (const i64 coordinate : box.start) {
    if (coordinate < 0)
      warp.fault(lane, "out-of-bounds access: a TMA store cannot start at a negative coordinate");
  }
  if (reduction) reduction->type = element_type(box.map.dtype);
  const Place first = locate(warp, lane, copy.from, {box_bytes(box.map), 128});
  for_each_piece(box, static_cast<u32>(first.address), [&](const BoxPiece& piece) {
    // Hardware writes whole pieces, even where the tensor's row ends inside one.
    if (piece.inside == 0) return;
    move(locate_in(warp, lane, warp.cta.rank, piece.shared, {16, 16}),
         locate(warp, lane, Space::global, piece.global, {16, 16, true}), 16);
  });
}

std::size_t tensor_rank(Decoder& d) {
  if (!d.take("tensor")) return 0;
  d.take("tile");
  return d.require({"1d", "2d", "3d", "4d", "5d"})[0] - '0';
}

Address side(Decoder& d, Space space, std::size_t rank, std::vector<Row>& coordinates) {
  if (rank == 0 || space != Space::global) return d.address(space);
  Address map;
  std::tie(map, coordinates) = d.tensor_address();
  if (coordinates.size() != rank) d.refuse(fmt::format("expected {} coordinates", rank));
  return map;
}

void bulk_copy(Decoder& d, bool reduces) {
  BulkCopy copy;
  const std::size_t rank = tensor_rank(d);
  const Space to = d.space();
  const Space from = d.space();
  const bool stores = to == Space::global && from == Space::shared;
  const bool loads = (to == Space::shared || to == Space::cluster) &&
                     ((from == Space::global && !reduces) || (from == Space::shared && rank == 0));
  if (!loads && !stores) d.unsupported();
  d.require({loads ? "mbarrier::complete_tx::bytes" : "bulk_group"});
  const bool multicast = loads && d.take("multicast::cluster");
  const bool im2col = loads && rank >= 3 && d.take("im2col");
  copy.paired = loads && d.take_any({"cta_group::1", "cta_group::2"}) == "cta_group::2";
  if (reduces) copy.reduction.emplace(d, rank != 0 ? std::optional(types::b32) : std::nullopt);
  const bool policy = d.cache_hints();
  copy.to = side(d, to, rank, copy.coordinates);
  copy.from = side(d, from, rank, copy.coordinates);
  if (rank == 0) copy.bytes = d.source();
  if (loads) copy.barrier = d.address(Space::cluster);
  if (im2col) copy.offsets = d.sources(rank - 2);
  if (multicast) copy.multicast = d.source();
  if (policy) d.source(types::b64);
  d.instruction.run = [copy, issue = loads ? load : store](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) issue(warp, lane, copy);
    return Flow::next;
  };
}

void prefetch(Decoder& d) {
  const std::size_t rank = tensor_rank(d);
  d.require({"L2"});
  d.require({"global"});
  const bool policy = d.cache_hints();
  std::vector<Row> coordinates;
  side(d, Space::global, rank, coordinates);
  if (rank == 0) d.source();
  if (policy) d.source(types::b64);
  no_effect(d);
}

void commit(Decoder& d) {
  d.instruction.run = [](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) warp.queues(warp.bulk_copies, 2).lanes[lane].commit();
    return Flow::next;
  };
}

void wait(Decoder& d) {
  const bool only_reads = d.take("read");
  d.instruction.run = [only_reads, pending = d.immediate()](Warp& warp, Mask lanes) {
    const LaneQueues& queues = warp.queues(warp.bulk_copies, 2);
    for (const int lane : LanesOf(lanes)) {
      const u32 finished = queues.lanes[lane].finished(pending);
      if (finished == 0) continue;
      const std::array<Tick, 2> ticks{
          {{queues.first_slot + lane, finished}, {queues.first_slot + warp_size + lane, finished}}};
      warp.learn(Mask{1} << lane, std::span(ticks).first(only_reads ? 1 : 2));
    }
    return Flow::next;
  };
}

}  // namespace

void add_bulk_copy_opcodes(Opcodes& opcodes) {
  opcodes["cp.async.bulk"] = [](Decoder& d) { bulk_copy(d, false); };
  opcodes["cp.reduce.async.bulk"] = [](Decoder& d) { bulk_copy(d, true); };
  opcodes["cp.async.bulk.prefetch"] = prefetch;
  opcodes["cp.async.bulk.commit_group"] = commit;
  opcodes["cp.async.bulk.wait_group"] = wait;
}

}  // namespace kiln::sim
