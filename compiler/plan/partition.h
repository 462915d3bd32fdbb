// Which worker computes which K blocks of which tile.
//
// Full waves are whole tiles. Only the tiles of the last, under-filled wave are cut, and all at the same K,
// so that neighbours read the same operands at the same time and share them in L2. Workers that such a cut
// leaves over share the tiles' remainders, end to end.
//
// `Integer` is a number for the cost model and the tests, and an expression for the kernel. Division must
// never see a zero, since the kernel evaluates both sides of a `pick`.
#pragma once

#include <algorithm>
#include <cstdint>

namespace kiln::compiler {

inline std::int64_t pick(bool condition, std::int64_t yes, std::int64_t no) { return condition ? yes : no; }

template <class Integer>
Integer ceil_div(const Integer& a, const Integer& b) {
  return (a + (b - 1)) / b;
}

template <class Integer>
struct Piece {
  Integer tile;
  Integer begin;  ///< K blocks. A piece is empty only if the whole loop is.
  Integer end;
  Integer index;  ///< Among its tile's pieces, in K order.
  Integer count;  ///< 1 for a whole tile.
};

/// What it costs to save one partial sum and to read it back, in K blocks.
struct SplitCosts {
  int piece = 0;
  int together = 1;  ///< So many are read back at that cost.
};

/// If pieces are stacked along a loop's axis of this size, how many of them count as one. With 0 they are
/// not.
inline int stacked_pieces(int size) { return size < 8 ? 1 : std::min(size, 64); }

/// For a tile of m * n elements whose K block loads (m + n) * k.
inline int piece_cost(int tile_elements, int block_operand_elements) {
  return std::max(1, 3 * tile_elements / block_operand_elements);
}

template <class Integer>
class Partition {
 public:
  /// `splits` is the N of `splitk:N`, or 0 for Stream-K.
  Partition(const Integer& tiles, const Integer& blocks, const Integer& workers, int splits, SplitCosts costs)
      : blocks_(blocks), workers_(workers), whole_(tiles - tiles % workers), cut_(tiles % workers) {
    using std::max;
    using std::min;
    const Integer one = 1;
    const Integer divisor = max(cut_, one);
    if (splits > 0) {
      ways_ = max(min(Integer(splits), blocks), one);
      lead_ = lead_of(costs);
      return;
    }
    // One worker adds up a tile's pieces, so past sqrt(blocks / cost) ways more of them only add time.
    const Integer ratio = (costs.together == 1 ? blocks : min(blocks, Integer(1 << 20)) * costs.together) /
                          std::max(costs.piece, 1);
    Integer root = max(min(ratio, Integer(costs.together == 1 ? 16 : 256)), one);
    for (int step = 0; step < 3; ++step) root = max((root + ratio / root) / 2, one);
    const Integer wanted = workers / divisor;
    ways_ = max(min(min(wanted, root), blocks), one);
    // Each remainder costs its worker one more piece, which the even share is lengthened to pay for.
    // A worker with more than four of them would spend what it gains on starting and saving them.
    const Integer idle = workers - ways_ * cut_;
    const Integer spare = pick(ways_ == wanted, pick(idle * 4 < cut_, Integer(0), idle), Integer(0));
    lead_ = lead_of(costs);
    const Integer share = ceil_div((blocks - lead_ + costs.piece) * cut_, workers);
    const Integer rest = blocks - lead_ - ways_ * share;
    rest_ = pick(min(rest - costs.piece, spare) > 0, rest, Integer(0));
    run_ = max(max(ceil_div(rest_ * cut_, max(spare, one)), rest_), one);
  }

  /// Tiles from this one on are cut.
  [[nodiscard]] const Integer& first_cut_tile() const { return whole_; }
  /// No tile has more pieces.
  [[nodiscard]] Integer most_pieces() const { return ways_ + 2; }

  [[nodiscard]] Integer pieces_of(const Integer& worker) const {
    using std::max;
    const Integer even = ceil_div(max(ways_ * cut_ - worker, Integer(0)), workers_);
    const auto [from, to] = remainders_of(worker);
    const Integer width = max(rest_, Integer(1));
    return whole_ / workers_ + even + pick(to > from, ceil_div(to, width) - from / width, Integer(0));
  }

  /// Piece `step` of `worker`, for a `step` below `pieces_of(worker)`.
  [[nodiscard]] Piece<Integer> piece(const Integer& worker, const Integer& step) const {
    using std::max;
    using std::min;
    const Integer item = step * workers_ + worker;
    const auto whole = item < whole_;
    const Integer position = item - whole_;
    const auto even = position < ways_ * cut_;

    const Integer divisor = max(cut_, Integer(1));
    const Integer width = max(rest_, Integer(1));
    const auto [from, to] = remainders_of(worker);
    const Integer tile = pick(even, position % divisor, from / width + step - whole_ / workers_);
    const Integer first_run = tile * rest_ / run_;
    const Integer runs = pick(rest_ > 0, (tile * rest_ + rest_ - 1) / run_ - first_run + 1, Integer(0));

    const Integer way = position / divisor;
    const Integer front = blocks_ - rest_;
    const Integer level = front - lead_;
    const auto cut_at = [&](const Integer& at) {
      return at * (level / ways_) + min(at, level % ways_) + min(at, Integer(1)) * lead_;
    };
    return {
        .tile = pick(whole, item, whole_ + tile),
        .begin =
            pick(whole, Integer(0), pick(even, cut_at(way), front + max(from - tile * rest_, Integer(0)))),
        .end = pick(whole, blocks_, pick(even, cut_at(way + 1), front + min(to - tile * rest_, rest_))),
        .index = pick(whole, Integer(0), pick(even, way, ways_ + from / run_ - first_run)),
        .count = pick(whole, Integer(1), ways_ + runs),
    };
  }

 private:
  /// The first piece runs on while the others save their results. It then finds them all there, and saves
  /// none.
  [[nodiscard]] Integer lead_of(SplitCosts costs) const {
    using std::min;
    constexpr int latency = 3;
    return min(Integer(costs.piece + latency), blocks_ / (ways_ * 4));
  }

  /// The span of the concatenated remainders that `worker` computes. It may be empty.
  [[nodiscard]] std::pair<Integer, Integer> remainders_of(const Integer& worker) const {
    using std::min;
    const Integer spare = worker - ways_ * cut_;
    return {spare * run_, pick(spare < 0, spare * run_, min(spare * run_ + run_, rest_ * cut_))};
  }

  Integer blocks_;
  Integer workers_;
  Integer whole_;     ///< Tiles in full waves.
  Integer cut_;       ///< Tiles in the last wave.
  Integer ways_ = 1;  ///< Even pieces per cut tile.
  Integer lead_ = 0;  ///< Blocks by which the first of them is longer.
  Integer rest_ = 0;  ///< Blocks per cut tile that the even pieces leave.
  Integer run_ = 1;   ///< Blocks per spare worker.
};

}  // namespace kiln::compiler
