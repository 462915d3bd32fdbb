#include "runtime/sim/instructions/tensor_core.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>

#include "runtime/sim/machine.h"

namespace kiln::sim {
namespace {

std::vector<float> table_of(FloatFormat format) {
  std::vector<float> values(std::size_t{1} << format.bits());
  for (std::size_t bits = 0; bits < values.size(); ++bits)
    values[bits] = static_cast<float>(decode(bits, format));
  return values;
}

const float* table_for(Type type) {
  using namespace formats;
  static const std::array<FloatFormat, 6> tabled{f16, e4m3, e5m2, e3m2, e2m3, e2m1};
  static const auto tables = [] {
    std::vector<std::vector<float>> all;
    for (const FloatFormat format : tabled) all.push_back(table_of(format));
    for (const int wrap : {0, 256}) {
      std::vector<float>& values = all.emplace_back(256);
      for (int bits = 0; bits < 256; ++bits)
        values[bits] = static_cast<float>(bits < 128 ? bits : bits - wrap);
    }
    return all;
  }();
  if (!type.is_float()) return tables[tabled.size() + (type.is_signed() ? 1 : 0)].data();
  const auto* found = std::ranges::find(tabled, type.format);
  return found != tabled.end() ? tables[found - tabled.begin()].data() : nullptr;
}

struct Destination {
  float* data;
  u32 mn_stride;
  u32 k_stride;
};

/// Converts an operand 16 bytes at a time, which is the unit that a swizzle keeps together.
void read_operand(Access& access, Cta& cta, const MatrixDescriptor& matrix, Major major, Type type, u32 first,
                  u32 count, u32 depth, Destination out) {
  const ElementReader read(type);
  const u32 bytes = type.bytes();
  const u32 run = 16 / bytes * type.count;
  // 4-bit and 6-bit elements are packed at the start of their 16 bytes.
  const u32 bits = type.is_float() && type.format.bits() < 8 ? type.format.bits() : type.bits;
  const u32 step = major == Major::k ? out.k_stride : out.mn_stride;
  for (u32 mn = 0; mn < count; mn += major == Major::k ? 1 : run) {
    for (u32 k = 0; k < depth; k += major == Major::k ? run : 1) {
      const Place place = locate_in(access.warp(), access.lane(), cta.rank,
                                    matrix.address_of(major, bytes, first + mn, k / type.count), {16, 16});
      access.touch(place, 16);
      std::array<std::byte, 20> piece{};
      std::memcpy(piece.data(), place.data, 16);
      float* to = out.data + std::size_t{mn} * out.mn_stride + std::size_t{k} * out.k_stride;
      for (u32 i = 0; i < run; ++i, to += step) {
        u32 word = 0;
        std::memcpy(&word, &piece[i * bits / 8], sizeof word);
        *to = read(word >> (i * bits % 8));
      }
    }
  }
}

}  // namespace

// bf16 is the top of an fp32, and tensor cores drop the low 13 bits of a tf32.
ElementReader::ElementReader(Type type) : table_(table_for(type)) {
  if (table_ != nullptr) {
    mask_ = static_cast<u32>(low_bits(type.is_float() ? type.format.bits() : 8));
  } else {
    shift_ = 32 - type.bits;
    mask_ = ~u32{0} << 13;
  }
}

Product& Product::start(u32 m, u32 n, u32 k) {
  thread_local Product product;
  product.m = m;
  product.n = n;
  product.k = k;
  product.a.resize(std::size_t{m} * k);
  product.b.resize(std::size_t{k} * n);
  product.sums.resize(std::size_t{m} * n);
  return product;
}

void Product::read_a(Access& access, Cta& cta, const MatrixDescriptor& matrix, Major major, Type type,
                     u32 first, u32 count, u32 to) {
  read_operand(access, cta, matrix, major, type, first, count, k, {&a[std::size_t{to} * k], k, 1});
}

void Product::read_b(Access& access, Cta& cta, const MatrixDescriptor& matrix, Major major, Type type,
                     u32 count, u32 to) {
  read_operand(access, cta, matrix, major, type, 0, count, k, {&b[to], 1, n});
}

void Product::read_a(const Warp& warp, const std::vector<Row>& fragment, Type type) {
  const ElementReader read(type);
  const u32 packed = 32 / type.bits;
  for (u32 index = 0; index < fragment.size(); ++index) {
    const Lanes& values = warp.read(fragment[index]);
    for (u32 lane = 0; lane < warp_size; ++lane) {
      float* to = &a[(lane / 4 + index % 2 * 8) * k + (index / 2 * 4 + lane % 4) * packed];
      for (u32 i = 0; i < packed; ++i) to[i] = read(static_cast<u32>(values[lane] >> (i * type.bits)));
    }
  }
}

// Every shape is a whole number of 4 x 8 blocks, and one block's sums fit the host's vector registers.
void Product::multiply(float sign) {
  using Quad = float __attribute__((vector_size(16)));
  for (std::size_t row = 0; row < m; row += 4) {
    for (std::size_t column = 0; column < n; column += 8) {
      Quad block[4][2] = {};
      for (std::size_t i = 0; i < k; ++i) {
        Quad right[2];
        std::memcpy(right, &b[i * n + column], sizeof right);
        for (std::size_t r = 0; r < 4; ++r) {
          const float left = a[(row + r) * k + i];
          block[r][0] += left * right[0];
          block[r][1] += left * right[1];
        }
      }
      for (std::size_t r = 0; r < 4; ++r) {
        const Quad result[2] = {block[r][0] * sign, block[r][1] * sign};
        std::memcpy(&sums[(row + r) * n + column], result, sizeof result);
      }
    }
  }
}

void Product::accumulate(Warp& warp, const std::vector<Row>& to, Type to_type, const std::vector<Row>& from,
                         Type from_type, Mask kept, bool saturate) const {
  const bool plain = to_type.format == formats::f32 && from_type.format == formats::f32;
  for (u32 index = 0; index < n / 2; index += 2) {
    for (u32 lane = 0; lane < warp_size; ++lane) {
      const float* sum = &sums[(lane / 4 + index / 2 % 2 * 8) * n + index / 4 * 8 + lane % 4 * 2];
      std::array<u32, 2> pair{};
      for (u32 i = 0; i < 2; ++i) {
        const u64 old = from_type.bits == 16 ? warp.read(from[index / 2])[lane] >> (16 * i)
                                             : warp.read(from[index + i])[lane];
        const u32 start = (kept >> lane & 1) != 0 ? static_cast<u32>(old) : 0;
        pair[i] = plain ? static_cast<u32>(bits_of(as_float(start) + sum[i]))
                        : add_to_accumulator(start, from_type, sum[i], to_type, saturate);
      }
      if (to_type.bits == 16) {
        warp.write(to[index / 2])[lane] = pair[1] << 16 | pair[0];
      } else {
        warp.write(to[index])[lane] = pair[0];
        warp.write(to[index + 1])[lane] = pair[1];
      }
    }
  }
}

bool can_multiply(Type a, Type b, Type accumulator) {
  if (a.bits != b.bits || a.is_float() != b.is_float() || a.count * b.count * accumulator.count != 1)
    return false;
  if (!a.is_float()) return a.bits == 8 && accumulator.is_signed() && accumulator.bits == 32;
  if (a.bits > 8 && (a.format != b.format || a.format.mantissa_bits > 10)) return false;
  return accumulator.format == formats::f32 || accumulator.format == formats::f16;
}

u32 add_to_accumulator(u32 old, Type from, float sum, Type to, bool saturate) {
  if (to.is_float()) return static_cast<u32>(encode(decode(old, from.format) + sum, to.format));
  using Limits = std::numeric_limits<std::int32_t>;
  const i64 total = static_cast<std::int32_t>(old) + static_cast<i64>(sum);
  return static_cast<u32>(saturate ? std::clamp<i64>(total, Limits::min(), Limits::max()) : total);
}

std::array<u32, 3> parse_shape(std::string_view text) {
  std::array<u32, 3> sizes{};
  for (int axis = 0; axis < 3; ++axis) {
    const std::size_t length = axis < 2 ? text.find("nk"[axis]) : text.size();
    if (length == std::string_view::npos) return {};
    const std::string_view digits = text.substr(0, length);
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), digits.data() + digits.size(), sizes[axis]).ptr != end) return {};
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return sizes;
}

}  // namespace kiln::sim
