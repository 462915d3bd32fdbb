// Rotary embedding. Queries turn in place; keys turn on their way into a cache, at a slot for each token.
#include <kiln/kiln.h>

#include <cmath>
#include <iostream>

using namespace kiln;

constexpr double base = 10000;

void rotary(InOut q, In k, In positions, In slots, Out cache) {
  const int width = q.fixed_size(2), half = width / 2;
  const Axis d = axis(width, "d");
  for (auto t : tiles(q.size(0))) {
    const Tile angle = positions(t) * exp2(d % half * (-std::log2(base) / half));
    const Tile cosine = cos(angle), sine = where(d < half, -sin(angle), sin(angle));
    // Each element turns with the one half a head away.
    const auto turned = [&](const Tile& x) { return x * cosine + slice(x, d, (d + half) % width) * sine; };
    for (auto h : each(q.size(1))) q(t, h, d) = turned(q(t, h, d));
    // A slot outside the cache, such as a padding token's -1, stores nothing.
    for (auto h : each(k.size(1))) cache(slots(t), h, d) = turned(k(t, h, d));
  }
}

int main() try {
  const int tokens = default_device()->info().simulated ? 21 : 4001, width = 96, half = width / 2;
  const Array q = Array::random(bf16, {tokens, 4, width}, 1);
  const Array k = Array::random(bf16, {tokens, 2, width}, 2);
  const Array positions(int32, {tokens}), slots(int64, {tokens});
  positions.upload([](const Coordinates& at) { return at[0] * 7 % 512; });
  slots.upload([&](const Coordinates& at) { return at[0] == 3 ? -1 : tokens - 1 - at[0]; });
  const Array cache = Array::full(bf16, {tokens, 2, width}, 0);
  const HostArray queries = q.download(), keys = k.download(), position = positions.download();

  jit(rotary, "rotary(q[t,h,d], k[t,kv,d], positions[t], slots[t], cache[room,kv,d])")(q, k, positions, slots,
                                                                                       cache);

  const auto turned = [&](const HostArray& x, std::int64_t t, std::int64_t h, std::int64_t d) {
    const double angle = position(t) * std::pow(base, -static_cast<double>(d % half) / half);
    return x(t, h, d) * std::cos(angle) + x(t, h, (d + half) % width) * std::sin(angle) * (d < half ? -1 : 1);
  };
  const auto query = [&](const Coordinates& at) { return turned(queries, at[0], at[1], at[2]); };
  const auto cached = [&](const Coordinates& at) {
    const std::int64_t t = tokens - 1 - at[0];
    return t == 3 ? 0 : turned(keys, t, at[1], at[2]);
  };
  const Comparison first = compare(q.download(), query, tolerance_of(bf16));
  const Comparison second = compare(cache.download(), cached, tolerance_of(bf16));
  std::cout << "queries: " << first << "\ncache: " << second << '\n';
  return first && second ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
