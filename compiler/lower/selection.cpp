// A sort is a bitonic network in which every comparison puts the lesser first. Where the keys start does not
// matter, so the network counts a thread's registers as neighbours, then a warp's lanes, then the warps. The
// most frequent steps are then the cheapest.
#include "compiler/lower/selection.h"

#include "compiler/analysis/staging.h"
#include "compiler/lower/atomics.h"
#include "compiler/lower/exchange.h"
#include "compiler/lower/math.h"
#include "compiler/lower/tiles.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

const Wrapper order_pairs{
    "order_pairs",
    R"(// Puts the lesser first in each pair of keys whose indices differ by the bits of `mask`.
template <class T, int N>
__device__ __forceinline__ void order_pairs(T (&key)[N], int mask) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if ((i ^ mask) < i) continue;
    const T a = key[i], b = key[i ^ mask];
    key[i] = b < a ? b : a;
    key[i ^ mask] = b < a ? a : b;
  }
})"};

class Sorter {
 public:
  Sorter(ThreadCode& t, tile::SortOp op)
      : t_(t),
        op_(op),
        layout_(op.getType().getLayout()),
        axis_(layout_.at(op.getAxis())),
        ranks_(threads_by_rank(axis_)),
        registers_(axis_.registers()),
        lanes_(ranks_.size() / warps_along(axis_)) {}

  void run() {
    const Value sorted = t_.new_array(op_.getType(), "sorted");
    std::vector<AxisLayout> others = layout_.axes();
    std::erase(others, axis_);
    t_.for_each(Layout(others), [&](const Registers& row) {
      row_ = row;
      keys_ = t_.variable("key", op_.getType().getElement(), {registers_});
      each_register(
          [&](const Int& r) { t_.set(keys_, r, element(t_, op_.getValue(), shifted(row, axis_.axis, r))); });
      for (int run = 2; run <= registers_; run *= 2) {
        order_in_thread(run - 1);
        finish_in_thread(run / 4);
      }
      merge_threads();
      const bool moves = !is_in_rank_order(axis_);
      if (moves) publish();
      each_register([&](const Int& r) {
        const Registers at = shifted(row, axis_.axis, r);
        const auto from_scratch = [&](const Int& place) {
          return published(place / registers_, place % registers_);
        };
        t_.set(sorted, position(op_.getType(), at),
               moves ? from_scratch(t_.coordinate(axis_, at)) : t_.get(keys_, r));
      });
      if (moves) t_.team_barrier();
    });
    t_.bind(op_, sorted);
  }

 private:
  void each_register(llvm::function_ref<void(Int)> body) { t_.repeat(registers_, "r", body); }
  Int rank() { return t_.thread_part(ranks_); }

  void order_in_thread(int mask) { t_.call(order_pairs, {t_.reference(keys_), mask}); }
  void finish_in_thread(int distance) {
    for (; distance > 0; distance /= 2) order_in_thread(distance);
  }

  /// Each level joins two sorted runs. Its first step compares mirror images, and each later one halves the
  /// distance. These loops stay loops, or the code would grow with the square of the levels.
  void merge_threads() {
    const auto levels = static_cast<int>(llvm::Log2_32(ranks_.size()));
    if (levels == 0) return;
    const auto merge = [&](const Int& level) {
      const Int half = (Int(1) << level).named("half");
      trade((half * 2) - 1, half, true);
      const auto halve = [&](const Int& step) {
        t_.when(step < level, [&] {
          const Int distance = (Int(1) << (level - 1 - step)).named("distance");
          trade(distance, distance, false);
        });
      };
      if (levels > 1) t_.repeat(levels - 1, "step", halve, 1);
      finish_in_thread(registers_ / 2);
    };
    t_.repeat(levels, "level", merge, 1);
  }

  /// Compares each key with one of the thread whose rank differs by `mask`. `bit` is the mask's highest.
  void trade(const Int& mask, const Int& bit, bool mirrored) {
    const Type type = op_.getType().getElement();
    const auto keep = [&](llvm::function_ref<Value(const Int&)> theirs) {
      const Value others = t_.variable("other", type, {registers_});
      each_register([&](const Int& r) { t_.set(others, r, theirs(mirrored ? Int(registers_ - 1) - r : r)); });
      const Value is_lower = named(t_.truth(rank() < (rank() ^ bit)), "is_lower");
      each_register([&](const Int& r) {
        t_.set(keys_, r,
               t_.expression(type, "($0 < $1) == $2 ? $0 : $1",
                             {t_.get(others, r), t_.get(keys_, r), is_lower}));
      });
    };
    const auto by_shuffles = [&] {
      Int lanes = 0;
      int weight = 1;
      for (const Digit& digit : ranks_.digits) {
        if (digit.in_lanes()) lanes = lanes + (mask / weight % digit.size * digit.thread_stride);
        weight *= digit.size;
      }
      const Value all_lanes = t_.expression(t_.c_type("unsigned"), "0xffffffff");
      keep([&](const Int& r) {
        return t_.call("__shfl_xor_sync", {all_lanes, t_.get(keys_, r), lanes}, type);
      });
    };
    t_.when(lanes_ == ranks_.size() ? Int(1) : mask < lanes_, by_shuffles, [&] {
      publish();
      keep([&](const Int& r) { return published(rank() ^ mask, r); });
      t_.team_barrier();
    });
  }

  /// The swizzle spreads a thread's registers over the banks, for when neighbouring lanes read them.
  Int slot(const Int& rank, const Int& r) {
    return scratch_address(t_, op_.getType(), layout_, row_, axis_.axis,
                           (r * ranks_.size()) + (rank ^ (r % ranks_.size())));
  }

  void publish() {
    t_.when(t_.is_owner(layout_), [&] {
      each_register([&](const Int& r) { store_shared(t_, slot(rank(), r), t_.get(keys_, r)); });
    });
    t_.team_barrier();
  }

  Value published(const Int& rank, const Int& r) {
    return load_shared(t_, op_.getType().getElement(), slot(rank, r));
  }

  ThreadCode& t_;
  tile::SortOp op_;
  Layout layout_;
  AxisLayout axis_;
  AxisLayout ranks_;
  int registers_;
  int lanes_;
  Registers row_;
  Value keys_;
};

}  // namespace

void lower(ThreadCode& t, tile::SortOp sort) { Sorter(t, sort).run(); }

void lower(ThreadCode& t, tile::HistogramOp histogram) {
  const tile::TileType type = histogram.getType();
  const Layout given = histogram.getValue().getType().getLayout();
  const Layout bins = type.getLayout();
  const Value array = t.new_array(type, "histogram");
  t.when(t.is_owner(bins), [&] {
    t.for_each(bins, [&](const Registers& at) {
      store_shared(t, scratch_address(t, type, at), convert(t, t.value_of(0), type.getElement()));
    });
  });
  t.team_barrier();
  const auto count = [&](const Registers& at) {
    const Int bin = t.integer(element(t, histogram.getValue(), at)).named("bin");
    t.when(within(bin, size_of_axis(t.kernel, histogram.getBins())), [&] {
      const Int to = scratch_address(t, type, given, at, histogram.getBins(), bin);
      const std::string pointer = fmt::format("{}*", c_name(type));
      update_atomically(
          t, MathFunction::add,
          t.expression(t.c_type(pointer), fmt::format("({})__cvta_shared_to_generic($0)", pointer), to),
          element(t, histogram.getWeights(), at));
    });
  };
  t.when(t.is_owner(given), [&] { t.for_each(given, count); });
  t.team_barrier();
  collect_shared(t, type, array);
  t.bind(histogram, array);
}

}  // namespace kiln::compiler
