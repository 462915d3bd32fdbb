// One step of a Llama model as one kernel: from the rows' tokens to the next token of each sequence.
#pragma once

#include <kiln/kiln.h>

#include <cmath>
#include <limits>

namespace llama {

using namespace kiln;

constexpr int most_sequences = 8;
constexpr int int4_group = 64;
/// Of a sequence. The planner cannot see how long they are.
constexpr int usual_length = 1024;

/// The rows of the int32 tensor that says what a step computes. It has a column for each token.
constexpr int token = 0, position = 1, sequence = 2, fields = 3;

/// A matrix for each layer, with a row for each output. With int4, a byte of `values` holds two weights.
struct Weights {
  In values;
  In scales;

  [[nodiscard]] Tile operator()(const Tile& layer, const Tile& n, const Axis& k) const {
    if (values.dtype() != uint8) return unchanging(values(layer, n, k));
    const Tile levels = unpack(unchanging(values(layer, n, k / 2)), k, Field::uint4) - 8;
    return levels * unchanging(scales(layer, n, k / int4_group));
  }
};

struct Step {
  int heads = 0;
  double eps = 0;
  /// For very few rows, tensor cores gain nothing, and sums let a small matrix spread over all SMs.
  bool by_sums = false;

  /// Sums take a whole row at once, so that a tile has its weights in registers before its input is ready.
  void along_rows(int length, const auto& body) const {
    constexpr int warp_of_vectors = 256, longest = 16384;
    if (by_sums && length <= longest)
      return body(axis((length + warp_of_vectors - 1) / warp_of_vectors * warp_of_vectors, "k"));
    for (auto k : reduction(length, "k")) body(k);
  }

  [[nodiscard]] Tile add_product(const Tile& acc, const Tile& x, const Tile& w, const Axis& k) const {
    return by_sums ? acc + sum(cast(x, fp32) * w, k) : mma(x, transpose(cast(w, bf16)), acc);
  }

  /// `cache` is [layer, page, 2 * kv, row, d], with the heads of the keys first. Sequence b ends in column
  /// `lasts[b]` of `rows`. Afterwards column b holds its next token, so decoding needs no help from the host.
  void operator()(InOut rows, In lasts, In pages, InOut cache, In embedding, In head, In norms,
                  In frequencies, In qkv, In qkv_scales, In out, In out_scales, In gate_up, In gate_up_scales,
                  In down, In down_scales, Scalar temperature, Scalar seed) const {
    const int hidden = embedding.fixed_size(1), inter = gate_up.fixed_size(1) / 2;
    const int kv = cache.fixed_size(2) / 2, page = cache.fixed_size(3), depth = cache.fixed_size(4);
    const Tile count = rows.size(1), batch = lasts.size(0), layers = qkv.size(0);
    const InOut residual = InOut::scratch(fp32, {count, hidden}, "residual");
    const InOut normed = InOut::scratch(bf16, {count, hidden}, "normed");
    const InOut queries = InOut::scratch(bf16, {count, heads, depth}, "queries");
    const InOut attended = InOut::scratch(bf16, {count, heads * depth}, "attended");
    const InOut gated = InOut::scratch(bf16, {count, inter}, "gated");
    const InOut best = InOut::scratch(int64, {batch}, "best");

    // An RMSNorm needs no phase. Whoever writes the residual applies the norm's weights, and the next product
    // divides its result by the row's root mean square.
    const auto keep = [&](const Axis& m, const Axis& n, const Tile& value, const Tile& norm) {
      residual(m, n) = value;
      normed(m, n) = value * unchanging(norms(norm, n));
    };
    // The products of the normed `row` with one or two matrices.
    const auto project_normed = [&](const Axis& m, const Axis& n, const Tile& row, int count, auto weights) {
      Tile squares = zeros({m}, fp32), first = zeros({m, n}, fp32), second = zeros({m, n}, fp32);
      const auto add_squares = [&](const Axis& k) { squares += sum(residual(row, k) * residual(row, k), k); };
      along_rows(hidden, [&](const Axis& k) {
        first = add_product(first, normed(row, k), weights(0, k), k);
        if (count == 2) second = add_product(second, normed(row, k), weights(1, k), k);
        if (!by_sums) add_squares(k);
      });
      // An axis of its own lets all threads share the row, however the weights lie.
      if (by_sums) along_rows(hidden, add_squares);
      const Tile scale = rsqrt(squares / hidden + eps);
      return std::pair(first * scale, second * scale);
    };
    const auto add_to_residual = [&](const InOut& x, const Weights& w, const Tile& layer, const Tile& norm) {
      for (auto [m, n] : tiles(count, hidden)) {
        const Tile old = residual(m, n);
        Tile acc = zeros({m, n}, fp32);
        along_rows(x.fixed_size(1),
                   [&](const Axis& k) { acc = add_product(acc, x(m, k), w(layer, n, k), k); });
        keep(m, n, acc + old, norm);
      }
    };

    for (auto [m, n] : tiles(count, hidden)) keep(m, n, embedding(rows(token, m), n), 0);
    for (auto b : tiles(batch)) best(b) = std::numeric_limits<std::int64_t>::min();
    for (auto layer : each(layers)) {
      for (auto [m, n] : tiles(count, (heads + (2 * kv)) * depth)) {
        const auto weights = [&](int, const Axis& k) { return Weights{qkv, qkv_scales}(layer, n, k); };
        const Tile at = rows(position, m), own_page = pages(rows(sequence, m), at / page);
        const Tile x = project_normed(m, n, m, 1, weights).first;
        // The loader has made neighbours of the elements that rotate together.
        const Tile angle = where(n < (heads + kv) * depth, at * unchanging(frequencies(n % depth / 2)), 0);
        const Tile rotated = x * cos(angle) + slice(x, n, n ^ 1) * where(n % 2 == 0, -sin(angle), sin(angle));
        // A store outside its tensor is dropped, so each column reaches one of these two.
        queries(m, n / depth, n % depth) = rotated;
        cache(layer, own_page, n / depth - heads, at % page, n % depth) = rotated;
      }
      attend(rows, pages, cache, layer, queries, attended);
      add_to_residual(attended, {out, out_scales}, layer, layer * 2 + 1);
      for (auto [m, n] : tiles(count, inter)) {
        const auto [gate, up] = project_normed(m, n, m, 2, [&](int half, const Axis& k) {
          return Weights{gate_up, gate_up_scales}(layer, n + half * inter, k);
        });
        gated(m, n) = silu(gate) * up;
      }
      add_to_residual(gated, {down, down_scales}, layer, layer * 2 + 2);
    }

    // The largest of the logits plus Gumbel noise is a draw from their softmax.
    for (auto [b, n] : tiles(batch, head.size(0))) {
      const auto weights = [&](int, const Axis& k) { return unchanging(head(n, k)); };
      const Tile last = lasts(b), logits = project_normed(b, n, last, 1, weights).first;
      const Tile noise = -log(-log(max(random_uniform(seed, b, rows(position, last), n), 0x1p-25)));
      const Tile bits = bitcast(logits + noise * temperature, int32);
      best(b).atomic_max(
          max(cast(where(bits < 0, bits ^ INT32_MAX, bits), int64) * (1LL << 32) + (INT32_MAX - n), n));
    }
    const Axis b = axis(most_sequences, "b");
    const Tile column = where(b < batch, b, -1), next = rows(position, lasts.fill(0)(b)) + 1;
    rows(token, column) = INT32_MAX - cast(best.fill(0)(b) & INT32_MAX, int32);
    rows(position, column) = next;
    rows(sequence, column) = b;
  }

  /// Each row sees its own sequence up to itself. The heads that share their keys are the rows of the MMAs.
  void attend(const InOut& rows, In pages, const InOut& cache, const Tile& layer, const InOut& queries,
              const InOut& attended) const {
    const int kv = cache.fixed_size(2) / 2, page = cache.fixed_size(3), depth = cache.fixed_size(4);
    const auto weight = [&](const Tile& score, const Tile& top) {
      return fast_exp((score - top) * (1 / std::sqrt(depth)));
    };
    const Axis d = axis(depth, "d"), e = axis(depth, "e");
    for (auto [row, shared, h] : tiles(each(rows.size(1)), each(kv), heads / kv)) {
      const Tile own = shared * (heads / kv) + h, query = queries(row, own, d);
      Tile top = full({h}, std::numeric_limits<float>::lowest(), fp32), total = zeros({h}, fp32),
           acc = zeros({h, e}, fp32);
      const auto merge = [&](const Tile& later_top, const Tile& later_total, const Tile& later_acc) {
        const Tile higher = max(top, later_top);
        total = total * weight(top, higher) + later_total * weight(later_top, higher);
        acc = acc * weight(top, higher) + later_acc * weight(later_top, higher);
        top = higher;
      };
      for (auto t :
           reduction(rows(position, row) + 1, "t").expecting(usual_length).merging(merge, top, total, acc)) {
        const Tile where = pages(rows(sequence, row), t / page);
        const Tile scores = mma(query, transpose(cache(layer, where, shared, t % page, d)));
        const Tile higher = max(top, max(scores, t)), weights = weight(scores, higher);
        total = total * weight(top, higher) + sum(weights, t);
        acc = mma(cast(weights, bf16), cache(layer, where, kv + shared, t % page, e),
                  acc * weight(top, higher));
        top = higher;
      }
      attended(row, own * depth + e) = acc / total;
    }
  }
};

/// Copies a matrix into its place, as bf16 or rounded to int4. With a `depth`, it also brings together the
/// two halves of each head of that many rows.
inline void place(In from, Out to, Out scales, const Scalar& depth) {
  const auto source = [&](const Axis& n) {
    const Tile within = n % max(depth, 1);
    return where(depth > 0, n - within + within / 2 + within % 2 * (depth / 2), n);
  };
  if (to.dtype() != uint8) {
    for (auto [n, k] : tiles(to)) to(n, k) = from(source(n), k);
    return;
  }
  const Axis i = axis(int4_group / 2, "i");
  for (auto [n, g] : tiles(scales)) {
    const Tile byte = g * (int4_group / 2) + i, low = from(source(n), byte * 2),
               high = from(source(n), byte * 2 + 1);
    // The weight of the largest magnitude becomes level -8.
    const Tile most = max(max(low, high), i), least = min(min(low, high), i);
    const Tile scale = cast(where(most > -least, most, least) / -8, bf16);
    const auto level = [&](const Tile& x) {
      return cast(min(where(scale == 0, 0, x / scale) + 8.5, 15), int32);
    };
    to(n, byte) = level(low) | level(high) << 4;
    scales(n, g) = scale;
  }
}

}  // namespace llama
