// Twenty ordinary kernels whose first timings came before the cost model had seen them: kiln bench
// blocks.cpp:NAME.
#include <kiln/kiln.h>

#include <limits>
using namespace kiln;

namespace {

constexpr float lowest = std::numeric_limits<float>::lowest();

void to_planes(In x, Out y) {
  for (auto [b, c, p] : tiles(each(y.size(0)), y.size(1), y.size(2))) y(b, c, p) = x(b, p, c) / 255.0;
}

void swap_leading(In x, Out y) {
  for (auto [a, b, d] : tiles(y.size(0), y.size(1), y.size(2))) y(a, b, d) = x(b, a, d);
}

void luminance(In x, In weight, Out y) {
  const Axis c = axis(3, "c");
  for (auto p : tiles(y.size(0))) y(p) = sum(x(p, c) * weight(c), c);
}

void short_log_softmax(In x, Out y) {
  for (auto m : tiles(x.size(0))) {
    Tile top = full({m}, lowest, fp32), total = zeros({m}, fp32);
    for (auto n : loop(x.size(1))) top = max(top, max(x(m, n), n));
    for (auto n : loop(x.size(1))) total += sum(exp(x(m, n) - top), n);
    for (auto n : loop(x.size(1))) y(m, n) = x(m, n) - top - log(total);
  }
}

void short_bias_relu(In x, In bias, Out y) {
  for (auto [m, n] : tiles(y)) y(m, n) = relu(x(m, n) + bias(n));
}

void small_products(In a, In b, Out c) {
  for (auto [i, m, n] : tiles(each(c.size(0)), c.size(1), c.size(2))) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(2))) acc = mma(a(i, m, k), b(i, k, n), acc);
    c(i, m, n) = acc;
  }
}

void squared_error(In x, In target, Out y) {
  for (auto one : tiles(each(1))) {
    Tile total = 0.0;
    for (auto n : reduction(x.size(0))) total += sum((x(n) - target(n)) * (x(n) - target(n)), n);
    y(one) = total / x.size(0);
  }
}

void column_range(In x, Out least, Out most) {
  for (auto n : tiles(x.size(1))) {
    Tile low = full({n}, -lowest, fp32), high = full({n}, lowest, fp32);
    for (auto m : reduction(x.size(0))) {
      low = min(low, min(x(m, n), m));
      high = max(high, max(x(m, n), m));
    }
    least(n) = low;
    most(n) = high;
  }
}

void norm_weight_gradient(In grad, In x, In mean, In scale, Out gain, Out bias) {
  for (auto n : tiles(x.size(1))) {
    Tile first = zeros({n}, fp32), second = zeros({n}, fp32);
    for (auto m : reduction(x.size(0))) {
      first += sum(grad(m, n) * (x(m, n) - mean(m)) * scale(m), m);
      second += sum(grad(m, n), m);
    }
    gain(n) = first;
    bias(n) = second;
  }
}

void softmax_gradient(In grad, In p, Out y) {
  for (auto m : tiles(p.size(0))) {
    Tile dot = zeros({m}, fp32);
    for (auto n : loop(p.size(1))) dot += sum(grad(m, n) * p(m, n), n);
    for (auto n : loop(p.size(1))) y(m, n) = p(m, n) * (grad(m, n) - dot);
  }
}

void standardize_groups(In x, Out y) {
  for (auto g : tiles(x.size(0))) {
    Tile first = zeros({g}, fp32), second = zeros({g}, fp32);
    for (auto n : reduction(x.size(1))) {
      first += sum(x(g, n), n);
      second += sum(x(g, n) * x(g, n), n);
    }
    const Tile mean = first / x.size(1), scale = rsqrt(second / x.size(1) - mean * mean + 1e-5);
    for (auto n : loop(x.size(1))) y(g, n) = silu((x(g, n) - mean) * scale);
  }
}

void average_pool(In x, Out y) {
  for (auto [p, r, s] : tiles(each(y.size(0)), y.size(1), y.size(2)))
    y(p, r, s) =
        (x(p, r * 2, s * 2) + x(p, r * 2, s * 2 + 1) + x(p, r * 2 + 1, s * 2) + x(p, r * 2 + 1, s * 2 + 1)) /
        4;
}

void wide_depthwise(In x, In w, Out y) {
  for (auto [b, r, s, c] : tiles(each(y.size(0)), y.size(1), y.size(2), y.size(3))) {
    Tile acc = zeros({r, s, c}, fp32);
    for (int i = 0; i < 5; ++i)
      for (int j = 0; j < 5; ++j) acc += x(b, r + (i - 2), s + (j - 2), c) * w(i, j, c);
    y(b, r, s, c) = acc;
  }
}

void rotate_halves(In x, In cosine, In sine, Out y) {
  const Axis d = axis(64, "d");
  for (auto [t, h] : tiles(x.size(0), x.size(1))) {
    y(t, h, d) = x(t, h, d) * cosine(t, d) - x(t, h, d + 64) * sine(t, d);
    y(t, h, d + 64) = x(t, h, d + 64) * cosine(t, d) + x(t, h, d) * sine(t, d);
  }
}

void smoothed_linear(In x, In smooth, In w, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(x.size(1))) acc = mma(cast(x(m, k) * smooth(k), bf16), transpose(w(n, k)), acc);
    y(m, n) = acc;
  }
}

void gathered_linear(In table, In ids, In w, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(w.size(1))) acc = mma(table(ids(m), k), transpose(w(n, k)), acc);
    y(m, n) = acc;
  }
}

void cosines(In a, In b, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32), left = zeros({m}, fp32), right = zeros({n}, fp32);
    for (auto k : reduction(a.size(1))) {
      acc = mma(a(m, k), transpose(b(n, k)), acc);
      left += sum(a(m, k) * a(m, k), k);
      right += sum(b(n, k) * b(n, k), k);
    }
    y(m, n) = acc * rsqrt(left) * rsqrt(right);
  }
}

void relu_gradient(In grad, In w, In before, Out y) {
  for (auto [m, n] : tiles(y)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(grad.size(1))) acc = mma(grad(m, k), w(k, n), acc);
    y(m, n) = where(before(m, n) > 0, acc, 0);
  }
}

void accumulate_gradient(In grad, In x, InOut w) {
  for (auto [m, n] : tiles(w)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto t : reduction(x.size(0))) acc = mma(transpose(grad(t, m)), x(t, n), acc);
    w(m, n) = w(m, n) + acc;
  }
}

void dequantize_groups(In q, In scale, Out y) {
  const Axis i = axis(128, "i");
  for (auto [m, g] : tiles(scale)) y(m, g * 128 + i) = q(m, g * 128 + i) * scale(m, g);
}

Declaration gathered_declaration() {
  Declaration declaration("gathered(table[128256,2048], ids: int32[8192], w[4096,2048], y[8192,4096])");
  declaration["ids"].range = {0, 128255};
  return declaration;
}

}  // namespace

// A batch of 256 images for ResNet-50, and the layers of EfficientNet-B0 and DenseNet.
const Kernel planes = jit(to_planes, "planes(x: uint8[256,50176,3], y[256,3,50176])");
const Kernel gray = jit(luminance, "gray(x: fp32[12845056,3], weight: fp32[3], y: fp32[12845056])");
const Kernel halved = jit(average_pool, "halved(x[32768,56,56], y[32768,28,28])");
const Kernel five = jit(wide_depthwise, "five(x[128,28,28,240], w[5,5,240], y[128,28,28,240])");
// The 21 classes of a segmentation, the 91 of a detector, and the interactions of a DLRM.
const Kernel classes = jit(short_log_softmax, "classes(x: fp32[1048576,21], y: fp32[1048576,21])");
const Kernel boxes = jit(short_bias_relu, "boxes(x[524288,91], bias[91], y[524288,91])");
const Kernel pairs = jit(small_products, "pairs(a[32768,32,32], b[32768,32,32], c[32768,32,32])");
// Stable Diffusion's decoder and its loss.
const Kernel grouped = jit(standardize_groups, "grouped(x[128,262144], y[128,262144])");
const Kernel loss = jit(squared_error, "loss(x[25165824], target[25165824], y: fp32[1])");
// BERT-large in training.
const Kernel batch_first = jit(swap_leading, "batch_first(x[512,64,1024], y[64,512,1024])");
const Kernel norm_gradient = jit(norm_weight_gradient,
                                 "norm_gradient(grad[32768,1024], x[32768,1024], mean: fp32[32768], "
                                 "scale: fp32[32768], gain: fp32[1024], bias: fp32[1024])");
const Kernel scores = jit(softmax_gradient, "scores(grad[131072,512], p[131072,512], y[131072,512])");
const Kernel masked =
    jit(relu_gradient, "masked(grad[16384,1024], w[1024,4096], before[16384,4096], y[16384,4096])");
const Kernel accumulated =
    jit(accumulate_gradient, "accumulated(grad[2048,4096], x[2048,4096], w: fp32[4096,4096])");
// Llama 3, its calibration for int8, and a search among embeddings.
const Kernel rotary =
    jit(rotate_halves, "rotary(x[8192,32,128], cosine[8192,64], sine[8192,64], y[8192,32,128])");
const Kernel ranges = jit(column_range, "ranges(x[16384,4096], least: fp32[4096], most: fp32[4096])");
const Kernel smoothed =
    jit(smoothed_linear, "smoothed(x[4096,4096], smooth[4096], w[4096,4096], y[4096,4096])");
const Kernel gathered = jit(gathered_linear, gathered_declaration());
const Kernel widened =
    jit(dequantize_groups, "widened(q: e4m3[14336,4096], scale: fp32[14336,32], y[14336,4096])");
const Kernel similar = jit(cosines, "similar(a[4096,1024], b[16384,1024], y[4096,16384])");
