// Integer arithmetic and bit manipulation.
#include <algorithm>
#include <limits>

#include "runtime/sim/instructions/lanewise.h"

namespace kiln::sim {
namespace {

__extension__ using Wide = __int128;

Type integer_type(Decoder& d, int max_count = 1) {
  const Type type = d.type();
  if (type.is_float() || type.count > max_count) d.unsupported();
  return type;
}

/// Applies `function` to two sources, or to each half of them if the type is packed.
template <class Function>
void compute_halves(Decoder& d, Type type, Function function) {
  if (type.count == 1) return compute<2>(d, type, function);
  compute<2>(d, type,
             [=](u64 a, u64 b) { return function(a >> 16, b >> 16) << 16 | (function(a, b) & 0xFFFF); });
}

Wide value_of(u64 bits, Type type) {
  const u64 extended = Extend(type)(bits);
  return type.is_signed() ? Wide{static_cast<i64>(extended)} : Wide{extended};
}

u64 high_product(u64 a, u64 b, Type type) {
  __extension__ using Unsigned = unsigned __int128;
  return static_cast<u64>(
      static_cast<Unsigned>(value_of(a, type)) * static_cast<Unsigned>(value_of(b, type)) >> type.bits);
}

u64 saturate_s32(Wide value) {
  using Limits = std::numeric_limits<std::int32_t>;
  return static_cast<u64>(std::clamp<Wide>(value, Limits::min(), Limits::max()));
}

/// `add`, `sub` and `mad` where they read or write the carry flag.
void with_carry(Decoder& d, Type type, bool carry_out) {
  const bool carry_in = d.name().ends_with('c');
  const bool subtract = d.name().starts_with("sub");
  const bool multiply = d.name().starts_with("mad");
  const bool high = multiply && d.require({"lo", "hi"}) == "hi";
  const Row carry = d.linker.carry();
  const Row result = d.destination();
  const Row a = d.source(type);
  const Row factor = multiply ? d.source(type) : d.linker.constant(1);
  const Row b = d.source(type);
  d.instruction.run = [=](Warp& warp, Mask lanes) {
    const u64 mask = low_bits(type.bits);
    for (const int lane : LanesOf(lanes)) {
      const u64 x = warp.read(a)[lane];
      const u64 y = warp.read(factor)[lane];
      const Wide left = (high ? high_product(x, y, type) : x * y) & mask;
      const Wide right = Wide{warp.read(b)[lane] & mask} + (carry_in ? warp.read(carry)[lane] & 1 : 0);
      const Wide sum = subtract ? left - right : left + right;
      warp.write(result)[lane] = static_cast<u64>(sum);
      if (carry_out) warp.write(carry)[lane] = static_cast<u64>(sum >> type.bits) & 1;
    }
    return Flow::next;
  };
}

void add_or_subtract(Decoder& d) {
  const Type type = integer_type(d, d.name() == "add" ? 2 : 1);
  const bool subtract = d.name() == "sub";
  if (const bool cc = d.take("cc"); cc || d.name().ends_with('c')) return with_carry(d, type, cc);
  if (d.take("sat")) {
    return compute<2>(d, type, [=](u64 a, u64 b) {
      return saturate_s32(value_of(a, type) + (subtract ? -value_of(b, type) : value_of(b, type)));
    });
  }
  if (subtract) return compute<2>(d, type, [](u64 a, u64 b) { return a - b; });
  compute_halves(d, type, [](u64 a, u64 b) { return a + b; });
}

void multiply(Decoder& d) {
  const Type type = integer_type(d);
  if (const bool cc = d.take("cc"); cc || d.name() == "madc") return with_carry(d, type, cc);
  const std::string_view half = d.require({"lo", "hi", "wide"});
  const Row result = d.destination();
  const Row a = d.source(type);
  const Row b = d.source(type);
  const Row c = d.name().starts_with("mad") ? d.source(type) : d.linker.constant(0);
  if (d.name().ends_with("24")) {
    const Type narrow{type.kind, 24};
    const int shift = half == "hi" ? 16 : 0;
    lanewise(
        d, result,
        [=, extend = Extend(narrow)](u64 x, u64 y, u64 z) { return (extend(x) * extend(y) >> shift) + z; }, a,
        b, c);
  } else if (half == "hi") {
    lanewise(d, result, [type](u64 x, u64 y, u64 z) { return high_product(x, y, type) + z; }, a, b, c);
  } else {
    lanewise(
        d, result, [extend = Extend(type)](u64 x, u64 y, u64 z) { return extend(x) * extend(y) + z; }, a, b,
        c);
  }
}

void divide(Decoder& d) {
  const Type type = integer_type(d);
  compute<2>(d, type, [type, remainder = d.name() == "rem"](u64 a, u64 b) {
    const Wide divisor = value_of(b, type);
    // PTX leaves the result open and raises nothing.
    if (divisor == 0) return ~u64{0};
    return static_cast<u64>(remainder ? value_of(a, type) % divisor : value_of(a, type) / divisor);
  });
}

void extremum(Decoder& d) {
  const Type type = integer_type(d, 2);
  const u64 floor = d.take("relu") ? Extend(type).rank(0) : 0;
  compute_halves(d, type, [floor, extend = Extend(type), least = d.name() == "min"](u64 a, u64 b) {
    const u64 chosen = (extend.rank(a) < extend.rank(b)) == least ? a : b;
    return extend.rank(chosen) < floor ? 0 : chosen;
  });
}

void shift_right(Decoder& d) {
  const Type type = integer_type(d);
  const Extend extend(type);
  if (type.is_signed()) {
    return compute<2>(d, type, [extend](u64 a, u64 b) {
      return static_cast<i64>(extend(a)) >> std::min(static_cast<u32>(b), 63U);
    });
  }
  compute<2>(d, type,
             [extend](u64 a, u64 b) { return static_cast<u32>(b) < 64 ? extend(a) >> (b & 63) : 0; });
}

void funnel_shift(Decoder& d) {
  const bool left = d.require({"l", "r"}) == "l";
  const bool clamp = d.require({"clamp", "wrap"}) == "clamp";
  compute<3>(d, integer_type(d), [=](u64 low, u64 high, u64 amount) {
    const u32 count = clamp ? std::min(static_cast<u32>(amount), 32U) : amount & 31;
    const u64 both = high << 32 | static_cast<u32>(low);
    return left ? both << count >> 32 : both >> count;
  });
}

void extract_field(Decoder& d) {
  const Type type = integer_type(d);
  compute<3>(d, type, [type, extend = Extend(type)](u64 a, u64 position, u64 length) -> u64 {
    const int count = std::min(static_cast<int>(length & 0xFF), 64);
    if (count == 0) return 0;
    const auto field = static_cast<u64>(value_of(extend(a), type) >> std::min<u64>(position & 0xFF, 64));
    return Extend({type.kind, count})(field);
  });
}

void insert_field(Decoder& d) {
  compute<4>(d, integer_type(d), [](u64 field, u64 base, u64 position, u64 length) {
    position &= 0xFF;
    if (position >= 64) return base;
    const u64 mask = low_bits(static_cast<int>(length & 0xFF)) << position;
    return (base & ~mask) | (field << position & mask);
  });
}

void find_bit(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  const Type type = integer_type(d);
  compute<1>(d, type, [=](u64 a) {
    const int width =
        static_cast<int>(std::bit_width((value_of(a, type) < 0 ? ~a : a) & low_bits(type.bits)));
    return width == 0 || !as_shift ? width - 1 : type.bits - width;
  });
}

void find_nth_bit(Decoder& d) {
  compute<3>(d, integer_type(d), [](u64 mask, u64 base, u64 offset) -> u32 {
    i64 left = static_cast<std::int32_t>(offset);
    u32 position = base & 31;
    if (left == 0) return (mask >> position & 1) != 0 ? position : ~0U;
    for (const int step = left > 0 ? 1 : -1; position < 32; position += step) {
      if ((mask >> position & 1) != 0) left -= step;
      if (left == 0) return position;
    }
    return ~0U;
  });
}

void permute(Decoder& d) {
  using Selectors = std::array<u32, 4>;
  static const std::map<std::string_view, Selectors> modes = {
      {"f4e", {0x3210, 0x4321, 0x5432, 0x6543}}, {"b4e", {0x5670, 0x6701, 0x7012, 0x0123}},
      {"rc8", {0x0000, 0x1111, 0x2222, 0x3333}}, {"ecl", {0x3210, 0x3211, 0x3222, 0x3333}},
      {"ecr", {0x0000, 0x1110, 0x2210, 0x3210}}, {"rc16", {0x1010, 0x3232, 0x1010, 0x3232}}};
  const std::string_view mode = d.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  const Selectors* fixed = mode.empty() ? nullptr : &modes.at(mode);
  compute<3>(d, integer_type(d), [fixed](u64 a, u64 b, u64 c) {
    const u64 bytes = b << 32 | static_cast<u32>(a);
    const u64 selectors = fixed != nullptr ? (*fixed)[c & 3] : c;
    u64 result = 0;
    for (int i = 0; i < 4; ++i) {
      const u64 selector = selectors >> (4 * i);
      const u64 byte = bytes >> (8 * (selector & 7)) & 0xFF;
      result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * i);
    }
    return result;
  });
}

void lookup_logic(Decoder& d) {
  compute<4>(d, integer_type(d), [](u64 a, u64 b, u64 c, u64 table) {
    u64 result = 0;
    for (int i = 0; i < 8; ++i) {
      result |= (0 - (table >> i & 1)) & ((i & 4) != 0 ? a : ~a) & ((i & 2) != 0 ? b : ~b) &
                ((i & 1) != 0 ? c : ~c);
    }
    return result;
  });
}

void dot_product(Decoder& d) {
  const int count = d.name() == "dp4a" ? 4 : 2;
  const int skip = count == 2 && d.require({"lo", "hi"}) == "hi" ? 16 : 0;
  const Extend left({integer_type(d).kind, 32 / count});
  const Extend right({integer_type(d).kind, 8});
  compute<3>(d, types::b32, [=](u64 a, u64 b, u64 sum) {
    for (int i = 0; i < count; ++i) sum += left(a >> (i * 32 / count)) * right(b >> (skip + 8 * i));
    return sum;
  });
}

void extend_field(Decoder& d) {
  const bool clamp = d.require({"clamp", "wrap"}) == "clamp";
  const Type type = integer_type(d);
  compute<2>(d, type, [=](u64 a, u64 width) -> u64 {
    const int count = static_cast<int>(clamp ? std::min(static_cast<u32>(width), 32U) : width & 31);
    return count == 0 ? 0 : Extend({type.kind, count})(a);
  });
}

void make_mask(Decoder& d) {
  const bool clamp = d.require({"clamp", "wrap"}) == "clamp";
  compute<2>(d, integer_type(d), [=](u64 position, u64 width) {
    const auto limit = [=](u64 n) {
      return static_cast<int>(clamp ? std::min(static_cast<u32>(n), 32U) : n & 31);
    };
    return low_bits(limit(width)) << limit(position);
  });
}

void reverse_bits(Decoder& d) {
  const Type type = integer_type(d);
  compute<1>(d, type, [type](u64 a) {
    u64 result = 0;
    for (int i = 0; i < type.bits; ++i) result = result << 1 | (a >> i & 1);
    return result;
  });
}

void count_bits(Decoder& d) {
  const Type type = integer_type(d);
  compute<1>(d, type, [type, ones = d.name() == "popc"](u64 a) {
    a &= low_bits(type.bits);
    return ones ? std::popcount(a) : type.bits - static_cast<int>(std::bit_width(a));
  });
}

void absolute(Decoder& d) {
  const Type type = integer_type(d);
  compute<1>(d, type, [type](u64 a) { return value_of(a, type) < 0 ? 0 - a : a; });
}

void absolute_difference(Decoder& d) {
  const Type type = integer_type(d);
  compute<3>(d, type, [extend = Extend(type)](u64 a, u64 b, u64 c) {
    return c + (extend.rank(a) < extend.rank(b) ? b - a : a - b);
  });
}

void logical_not(Decoder& d) {
  const Type type = integer_type(d);
  compute<1>(d, type, [extend = Extend(type)](u64 a) { return extend(a) == 0; });
}

}  // namespace

void add_integer_opcodes(Opcodes& opcodes) {
  for (const char* name : {"add", "sub", "addc", "subc"}) opcodes[name] = add_or_subtract;
  for (const char* name : {"mul", "mad", "madc", "mul24", "mad24"}) opcodes[name] = multiply;
  opcodes["div"] = opcodes["rem"] = divide;
  opcodes["min"] = opcodes["max"] = extremum;
  opcodes["popc"] = opcodes["clz"] = count_bits;
  opcodes["dp4a"] = opcodes["dp2a"] = dot_product;
  opcodes["abs"] = absolute;
  opcodes["sad"] = absolute_difference;
  opcodes["shr"] = shift_right;
  opcodes["shf"] = funnel_shift;
  opcodes["bfe"] = extract_field;
  opcodes["bfi"] = insert_field;
  opcodes["bfind"] = find_bit;
  opcodes["fns"] = find_nth_bit;
  opcodes["brev"] = reverse_bits;
  opcodes["prmt"] = permute;
  opcodes["lop3"] = lookup_logic;
  opcodes["szext"] = extend_field;
  opcodes["bmsk"] = make_mask;
  opcodes["cnot"] = logical_not;
  opcodes["neg"] = [](Decoder& d) { compute<1>(d, integer_type(d), [](u64 a) { return 0 - a; }); };
  opcodes["not"] = [](Decoder& d) { compute<1>(d, integer_type(d), [](u64 a) { return ~a; }); };
  opcodes["and"] = [](Decoder& d) { compute<2>(d, integer_type(d), [](u64 a, u64 b) { return a & b; }); };
  opcodes["or"] = [](Decoder& d) { compute<2>(d, integer_type(d), [](u64 a, u64 b) { return a | b; }); };
  opcodes["xor"] = [](Decoder& d) { compute<2>(d, integer_type(d), [](u64 a, u64 b) { return a ^ b; }); };
  opcodes["shl"] = [](Decoder& d) {
    compute<2>(d, integer_type(d), [](u64 a, u64 b) { return static_cast<u32>(b) < 64 ? a << (b & 63) : 0; });
  };
}

}  // namespace kiln::sim
