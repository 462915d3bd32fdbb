// Seeded random graphs, fused and not. They are made of bundles of siblings, so that every rewrite has work.
#include <algorithm>
#include <numeric>
#include <random>

#include "tests/graph/fixture.h"

namespace kiln::test {
namespace {

using Bundle = std::vector<Value>;

class RandomGraph : public GraphFixture {
 public:
  explicit RandomGraph(int number) : bits_(number) {
    seed = 1000 * number;
    Shape shape{1 + below(5), 4 + below(9)};
    if (chance(3)) shape.insert(shape.begin(), 2 + below(2));
    Bundle bundle{input(shape)};
    for (int steps = 4 + below(4); steps > 0; --steps) {
      earlier_.push_back(bundle);
      bundle = next(bundle);
      if (chance(8)) output({bundle[below(bundle.size())]});
    }
    output(chance(2) ? joined(bundle) : bundle);
  }

 private:
  int below(std::size_t bound) { return static_cast<int>(bits_() % bound); }
  bool chance(int one_in) { return below(one_in) == 0; }

  Bundle next(Bundle bundle) {
    if (bundle.size() == 1 && !chance(3))
      return chance(2) ? sliced(bundle[0]) : products(Bundle(2 + below(2), bundle[0]));
    if (chance(5)) std::ranges::reverse(bundle);
    const int choice = below(10);
    if (choice < 5) return mapped(bundle);
    if (choice < 7) return products(bundle);
    if (choice == 7) return joined(bundle);
    const int kind = below(5);
    for (Value& x : bundle) x = choice == 8 ? reduced(x, kind) : moved(x, kind);
    return bundle;
  }

  Bundle sliced(const Value& x) {
    const int axis = below(x.rank());
    const int length = 1 + below(3);
    const bool squeezed = length == 1 && x.rank() > 2 && chance(2);
    Bundle parts;
    for (int start = below(2); start + length <= x.size(axis) && parts.size() < 4; start += length) {
      const Value part = slice(x, axis, start, start + length);
      parts.push_back(squeezed ? squeeze(part, {axis}) : part);
      if (chance(6)) start += 1 - below(2) * std::min(length, 2);
    }
    return parts.empty() ? Bundle{x} : parts;
  }

  Bundle products(Bundle bundle) {
    const int width = 1 + below(6);
    const bool left = chance(5);
    for (Value& x : bundle) {
      const int own = chance(6) ? width + 1 : width;
      const Shape shape = left ? Shape{own, x.size(-2)} : Shape{x.size(-1), own};
      const Value w = (chance(10) ? input(shape) : weight(shape)) * 0.4;
      x = left ? matmul(w, x) : matmul(x, w);
    }
    return chance(4) ? bundle : mapped(bundle);
  }

  Bundle mapped(Bundle bundle) {
    const int usual = below(8);
    const Bundle& partners = earlier_[below(earlier_.size())];
    for (std::size_t i = 0; i < bundle.size(); ++i) {
      Value& x = bundle[i];
      const Value& partner = partners[i % partners.size()];
      switch (chance(5) ? below(9) : usual) {
        case 0: x = silu(x + weight({x.size(-1)})); break;
        case 1: x = relu(weight({x.size(-1)}) + x); break;
        case 2: x = tanh(x * (0.5 + below(2))); break;
        case 3: x = x - weight({x.size(-2), 1}); break;
        case 4: x = where(x < 0, x * weight(x.shape()), sigmoid(x)); break;
        case 5:
        case 6: x = partner.shape() == x.shape() ? sigmoid(x) * partner : x / (abs(x) + 1); break;
        case 7:
          x = x + reduce_max(earlier_[0][0], earlier_[0][0].rank() == 2 ? Shape{0, 1} : Shape{0, 1, 2});
          break;
        default: break;
      }
    }
    return bundle;
  }

  Bundle joined(const Bundle& bundle) {
    const int rank = bundle[0].rank();
    const int first = below(rank);
    for (int turn = 0; turn < rank; ++turn) {
      const int axis = (first + turn) % rank;
      const auto fits = [&](const Value& x) {
        Shape shape = x.shape();
        if (x.rank() == rank) shape[axis] = bundle[0].size(axis);
        return shape == bundle[0].shape();
      };
      if (std::ranges::all_of(bundle, fits)) return {concat(bundle, axis)};
    }
    return bundle;
  }

  Value reduced(const Value& x, int kind) {
    if (kind == 0) return softmax(x, -1);
    if (kind == 1) return layer_norm(x, weight({x.size(-1)}), 0.5, 0.1);
    if (kind == 2) return x - reduce_mean(x, {0, -1});
    return kind == 3 ? reduce_min(x, {-2}) : reduce_product(tanh(x), {-1}) + x;
  }

  Value moved(const Value& x, int kind) {
    Shape order(x.rank());
    std::iota(order.rbegin(), order.rend(), 0);
    if (kind == 0) return transpose(x, order);
    if (kind == 1) return reshape(transpose(x, order), {-1, x.size(-1)});
    if (kind == 2) return slice(x, -1, -1, INT64_MIN, -1);
    return kind == 3 ? reshape(x, {x.size(-1), -1}) : expand(slice(x, -1, 0, 1), {3});
  }

  std::mt19937 bits_;
  std::vector<Bundle> earlier_;
};

TEST_CASE("random graphs give the same results unfused, fused, joined and on the host") {
  const int count = std::getenv("KILN_FULL") ? 150 : 8;
  const char* first = std::getenv("KILN_SEED");
  std::size_t saved = 0;
  for (int number = first ? std::stoi(first) : 0, end = number + count; number < end; ++number) {
    INFO("seed " << number);
    RandomGraph random(number);
    const std::size_t apart = random.verify({.fuse = false}, 1e-4).launches().size();
    const auto unfused = random.results;
    const std::size_t fused = random.verify({}, 1e-4).launches().size();
    saved += apart - std::min(apart, fused);
    for (const auto& [name, array] : random.results)
      CHECK(agree(array.download(), unfused.at(name).download(), 1e-4));
    CHECK(random.verify_with({.chain = number % 2 == 0}, 1e-4).launches().size() <= fused);
  }
  CHECK(saved >= 3U * count);
}

TEST_CASE_METHOD(GraphFixture, "random chains of reshapes and transposes keep each element's place") {
  std::mt19937 bits(1);
  const auto shape = [&](std::size_t rank) {
    Shape sizes(rank, 1);
    for (const int factor : {2, 2, 3, 3}) sizes[bits() % rank] *= factor;
    return sizes;
  };
  const Value x = input({36});
  for (int chain = 0; chain < (std::getenv("KILN_FULL") ? 300 : 16); ++chain) {
    Shape order(2 + bits() % 2);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[bits() % order.size()], order.back());
    const Value merged = reshape(x, shape(order.size()));
    output({reshape(reshape(transpose(merged, order), shape(2 + bits() % 3)) + chain, {36})});
  }
  verify();
}

}  // namespace
}  // namespace kiln::test
