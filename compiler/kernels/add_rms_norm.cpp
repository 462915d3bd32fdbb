// residual += x, and y = the RMS norm of that. With `scales`, y is fp8 and each group of 128 has a scale.
//   kiln run add_rms_norm.cpp x=256x1024 residual=256x1024 w=1024 y=256x1024 eps=1e-6
#include <kiln/kiln.h>

#include <algorithm>

using namespace kiln;

constexpr int group = 128;
constexpr int most_groups = 128;  // In registers at once. A longer row is read twice.
constexpr double largest_e4m3 = 448;

void add_and_norm(In x, InOut residual, In w, Out y, const Out* scales, const Tile& eps) {
  const int groups = std::max((x.fixed_size(1) + group - 1) / group, 1);
  const int parts = (groups + most_groups - 1) / most_groups, held = (groups + parts - 1) / parts;
  const Axis g = axis(held, "g"), i = axis(group, "i");
  for (auto m : tiles(x.size(0))) {
    const auto column = [&](const Tile& part) { return (part * held + g) * group + i; };
    const auto added = [&](const Tile& part) { return x(m, column(part)) + residual(m, column(part)); };
    const Tile first = added(0);
    Tile squares = sum(sum(first * first, g), i);
    if (parts > 1)
      for (auto part : each(parts - 1)) squares += sum(sum(added(part + 1) * added(part + 1), g), i);
    const auto finish = [&](const Tile& part, const Tile& values) {
      residual(m, column(part)) = values;
      const Tile normed = values * rsqrt(squares / x.size(1) + eps) * w(column(part));
      if (scales == nullptr) return void(y(m, column(part)) = normed);
      const Tile scale = max(max(abs(normed), i), 1e-10) / largest_e4m3;
      y(m, column(part)) = normed * (1 / scale);
      (*scales)(m, part* held + g) = scale;
    };
    finish(0, first);
    if (parts > 1)
      for (auto part : each(parts - 1)) finish(part + 1, added(part + 1));
  }
}

void add_rms_norm(In x, InOut residual, In w, Out y, Scalar eps) {
  add_and_norm(x, residual, w, y, nullptr, eps);
}
