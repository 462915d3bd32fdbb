// Twenty more ordinary kernels, in the shapes of real models: kiln bench layers.cpp:NAME.
#include <kiln/kiln.h>

#include <limits>
using namespace kiln;

namespace {

constexpr float lowest = std::numeric_limits<float>::lowest();

void to_channels_last(In x, Out y) {
  for (auto [b, p, c] : tiles(each(y.size(0)), y.size(1), y.size(2))) y(b, p, c) = x(b, c, p);
}

void split_heads(In x, Out y) {
  for (auto [b, h, s, d] : tiles(each(y.size(0)), y.size(1), y.size(2), y.size(3)))
    y(b, h, s, d) = x(b, s, h, d);
}

void transpose_to_fp8(In x, In scale, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = x(n, m) * scale(m);
}

void normalize_image(In x, In mean, In deviation, Out y) {
  for (auto [p, c] : tiles(y)) y(p, c) = (x(p, c) - mean(c)) / deviation(c);
}

void narrow_softmax(In x, Out y) {
  const Axis n = axis(x.fixed_size(1), "n");
  for (auto m : tiles(x.size(0))) {
    const Tile e = exp(x(m, n) - max(x(m, n), n));
    y(m, n) = e / sum(e, n);
  }
}

void window_scores(In q, In k, Out y) {
  for (auto [b, m, n] : tiles(each(y.size(0)), y.size(1), y.size(2))) {
    Tile acc = zeros({m, n}, fp32);
    for (auto d : reduction(q.size(2))) acc = mma(q(b, m, d), transpose(k(b, n, d)), acc);
    y(b, m, n) = acc;
  }
}

void squared_norm(In x, Out y) {
  for (auto one : tiles(each(1))) {
    Tile total = 0.0;
    for (auto n : reduction(x.size(0))) total += sum(x(n) * x(n), n);
    y(one) = total;
  }
}

void channel_moments(In x, Out mean, Out square) {
  for (auto c : tiles(x.size(1))) {
    Tile first = zeros({c}, fp32), second = zeros({c}, fp32);
    for (auto p : reduction(x.size(0))) {
      first += sum(x(p, c), p);
      second += sum(x(p, c) * x(p, c), p);
    }
    mean(c) = first / x.size(0);
    square(c) = second / x.size(0);
  }
}

void mean_pool(In x, Out y) {
  for (auto [b, d] : tiles(y)) {
    Tile total = zeros({b, d}, fp32);
    for (auto s : reduction(x.size(1))) total += sum(x(b, s, d), s);
    y(b, d) = total / x.size(1);
  }
}

void column_softmax(In x, Out y) {
  for (auto [b, n] : tiles(each(x.size(0)), x.size(2))) {
    Tile top = full({n}, lowest, fp32), total = zeros({n}, fp32);
    for (auto m : reduction(x.size(1))) top = max(top, max(x(b, m, n), m));
    for (auto m : reduction(x.size(1))) total += sum(exp(x(b, m, n) - top), m);
    for (auto m : loop(x.size(1))) y(b, m, n) = exp(x(b, m, n) - top) / total;
  }
}

void max_pool(In x, Out y) {
  for (auto [b, r, s, c] : tiles(each(y.size(0)), y.size(1), y.size(2), y.size(3))) {
    Tile top = full({r, s, c}, lowest, fp32);
    for (int i = -1; i < 2; ++i)
      for (int j = -1; j < 2; ++j) top = max(top, x.fill(lowest)(b, r * 2 + i, s * 2 + j, c));
    y(b, r, s, c) = top;
  }
}

void causal_conv(In x, In w, Out y) {
  for (auto [b, t, c] : tiles(each(y.size(0)), y.size(1), y.size(2))) {
    Tile acc = zeros({t, c}, fp32);
    for (int i = 0; i < 4; ++i) acc += x(b, t + (i - 3), c) * w(i, c);
    y(b, t, c) = silu(acc);
  }
}

void laplacian(In x, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = x(m - 1, n) + x(m + 1, n) + x(m, n - 1) + x(m, n + 1) - 4 * x(m, n);
}

void swiglu_halves(In x, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = silu(x.fill(0)(m, n)) * x(m, n + y.size(1));
}

void quantize_groups(In x, Out q, Out scale) {
  const Axis g = axis(8, "g"), i = axis(128, "i");
  for (auto [m, part] : tiles(x.size(0), each(x.size(1) / 1024))) {
    const Tile n = part * 1024 + g * 128 + i, step = max(max(abs(x(m, n)), i), 1e-6) / 448;
    q(m, n) = x(m, n) / step;
    scale(m, part * 8 + g) = step;
  }
}

void matrix_vector(In w, In x, Out y) {
  for (auto m : tiles(w.size(0))) {
    Tile total = zeros({m}, fp32);
    for (auto k : reduction(w.size(1))) total += sum(w(m, k) * x(k), k);
    y(m) = total;
  }
}

void weight_gradient(In grad, In x, Out w) {
  for (auto [m, n] : tiles(w)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto t : reduction(x.size(0))) acc = mma(transpose(grad(t, m)), x(t, n), acc);
    w(m, n) = acc;
  }
}

void int8_linear(In x, In w, In scale, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) acc = mma(x(m, k), transpose(cast(w(n, k), bf16)), acc);
    y(m, n) = acc * scale(n);
  }
}

void gated_residual(In x, In w, In gate, In residual, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) acc = mma(x(m, k), transpose(w(n, k)), acc);
    y(m, n) = residual(m, n) + sigmoid(gate(m, n)) * acc;
  }
}

void distances(In a, In b, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), transpose(b(n, k)), acc);
    y(m, n) = sqrt(max(2 - 2 * acc, 0));
  }
}

}  // namespace

// ResNet-50 at batch 128, and its input.
const Kernel channels_last = jit(to_channels_last, "channels_last(x[128,256,3136], y[128,3136,256])");
const Kernel image =
    jit(normalize_image, "image(x: uint8[6422528,3], mean: fp32[3], deviation: fp32[3], y[6422528,3])");
const Kernel moments = jit(channel_moments, "moments(x[401408,256], mean: fp32[256], square: fp32[256])");
const Kernel pool = jit(max_pool, "pool(x[128,112,112,64], y[128,56,56,64])");
// Swin-T's first stage at batch 128.
const Kernel windows = jit(window_scores, "windows(q[24576,49,32], k[24576,49,32], y[24576,49,49])");
const Kernel softmax49 = jit(narrow_softmax, "softmax49(x[1204224,49], y[1204224,49])");
// Llama 3 8B.
const Kernel heads = jit(split_heads, "heads(x[4,4096,32,128], y[4,32,4096,128])");
const Kernel halves = jit(swiglu_halves, "halves(x[4096,28672], y[4096,14336])");
const Kernel gradient_norm = jit(squared_norm, "gradient_norm(x[58720256], y: fp32[1])");
const Kernel fp8_columns =
    jit(transpose_to_fp8, "fp8_columns(x[14336,4096], scale: fp32[4096], y: e4m3[4096,14336])");
const Kernel gemv = jit(matrix_vector, "gemv(w[14336,4096], x[4096], y[14336])");
const Kernel gradient = jit(weight_gradient, "gradient(grad[8192,4096], x[8192,4096], w[4096,4096])");
const Kernel int8_weights =
    jit(int8_linear, "int8_weights(x[2048,4096], w: int8[14336,4096], scale: fp32[14336], y[2048,14336])");
// DeepSeek-V3, Mamba 2.8B, DiT-XL, BERT-large, and a linear attention's keys.
const Kernel groups = jit(quantize_groups, "groups(x[8192,7168], q: e4m3[8192,7168], scale: fp32[8192,56])");
const Kernel conv1d = jit(causal_conv, "conv1d(x[4,2048,5120], w[4,5120], y[4,2048,5120])");
const Kernel gated =
    jit(gated_residual,
        "gated(x[16384,1152], w[1152,1152], gate[16384,1152], residual[16384,1152], y[16384,1152])");
const Kernel pooled = jit(mean_pool, "pooled(x[128,512,1024], y[128,1024])");
const Kernel key_softmax = jit(column_softmax, "key_softmax(x[128,4096,64], y[128,4096,64])");
// A search among normalized embeddings, and a step of a heat equation.
const Kernel search = jit(distances, "search(a: fp32[2048,768], b: fp32[8192,768], y: fp32[2048,8192])");
const Kernel heat = jit(laplacian, "heat(x: fp32[4096,8192], y: fp32[4096,8192])");
