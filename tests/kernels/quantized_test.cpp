// FP8, packed and block-scaled operands. Their values are small whole numbers or halves, so results are
// exact.
#include <cmath>
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

using enum Target;

constexpr Placement along_k{.dense = 0};
constexpr std::array e2m1_values{0.0,  0.5,  1.0,  1.5,  2.0,  3.0,  4.0,  6.0,
                                 -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0};

std::int64_t blocks(std::int64_t size, int block) { return (size + block - 1) / block; }

Guarded between(Rig& rig, DType dtype, const Shape& sizes, int least, int most, Placement placement = {}) {
  Guarded array(dtype, sizes, placement, rig.device);
  std::mt19937 bits(++rig.tensors);
  array.upload([&](const Coordinates&) { return std::uniform_int_distribution(least, most)(bits); });
  return array;
}

Array table(Rig& rig, const Shape& sizes, const Expected& value) {
  Array array(fp32, sizes, rig.device);
  array.upload(value);
  return array;
}

int field_of(double packed, std::int64_t position, int bits, int fields) {
  return static_cast<int>(static_cast<std::int64_t>(packed) >> (position % fields * bits) &
                          ((1 << bits) - 1));
}

std::string fp8_fault(Rig& rig, const std::string& scales, const std::string& options,
                      const std::string& schedule, Placement scale_order = along_k) {
  const Kernel kernel = stock("fp8_gemm", "out_dtype=fp32 scales=" + scales + " " + options).with(schedule);
  const int m = 132;
  const int n = 200;
  const int k = 300;
  const Guarded a = rig.input(kernel.declaration().parameters[0].dtype.value_or(e4m3), {m, k});
  const Guarded b = rig.input(kernel.declaration().parameters[1].dtype.value_or(e4m3), {k, n}, along_k);
  const bool blocked = scales == "block";
  const auto scale = [&](const Shape& by_block, int by_row) {
    return between(rig, fp32, blocked ? by_block : Shape{scales == "row" ? by_row : 1}, 1, 5,
                   blocked ? scale_order : Placement());
  };
  const Guarded a_scale = scale({m, 3}, m);
  const Guarded b_scale = scale({3, 2}, n);
  const Array left = table(rig, {m, k}, [&, x = a.download(), s = a_scale.download()](const Coordinates& at) {
    return x[at] * (blocked ? s(at[0], at[1] / 128) : s(at[0] % s.size(0)));
  });
  const Array right =
      table(rig, {k, n}, [&, x = b.download(), s = b_scale.download()](const Coordinates& at) {
        return x[at] * (blocked ? s(at[0] / 128, at[1] / 128) : s(at[1] % s.size(0)));
      });
  const Guarded c = rig.output(fp32, {m, n});
  return fault_of([&] { kernel(a, b, a_scale, b_scale, c); }, c, product_of(left, right));
}

TEST_CASE("the FP8 GEMM is exact with each kind of scale and of sum") {
  on_each({sm_80, sm_90a, sm_100a, sm_110a}, [](Rig& rig) {
    CHECK(fp8_fault(rig, "tensor", "dtype=e5m2 accumulate=promoted", "") == "");
    CHECK(fp8_fault(rig, "row", "b_dtype=e5m2", "") == "");
    CHECK(fp8_fault(rig, "block", "", "tile=128x64 work=streamk") == "");
  });
}

TEST_CASE("sums that are scaled block by block are exact in parts, and when warpgroups take turns") {
  Rig rig = rig_for(sm_90a);
  if (rig.target != sm_90a) rig = Rig(sm_90a, 0, 4);
  for (const char* schedule :
       {"tile=256x128 warps=8 turns=on", "tile=128x256 warps=8", "tile=64x256 warps=4 specialize=off",
        "tile=128x224 warps=8", "tile=192x128 warps=12 turns=on"})
    CHECK(fp8_fault(rig, "block", "", schedule) == "");
}

TEST_CASE("block scales may lie in either order, and tiles may straddle their blocks") {
  Rig rig = rig_for(sm_90a);
  CHECK(fp8_fault(rig, "block", "", "tile=128x96", {}) == "");
  if (rig.has_clusters()) CHECK(fp8_fault(rig, "block", "", "tile=128x128 cluster=1x2") == "");
}

TEST_CASE("every fp8 value is widened and every float rounded alike, with or without the instructions") {
  const DType dtype = GENERATE(e4m3, e5m2);
  on_each({sm_80, sm_89}, [&](Rig& rig) {
    const Array codes = table(rig, {256}, [](const Coordinates& at) { return at[0]; });
    const auto value = [&](const Coordinates& at) {
      const auto code = static_cast<std::uint8_t>(at[0]);
      return load_number(dtype, &code);
    };
    const Guarded wide = rig.output(fp32, {256, 2});
    const Kernel widen = jit([&](In x, Out y) {
      const Axis k = axis(32);
      for (auto [m, n] : tiles(y)) {
        const Tile narrow = bitcast(cast(x(m), uint8), dtype);
        const Tile product =
            mma(where(k == 3, full({m, k}, narrow, dtype), 0), cast(full({k, n}, 1, fp32) * (k == 3), dtype));
        y(m, n) = where(n == 0, cast(narrow, fp32), product);
      }
    });
    CHECK(fault_of([&] { widen(codes, wide); }, wide, value) == "");

    // Each value, and the points a quarter, a half and three quarters of the way to the next.
    const Array floats = table(rig, {1032}, [&](const Coordinates& at) {
      if (at[0] >= 1024)
        return std::array<double, 8>{1e9, -1e9, infinity, -infinity, NAN, 1e-30, 465, 61441}.at(at[0] - 1024);
      const double next = value({(at[0] / 4) + 1});
      return value({at[0] / 4}) + (std::isfinite(next) ? (next - value({at[0] / 4})) * (at[0] % 4) / 4 : 0);
    });
    const Guarded rounded = rig.output(dtype, {1032});
    const Kernel narrow = jit([](In x, Out y) {
      for (auto i : tiles(x.size(0))) y(i) = x(i);
    });
    const auto expected = [&, x = floats.download()](const Coordinates& at) {
      return round_to(dtype, x[at]);
    };
    CHECK(fault_of([&] { narrow(floats, rounded); }, rounded, expected) == "");
  });
}

TEST_CASE("unpack gives each field of bytes and of words") {
  const DType container = GENERATE(uint8, int32);
  Rig rig = rig_for(sm_80);
  const Guarded packed =
      between(rig, container, {9}, container == uint8 ? 0 : INT32_MIN, container == uint8 ? 255 : INT32_MAX);
  const Guarded out = rig.output(fp32, {4, 18});
  const int nibbles = 2 * size_of(container);
  const Kernel kernel = jit([&](In x, Out y) {
    for (auto k : tiles(y.size(1))) {
      y(0, k) = unpack(x(k / (2 * nibbles)), k, Field::uint2);
      y(1, k) = unpack(x(k / nibbles), k, Field::uint4);
      y(2, k) = unpack(x(k / nibbles), k, Field::int4);
      y(3, k) = unpack(x(k / nibbles), k, Field::e2m1);
    }
  });
  const auto expected = [&, x = packed.download()](const Coordinates& at) -> double {
    if (at[0] == 0) return field_of(x(at[1] / (2L * nibbles)), at[1], 2, 2 * nibbles);
    const int code = field_of(x(at[1] / nibbles), at[1], 4, nibbles);
    return at[0] == 1 ? code : at[0] == 2 ? (code ^ 8) - 8.0 : e2m1_values.at(code);
  };
  CHECK(fault_of([&] { kernel(packed, out); }, out, expected) == "");
}

struct Int4Case {
  int m = 19;
  int n = 136;
  int k = 416;
  int group = 128;
  DType dtype = bf16;
  Placement w = along_k;
  Placement scales;
};

std::string int4_fault(Rig& rig, const std::string& schedule, const Int4Case& problem = {}) {
  const auto [m, n, k, group, dtype, w_order, scale_order] = problem;
  const Guarded a = rig.input(dtype, {m, k});
  const Guarded w = between(rig, uint8, {blocks(k, 2), n}, 0, 255, w_order);
  const Guarded scale = rig.input(dtype, {blocks(k, group), n}, scale_order);
  const Guarded zero = rig.input(dtype, {blocks(k, group), n}, scale_order);
  const Array weights = table(
      rig, {k, n}, [&, q = w.download(), s = scale.download(), z = zero.download()](const Coordinates& at) {
        const std::int64_t row = at[0] / problem.group;
        return ((field_of(q(at[0] / 2, at[1]), at[0], 4, 2) - 8) * s(row, at[1])) + z(row, at[1]);
      });
  const Guarded c = rig.output(dtype, {m, n});
  const Kernel kernel =
      stock("int4_gemm", fmt::format("dtype={} group={}", name_of(dtype), group)).with(schedule);
  return fault_of([&] { kernel(a, w, scale, zero, c); }, c, product_of(a, weights));
}

TEST_CASE("the int4 GEMM is exact on each generation") {
  on_each({sm_80, sm_90a, sm_100a, sm_110a}, [](Rig& rig) {
    const std::string mma = rig.has_tcgen05() ? "tcgen05" : rig.target == sm_90a ? "wgmma" : "sync";
    CHECK(int4_fault(rig, "tile=16x128x128 stages=2 swap=on mma=" + mma, {.group = 64}) == "");
    CHECK(int4_fault(rig, "work=splitk:2", {.k = 301, .dtype = fp16}) == "");
  });
}

TEST_CASE("the int4 GEMM takes weights and scales in any order and at any address") {
  Rig rig = rig_for(sm_90a);
  CHECK(int4_fault(rig, "tile=16x64x256 swap=on", {.group = 16, .w = {}, .scales = along_k}) == "");
  CHECK(int4_fault(rig, "tile=16x64x96 swap=on repack=off",
                   {.w = {.dense = 0, .shift = 1}, .scales = {.skew = 1}}) == "");
  CHECK(int4_fault(rig, "tile=64x48x64 swap=off") == "");
}

TEST_CASE("scales that lie along k are loaded once for each group of a tile") {
  on_each({sm_80, sm_90a}, [](Rig& rig) {
    for (const DType dtype : {bf16, fp16}) {
      for (const int group : {16, 32, 64})
        CHECK(int4_fault(rig, "tile=16x64x128 swap=on",
                         {.group = group, .dtype = dtype, .scales = {.dense = 0, .skew = 1}}) == "");
    }
  });
  const Rig rig(sm_90a);
  const Guarded scales = rig.output(bf16, {32, 256}, along_k);
  CHECK_THAT(stock("int4_gemm")
                 .with("tile=16x128x256 swap=on")
                 .source(sm_90a, rig.output(bf16, {16, 4096}), rig.output(uint8, {2048, 256}, along_k),
                         scales, scales, rig.output(bf16, {16, 256})),
             says("scale_tile[2];") && !says("scale_tile[2]["));
}

TEST_CASE("fp16 takes both fields of a byte where they lie, with or without a sign") {
  Rig rig(sm_90a);
  const Guarded a = rig.input(fp16, {8, 256}), c = rig.output(fp32, {8, 64});
  const Guarded w = between(rig, uint8, {128, 64}, 0, 255, along_k);
  for (const Field field : {Field::uint4, Field::int4}) {
    const Kernel kernel = jit([field](In x, In packed, Out y) {
                            for (auto [m, n] : tiles(y)) {
                              Tile acc = zeros({m, n}, fp32);
                              for (auto k : reduction(x.size(1)))
                                acc = mma(x(m, k), cast(unpack(packed(k / 2, n), k, field), fp16), acc);
                              y(m, n) = acc;
                            }
                          }).with("tile=8x64x128 swap=on mma=wgmma");
    const Array weights = table(rig, {256, 64}, [&, q = w.download()](const Coordinates& at) {
      const int bits = field_of(q(at[0] / 2, at[1]), at[0], 4, 2);
      return field == Field::int4 ? (bits ^ 8) - 8 : bits;
    });
    CHECK_THAT(kernel.source(sm_90a, a, w, c), says("repeat_byte"));
    CHECK(fault_of([&] { kernel(a, w, c); }, c, product_of(a, weights)) == "");
  }
}

TEST_CASE("a user's packed weights take zero points, and NaN past the loop's end has no effect") {
  const int k = 150;
  const Kernel kernel = jit([&](In a, In w, In zeros_of, In scale, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto j : reduction(a.size(1))) {
        const Tile zero = unpack(zeros_of(j / 32, n / 8), n, Field::uint4);
        const Tile weights = (unpack(w(j / 8, n), j, Field::uint4) - zero) * scale(j / 2, n);
        acc = mma(a(m, j), cast(weights, bf16), acc);
      }
      c(m, n) = acc;
    }
  });
  on_each({sm_80, sm_90a}, [&](Rig& rig) {
    const Guarded a = rig.input(bf16, {8, k});
    const Guarded w = between(rig, int32, {24, 72}, INT32_MIN, INT32_MAX);
    const Guarded zero = between(rig, int32, {6, 9}, INT32_MIN, INT32_MAX);
    const Guarded scale = rig.output(bf16, {96, 72});
    scale.upload([&](const Coordinates& at) { return at[0] < k / 2 ? (at[0] + at[1]) % 3 : NAN; });
    const Array weights = table(
        rig, {k, 72}, [q = w.download(), z = zero.download(), s = scale.download()](const Coordinates& at) {
          return (field_of(q(at[0] / 8, at[1]), at[0], 4, 8) -
                  field_of(z(at[0] / 32, at[1] / 8), at[1], 4, 8)) *
                 s(at[0] / 2, at[1]);
        });
    const Guarded c = rig.output(fp32, {8, 72});
    CHECK(fault_of([&] { kernel.with("tile=8x64x64 swap=on")(a, w, zero, scale, c); }, c,
                   product_of(a, weights)) == "");
  });
}

TEST_CASE("packed weights and their scales come through the ring, and are never widened to fp32") {
  Rig rig(sm_90a);
  const Guarded scales = rig.output(bf16, {32, 256});
  const std::string source =
      stock("int4_gemm")
          .with("tile=16x128x256 mma=wgmma swap=on specialize=on")
          .source(sm_90a, rig.output(bf16, {16, 4096}), rig.output(uint8, {2048, 256}, along_k), scales,
                  scales, rig.output(bf16, {16, 256}));
  for (const char* part : {"TensorMap w_map", "TensorMap scale_map", "TensorMap zero_map", "fma.rn.bf16x2"})
    CHECK_THAT(source, says(part));
  CHECK_THAT(source, !says("from_bf16"));
  // Each part of the weights is unpacked while the tensor cores work on the last.
  CHECK_THAT(source, says("for (int part = 0; part < 4; ++part)"));
}

TEST_CASE("a load that feeds math between two MMAs comes through a ring of its own") {
  const Kernel kernel = jit(
      [](In q, In k, In bias, Out o) {
        const Axis d = axis(32);
        for (auto m : tiles(q.size(0))) {
          Tile acc = zeros({m, d}, fp32);
          const Tile rows = q(m, d);
          for (auto n : reduction(k.size(0))) {
            const Tile scores = mma(rows, transpose(k(n, d)));
            acc = mma(cast(scores + bias(m, n), bf16), k(n, d), acc);
          }
          o(m, d) = acc;
        }
      },
      "biased(q, k, bias, o)");
  const DType dtype = GENERATE(bf16, boolean, int64);
  on_each(dtype == bf16 ? generations() : std::vector{dtype == boolean ? sm_90a : sm_80}, [&](Rig& rig) {
    const Guarded q = rig.input(bf16, {140, 32});
    const Guarded k = rig.input(bf16, {200, 32});
    const Guarded bias = rig.input(dtype, {140, 200});
    const Guarded o = rig.output(fp32, {140, 32});
    const Array weights = table(rig, {140, 200},
                                [scores = product_of(q, k.transposed()),
                                 b = bias.download()](const Coordinates& at) { return scores(at) + b[at]; });
    CHECK(fault_of([&] { kernel.with("tile=128x64")(q, k, bias, o); }, o, product_of(weights, k)) == "");
    CHECK(kernel.with("tile=128x64").source(rig.target, q, k, bias, o).find(" bias_use_slot") !=
          std::string::npos);
  });
}

/// `block` is in bytes.
std::string scaled_fault(Rig& rig, const Kernel& kernel, int block, int bytes, int spare_blocks = 0) {
  const int per_byte = block == 32 ? 1 : 2;
  const auto operand = [&](int rows) {
    const Guarded x =
        per_byte == 1 ? rig.input(e4m3, {rows, bytes}) : between(rig, uint8, {rows, bytes}, 0, 255);
    const Guarded scales = rig.output(block == 8 ? e4m3 : uint8, {rows, blocks(bytes, block) + spare_blocks});
    const auto exponent = [&](std::int64_t row, std::int64_t at) {
      return static_cast<int>(((row * row / 7) + (at * at / 3) + rows) % 3);
    };
    scales.upload([&](const Coordinates& at) -> double {
      if (at[1] >= blocks(bytes, block)) return block == 8 ? NAN : 255;
      return block == 8 ? 1 << exponent(at[0], at[1]) : 127 + exponent(at[0], at[1]);
    });
    const Array values =
        table(rig, {rows, std::int64_t{bytes} * per_byte}, [&, host = x.download()](const Coordinates& at) {
          const double stored = host(at[0], at[1] / per_byte);
          return std::ldexp(per_byte == 1 ? stored : e2m1_values.at(field_of(stored, at[1], 4, 2)),
                            exponent(at[0], at[1] / per_byte / block));
        });
    return std::array<Array, 3>{x, scales, values};
  };
  const auto a = operand(260);
  const auto b = operand(140);
  const Guarded c = rig.output(fp32, {260, 140});
  return fault_of([&] { kernel(a[0], b[0].transposed(), a[1], b[1].transposed(), c); }, c,
                  product_of(a[2], b[2].transposed()));
}

Kernel scaled(const std::string& format) { return stock("scaled_gemm", "out_dtype=fp32 format=" + format); }

TEST_CASE("the block-scaled GEMM is exact in each format") {
  for (const Target target : {sm_100a, sm_110a}) {
    Rig rig = on_gpu() && Rig(default_device()).has_tcgen05() ? Rig(default_device()) : Rig(target, 1);
    const bool thor = target == sm_110a;
    CHECK(scaled_fault(rig, scaled("mxfp8").with(thor ? "tile=256x128x128 swap=on" : "work=streamk"), 32,
                       300) == "");
    CHECK(scaled_fault(rig, scaled("nvfp4").with(thor ? "specialize=off" : "tile=128x256x64 cluster=2x1"), 8,
                       176) == "");
    CHECK(scaled_fault(rig, scaled(thor ? "nvfp4" : "mxfp8").with("pair=on"), thor ? 8 : 32, 1100) == "");
    CHECK(scaled_fault(rig, scaled("mxfp4").with(thor ? "tile=256x128x128" : "tile=128x128x64"), 16, 208) ==
          "");
  }
}

TEST_CASE("NaN among the scales past the loop's end has no effect") {
  const Kernel kernel = jit([](In a, In b, In a_scale, In b_scale, Out c) {
    for (auto [m, n] : tiles(c)) {
      Tile acc = zeros({m, n}, fp32);
      for (auto k : reduction(a.size(1)))
        acc = mma(a(m, k), a_scale(m, k / 32), b(k, n), b_scale(k / 32, n), acc);
      c(m, n) = acc;
    }
  });
  Rig rig(sm_100a);
  CHECK(scaled_fault(rig, kernel, 32, 150, 3) == "");
}

TEST_CASE("the plan has room for scales that are dense along no dimension") {
  const Rig rig(sm_100a);
  const Guarded bytes = rig.output(uint8, {256, 2048}), scales = rig.output(e4m3, {256, 256}, {.step = 2});
  const Kernel kernel = scaled("nvfp4").with("tile=128x128x64 store=direct");
  const Guarded c = rig.output(fp32, {256, 256});
  const auto listed = kernel.candidates(bytes, bytes.transposed(), scales, scales.transposed(), c);
  CHECK(std::ranges::max(listed, {}, [](const Estimate& one) {
          return one.schedule.stages;
        }).schedule.stages == 12);
}

TEST_CASE("what an mma with scales cannot do is refused, with what to change") {
  Rig hopper(sm_90a);
  CHECK_THAT(scaled_fault(hopper, scaled("mxfp8"), 32, 128),
             says("scaled_gemm.cpp:") && says("needs sm_100a, sm_103a or sm_110a; on sm_90a, multiply"));
  Rig rig(sm_100a);
  const auto refusal = [&](const char* schedule) {
    return scaled_fault(rig, scaled("mxfp8").with(schedule), 32, 128);
  };
  CHECK_THAT(refusal("tile=128x64x128"), says("m and n take multiples of 128"));
  CHECK_THAT(refusal("mma=sync"), says("takes no scales; use mma=tcgen05"));

  const auto misused = [&](int block, bool computed, DType dtype) {
    const Kernel kernel = jit([=](In a, In b, In a_scale, In b_scale, Out c) {
      for (auto [m, n] : tiles(c)) {
        const Axis k = axis(128, "k");
        const Tile scale = computed ? cast(a_scale(m, k / block) + 1, uint8) : a_scale(m, k / block);
        c(m, n) = mma(cast(a(m, k), dtype), scale, cast(b(k, n), dtype), b_scale(k / block, n), 0.0);
      }
    });
    return scaled_fault(rig, kernel, 32, 128);
  };
  CHECK(misused(32, false, e4m3) == "");
  CHECK_THAT(misused(16, false, e4m3), says("quantized_test.cpp:") && says("with k / 32 for k"));
  CHECK_THAT(misused(32, true, e4m3), says("must be loaded"));
  CHECK_THAT(misused(32, false, bf16), says("must be e4m3, e5m2, or uint8"));
}

TEST_CASE("sizes that are quotients, steps and packed types are checked") {
  Rig rig(sm_90a);
  const Guarded x = rig.output(bf16, {4, 257});
  const Guarded scale = rig.output(bf16, {2, 8});
  CHECK_THAT(message_of([&] {
               stock("int4_gemm")(x, rig.output(uint8, {129, 8}), scale, scale, rig.output(bf16, {4, 8}));
             }),
             says("so k/128 is 2, but k is 257 in a"));
  const auto refusal = [&](const std::function<Tile(In, const Axis&)>& body) {
    return message_of([&] {
      jit([&](In p, Out y) {
        for (auto m : tiles(y.size(0))) y(m, 0) = body(p, m);
      })(x, scale);
    });
  };
  CHECK_THAT(refusal([](In p, const Axis& m) { return unpack(p(m, 0), m, Field::int4); }),
             says("(m, ...) is bf16"));
  CHECK_THAT(refusal([](In, const Axis& m) { return unpack(m, 0.5, Field::int4); }),
             says("must be an int32"));
  CHECK_THAT(refusal([](In p, const Axis& m) {
               Tile total = zeros({m}, fp32);
               for (auto n : loop(p.size(1)).by(0)) total += sum(p(m, n), n);
               return total;
             }),
             says("by: the size is 0"));
}

}  // namespace
}  // namespace kiln::test
