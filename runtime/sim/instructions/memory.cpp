// Loads, stores, atomics and fences, and the ordering that they create through flags in memory.
#include <cmath>
#include <cstring>

#include "runtime/sim/access.h"
#include "runtime/sim/instructions/atomic.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/mbarrier.h"

namespace kiln::sim {
namespace {

struct Ordering {
  Ordering(Decoder& d, bool atomic) {
    d.take("mmio");
    const std::string_view order =
        d.take_any({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
    const std::string_view scope = d.take_any({"cta", "cluster", "gpu", "sys"});
    strong = atomic || (!order.empty() && order != "weak");
    releases = order == "release" || order == "acq_rel";
    reaches_grid = scope != "cta" && scope != "cluster";
  }

  bool strong;
  bool releases;
  bool reaches_grid;
};

// Any strong read acquires, with or without a fence after it: CUDA's own samples count on that.
void receive(Warp& warp, int lane, const Place& place, Ordering ordering) {
  const auto found = warp.launch.signals.find(place.data);
  if (found == warp.launch.signals.end()) return;
  const Signal& signal = found->second;
  if (ordering.reaches_grid) warp.acquire(Mask{1} << lane, signal.to_grid);
  if (signal.cluster == warp.cluster.index) warp.acquire(Mask{1} << lane, signal.to_cluster);
}

/// Attaches what the lane has released, with this very write or at its last fence, to the flag.
void send(Warp& warp, int lane, const Place& place, Ordering ordering) {
  if (place.shadow == nullptr || (!ordering.releases && !warp.has_fenced())) return;
  const Knowledge now = ordering.releases ? warp.release(Mask{1} << lane) : Knowledge{};
  Signal& signal = warp.launch.signals[place.data];
  if (place.cta != nullptr) place.cta->flags.insert(place.data);
  if (std::exchange(signal.cluster, warp.cluster.index) != warp.cluster.index) signal.to_cluster = {};
  signal.to_cluster.join(ordering.releases ? now : warp.fences(lane).released_in_cluster);
  if (ordering.reaches_grid)
    signal.to_grid.join(ordering.releases ? now : warp.fences(lane).released_in_grid);
}

struct Vector {
  Type type;
  std::size_t count = 1;

  [[nodiscard]] u64 bytes() const { return count * type.bytes(); }
};

std::size_t vector_count(Decoder& d) {
  const std::string_view name = d.take_any({"v2", "v4", "v8"});
  return name.empty() ? 1 : name[1] - '0';
}

Vector vector_type(Decoder& d) {
  const std::size_t count = vector_count(d);
  const auto type = d.optional_type();
  if (!type || type->bytes() == 0 || count * type->bytes() > 32) d.unsupported();
  return type->bits == 128 ? Vector{types::b64, 2 * count} : Vector{*type, count};
}

u64 read_element(const std::byte* data, int bytes) {
  u64 value = 0;
  if (bytes == 4) {
    std::memcpy(&value, data, 4);
  } else {
    std::memcpy(&value, data, bytes);
  }
  return value;
}

void load(Decoder& d) {
  const Ordering ordering(d, false);
  const Space space = d.space();
  const bool non_coherent = d.take("nc");
  const bool policy = d.cache_hints();
  const Vector vector = vector_type(d);
  const std::vector<Row> results = d.destinations(vector.count);
  const Address address = d.address(space);
  if (policy) d.source(types::b64);
  const Extend extend(vector.type.is_signed() ? vector.type : types::b64);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    Access access(warp, first_lane(lanes), ordering.strong ? Stamp::strong | Stamp::observes : 0);
    access.non_coherent = non_coherent;
    const int step = vector.type.bytes();
    std::array<Place, warp_size> places;
    for (const int lane : LanesOf(lanes)) {
      const Place& place = places[lane] = locate(warp, lane, address, {vector.bytes(), vector.bytes()});
      access.move_to(lane);
      access.touch(place, vector.bytes());
      for (std::size_t i = 0; i < results.size(); ++i) {
        warp.write(results[i])[lane] = extend(read_element(place.data + i * step, step));
      }
    }
    if (!ordering.strong) return Flow::next;
    for (const int lane : LanesOf(lanes)) receive(warp, lane, places[lane], ordering);
    warp.strand().failed_wait = 0;
    return warp.poll(places[first_lane(lanes)].address);
  };
}

/// The bytes that a lane stores, with room for the last register's unused ones.
std::array<std::byte, 40> gather(const Warp& warp, int lane, const std::vector<Row>& values, Vector vector) {
  std::array<std::byte, 40> data{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&data[i * vector.type.bytes()], &warp.read(values[i])[lane], sizeof(u64));
  }
  return data;
}

void store(Decoder& d) {
  const Ordering ordering(d, false);
  const Space space = d.space();
  const bool policy = d.cache_hints();
  const Vector vector = vector_type(d);
  const Address address = d.address(space);
  const std::vector<Row> values = d.sources(vector.count, vector.type);
  if (policy) d.source(types::b64);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    Access access(warp, first_lane(lanes), Stamp::write | (ordering.strong ? Stamp::strong : 0));
    const u64 bytes = vector.bytes();
    std::array<Place, warp_size> places;
    for (const int lane : LanesOf(lanes)) {
      const auto data = gather(warp, lane, values, vector);
      const Place& place = places[lane] = locate(warp, lane, address, {bytes, bytes, true});
      access.move_to(lane);
      access.same_value = std::memcmp(place.data, data.data(), bytes) == 0;
      access.touch(place, bytes);
      std::memcpy(place.data, data.data(), bytes);
    }
    if (!ordering.strong) return Flow::next;
    for (const int lane : LanesOf(lanes)) {
      // Unlike an atomic, a store does not carry on what earlier writers released.
      warp.launch.signals.erase(places[lane].data);
      send(warp, lane, places[lane], ordering);
    }
    return Flow::next;
  };
}

void store_asynchronously(Decoder& d) {
  d.take("weak");
  d.require({"mbarrier::complete_tx::bytes"});
  const Space space = d.space();
  const Vector vector = vector_type(d);
  const Address address = d.address(space);
  const std::vector<Row> values = d.sources(vector.count, vector.type);
  const Address barrier = d.address(space);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    const u64 bytes = vector.bytes();
    for (const int lane : LanesOf(lanes)) {
      const Place place = locate(warp, lane, address, {bytes, bytes, true});
      const Place signal = locate(warp, lane, barrier, mbarrier_extent);
      if (place.cta != signal.cta)
        warp.fault(lane, "mbarrier misuse: `st.async` must signal the CTA that it writes to");
      const Tick done = complete_later(warp, lane, mbarrier_at(warp, lane, signal), bytes);
      Access(warp, lane, Stamp::write, done).touch(place, bytes);
      std::memcpy(place.data, gather(warp, lane, values, vector).data(), bytes);
    }
    return Flow::next;
  };
}

void atomic(Decoder& d) {
  const Ordering ordering(d, true);
  const Space space = d.space();
  const bool policy = d.cache_hints();
  const std::size_t count = vector_count(d);
  const Reduction reduction(d);
  const bool returns = d.name() == "atom";
  const std::vector<Row> results = returns ? d.destinations(count) : std::vector<Row>{};
  const Address address = d.address(space);
  const std::vector<Row> values = d.sources(count, reduction.type);
  const Row replacement = reduction.kind == Reduction::compare_swap ? d.source(reduction.type) : values[0];
  if (policy) d.source(types::b64);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    const int step = reduction.type.bytes();
    u64 last_address = 0;
    // Compilers write `atom` even where the old value is dropped.
    const bool observes = returns && warp.launch.program.is_read[results[0]];
    for (const int lane : LanesOf(lanes)) {
      const Place place = locate(warp, lane, address, {count * step, count * step, true});
      if (returns) receive(warp, lane, place, ordering);
      Reduction here = reduction;
      here.flush = place.cta == nullptr && here.type.format == formats::f32;
      std::array<u64, 8> old{};
      Access access(warp, lane, Stamp::write | Stamp::strong | (observes ? Stamp::observes : 0));
      access.needs_data = here.kind != Reduction::exchange;
      access.same_value = true;
      for (std::size_t i = 0; i < count; ++i) {
        old[i] = read_element(place.data + i * step, step);
        const u64 fresh = here.apply(old[i], warp.read(values[i])[lane], warp.read(replacement)[lane]);
        access.same_value &= ((fresh ^ old[i]) & low_bits(8 * step)) == 0;
        std::memcpy(place.data + i * step, &fresh, step);
      }
      access.touch(place, count * step);
      for (std::size_t i = 0; i < results.size(); ++i) warp.write(results[i])[lane] = old[i];
      send(warp, lane, place, ordering);
      last_address = place.address;
    }
    return warp.poll(last_address);
  };
}

void fence(Decoder& d) {
  const bool releases = d.take_any({"sc", "acq_rel", "release", "acquire"}) != "acquire";
  d.take_any({"mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  const std::string_view scope = d.require({"cta", "cluster", "gpu", "gl", "sys"});
  if (!releases) return no_effect(d);
  d.instruction.run = [grid = scope != "cta" && scope != "cluster"](Warp& warp, Mask lanes) {
    while (lanes != 0) {
      const Mask alike = warp.view_of(first_lane(lanes)).lanes & lanes;
      const Knowledge past = warp.release(alike);
      for (const int lane : LanesOf(alike)) {
        warp.fences(lane).released_in_cluster = past;
        if (grid) warp.fences(lane).released_in_grid = past;
      }
      lanes &= ~alike;
    }
    return Flow::next;
  };
}

void proxy_fence(Decoder& d) {
  const Space space = d.space();
  d.instruction.run = [space](Warp& warp, Mask lanes) {
    warp.fence_proxy(lanes, space != Space::global, space == Space::global || space == Space::generic);
    return Flow::next;
  };
}

// No instruction that the simulator runs edits a tensor map, so there is nothing to order.
void tensor_map_fence(Decoder& d) {
  const bool acquires = d.require({"release", "acquire"}) == "acquire";
  d.require({"cta", "cluster", "gpu", "sys"});
  if (acquires) {
    d.address(Space::generic);
    d.immediate();
  }
  no_effect(d);
}

void prefetch(Decoder& d) {
  const Space space = d.space();
  d.cache_hints();
  d.take_any({"L1", "L2", "tensormap"});
  d.address(space);
  if (d.name() == "applypriority") d.immediate();
  no_effect(d);
}

void create_policy(Decoder& d) {
  d.cache_hints();
  d.take_any({"fractional", "range", "cvt"});
  d.take("L2");
  d.space();
  d.type();
  const Row result = d.destination();
  while (d.operands_left() != 0) d.next();
  lanewise(d, result, [] { return 0; });
}

}  // namespace

Reduction::Reduction(Decoder& decoder, std::optional<Type> implied) {
  static const std::map<std::string_view, Kind> kinds = {
      {"add", add},     {"min", min},       {"max", max},       {"and", bit_and},   {"or", bit_or},
      {"xor", bit_xor}, {"inc", increment}, {"dec", decrement}, {"exch", exchange}, {"cas", compare_swap}};
  kind = kinds.at(decoder.require({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
  decoder.take("noftz");
  type = implied ? *implied : decoder.type();
  if (type.bits < 16 || (type.is_float() && kind > max)) decoder.unsupported();
}

u64 Reduction::apply(u64 old, u64 value, u64 replacement) const {
  if (type.is_float()) {
    const auto flushed = [&](u64 bits) { return flush ? type.format.flush(bits) : bits; };
    u64 packed = 0;
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      const double a = decode(flushed(old >> shift), type.format);
      const double b = decode(flushed(value >> shift), type.format);
      const double extreme = kind == min ? std::fmin(a, b) : std::fmax(a, b);
      packed |= flushed(encode(kind == add ? a + b : extreme, type.format)) << shift;
    }
    return packed;
  }
  const u64 a = Extend(type).rank(old);
  const u64 b = Extend(type).rank(value);
  switch (kind) {
    case add: return old + value;
    case min: return a < b ? old : value;
    case max: return a > b ? old : value;
    case bit_and: return old & value;
    case bit_or: return old | value;
    case bit_xor: return old ^ value;
    case increment: return a >= b ? 0 : old + 1;
    case decrement: return a == 0 || a > b ? value : old - 1;
    case compare_swap: return a == b ? replacement : old;
    case exchange: break;
  }
  return value;
}

void add_memory_opcodes(Opcodes& opcodes) {
  opcodes["ld"] = opcodes["ldu"] = load;
  opcodes["st"] = store;
  opcodes["st.async"] = store_asynchronously;
  opcodes["atom"] = opcodes["red"] = atomic;
  opcodes["fence"] = opcodes["membar"] = fence;
  opcodes["fence.proxy.async"] = proxy_fence;
  opcodes["fence.proxy.tensormap::generic"] = tensor_map_fence;
  opcodes["prefetch"] = opcodes["prefetchu"] = opcodes["applypriority"] = prefetch;
  opcodes["createpolicy"] = create_policy;
}

}  // namespace kiln::sim
