// Moves, conversions, comparisons and selection.
#include <algorithm>
#include <cmath>

#include "runtime/sim/access.h"
#include "runtime/sim/host_rounding.h"
#include "runtime/sim/instructions/lanewise.h"
#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

/// Packs or unpacks a register, or copies one of 128 bits.
void move_parts(Decoder& d, Type type) {
  const std::vector<Row> to = d.destinations(0);
  const std::vector<Row> from = d.sources(0);
  const auto width = [&](const std::vector<Row>& rows) {
    const int bits = type.bits / static_cast<int>(rows.size());
    if (!std::has_single_bit(rows.size()) || rows.size() > 4 || bits < 8 || bits > 64) {
      d.refuse("its operands do not divide the type evenly");
    }
    return bits;
  };
  d.instruction.run = [to, from, out = width(to), in = width(from)](Warp& warp, Mask lanes) {
    for (const int lane : LanesOf(lanes)) {
      std::array<u64, 2> words{};
      int at = 0;
      for (const Row row : from) {
        words[at / 64] |= (warp.read(row)[lane] & low_bits(in)) << (at % 64);
        at += in;
      }
      at = 0;
      for (const Row row : to) {
        warp.write(row)[lane] = words[at / 64] >> (at % 64);
        at += out;
      }
    }
    return Flow::next;
  };
}

void move(Decoder& d) {
  const auto type = d.optional_type();
  if (!type) d.unsupported();
  const auto is_list = [](const Operand& operand) { return operand.items.size() > 1; };
  if (type->bits == 128 || is_list(d.peek()) || is_list(d.peek(1))) return move_parts(d, *type);
  const Row result = d.destination();
  if (const std::string_view name = d.peek().text;
      name.starts_with("%clock") || name.starts_with("%globaltimer")) {
    d.next();
    d.instruction.run = [result, shift = name.ends_with("_hi") ? 32 : 0](Warp& warp, Mask lanes) {
      warp.fill(result, lanes, ++warp.cluster.steps >> shift);
      return Flow::next;
    };
    return;
  }
  lanewise(d, result, [](u64 a) { return a; }, d.source(*type));
  d.note({.kind = Term::copy, .type = *type});
}

void convert_integer(Decoder& d, Type to, Type from) {
  const Extend read(from);
  const Extend write(to);
  if (!d.take("sat")) return compute<1>(d, from, [=](u64 a) { return write(read(a)); });
  const u64 largest = low_bits(to.is_signed() ? to.bits - 1 : to.bits);
  const i64 least = to.is_signed() ? static_cast<i64>(~largest) : 0;
  compute<1>(d, from, [=](u64 a) {
    const auto value = static_cast<i64>(read(a));
    return from.is_signed() && value < 0 ? static_cast<u64>(std::max(value, least))
                                         : std::min(read(a), largest);
  });
}

using Rounder = double (*)(double);

Rounder integer_rounding(Decoder& d) {
  if (d.take("rni")) return [](double a) { return std::nearbyint(a); };
  if (d.take("rzi")) return [](double a) { return std::trunc(a); };
  if (d.take("rmi")) return [](double a) { return std::floor(a); };
  if (d.take("rpi")) return [](double a) { return std::ceil(a); };
  return nullptr;
}

void float_to_integer(Decoder& d, Type to, Type from) {
  const Rounder round = integer_rounding(d);
  if (round == nullptr) d.unsupported();
  const bool flush = d.take("ftz");
  d.take("sat");
  const int magnitude_bits = to.is_signed() ? to.bits - 1 : to.bits;
  const double bound = std::ldexp(1.0, magnitude_bits);
  const u64 for_nan = from.bits == 64 || to.bits == 64 ? Extend(to)(u64{1} << (to.bits - 1)) : 0;
  compute<1>(d, from, [=](u64 a) {
    const double value = round(decode(flush ? from.format.flush(a) : a, from.format));
    if (std::isnan(value)) return for_nan;
    if (value >= bound) return low_bits(magnitude_bits);
    if (value >= 0) return static_cast<u64>(value);
    return to.is_signed() ? static_cast<u64>(static_cast<i64>(std::max(value, -bound))) : 0;
  });
}

double integer_value(u64 bits, Type from, Type to, Rounding rounding) {
  const u64 value = Extend(from)(bits);
  if (value == 0) return 0;
  const double high = from.is_signed() ? static_cast<double>(static_cast<i64>(value) >> 32)
                                       : static_cast<double>(value >> 32);
  const double low = static_cast<u32>(value);
  if (to.bits < 64) return sticky_sum(high * 0x1p32, low, rounding);
  return with_host_rounding(
      rounding, [](double a, double b, double) { return a + b; }, high * 0x1p32, low, 0);
}

void convert_to_float(Decoder& d, Type to, Type from) {
  const Rounding rounding =
      d.take("rna") ? Rounding::nearest_away : d.rounding().value_or(Rounding::nearest_even);
  const Rounder round = integer_rounding(d);
  const bool flush = d.take("ftz");
  const bool saturate = d.take("sat");
  const bool relu = d.take("relu");
  const bool finite = d.take("satfinite");
  const auto convert = [=](u64 bits) {
    if (flush && from.format == formats::f32) bits = from.format.flush(bits);
    double value = from.is_float() ? decode(bits, from.format) : integer_value(bits, from, to, rounding);
    if (round != nullptr) value = round(value);
    if (saturate) value = value > 0 ? std::min(value, 1.0) : 0;
    if (relu && value <= 0) value = 0;
    bits = encode(value, to.format, rounding, finite);
    if (to.format == formats::tf32) return bits << 13;
    return flush && to.format == formats::f32 ? to.format.flush(bits) : bits;
  };
  if (to.count == 1 && from.count == 1) return compute<1>(d, from, convert);
  if (to.count == 1 || to.bits > 16) d.unsupported();
  if (from.count == 1)
    return compute<2>(d, from, [=](u64 a, u64 b) { return convert(a) << to.bits | convert(b); });
  compute<1>(d, from, [=](u64 a) { return convert(a >> from.bits) << to.bits | convert(a); });
}

void convert(Decoder& d) {
  const Type to = d.type();
  const Type from = d.type();
  if (to.is_float()) return convert_to_float(d, to, from);
  if (from.is_float()) return float_to_integer(d, to, from);
  convert_integer(d, to, from);
}

void convert_and_pack(Decoder& d) {
  d.require({"sat"});
  const Type to = d.type();
  const Type from = d.type();
  if (to.is_float() || to.bits > 16) d.unsupported();
  const auto most = static_cast<int>(low_bits(to.is_signed() ? to.bits - 1 : to.bits));
  const auto pack = [=](u64 a, u64 b) {
    const auto clamped = [=](u64 x) {
      return std::clamp(static_cast<int>(x), to.is_signed() ? -most - 1 : 0, most) & low_bits(to.bits);
    };
    return clamped(a) << to.bits | clamped(b);
  };
  if (!d.take("b32")) return compute<2>(d, from, pack);
  compute<3>(d, from, [=](u64 a, u64 b, u64 c) { return c << 2 * to.bits | pack(a, b); });
}

void convert_address(Decoder& d) {
  const bool from_generic = d.take("to");
  const Space space = d.space();
  const u64 window = window_of(space);
  const u64 kept = window == 0 ? ~u64{0} : low_bits(32);
  compute<1>(d, d.type(), [=](u64 a) { return (a & kept) | (from_generic ? 0 : window); });
}

void test_space(Decoder& d) {
  const Space space = d.space();
  const Row result = d.destination();
  const Row rank = d.linker.find_register(0, "%cluster_ctarank")->row;
  lanewise(
      d, result,
      [space](u64 a, u64 own) {
        if (space != Space::shared) return space_of(a) == space;
        return space_of(a) == Space::cluster && static_cast<u32>(a) >> shared_rank_shift == own;
      },
      d.source(types::b64), rank);
}

void map_to_rank(Decoder& d) {
  d.space();
  compute<2>(d, d.type(), [](u64 address, u64 rank) {
    return (address & ~(u64{0xFF} << shared_rank_shift)) | (rank & 0xFF) << shared_rank_shift;
  });
}

void rank_of_address(Decoder& d) {
  d.space();
  compute<1>(d, d.type(), [](u64 address) { return address >> shared_rank_shift & 0xFF; });
}

/// One comparison of `setp` or `set`, with its optional boolean operation.
class Comparison {
 public:
  Comparison(Decoder& d, Type type) : type_(type), extend_(type), flush_(d.take("ftz")) {
    // Each set has a bit for less, equal, greater and unordered, in that order.
    static const std::map<std::string_view, u32> sets = {
        {"lt", 1},   {"eq", 2},   {"le", 3},  {"gt", 4},   {"ne", 5},   {"ge", 6},
        {"num", 7},  {"nan", 8},  {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12},
        {"neu", 13}, {"geu", 14}, {"lo", 1},  {"ls", 3},   {"hi", 4},   {"hs", 6}};
    for (const auto& [name, set] : sets) {
      if (accepted_ == 0 && d.take(name)) accepted_ = set;
    }
    if (accepted_ == 0) d.unsupported();
    const std::string_view operation = d.take_any({"and", "or", "xor"});
    if (!operation.empty()) operation_ = operation[0];
  }

  [[nodiscard]] bool has_predicate() const { return operation_ != 0; }

  [[nodiscard]] bool holds(u64 a, u64 b, int element) const {
    const auto relation = [](auto x, auto y) { return u32{x < y} | u32{x == y} << 1 | u32{x > y} << 2; };
    if (!type_.is_float()) return (relation(extend_.rank(a), extend_.rank(b)) & accepted_) != 0;
    const auto value = [&](u64 bits) {
      bits >>= element * type_.bits;
      return decode(flush_ ? type_.format.flush(bits) : bits, type_.format);
    };
    const u32 found = relation(value(a), value(b));
    return ((found != 0 ? found : 8) & accepted_) != 0;
  }

  [[nodiscard]] bool combine(bool outcome, bool other) const {
    if (operation_ == 'a') return outcome && other;
    return operation_ == 'o' ? outcome || other : outcome != other;
  }

 private:
  Type type_;
  Extend extend_;
  bool flush_;
  u32 accepted_ = 0;
  char operation_ = 0;
};

void compare(Decoder& d) {
  const bool to_predicates = d.name() == "setp";
  const Type to = to_predicates ? types::pred : d.type();
  const Type type = d.type();
  const Comparison comparison(d, type);
  if (to_predicates && d.peek().kind != Operand::pair && !comparison.has_predicate()) {
    return compute<2>(d, type, [comparison](u64 a, u64 b) { return comparison.holds(a, b, 0); });
  }
  const auto results = d.destination_pair();
  const Row a = d.source(type);
  const Row b = d.source(type);
  const Predicate c = comparison.has_predicate() ? d.predicate() : Predicate{d.linker.constant(0)};
  const u64 truth = to.is_float() ? encode(1, to.format) : low_bits(type.count == 2 ? 16 : 32);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    const Mask others = warp.test(c);
    for (const int lane : LanesOf(lanes)) {
      const u64 x = warp.read(a)[lane];
      const u64 y = warp.read(b)[lane];
      const bool other = (others >> lane & 1) != 0;
      const bool first = comparison.holds(x, y, 0);
      const u64 low = comparison.combine(first, other) ? 1 : 0;
      const u64 high =
          comparison.combine(type.count == 2 ? comparison.holds(x, y, 1) : !first, other) ? 1 : 0;
      warp.write(results.first)[lane] =
          to_predicates ? low : low * truth | (type.count == 2 ? high * truth << 16 : 0);
      warp.write(results.second)[lane] = high;
    }
    return Flow::next;
  };
}

void select(Decoder& d) {
  const Type type = d.type();
  const Row result = d.destination();
  const Row a = d.source(type);
  const Row b = d.source(type);
  const Predicate c = d.predicate();
  lanewise(
      d, result, [](u64 x, u64 y, u64 p) { return y ^ ((x ^ y) & (0 - (p & 1))); }, c.negated ? b : a,
      c.negated ? a : b, c.row);
}

void select_by_sign(Decoder& d) {
  const bool flush = d.take("ftz");
  const Type type = d.type();
  const Type chooser = d.type();
  const Row result = d.destination();
  const Row a = d.source(type);
  const Row b = d.source(type);
  const auto choose = [=](u64 x, u64 y, u64 c) {
    if (!chooser.is_float()) return static_cast<int>(c) >= 0 ? x : y;
    return as_float(flush ? formats::f32.flush(c) : c) >= 0 ? x : y;
  };
  lanewise(d, result, choose, a, b, d.source(chooser));
}

}  // namespace

void add_conversion_opcodes(Opcodes& opcodes) {
  opcodes["mov"] = move;
  opcodes["cvt"] = convert;
  opcodes["cvt.pack"] = convert_and_pack;
  opcodes["cvta"] = convert_address;
  opcodes["isspacep"] = test_space;
  opcodes["mapa"] = map_to_rank;
  opcodes["getctarank"] = rank_of_address;
  opcodes["setp"] = opcodes["set"] = compare;
  opcodes["selp"] = select;
  opcodes["slct"] = select_by_sign;
}

}  // namespace kiln::sim
