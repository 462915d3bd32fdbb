// Random kernels, shapes, strides and legal schedules. All values are small whole numbers, so results are
// exact.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "tests/kernels/dice.h"

namespace kiln::test {
namespace {

double max(double a, double b) { return std::max(a, b); }
double min(double a, double b) { return std::min(a, b); }
double where(bool condition, double yes, double no) { return condition ? yes : no; }
double rounded(double x) { return round_to(bf16, x); }
Tile rounded(const Tile& x) { return cast(cast(x, bf16), fp32); }

double doubled_less(double x, double y) { return (2 * x) - y; }
Tile doubled_less(const Tile& x, const Tile& y) { return inline_cuda("fmaf($0, 2, -$1)", fp32, {x, y}); }

/// Elementwise steps, which run on tiles and on doubles alike.
class Chain {
 public:
  Chain(Dice& dice, int longest) {
    for (int count = dice.below(longest + 1); count > 0; --count)
      steps_.emplace_back(dice.below(10), dice.below(60));
  }

  template <class Value>
  Value operator()(Value x, const std::vector<Value>& others) const {
    using std::abs, std::floor;
    for (const auto& [kind, which] : steps_) {
      const Value& y = others[which % others.size()];
      switch (kind) {
        case 0: x = x + y; break;
        case 1: x = y - x; break;
        case 2: x = x * y; break;
        case 3: x = max(x, y); break;
        case 4: x = min(x, y); break;
        case 5: x = where(y < x, x + 1, -y); break;
        case 6: x = abs(x) + 1; break;
        case 7: x = floor(x * 0.5); break;
        case 8: x = doubled_less(x, y); break;
        default: x = rounded(x * 3);
      }
    }
    return x;
  }

 private:
  std::vector<std::pair<int, int>> steps_;
};

/// Element `position` of an axis that is packed into integers of `bytes`.
double field_of(double packed, std::int64_t position, Field field, int bytes) {
  const int bits = field == Field::uint2 ? 2 : 4;
  const auto code = static_cast<std::int64_t>(packed) >> (position * bits % (8L * bytes)) & ((1 << bits) - 1);
  if (field == Field::e2m1)
    return std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}.at(code % 8) * (code < 8 ? 1 : -1);
  return static_cast<double>(field == Field::int4 && code >= 8 ? code - 16 : code);
}

/// Sum, maximum or minimum.
struct Fold {
  int kind = 0;

  [[nodiscard]] double identity() const { return std::array{0.0, -infinity, infinity}.at(kind); }
  template <class Value>
  [[nodiscard]] Value join(const Value& a, const Value& b) const {
    return kind == 0 ? a + b : kind == 1 ? max(a, b) : min(a, b);
  }
  [[nodiscard]] Tile along(const Tile& x, const Axis& axis) const {
    return kind == 0 ? sum(x, axis) : kind == 1 ? max(x, axis) : min(x, axis);
  }
};

class Trial {
 public:
  explicit Trial(std::size_t number)
      : dice_(number),
        rig_(rig_for(dice_.among({Target::sm_80, Target::sm_89, Target::sm_90a, Target::sm_90a,
                                  Target::sm_90a, Target::sm_100a, Target::sm_110a, Target::sm_120}),
                     dice_.below(3))),
        story_(fmt::format("case {} on {}", number, name_of(rig_.target))) {}

  std::string run() {
    const auto kind =
        dice_.among({&Trial::elementwise, &Trial::rows, &Trial::gemm, &Trial::gemm, &Trial::gemm,
                     &Trial::two_gemms, &Trial::two_gemms, &Trial::indexed, &Trial::indexed,
                     &Trial::rearranged, &Trial::convolution, &Trial::packed, &Trial::block_scaled});
    const std::string fault = (this->*kind)();
    return fault.empty() ? fault : story_ + ": " + fault;
  }

 private:
  Guarded tensor(DType dtype, const Shape& sizes, bool written = false) {
    const Placement placement = dice_.placement(static_cast<int>(sizes.size()));
    Guarded made = written ? rig_.output(dtype, sizes, placement) : rig_.input(dtype, sizes, placement);
    story_ +=
        fmt::format(", {}/{}+{}", made.tensor().str(),
                    fmt::join(std::span(made.tensor().strides).first(sizes.size()), ","), placement.shift);
    return made;
  }

  DType any_type() { return dice_.among({bf16, fp16, fp32, fp32, int8, int32}); }
  DType result_type() { return dice_.among({bf16, fp32}); }

  std::string random_request(bool multiplies) {
    std::string request = fmt::format("sms={}", dice_.among({1, 2, 3, 4, 4}));
    const auto sometimes = [&](const char* key, std::initializer_list<const char*> values) {
      if (dice_.one_in(3)) request += fmt::format(" {}={}", key, dice_.among(values));
    };
    sometimes("work", {"grid", "persistent", "clc", "streamk", "splitk:2", "splitk:5"});
    sometimes("store", {"tma", "direct"});
    sometimes("group", {"1", "2", "3"});
    sometimes("warps", {"1", "2", "4", "8", "12"});
    if (!multiplies) {
      sometimes("tile", {"1x64", "3x40", "16x16", "32x8", "5x128", "64x1"});
      return request;
    }
    sometimes("stages", {"1", "2", "3", "5"});
    sometimes("mma", {"sync", "wgmma", "tcgen05"});
    sometimes("specialize", {"on", "off"});
    sometimes("cluster", {"1x1", "2x1", "1x2", "2x2", "4x1"});
    sometimes("swap", {"on", "off"});
    sometimes("repack", {"on", "off", "off"});
    return request;
  }

  /// Launches under a random one of the schedules that the planner calls legal.
  template <class... Values>
  std::string fault(const Kernel& kernel, bool multiplies, const Guarded& output, const Expected& expected,
                    const Values&... values) {
    const auto launch = [&] {
      for (int attempts_left = 20;; --attempts_left) {
        Schedule chosen;
        try {
          const auto legal = kernel.with(random_request(multiplies)).candidates(values..., output);
          chosen = legal[dice_.below(legal.size())].schedule;
          chosen = kernel.with(chosen).candidates(values..., output)[0].schedule;
        } catch (const UserError&) {
          if (attempts_left > 0) continue;
          chosen = {};
        }
        story_ += fmt::format(" with \"{}\"", chosen.str());
        return kernel.with(chosen)(values..., output);
      }
    };
    return fault_of(launch, output, expected);
  }

  std::string elementwise() {
    const Shape shape{dice_.size(70), dice_.size(300)};
    const Guarded x = tensor(any_type(), shape);
    const Guarded y = tensor(any_type(), shape);
    const Guarded row = tensor(any_type(), {shape[1]});
    const Guarded out = tensor(result_type(), shape, true);
    const Chain chain(dice_, 6);
    const Kernel kernel = jit([&](In p, In q, In r, Out z) {
      for (auto [m, n] : tiles(z)) {
        z(m, n) = chain(cast(p(m, n), fp32), {cast(q(m, n), fp32), cast(r(n), fp32), cast(m % 3, fp32)});
      }
    });
    const auto expected = [&, p = x.download(), q = y.download(), r = row.download()](const Coordinates& at) {
      return chain(p[at], {q[at], r(at[1]), static_cast<double>(at[0] % 3)});
    };
    return fault(kernel, false, out, expected, x, y, row);
  }

  /// A reduction of each row, which is the result or is subtracted from the row.
  std::string rows() {
    const Shape shape{dice_.size(40), dice_.size(1500)};
    const bool twice = dice_.one_in(2);
    const Guarded x = tensor(any_type(), shape);
    const Guarded row = tensor(any_type(), {shape[1]});
    const Guarded out = tensor(result_type(), twice ? shape : Shape{shape[0]}, true);
    const Chain chain(dice_, 3);
    const Fold fold{dice_.below(3)};
    const Kernel kernel = jit([&](In p, In r, Out z) {
      for (auto m : tiles(p.size(0))) {
        Tile total = full({m}, fold.identity(), fp32);
        for (auto n : reduction(p.size(1))) {
          total = fold.join(total, fold.along(chain(cast(p(m, n), fp32), {cast(r(n), fp32)}), n));
        }
        if (twice) {
          for (auto n : loop(p.size(1))) z(m, n) = p(m, n) - total;
        } else {
          z(m) = total;
        }
      }
    });
    const HostArray p = x.download();
    const HostArray r = row.download();
    std::vector<double> totals(shape[0], fold.identity());
    for (int m = 0; m < shape[0]; ++m) {
      for (int n = 0; n < shape[1]; ++n) totals[m] = fold.join(totals[m], chain(p(m, n), {r(n)}));
    }
    const auto expected = [&](const Coordinates& at) {
      return twice ? p[at] - totals[at[0]] : totals[at[0]];
    };
    return fault(kernel, false, out, expected, x, row);
  }

  /// A copy of `x` with `function` applied to each element.
  [[nodiscard]] Array transformed(const Shape& shape, const Expected& function) const {
    Array result(fp32, shape, rig_.device);
    result.upload(function);
    return result;
  }

  std::string gemm() {
    const Shape shape{dice_.size(300), dice_.size(300), dice_.size(400)};
    const DType dtype = dice_.among({bf16, bf16, bf16, fp16, tf32, fp32, int8, e4m3, e5m2});
    const std::array computed{dice_.one_in(5), dice_.one_in(5)};
    const Guarded a = tensor(dtype, {shape[0], shape[2]});
    const Guarded b = tensor(dtype, {shape[2], shape[1]});
    const Guarded residual = tensor(any_type(), {shape[0], shape[1]});
    const Guarded bias = tensor(any_type(), {shape[1]});
    const Guarded out = tensor(result_type(), {shape[0], shape[1]}, true);
    const Chain chain(dice_, 3);
    story_ += fmt::format(", computed {}", fmt::join(computed, " "));
    const Kernel kernel = jit([&](In p, In q, In r, In s, Out z) {
      const auto operand = [&](const Tile& tile, int side) {
        return computed.at(side) ? cast(tile + 1, dtype) : tile;
      };
      for (auto [m, n] : tiles(z)) {
        Tile acc = zeros({m, n}, dtype == int8 ? int32 : fp32);
        for (auto k : reduction(p.size(1))) acc = mma(operand(p(m, k), 0), operand(q(k, n), 1), acc);
        z(m, n) = chain(cast(acc, fp32), {cast(r(m, n), fp32), cast(s(n), fp32)});
      }
    });
    const auto operand = [&](const Array& x, int side) {
      return transformed(x.tensor().shape(), [&, host = x.download()](const Coordinates& at) {
        return host[at] + (computed.at(side) ? 1 : 0);
      });
    };
    const auto expected = [&, product = product_of(operand(a, 0), operand(b, 1)), r = residual.download(),
                           s = bias.download()](const Coordinates& at) {
      return chain(product(at), {r[at], s(at[1])});
    };
    return fault(kernel, true, out, expected, a, b, residual, bias);
  }

  /// The shape of attention: a product's tile is reduced by rows, and is the next product's operand. It
  /// stays in registers, and changes its layout if it was made transposed or is not of 16 bits.
  std::string two_gemms() {
    const int queries = dice_.size(200);
    const int keys = dice_.size(300);
    const int head = dice_.among({16, 32, 40, 64, 128});
    const DType dtype = dice_.among({bf16, bf16, fp16, tf32});
    const bool flipped = dice_.one_in(3);
    story_ += flipped ? ", flipped" : "";
    const Guarded q = tensor(dtype, {queries, head});
    const Guarded k = tensor(dtype, {keys, head});
    const Guarded v = tensor(dtype, {keys, head});
    const Guarded out = tensor(result_type(), {queries, head}, true);
    const Fold fold{dice_.below(3)};
    const Kernel kernel = jit([&](In p, In r, In s, Out z) {
      const Axis d = axis(head);
      for (auto m : tiles(p.size(0))) {
        Tile acc = zeros({m, d}, fp32);
        Tile total = full({m}, fold.identity(), fp32);
        const Tile rows = p(m, d);
        for (auto n : reduction(r.size(0))) {
          const Tile scores =
              (flipped ? transpose(mma(r(n, d), transpose(rows))) : mma(rows, transpose(r(n, d)))) + 1;
          total = fold.join(total, fold.along(scores, n));
          acc = mma(cast(scores, dtype), s(n, d), acc);
        }
        z(m, d) = acc - total;
      }
    });
    const Expected scores = product_of(q, k.transposed());
    std::vector<double> totals(queries, fold.identity());
    for (int m = 0; m < queries; ++m) {
      for (int n = 0; n < keys; ++n) totals[m] = fold.join(totals[m], scores({m, n}) + 1);
    }
    const Array weights =
        transformed({queries, keys}, [&](const Coordinates& at) { return round_to(dtype, scores(at) + 1); });
    const auto expected = [&, product = product_of(weights, v)](const Coordinates& at) {
      return product(at) - totals[at[0]];
    };
    return fault(kernel, true, out, expected, q, k, v);
  }

  /// Rows are gathered, changed under a condition on launch arguments, and scattered or combined atomically.
  std::string indexed() {
    const Shape shape{dice_.size(70), dice_.size(200)};
    const int table_rows = dice_.size(30);
    const Guarded table = tensor(any_type(), {table_rows, shape[1]});
    const int ending = dice_.below(4);  // A store, or an atomic sum, maximum or minimum.
    const Guarded out = tensor(int32, shape, true);
    const Array sources(dice_.among({int32, int64}), {shape[0]}, rig_.device);
    const Array targets(dice_.among({int32, int64}), {shape[0]}, rig_.device);
    sources.upload([&](const Coordinates&) { return dice_.below(table_rows + 4) - 2; });
    targets.upload([&](const Coordinates& at) {
      return ending == 0 ? shape[0] - at[0] : dice_.below(shape[0] + 2) - 1;
    });
    const Chain chain(dice_, 3);
    const int fill = dice_.below(3);
    const int mode = dice_.below(2);
    const double shift = dice_.below(5) - 2;
    story_ += fmt::format(", ending {}", ending);
    const Kernel kernel = jit([&](In p, In from, In to, const Scalar& chosen, const Scalar& amount, InOut z) {
      for (auto [m, n] : tiles(z)) {
        Tile value = cast(p.fill(fill)(from(m), n), fp32);
        when(chosen == 1, [&] { value = chain(value, {amount, cast(n % 3, fp32)}); });
        const Place place = z(to(m), n);
        if (ending == 0) place = value;
        if (ending == 1) place.atomic_add(value);
        if (ending == 2) place.atomic_max(value);
        if (ending == 3) place.atomic_min(value);
      }
    });
    const HostArray p = table.download();
    const HostArray from = sources.download();
    const HostArray to = targets.download();
    const auto expected = [&](const Coordinates& at) {
      double result = -1;  // All bits set.
      for (int m = 0; m < shape[0]; ++m) {
        if (to(m) != static_cast<double>(at[0])) continue;
        double value = from(m) >= 0 && from(m) < table_rows ? p(from(m), at[1]) : fill;
        if (mode == 1) value = chain(value, {shift, static_cast<double>(at[1] % 3)});
        result = ending == 0 ? value : Fold{ending - 1}.join(result, value);
      }
      return result;
    };
    return fault(kernel, false, out, expected, table, sources, targets, mode, shift);
  }

  /// A loaded row, or a product's, is rotated by a slice, cut into groups that are each reduced, and joined
  /// again.
  std::string rearranged() {
    const int groups = dice_.among({1, 2, 3, 4, 8});
    const int members = dice_.among({2, 5, 8, 16});
    const int width = groups * members;
    const int turn = dice_.below(width);
    const bool multiplies = width > 8 && dice_.one_in(2);
    const Shape shape{dice_.size(150), multiplies ? dice_.size(100) : width};
    const Guarded a = tensor(bf16, shape);
    const Guarded b = tensor(bf16, {shape[1], width});
    const Guarded out = tensor(result_type(), {shape[0], width}, true);
    const Fold fold{dice_.below(3)};
    story_ += fmt::format(", {} groups, multiplies {}", groups, multiplies);
    const Kernel kernel = jit([&](In p, In q, Out z) {
      const Axis d = axis(width), g = axis(groups), j = axis(members);
      for (auto m : tiles(p.size(0))) {
        Tile x = multiplies ? zeros({m, d}, fp32) : p(m, d);
        if (multiplies) {
          for (auto k : reduction(p.size(1))) x = mma(p(m, k), q(k, d), x);
        }
        const Tile cut = reshape(slice(x, d, d + turn), {d}, {g, j});
        z(m, d) = reshape(cut - fold.along(cut, j), {g, j}, {d});
      }
    });
    const Expected x =
        multiplies ? product_of(a, b) : [host = a.download()](const Coordinates& at) { return host[at]; };
    const auto expected = [&](const Coordinates& at) {
      const auto turned = [&](std::int64_t d) { return d + turn < width ? x({at[0], d + turn}) : 0; };
      double total = fold.identity();
      for (int j = 0; j < members; ++j) total = fold.join(total, turned((at[1] / members * members) + j));
      return turned(at[1]) - total;
    };
    return fault(kernel, multiplies, out, expected, a, b);
  }

  std::string convolution() {
    Window2d window;
    Shape images{1 + dice_.below(3), 0, 0, dice_.size(80)};
    std::array<int, 2> places{};
    for (const int side : {0, 1}) {
      window.size[side] = 1 + dice_.below(3);
      window.stride[side] = dice_.among({1, 1, 2, 3, 9});
      window.padding[side] = dice_.below(3);
      window.dilation[side] = dice_.among({1, 1, 2});
      const int room = dice_.below(12);
      images[1 + side] = ((window.size[side] - 1) * window.dilation[side]) + 1 + room;
      places[side] = ((room + (2 * window.padding[side])) / window.stride[side]) + 1;
    }
    const DType dtype = dice_.among({bf16, bf16, fp16, tf32, fp32});
    const Guarded x = tensor(dtype, images);
    const Guarded w = tensor(dtype, {window.size[0], window.size[1], images[3], dice_.size(80)});
    const Guarded out = tensor(result_type(), {images[0] * places[0] * places[1], w.size(3)}, true);
    story_ += fmt::format(", stride {} padding {} dilation {}", fmt::join(window.stride, "x"),
                          fmt::join(window.padding, "x"), fmt::join(window.dilation, "x"));
    const Kernel kernel = jit([&](In p, In q, Out z) {
      for (auto [m, n] : tiles(z)) {
        const Patches patches = im2col(p, m, window);
        Tile acc = zeros({m, n}, fp32);
        for (auto r : each(window.size[0])) {
          for (auto s : each(window.size[1])) {
            for (auto c : reduction(p.size(3))) acc = mma(patches(r, s, c), q(r, s, c, n), acc);
          }
        }
        z(m, n) = acc;
      }
    });
    const auto expected = [&, p = x.download(), q = w.download()](const Coordinates& at) {
      const std::array place{at[0] / places[1] % places[0], at[0] % places[1]};
      double sum = 0;
      for (int tap = 0; tap < window.size[0] * window.size[1]; ++tap) {
        const std::array offset{tap / window.size[1], tap % window.size[1]};
        Coordinates pixel{at[0] / places[1] / places[0]};
        bool inside = true;
        for (const int side : {0, 1}) {
          pixel[1 + side] = (place[side] * window.stride[side]) - window.padding[side] +
                            (offset[side] * window.dilation[side]);
          inside &= pixel[1 + side] >= 0 && pixel[1 + side] < images[1 + side];
        }
        for (; inside && pixel[3] < images[3]; ++pixel[3])
          sum += p[pixel] * q(offset[0], offset[1], pixel[3], at[1]);
      }
      return sum;
    };
    return fault(kernel, true, out, expected, x, w);
  }

  Guarded random_bits(DType dtype, const Shape& sizes) {
    Guarded made = tensor(dtype, sizes);
    const double span = std::ldexp(1, 8 * size_of(dtype));
    made.upload([&](const Coordinates&) {
      return std::fmod((dice_.below(1 << 16) * 65536.0) + dice_.below(1 << 16), span) -
             (dtype == uint8 ? 0 : span / 2);
    });
    return made;
  }

  /// Weights are unpacked, scaled by groups and rounded to the MMA's type. Each block's product may be scaled
  /// too.
  std::string packed() {
    const Shape shape{dice_.size(dice_.among({20, 150})), dice_.size(200), dice_.size(600)};
    const DType dtype = dice_.among({bf16, bf16, fp16, int8, e4m3});
    const DType container = dice_.among({uint8, uint8, int8, int32});
    const Field field =
        dice_.among({Field::uint2, Field::uint4, Field::int4, dtype == int8 ? Field::int4 : Field::e2m1});
    const int fields = size_of(container) * (field == Field::uint2 ? 4 : 2);
    const int group = dice_.among({1, 4, 32, 48, 128, 512});
    const int band = dice_.among({1, 1, 2, 64});
    const int block = dice_.among({0, 0, 64, 128});
    const bool shifted = dice_.one_in(2);
    const bool left = dice_.one_in(4);
    story_ += fmt::format(", field {}, group {}, band {}, block {}, shifted {}, left {}",
                          static_cast<int>(field), group, band, block, shifted, left);
    const Guarded a = tensor(dtype, {shape[0], shape[2]});
    const Guarded w = random_bits(container, {(shape[2] + fields - 1) / fields, shape[1]});
    const Guarded scale =
        tensor(dice_.one_in(4) ? any_type() : dtype, {(shape[2] / group) + 1, (shape[1] / band) + 1});
    const Guarded factor = tensor(any_type(), {shape[0], (shape[2] / 64) + 1});
    const Guarded out = tensor(result_type(), {shape[0], shape[1]}, true);
    const Kernel kernel = jit([&](In p, In q, In s, In f, Out z) {
      for (auto [m, n] : tiles(z)) {
        const DType sum = dtype == int8 && block == 0 ? int32 : fp32;
        Tile acc = left ? zeros({n, m}, sum) : zeros({m, n}, sum);
        for (auto k : block == 0 ? reduction(p.size(1)) : reduction(p.size(1)).by(block)) {
          const Tile step = s(k / group, n / band);
          const Tile level = unpack(q(k / fields, n), k, field) * step;
          const Tile weights = cast(shifted ? level + step : level, dtype);
          const Tile x = left ? transpose(weights) : p(m, k);
          const Tile y = left ? transpose(p(m, k)) : weights;
          acc = block == 0 ? mma(x, y, acc) : acc + mma(x, y) * f(m, k.first() / block);
        }
        z(m, n) = acc;
      }
    });
    const Array rows = transformed({shape[0], shape[2]},
                                   [&, p = a.download(), f = factor.download()](const Coordinates& at) {
                                     return p[at] * (block == 0 ? 1 : f(at[0], at[1] / block));
                                   });
    const Array weights =
        transformed({shape[2], shape[1]}, [&, q = w.download(), s = scale.download()](const Coordinates& at) {
          const double level = field_of(q(at[0] / fields, at[1]), at[0], field, size_of(container));
          return round_to(dtype, (level + (shifted ? 1 : 0)) * s(at[0] / group, at[1] / band));
        });
    return fault(kernel, true, out, product_of(rows, weights), a, w, scale, factor);
  }

  std::string block_scaled() {
    if (!rig_.has_tcgen05()) return packed();
    const Shape shape{dice_.size(300), dice_.size(300), dice_.size(400)};
    const int block = dice_.among({32, 16, 8});
    const int per_byte = block == 32 ? 1 : 2;
    const auto operand = [&](std::int64_t rows) {
      const Guarded x = per_byte == 1 ? tensor(dice_.among({e4m3, e5m2}), {rows, shape[2]})
                                      : random_bits(uint8, {rows, shape[2]});
      const Guarded scales = tensor(block == 8 ? e4m3 : uint8, {rows, (shape[2] + block - 1) / block});
      scales.upload([&](const Coordinates&) { return dice_.below(3) + (block == 8 ? 1 : 127); });
      const Array values = transformed(
          {rows, shape[2] * per_byte}, [&, p = x.download(), s = scales.download()](const Coordinates& at) {
            const double stored = p(at[0], at[1] / per_byte);
            const double scale = s(at[0], at[1] / per_byte / block);
            return (per_byte == 1 ? stored : field_of(stored, at[1], Field::e2m1, 1)) *
                   (block == 8 ? scale : std::exp2(scale - 127));
          });
      return std::array<Array, 3>{x, scales, values};
    };
    const auto a = operand(shape[0]);
    const auto b = operand(shape[1]);
    const Guarded out = tensor(result_type(), {shape[0], shape[1]}, true);
    const Kernel kernel = jit([&](In p, In r, In q, In s, Out z) {
      for (auto [m, n] : tiles(z)) {
        Tile acc = zeros({m, n}, fp32);
        for (auto k : reduction(p.size(1)))
          acc = mma(p(m, k), r(m, k / block), transpose(q(n, k)), s(n, k / block), acc);
        z(m, n) = acc;
      }
    });
    return fault(kernel, true, out, product_of(a[2], b[2].transposed()), a[0], a[1], b[0], b[1]);
  }

  Dice dice_;
  Rig rig_;
  std::string story_;
};

TEST_CASE("random kernels are exact under random legal schedules") {
  check_cases(120, 3000, [](std::size_t number) { return Trial(number).run(); });
}

}  // namespace
}  // namespace kiln::test
