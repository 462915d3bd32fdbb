// Programs drawn from the whole grammar, in shapes that no stock kernel has. Each must be refused at a line
// of its own, or give the same small whole numbers on two targets.
#include <algorithm>
#include <random>

#include "tests/kernels/rig.h"

namespace kiln::test {
namespace {

using Ids = std::vector<int>;

/// Writes the same program whenever it is given the same seed.
class Author {
 public:
  Author(std::uint64_t seed, std::vector<In> inputs) : bits_(seed), inputs_(std::move(inputs)) {}

  void write(const Out& y) {
    if (below(3) == 0) {
      axes_.push_back(axis(y.fixed_size(1)));
      for (auto m : tiles(y.size(0))) finish(y, m);
      return;
    }
    for (auto [m, n] : tiles(y)) {
      axes_.push_back(n);
      finish(y, m);
    }
  }

  std::string text;

 private:
  void finish(const Out& y, const Axis& m) {
    const Axis n = axes_[0];
    axes_.push_back(m);
    y(m, n) = spanning({1, 0}, 3);
  }

  int below(int count) { return static_cast<int>(bits_() % count); }
  void say(const std::string& word) { text += word + " "; }

  /// Small again, so that every type holds it exactly.
  static Tile small(const Tile& x) { return cast(x, int32) % 3; }

  Tile index(const Ids& ids) {
    if (ids.empty()) return scalars_.empty() || below(2) == 0 ? Tile(below(3)) : scalars_.back();
    Tile sum = ids.size() == 1 ? Tile(axes_[ids[0]]) : axes_[ids[0]] + axes_[ids[1]];
    const int kind = below(10);
    say(fmt::format("i{}", kind));
    return kind == 0   ? sum - 3
           : kind == 1 ? sum + 16
           : kind == 2 ? sum / 2
           : kind == 3 ? sum + index({})
                       : sum;
  }

  /// Has exactly these axes, of which there are at most two.
  Tile load(Ids ids, int input) {
    say(fmt::format("load{}[{}]", input, fmt::join(ids, ",")));
    if (below(2) == 0) std::ranges::reverse(ids);
    const auto cut =
        ids.begin() + (ids.size() == 2 && below(8) != 0 ? 1 : below(static_cast<int>(ids.size()) + 1));
    const Tile row = index({ids.begin(), cut});
    const Tile column = index({cut, ids.end()});
    return inputs_[input].fill(below(6) == 0 ? 1 : 0)(row, column);
  }

  /// `x` along exactly these axes, in this order.
  Tile shaped(const Tile& x, const Ids& ids, DType dtype) {
    if (ids.size() == 2) return full({axes_[ids[0]], axes_[ids[1]]}, x, dtype);
    return ids.empty() ? cast(x, dtype) : full({axes_[ids[0]]}, x, dtype);
  }
  Tile spanning(const Ids& ids, int depth) { return shaped(draw(ids, depth), ids, fp32); }

  /// Calls `step` with a new axis: a loop's, or one that a tile covers whole.
  void along_new_axis(const std::function<void(int)>& step) {
    const int kind = below(4);
    say(fmt::format("axis{}={}", axes_.size(), kind));
    const auto with = [&](const Axis& k) {
      axes_.push_back(k);
      step(static_cast<int>(axes_.size()) - 1);
      axes_.pop_back();
    };
    if (kind == 0) return with(axis(std::array{16, 24, 32, 64}.at(below(4))));
    const Tile extent = inputs_[0].size(1);
    for (auto k : kind == 1 ? loop(extent) : reduction(extent)) with(k);
  }

  Tile operand(const Ids& ids, int input, int depth) {
    return shaped(below(3) == 0 ? small(draw(ids, depth)) : load(ids, input), ids, inputs_[input].dtype());
  }

  /// Has some of these axes.
  Tile draw(Ids ids, int depth) {
    if (!ids.empty() && below(8) == 0) ids.erase(ids.begin() + below(static_cast<int>(ids.size())));
    const int kind = depth == 0 ? below(2) : 1 + below(16);
    say(fmt::format("({}", kind));
    const Tile result = draw_kind(kind, ids, depth - 1);
    say(")");
    return result;
  }

  Tile draw_kind(int kind, const Ids& ids, int depth) {
    if (kind == 0 && below(2) == 0) return small(index(ids));
    if (kind <= 1) return load(ids, below(static_cast<int>(inputs_.size())));
    if (kind <= 3) {
      const Tile a = draw(ids, depth);
      const Tile b = draw(ids, depth);
      return std::array{small(a + b), max(a, b), where(a < b, a, b), Tile(a < b), small(cast(a, int64) * b)}
          .at(below(5));
    }
    if (kind >= 12) return small(ordered(below(9), ids, depth));
    Tile total = spanning(ids, below(3) == 0 ? depth : 0);
    if (kind == 4) {
      const Tile test = draw({}, std::min(depth, 1));
      when(test > 0, [&] { total = shaped(small(total + draw(ids, depth)), ids, fp32); });
    } else if (kind == 5) {
      for (auto i : each(2 + below(2))) {
        scalars_.emplace_back(i);
        total = shaped(small(total * 2 + draw(ids, depth)), ids, fp32);
        scalars_.pop_back();
      }
    } else if (kind == 6 && !ids.empty()) {
      const Axis d = axis(std::array{5, 8, 32}.at(below(3)));
      axes_.push_back(d);
      const Tile source = spanning({ids.back(), static_cast<int>(axes_.size()) - 1}, depth);
      axes_.pop_back();
      total = slice(source, d, index({ids[0]}) % 9);
    } else if (kind <= 7 || ids.size() < 2) {
      along_new_axis([&](int k) {
        const Tile x =
            spanning(ids.empty() ? Ids{k} : Ids{ids[below(static_cast<int>(ids.size()))], k}, depth);
        total = below(2) == 0 ? total + sum(x, axes_[k]) : max(total, max(x, axes_[k]));
      });
    } else {
      const int input = below(static_cast<int>(inputs_.size()));
      if (inputs_[input].dtype() == int8) total = cast(total, int32);
      along_new_axis([&](int k) {
        const Tile a = operand({ids[0], k}, input, depth);
        const Tile b = operand({k, ids[1]}, input, depth);
        total = below(4) == 0 ? total + mma(a, b) : mma(a, b, total);
      });
    }
    return small(total);
  }

  /// A scan, a selection, a random number or a loop with a condition.
  Tile ordered(int kind, const Ids& ids, int depth) {
    say(fmt::format("ordered{}", kind));
    if (kind == 0) {
      const Tile word = cast(spanning(ids, depth), int32) * random_bits(5, index(ids));
      return multiply_high(word, cast(1000, uint32));
    }
    if (kind == 1) {
      Tile total = spanning(ids, 0), left = small(draw({}, 0));
      repeat_while([&] { return left >= 0; },
                   [&] { total = shaped(small(total + draw(ids, depth)), ids, fp32), left -= 1; });
      return total;
    }
    if (kind == 2 && !ids.empty()) {
      Tile carried = zeros({axes_[ids[0]]}, fp32), best = carried;
      along_new_axis([&](int k) {
        best = max(best, max(cumsum(spanning({ids[0], k}, depth), axes_[k], carried), axes_[k]));
      });
      return best;
    }
    const int length = std::array{5, 8, 32, 48}.at(below(4));
    const Axis d = axis(length), few = axis(3), both = axis(2 * length);
    axes_.push_back(d);
    const int last = static_cast<int>(axes_.size()) - 1;
    const Tile x = spanning(ids.empty() ? Ids{last} : Ids{ids.back(), last}, depth);
    axes_.pop_back();
    const Tile at = ids.empty() ? Tile(1) : index({ids[0]}) % 5;
    const auto latest = [](const Tile& earlier, const Tile& later) {
      return where(later != 0, later, earlier);
    };
    switch (kind) {
      case 3: return slice(cumsum(x, d), d, at) + argmax(x, d) - argmin(x, d);
      case 4: return slice(scan_backward(x, d, latest), d, at) + reduce(x, d, latest);
      case 5: return slice(sort(x, d, {x + d})[2], d, at);
      case 6: return slice(top_k(x, d, few)[1], few, at);
      case 7: return slice(histogram(cast(x, int32) + 1, d, few), few, at);
      default: {
        const Axis twin = d.twin();
        return slice(join(x, d, rename(-x, d, twin), twin, both), both, at + (length - 2));
      }
    }
  }

  std::mt19937_64 bits_;
  std::vector<In> inputs_;
  std::vector<Axis> axes_;
  std::vector<Tile> scalars_;
};

std::string fault_of_case(std::size_t number) {
  std::mt19937_64 bits(number);
  std::string text;
  const Kernel kernel = jit([&](In a, In b, Out y) {
    Author author(number, {a, a, b});
    author.write(y);
    text = author.text;
  });
  const Shape sizes{1 + static_cast<int>(bits() % 150), std::array{16, 40, 64, 67}.at(bits() % 4)};
  const DType other = std::array{fp16, fp32, tf32, int8}.at(bits() % 4);
  std::optional<HostArray> first;
  for (const Target target : {Target::sm_80, bits() % 3 == 0 ? Target::sm_100a : Target::sm_90a}) {
    Rig rig = first ? rig_for(target, number % 3) : Rig(target);
    const Guarded a = rig.input(bf16, {90, 72});
    const Guarded b = rig.input(other, {70, 90}, {.dense = static_cast<int>(number % 2)});
    const Guarded y = rig.output(fp32, sizes);
    std::string schedule;
    try {
      schedule = kernel.schedule(a, b, y);
      kernel(a, b, y);
      if (!first) first = y.download();
      if (const Comparison same = compare(
              y.download(), [&](const Coordinates& at) { return (*first)[at]; }, 0);
          !same)
        throw HazardError(same.str());
    } catch (const Error& error) {
      const std::string_view message = error.what();
      const bool advises = message.starts_with("program_test.cpp:") && message.find("; use ") != message.npos;
      if (advises && dynamic_cast<const UserError*>(&error) != nullptr) return "";
      return fmt::format("case {} on {} with \"{}\": {}\n{}", number, name_of(rig.target), schedule,
                         error.what(), text);
    }
  }
  return "";
}

TEST_CASE("a random program runs alike on two targets, or is refused at its line") {
  check_cases(8, 600, fault_of_case);
}

}  // namespace
}  // namespace kiln::test
