// `tcgen05.mma`, in one CTA or a pair, the `tcgen05.cp` that brings its scales, and `tcgen05.commit`.
#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/instructions/mbarrier.h"
#include "runtime/sim/instructions/tensor_core.h"
#include "runtime/sim/instructions/tensor_memory.h"

namespace kiln::sim {
namespace {

struct Operands {
  u32 group = 1;
  MmaKind kind = MmaKind::f16;
  Address accumulator;
  std::optional<Address> a_in_tensor_memory;
  Row a_descriptor = 0;
  Row b_descriptor = 0;
  Row shape = 0;
  std::vector<Row> disabled_lanes;
  Predicate keep;
  int shrink = 0;       ///< The old accumulator is divided by 2 to this power.
  u32 scale_block = 0;  ///< Elements along K that share a scale.
  Address a_scales;
  Address b_scales;
};

/// One thread's one MMA.
class Issue {
 public:
  Issue(Warp& warp, int lane, const Operands& operands)
      : warp_(warp),
        lane_(lane),
        operands_(operands),
        mma_(InstructionDescriptor::from_bits(value(operands.shape), operands.kind, operands.group)),
        rows_(mma_.m / operands.group) {
    if (!mma_.error.empty()) {
      warp.fault(lane, fmt::format("bad descriptor: {:#010x} for the instruction: {}", value(operands.shape),
                                   mma_.error));
    }
    if (operands.group == 2) peer_of(warp, lane);
    LaneQueues& queues = warp.queues(warp.tensor_mmas);
    done_ = {queues.first_slot + lane, ++queues.lanes[lane].issued};
  }

  void run() {
    Product& product = Product::start(mma_.m, mma_.n, 32 / mma_.a.bytes() * mma_.a.count);
    Access read(warp_, lane_, Stamp::async_proxy, done_);
    const u32 columns = mma_.n / operands_.group;
    for (u32 half = 0; half < operands_.group; ++half) {
      if (operands_.a_in_tensor_memory) {
        read_a_from_tensor_memory(product, half);
      } else {
        product.read_a(read, cta(half), matrix(operands_.a_descriptor, 'A', mma_.a_major), mma_.a_major,
                       mma_.a, 0, rows_, half * rows_);
      }
      product.read_b(read, cta(half), matrix(operands_.b_descriptor, 'B', mma_.b_major), mma_.b_major, mma_.b,
                     columns, half * columns);
    }
    if (operands_.scale_block != 0) scale(product);
    product.multiply(mma_.negate_a != mma_.negate_b ? -1 : 1);
    accumulate(product);
  }

 private:
  [[nodiscard]] u32 value(Row row) const { return static_cast<u32>(warp_.read(row)[lane_]); }

  Cta& cta(u32 half) {
    return operands_.group == 1 ? warp_.cta : warp_.cluster.ctas[(warp_.cta.rank & ~1U) + half];
  }

  MatrixDescriptor matrix(Row row, char operand, Major major) {
    const u64 bits = warp_.read(row)[lane_];
    MatrixDescriptor result = MatrixDescriptor::from_tcgen05(bits);
    if (result.error.empty() && major == Major::mn && operands_.kind == MmaKind::tf32) {
      result.error = "an MN-major tf32 operand needs the swizzle with 32-byte units";
    }
    if (!result.error.empty()) {
      warp_.fault(lane_, fmt::format("bad descriptor: {:#018x} for {}: {}", bits, operand, result.error));
    }
    return result;
  }

  /// Checks `columns` of every lane that the instruction uses in one CTA, and returns the first of them.
  TensorCell touch(const Address& address, u32 half, u32 columns, int flags, bool needs_data) {
    const auto bits = static_cast<u32>(value(address.base) + address.offset);
    const TensorCell origin{half, bits >> 16, bits & 0xFFFF};
    // Only a single CTA's 64 rows leave lanes free: they take one half of each warp's 32.
    const bool sparse = mma_.m == 64;
    if (origin.lane != 0 && (!sparse || origin.lane != 16)) {
      warp_.fault(lane_, fmt::format("tensor-memory lanes: an MMA with M = {} cannot start at lane {}",
                                     mma_.m, origin.lane));
    }
    require_allocated(warp_, lane_, cta(half), origin.column, columns);
    Access access(warp_, lane_, flags | Stamp::mma, done_);
    access.needs_data = needs_data;
    for (u32 first = origin.lane; first < TensorMemory::lanes; first += 32) {
      access.touch_tensor_memory(cta(half), first, sparse ? 16 : 32, origin.column, columns);
    }
    return origin;
  }

  void read_a_from_tensor_memory(Product& product, u32 half) {
    if (mma_.a_major == Major::mn)
      warp_.fault(lane_, "bad descriptor: an A in tensor memory must be K-major");
    const TensorCell origin = touch(*operands_.a_in_tensor_memory, half, 8, 0, true);
    const ElementReader read(mma_.a);
    const u32 packed = 32 / mma_.a.bits;
    // A 4-bit element sits in the middle of its byte.
    const int padding = mma_.a.format == formats::e2m1 ? 2 : 0;
    for (u32 row = half * rows_; row < (half + 1) * rows_; ++row) {
      const u32 lane = origin.lane + accumulator_cell(operands_.group, mma_.m, mma_.n, row, 0).lane;
      const u32* cells = cta(half).tensor.row(lane) + origin.column;
      for (u32 k = 0; k < product.k; ++k) {
        product.a[row * product.k + k] = read(cells[k / packed] >> (k % packed * mma_.a.bits + padding));
      }
    }
  }

  /// Each CTA holds the scales of its own rows of A, and those of all columns of B.
  void scale(Product& product) {
    if (rows_ != TensorMemory::lanes)
      warp_.fault(lane_, "the simulator takes scales only for 128 rows in each CTA");
    const u32 blocks = product.k / operands_.scale_block;
    const std::vector<float> of_b = scales(operands_.b_scales, 0, mma_.b_scale_byte, mma_.n, blocks);
    for (u32 half = 0; half < operands_.group; ++half) {
      const auto same = [](float a, float b) { return bits_of(a) == bits_of(b); };
      if (half > 0 && !std::ranges::equal(
                          of_b, scales(operands_.b_scales, half, mma_.b_scale_byte, mma_.n, blocks), same))
        warp_.fault(lane_, "tensor-memory lanes: the CTAs of a pair hold different scales of B");
      const std::vector<float> of_a = scales(operands_.a_scales, half, mma_.a_scale_byte, rows_, blocks);
      for (u32 i = 0; i < rows_ * product.k; ++i)
        product.a[half * rows_ * product.k + i] *= of_a[i / operands_.scale_block];
    }
    for (u32 i = 0; i < product.k * product.n; ++i)
      product.b[i] *= of_b[i % product.n * blocks + i / product.n / operands_.scale_block];
  }

  /// The scales of row or column i lie in lane i % 32 and column i / 32, and again in each quarter of the
  /// lanes.
  std::vector<float> scales(const Address& address, u32 half, u32 first_byte, u32 count, u32 blocks) {
    if (first_byte % blocks != 0)
      warp_.fault(lane_,
                  fmt::format("bad descriptor: {} scales cannot start at byte {}", blocks, first_byte));
    if (!mma_.exponent_scales && operands_.scale_block != 16)
      warp_.fault(lane_, "bad descriptor: ue4m3 scales need `block16`");
    const TensorCell origin = touch(address, half, (count + 31) / 32, 0, true);
    std::vector<float> factors;
    for (u32 i = 0; i < count; ++i) {
      const auto held = [&](u32 quarter) {
        return cta(half).tensor.row(quarter * 32 + i % 32)[origin.column + i / 32] >> (first_byte * 8) &
               low_bits(static_cast<int>(blocks) * 8);
      };
      if (held(1) != held(0) || held(2) != held(0) || held(3) != held(0))
        warp_.fault(lane_, "tensor-memory lanes: the four copies of an MMA's scales differ");
      for (u32 part = 0; part < blocks; ++part) {
        const auto code = static_cast<int>(held(0) >> (part * 8) & 0xFF);
        factors.push_back(static_cast<float>(!mma_.exponent_scales ? decode(code & 0x7F, formats::e4m3)
                                             : code == 0xFF        ? NAN
                                                                   : std::ldexp(1.0, code - 127)));
      }
    }
    return factors;
  }

  void accumulate(const Product& product) {
    const bool keep = (warp_.test(operands_.keep) >> lane_ & 1) != 0;
    const u32 run = operands_.group == 2 && mma_.m == 128 ? mma_.n / 2 : mma_.n;
    TensorCell origin;
    for (u32 half = 0; half < operands_.group; ++half)
      origin = touch(operands_.accumulator, half, run, Stamp::write, keep);
    const bool plain = mma_.d.format == formats::f32 && operands_.shrink == 0;
    for (u32 first = 0; first < mma_.m * mma_.n; first += run) {
      const TensorCell at = accumulator_cell(operands_.group, mma_.m, mma_.n, first / mma_.n, first % mma_.n);
      const u32 lane = origin.lane + at.lane;
      const auto& disabled = operands_.disabled_lanes;
      if (!disabled.empty() && (value(disabled[at.cta * 4 + lane / 32]) >> (lane % 32) & 1) != 0) continue;
      u32* cells = cta(at.cta).tensor.row(lane) + origin.column;
      const float* sums = &product.sums[first];
      if (!keep) std::fill_n(cells, run, 0);
      if (plain) {
        for (u32 i = 0; i < run; ++i) cells[i] = static_cast<u32>(bits_of(as_float(cells[i]) + sums[i]));
      } else {
        for (u32 i = 0; i < run; ++i)
          cells[i] = add_to_accumulator(shrunk(cells[i]), mma_.d, sums[i], mma_.d, mma_.saturate);
      }
    }
  }

  [[nodiscard]] u32 shrunk(u32 bits) const {
    if (operands_.shrink == 0) return bits;
    return static_cast<u32>(
        encode(std::ldexp(decode(bits, mma_.d.format), -operands_.shrink), mma_.d.format));
  }

  Warp& warp_;
  int lane_;
  const Operands& operands_;
  InstructionDescriptor mma_;
  u32 rows_;  ///< Of A in each CTA.
  Tick done_;
};

u32 scale_block(Decoder& d, MmaKind kind) {
  d.require({"block_scale"});
  const std::string_view given =
      d.take_any({"block16", "block32", "scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
  const u32 depth = kind == MmaKind::mxf8f6f4 ? 32 : 64;
  const u32 block = given.starts_with("scale_vec") ? depth / static_cast<u32>(given[given.size() - 2] - '0')
                    : given == "block16"           ? 16
                                                   : 32;
  if (kind == MmaKind::mxf4nvf4 ? given.empty() || block > 32 : block != 32)
    d.refuse("its kind does not take this number of scales");
  return block;
}

void multiply(Decoder& d) {
  static const std::map<std::string_view, MmaKind> kinds = {
      {"kind::f16", MmaKind::f16},           {"kind::tf32", MmaKind::tf32},
      {"kind::f8f6f4", MmaKind::f8f6f4},     {"kind::i8", MmaKind::i8},
      {"kind::mxf8f6f4", MmaKind::mxf8f6f4}, {"kind::mxf4", MmaKind::mxf4},
      {"kind::mxf4nvf4", MmaKind::mxf4nvf4}};
  if (!d.take_any({"ws", "sp", "ashift"}).empty()) d.unsupported();
  Operands operands{cta_group(d), kinds.at(d.require({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8",
                                                      "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}))};
  const bool scaled = is_block_scaled(operands.kind);
  if (scaled) operands.scale_block = scale_block(d, operands.kind);
  // The collector only caches A, so the result is the same without it.
  d.take_any({"collector::a::fill", "collector::a::use", "collector::a::lastuse", "collector::a::discard"});
  operands.accumulator = d.address(Space::generic);
  if (d.peek().kind == Operand::address) {
    operands.a_in_tensor_memory = d.address(Space::generic);
  } else {
    operands.a_descriptor = d.source(types::b64);
  }
  operands.b_descriptor = d.source(types::b64);
  operands.shape = d.source();
  if (scaled) {
    if (operands.a_in_tensor_memory) d.unsupported();
    operands.a_scales = d.address(Space::generic);
    operands.b_scales = d.address(Space::generic);
  }
  if (d.peek().kind == Operand::list) operands.disabled_lanes = d.sources(std::size_t{4} * operands.group);
  operands.keep = d.predicate();
  if (d.operands_left() != 0 && operands.kind <= MmaKind::tf32) {
    const u64 shrink = d.immediate();
    if (shrink > 15) d.refuse("the accumulator's scale must be 0 to 15");
    operands.shrink = static_cast<int>(shrink);
  }
  d.instruction.run = [operands](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) Issue(warp, lane, operands).run();
    return Flow::next;
  };
}

/// 32 rows of 16 bytes go to four columns of each quarter of the lanes, in order with this thread's MMAs.
void copy(Decoder& d) {
  const u32 group = cta_group(d);
  if (!d.take("32x128b") || !d.take("warpx4")) d.unsupported();
  const Address to = d.address(Space::generic);
  d.instruction.run = [group, to, from = d.source(types::b64)](Warp& warp, Mask lanes) {
    LaneQueues& queues = warp.queues(warp.tensor_mmas);
    for (const int lane : LanesOf(lanes)) {
      const u64 bits = warp.read(from)[lane];
      const MatrixDescriptor matrix = MatrixDescriptor::from_tcgen05(bits);
      if (!matrix.error.empty())
        warp.fault(lane, fmt::format("bad descriptor: {:#018x}: {}", bits, matrix.error));
      const auto column = static_cast<u32>(warp.read(to.base)[lane] + to.offset);
      if (column >> 16 != 0)
        warp.fault(lane, "tensor-memory lanes: a copy to all four warps must start at lane 0");
      const Tick done{queues.first_slot + lane, ++queues.lanes[lane].issued};
      for (u32 half = 0; half < group; ++half) {
        Cta& cta = half == 0 ? warp.cta : peer_of(warp, lane);
        require_allocated(warp, lane, cta, column, 4);
        Access(warp, lane, Stamp::write | Stamp::mma, done)
            .touch_tensor_memory(cta, 0, TensorMemory::lanes, column, 4);
        Access read(warp, lane, Stamp::async_proxy, done);
        for (u32 row = 0; row < 32; ++row) {
          const Place place =
              locate_in(warp, lane, cta.rank, matrix.address_of(Major::k, 1, row, 0), {16, 16});
          read.touch(place, 16);
          for (u32 copied = row; copied < TensorMemory::lanes; copied += 32)
            std::memcpy(cta.tensor.row(copied) + column, place.data, 16);
        }
      }
    }
    return Flow::next;
  };
}

void commit(Decoder& d) {
  cta_group(d);
  d.require({"mbarrier::arrive::one"});
  d.require({"b64"});
  // Without a state space, compilers pass a shared address as often as a generic one.
  d.space();
  const Address address = d.address(Space::cluster);
  if (address.space != Space::cluster && address.space != Space::shared)
    d.refuse("an mbarrier must be in shared memory");
  const std::optional<Row> multicast =
      d.take("multicast::cluster") ? std::optional(d.source()) : std::nullopt;
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    LaneQueues& queues = warp.queues(warp.tensor_mmas);
    for (const int lane : LanesOf(lanes)) {
      const Place place = locate(warp, lane, address, mbarrier_extent);
      const Tick done{queues.first_slot + lane, ++queues.lanes[lane].issued};
      Knowledge known = warp.release_relaxed(Mask{1} << lane);
      known.advance(warp.cluster.index, {&done, 1});
      known.tensor_fenced.join(known.finished);
      const Mask ranks =
          multicast ? static_cast<Mask>(warp.read(*multicast)[lane] & 0xFFFF) : Mask{1} << place.cta->rank;
      for (const u32 rank : LanesOf(ranks)) {
        arrive_later(warp, lane,
                     mbarrier_at(warp, lane, locate_in(warp, lane, rank, place.address, mbarrier_extent)),
                     done, known);
      }
    }
    return Flow::next;
  };
}

}  // namespace

void add_tcgen05_mma_opcodes(Opcodes& opcodes) {
  opcodes["tcgen05.mma"] = multiply;
  opcodes["tcgen05.cp"] = copy;
  opcodes["tcgen05.commit"] = commit;
}

}  // namespace kiln::sim
