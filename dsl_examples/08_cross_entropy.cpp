// A language model's last layer fused with its loss, so that the logits never reach memory.
#include <kiln/kiln.h>

#include <cmath>
#include <iostream>
#include <limits>

using namespace kiln;

void cross_entropy(In x, In weight, In labels, Out loss, InOut mean) {
  for (auto m : tiles(x.size(0))) {
    const Tile label = labels(m);
    Tile top = full({m}, std::numeric_limits<float>::lowest(), fp32);
    Tile total = zeros({m}, fp32), chosen = zeros({m}, fp32);
    for (auto n : loop(weight.size(0))) {
      Tile logits = zeros({m, n}, fp32);
      for (auto k : reduction(x.size(1))) logits = mma(x(m, k), transpose(weight(n, k)), logits);
      const Tile higher = max(top, max(logits, n));
      total = total * exp(top - higher) + sum(exp(logits - higher), n);
      top = higher;
      chosen += sum(where(n == label, logits, 0), n);
    }
    // A negative label marks a token that does not count.
    const Tile cost = where(label < 0, 0, top + log(total) - chosen);
    loss(m) = cost;
    mean(0).atomic_add(sum(cost, m) / x.size(0));
  }
}

int main() try {
  const bool small = default_device()->info().simulated;
  const int tokens = small ? 70 : 300, words = small ? 301 : 3001, width = 136;
  const Array x = Array::random(bf16, {tokens, width}, 1);
  const Array weight = Array::random(bf16, {words, width}, 2);
  const Array labels(int64, {tokens}), loss(fp32, {tokens});
  labels.upload([&](const Coordinates& at) { return at[0] % 9 == 4 ? -100 : at[0] * 37 % words; });
  const Array mean = Array::full(fp32, {1}, 0);

  jit(cross_entropy, "cross_entropy(x[m,k], weight[n,k], labels[m], loss[m], mean[1])")(x, weight, labels,
                                                                                        loss, mean);

  const HostArray rows = x.download(), columns = weight.download(), label = labels.download();
  std::vector<double> costs(tokens);
  double average = 0;
  for (int m = 0; m < tokens; ++m) {
    if (label(m) < 0) continue;
    double total = 0;
    for (int n = 0; n < words; ++n) {
      double logit = 0;
      for (int k = 0; k < width; ++k) logit += rows(m, k) * columns(n, k);
      total += std::exp(logit);
      if (n == label(m)) costs[m] = -logit;
    }
    costs[m] += std::log(total);
    average += costs[m] / tokens;
  }
  const Comparison each = compare(loss.download(), [&](const Coordinates& at) { return costs[at[0]]; }, 1e-4);
  const Comparison all = compare(mean.download(), [&](const Coordinates&) { return average; }, 1e-4);
  std::cout << "losses: " << each << "\nmean: " << all << '\n';
  return each && all ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
