// y = the SwiGLU layers of each token's `top` experts, weighed by the softmax of their logits.
//   kiln run moe.cpp x=32x128 logits=32x16 gate=16x64x128 up=16x64x128 down=16x128x64 y=32x128 \
//     logits.dtype=fp32
#include <kiln/kiln.h>

using namespace kiln;

/// Calls `body` for the tiles of each expert's rows, which lie one after another.
void for_experts(const InOut& counts, const Tile& columns, const Tile& usual_rows, const auto& body) {
  Tile first = 0;
  for (auto expert : each(counts.size(0))) {
    const Tile count = counts(expert);
    for (auto [m, n] : tiles(count.expecting(usual_rows), columns)) body(expert, first, m, n);
    first += count;
  }
}

void mix_experts(int top, In x, In logits, In gate, In up, In down, Out y) {
  const Tile tokens = x.size(0), rows = tokens * top, usual_rows = rows / logits.size(1);
  const Axis e = axis(logits.fixed_size(1), "e"), j = axis(top, "j");
  const InOut counts = InOut::scratch(int32, {logits.size(1)}, "counts");
  const InOut chosen = InOut::scratch(int32, {tokens, top}, "chosen");
  const InOut places = InOut::scratch(int32, {tokens, top}, "places");
  const InOut weights = InOut::scratch(fp32, {tokens, top}, "weights");
  const InOut sources = InOut::scratch(int32, {rows}, "sources");
  const InOut hidden = InOut::scratch(x.dtype(), {rows, gate.size(1)}, "hidden");
  const InOut results = InOut::scratch(x.dtype(), {rows, x.size(1)}, "results");

  // A token's place among its expert's rows differs from run to run, but no row's result depends on its
  // place.
  counts(e) = 0;
  for (auto t : tiles(tokens)) {
    const auto [best, expert] = top_k(logits(t, e), e, j);
    const Tile odds = exp(best - max(best, j));
    weights(t, j) = odds / sum(odds, j);
    chosen(t, j) = expert;
    places(t, j) = counts(expert).atomic_add(1);
  }
  for (auto t : tiles(tokens)) {
    const Tile row = slice(cumsum(counts(e), e) - counts(e), e, chosen(t, j)) + places(t, j);
    places(t, j) = row;
    sources(row) = t;
  }

  for_experts(counts, gate.size(1), usual_rows, [&](const Tile& expert, const Tile& first, Axis m, Axis n) {
    const Tile token = sources(first + m);
    Tile gated = zeros({m, n}, fp32), raised = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) {
      gated = mma(x(token, k), transpose(gate(expert, n, k)), gated);
      raised = mma(x(token, k), transpose(up(expert, n, k)), raised);
    }
    hidden(first + m, n) = silu(gated) * raised;
  });
  for_experts(counts, x.size(1), usual_rows, [&](const Tile& expert, const Tile& first, Axis m, Axis n) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(gate.size(1)))
      acc = mma(hidden(first + m, k), transpose(down(expert, n, k)), acc);
    results(first + m, n) = acc;
  });
  for (auto [t, n] : tiles(y)) y(t, n) = sum(results(places(t, j), n) * weights(t, j), j);
}

void moe(In x, In logits, In gate, In up, In down, Out y) {
  mix_experts(/*top=*/8, x, logits, gate, up, down, y);
}
