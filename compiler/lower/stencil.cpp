#include "compiler/lower/stencil.h"

#include <bit>
#include <numeric>

#include "compiler/lower/global_memory.h"
#include "compiler/lower/vectors.h"

namespace kiln::compiler {
namespace {

/// One dimension of a window. It has a stretch for each of the thread's runs along the axis.
struct Stretches {
  std::size_t dimension = 0;
  Stencil::Side side;
  int run = 1;
  int count = 1;

  [[nodiscard]] std::string axis() const { return side.axis.str(); }
  [[nodiscard]] int length() const { return (side.step * (run - 1) / side.share) + side.span() + 1; }
};

class Window {
 public:
  Window(ThreadCode& t, const Stencil& stencil)
      : t_(t),
        first_(stencil.taps[0].load),
        access_(TensorAccess::of(first_)),
        alignment_(stencil.row_alignment()) {
    const Layout layout = layout_of(first_.getType());
    for (const auto& [dimension, side] : llvm::enumerate(stencil.sides)) {
      if (!side.axis) continue;
      const AxisLayout& own = layout.at(side.axis.strref());
      // A run starts with the first neighbour of an element, or lies within those of one.
      const int sharers = std::gcd(std::gcd(own.vector(), side.share), side.divisor);
      const int run = sharers == side.share ? own.vector() : sharers;
      dimensions_.push_back({dimension, side, run, own.registers() / run});
    }
    std::ranges::stable_partition(dimensions_, [&](const Stretches& one) { return !is_dense(one); });
  }

  /// A lone load whose neighbours share their elements only along the dense dimension, as with packed
  /// weights, needs no window.
  bool keep_vectors() {
    const Stretches& last = dimensions_.back();
    const auto is_plain = [](const Stretches& one) { return one.side.step == 1 && one.side.share == 1; };
    if (!is_dense(last) || last.side.step > 1 || last.side.share == 1 ||
        !llvm::all_of(ArrayRef(dimensions_).drop_back(), is_plain))
      return false;
    const int length = vector_at(last, 0);
    const int share = std::min(last.side.share, last.run);
    if (last.run % (length * share) != 0 ||
        (length == 1 && (!first_.getEarly() || element_bytes(access_.type()) > 2)))
      return false;
    keep_packed(
        t_, first_, parameter_name(access_.view) + "_vectors", {last.axis(), length * share}, share,
        [&](const Registers& at) { return load_in_words(t_, access_, first_.getFill(), at, length); });
    return true;
  }

  void load() {
    SmallVector<std::int64_t> shape;
    for (const Stretches& one : dimensions_) shape.push_back(std::int64_t{one.count} * one.length());
    array_ = t_.variable(parameter_name(access_.view) + "_window", access_.type().getElement(), shape);
    load({{}, SmallVector<Int>(access_.indices.size()), {}});
  }

  void copy_to(const Stencil::Tap& tap) {
    const Type type = tile::LoadOp(tap.load).getType();
    const Value array = t_.new_array(type, parameter_name(access_.view) + "_tap");
    t_.for_each(layout_of(type), [&](const Registers& at) {
      SmallVector<Int> indices;
      for (const Stretches& one : dimensions_) {
        const Int& i = at.at(one.axis());
        const Int within =
            one.count == 1 ? i * one.side.step / one.side.share
                           : (i / one.run * one.length()) + (i % one.run * one.side.step / one.side.share);
        indices.push_back(within + (tap.shifts[one.dimension] - one.side.least));
      }
      t_.set(array, position(type, at), t_.get(array_, indices));
    });
    t_.arrays[tile::LoadOp(tap.load)] = array;
  }

 private:
  /// An element of the window, as far as its first dimensions say.
  struct Place {
    Registers at;              ///< The first register of a run.
    SmallVector<Int> shifts;   ///< From the first tap's element there.
    SmallVector<Int> indices;  ///< In the array.
  };

  [[nodiscard]] bool is_dense(const Stretches& one) const {
    return std::cmp_equal(one.dimension, access_.type().getDense());
  }

  /// The elements of the longest aligned vector that starts at `offset` of a stretch.
  [[nodiscard]] int vector_at(const Stretches& one, int offset) const {
    const int bytes = element_bytes(access_.type());
    int length = std::gcd(std::gcd(alignment_ / bytes, std::max(one.side.step * one.run / one.side.share, 1)),
                          one.side.offset + one.side.least + offset);
    // The gap after a strided stretch's last element may be read along.
    const int rest = one.length() - offset + (one.side.overlaps() ? 0 : one.side.step - one.side.span() - 1);
    length = std::min(length, static_cast<int>(std::bit_floor(static_cast<unsigned>(rest))));
    return bytes > 4 || length * bytes < 4 || offset == one.length() - 1 ? 1 : length;
  }

  void load(const Place& outer) {
    const Stretches& one = dimensions_[outer.indices.size()];
    const bool is_last = &one == &dimensions_.back();
    const char name = static_cast<char>('i' + (2 * outer.indices.size()));
    t_.repeat(one.count, llvm::Twine(name), [&](const Int& stretch) {
      const auto visit = [&](const Int& offset, int length) {
        Place place = outer;
        place.at[one.axis()] = stretch * one.run;
        place.shifts[one.dimension] = offset + one.side.least;
        place.indices.push_back((stretch * one.length()) + offset);
        is_last ? load_vector(place, length, one.length() - offset.number().value_or(0)) : load(place);
      };
      if (!is_dense(one)) {
        return t_.repeat(one.length(), llvm::Twine(static_cast<char>(name + 1)),
                         [&](const Int& offset) { visit(offset, 1); });
      }
      for (int offset = 0; offset < one.length(); offset += vector_at(one, offset))
        visit(offset, vector_at(one, offset));
    });
  }

  /// The window has `room` for that many of its elements.
  void load_vector(Place place, int length, std::int64_t room) {
    const GlobalAddress from = address(t_, access_, place.at, length, place.shifts);
    const Value packed = load_aligned(t_, access_, from, first_.getFill(), length);
    if (length == 1) return t_.set(array_, place.indices, packed);
    const Int start = place.indices.back();
    t_.repeat(static_cast<int>(std::min<std::int64_t>(length, room)), "e", [&](const Int& e) {
      place.indices.back() = start + e;
      t_.set(array_, place.indices,
             t_.expression(access_.type().getElement(), "$0.at($1)", {named(packed, "run"), e}));
    });
  }

  ThreadCode& t_;
  tile::LoadOp first_;
  TensorAccess access_;
  int alignment_;
  SmallVector<Stretches> dimensions_;  ///< The dense one is last.
  Value array_;
};

}  // namespace

void lower_stencil(ThreadCode& t, const Stencil& stencil) {
  Window window(t, stencil);
  if (stencil.taps.size() == 1 && window.keep_vectors()) return;
  window.load();
  for (const Stencil::Tap& tap : stencil.taps) window.copy_to(tap);
}

}  // namespace kiln::compiler
