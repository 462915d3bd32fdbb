// What a kernel is written in: parameters, loops and, from <kiln/tile.h>, tiles.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/algorithms.h"
#include "kiln/parameter.h"
#include "kiln/tile.h"

namespace kiln {

/// The elements of an output at some indices. Assigning to it stores them, converted to the tensor's type.
class Place : public by_argument::Lookup {
 public:
  Place(const Place&) = default;
  // NOLINTBEGIN(misc-unconventional-assign-operator): a store gives no value.
  void operator=(const Operand& value) const;
  void operator=(const Place& other) const;
  // NOLINTEND(misc-unconventional-assign-operator)
  ~Place() = default;

  // Each gives the elements as they were just before, and 0 outside the tensor.
  // NOLINTBEGIN(modernize-use-nodiscard)
  Tile atomic_add(const Operand& value) const;
  Tile atomic_max(const Operand& value) const;
  Tile atomic_min(const Operand& value) const;
  Tile atomic_exchange(const Operand& value) const;
  /// Stores `value` where the element has the bits of `expected`.
  Tile atomic_compare_swap(const Operand& expected, const Operand& value) const;
  // NOLINTEND(modernize-use-nodiscard)

  // NOLINTBEGIN(google-explicit-constructor): an `InOut` place is read wherever a tile is wanted.
  operator Tile() const;
  operator Operand() const { return {static_cast<Tile>(*this), here_}; }
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class compiler::Tracer;
  Place() = default;
  int parameter_ = 0;
  unsigned joined_ = 0;
  std::optional<Operand> fill_;
  std::vector<Operand> indices_;
  Here here_;
};

namespace detail {

class View {
 public:
  explicit View(Position position) : parameter_(position.index) {}

  [[nodiscard]] int rank() const;
  [[nodiscard]] DType dtype() const;
  /// A launch argument. A negative dimension counts from the end.
  [[nodiscard]] Tile size(int dimension, Here here = Here::current()) const;
  /// The same size as a constant, such as a head's. The kernel is compiled anew for each value.
  [[nodiscard]] int fixed_size(int dimension, Here here = Here::current()) const;

 protected:
  [[nodiscard]] Place at(std::initializer_list<Operand> indices) const;
  void set_fill(const Operand& fill) { fill_ = fill; }
  void join(int first, int last, const Here& here);
  static Position add_scratch(DType dtype, std::initializer_list<Operand> sizes, std::string_view name,
                              const Here& here);

 private:
  friend class compiler::Tracer;
  int parameter_;
  unsigned joined_ = 0;  ///< Bit i: the argument's dimensions i and i + 1 count as one.
  std::optional<Operand> fill_;
};

/// An index is an axis, a scalar or an integer tile. The result has the axes of all its indices.
template <Access Kind, class Element>
class Indexed : public View {
 public:
  static constexpr Access access = Kind;
  using View::View;
  using Index = const Operand&;

  Element operator()(Index i) const { return at({i}); }
  Element operator()(Index i, Index j) const { return at({i, j}); }
  Element operator()(Index i, Index j, Index k) const { return at({i, j, k}); }
  Element operator()(Index i, Index j, Index k, Index l) const { return at({i, j, k, l}); }
  Element operator()(Index i, Index j, Index k, Index l, Index m) const { return at({i, j, k, l, m}); }
  Element operator()(Index i, Index j, Index k, Index l, Index m, Index n) const {
    return at({i, j, k, l, m, n});
  }

  /// A tensor of the kernel's own, which lasts for one call and starts with any contents. Its sizes follow
  /// from numbers, sizes and integer `Scalar`s.
  [[nodiscard]] static Indexed scratch(DType dtype, std::initializer_list<Operand> sizes,
                                       std::string_view name = "scratch", Here here = Here::current())
    requires(Kind == Access::in_out)
  {
    return Indexed(add_scratch(dtype, sizes, name, here));
  }

  /// A view that reads `value` outside the tensor, and whose sizes need not match the loops that index it.
  [[nodiscard]] Indexed fill(const Operand& value) const {
    Indexed padded = *this;
    padded.set_fill(value);
    return padded;
  }

  /// A view in which the dimensions from `first` to `last` are one. A launch is refused unless their strides
  /// allow that.
  [[nodiscard]] Indexed flatten(int first, int last, Here here = Here::current()) const {
    Indexed flat = *this;
    flat.join(first, last, here);
    return flat;
  }
};

}  // namespace detail

using In = detail::Indexed<Access::in, Tile>;
using Out = detail::Indexed<Access::out, Place>;
using InOut = detail::Indexed<Access::in_out, Place>;

/// A number that is passed at launch: int32 or fp32, as the argument is.
class Scalar : public Tile {
 public:
  static constexpr Access access = Access::scalar;
  explicit Scalar(detail::Position position);
};

/// An axis that one tile covers whole, such as a head's.
Axis axis(int extent, std::string_view name = {}, Here here = Here::current());

namespace detail {

struct Extent {
  Operand end;
  bool unit = false;
  std::optional<Operand> expected = std::nullopt;
};

struct LoopDescription {
  enum class Kind : std::uint8_t { tiles, reduction, loop, each };
  Kind kind = Kind::loop;
  std::vector<Extent> extents;
  std::string name;
  std::vector<Operand> window;
  std::vector<Tile*> merged;
  std::function<void(const std::vector<Tile>&)> merge;
  Here here;
  std::optional<int> step;
};

std::vector<Axis> open_loop(const LoopDescription& loop);
void close_loop(const LoopDescription& loop);
void abandon_loop(const Here& here) noexcept;
void trace_while(const std::function<Tile()>& condition, const std::function<void()>& body, const Here& here);
std::vector<Extent> extents_of(const View& view, int rank, const Here& here);

/// A range of one element: its body runs once, between the opening and the closing of a traced loop.
template <std::size_t Rank>
class Range {
 public:
  explicit Range(LoopDescription loop) : loop_(std::move(loop)) {}

  class Iterator {
   public:
    explicit Iterator(const LoopDescription& loop) : loop_(loop), axes_(open_loop(loop)) {}
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;
    ~Iterator() {
      if (open_) abandon_loop(loop_.here);
    }
    auto operator*() const {
      if constexpr (Rank == 1) {
        return axes_[0];
      } else {
        std::array<Axis, Rank> axes;
        for (std::size_t i = 0; i < Rank; ++i) axes[i] = axes_[i];
        return axes;
      }
    }
    void operator++() {
      open_ = false;
      close_loop(loop_);
    }
    bool operator==(std::nullptr_t) const { return !open_; }

   private:
    const LoopDescription& loop_;
    std::vector<Axis> axes_;
    bool open_ = true;
  };

  [[nodiscard]] Iterator begin() const { return Iterator(loop_); }
  [[nodiscard]] std::nullptr_t end() const { return nullptr; }
  [[nodiscard]] const LoopDescription& description() const { return loop_; }

 private:
  LoopDescription loop_;
};

}  // namespace detail

/// A loop over the tiles of one axis, in order.
class Loop : public detail::Range<1> {
 public:
  using Range::Range;

  /// Visits only the tiles that overlap [from, to). Their other lanes stay in the domain.
  [[nodiscard]] Loop covering(const Operand& from, const Operand& to) const {
    detail::LoopDescription loop = description();
    loop.window = {from, to};
    return Loop(std::move(loop));
  }

  /// Gives the tiles this size whatever the schedule, where the math depends on it.
  [[nodiscard]] Loop by(int size) const {
    detail::LoopDescription loop = description();
    loop.step = size;
    return Loop(std::move(loop));
  }

  /// Tells the planner how many coordinates the loop usually visits, where only the device knows. `usual` is
  /// a number, or follows from sizes and integer `Scalar`s. It changes no result.
  [[nodiscard]] Loop expecting(const Operand& usual) const {
    detail::LoopDescription loop = description();
    loop.extents[0].expected = usual;
    return Loop(std::move(loop));
  }

  /// Declares how parts of this loop join, so that it can be split. `merge` takes what a later part made of
  /// `variables`, and assigns them the joint result. Each part starts from their initial values, so merging
  /// those must change nothing.
  template <class Merge, std::same_as<Tile>... Tiles>
  [[nodiscard]] Loop merging(Merge merge, Tiles&... variables) const {
    detail::LoopDescription loop = description();
    loop.merged = {&variables...};
    loop.merge = [merge](const std::vector<Tile>& later) {
      [&]<std::size_t... I>(std::index_sequence<I...>) {
        merge(later[I]...);
      }(std::index_sequence_for<Tiles...>{});
    };
    return Loop(std::move(loop));
  }
};

/// A loop that the schedule may split among SMs, where it is known how the parts join.
inline Loop reduction(const Operand& extent, std::string_view name = {}) {
  return Loop({detail::LoopDescription::Kind::reduction,
               {{extent}},
               std::string(name),
               {},
               {},
               {},
               extent.here(),
               {}});
}

/// A loop that is never split.
inline Loop loop(const Operand& extent, std::string_view name = {}) {
  return Loop(
      {detail::LoopDescription::Kind::loop, {{extent}}, std::string(name), {}, {}, {}, extent.here(), {}});
}

/// A loop over single coordinates, whose axis is a scalar. It may also be an extent of `tiles`.
class Each : public detail::Range<1> {
 public:
  explicit Each(const Operand& extent)
      : Range({detail::LoopDescription::Kind::each, {{extent, true}}, {}, {}, {}, {}, extent.here(), {}}) {}

  /// See `Loop::expecting`.
  [[nodiscard]] Each expecting(const Operand& usual) const {
    detail::LoopDescription loop = description();
    loop.extents[0].expected = usual;
    return {std::move(loop), nullptr};
  }

 private:
  Each(detail::LoopDescription loop, std::nullptr_t) : Range(std::move(loop)) {}
};

inline Each each(const Operand& extent) { return Each(extent); }

namespace detail {

inline Extent extent_of(const Each& each) { return each.description().extents[0]; }
inline Extent extent_of(const Operand& size) { return {size}; }
inline Extent extent_of(const Extent& extent) { return extent; }

/// The first extent of `tiles`, which brings the user's line with it.
struct FirstExtent : Extent {
  template <class Size>
    requires(!std::derived_from<Size, View>)
  FirstExtent(const Size& size, Here line = Here::current())  // NOLINT(google-explicit-constructor)
      : Extent(extent_of(size)), here(line) {}
  Here here;
};

}  // namespace detail

/// The independent tiles of a domain. The schedule picks their sizes and which SM computes each.
template <class... Sizes>
detail::Range<1 + sizeof...(Sizes)> tiles(const detail::FirstExtent& first, const Sizes&... others) {
  return detail::Range<1 + sizeof...(Sizes)>({detail::LoopDescription::Kind::tiles,
                                              {first, detail::extent_of(others)...},
                                              {},
                                              {},
                                              {},
                                              {},
                                              first.here,
                                              {}});
}

/// The tiles of a whole tensor: `tiles(c)` for a matrix, `tiles<3>(c)` for a batch of them.
template <std::size_t Rank = 2>
detail::Range<Rank> tiles(const detail::View& tensor, Here here = Here::current()) {
  return detail::Range<Rank>({detail::LoopDescription::Kind::tiles,
                              detail::extents_of(tensor, Rank, here),
                              {},
                              {},
                              {},
                              {},
                              here,
                              {}});
}

/// Runs `body` where the scalar `condition` holds. Variables that it assigns keep their values elsewhere.
void when(const Operand& condition, const std::function<void()>& body);

/// Runs `body` for as long as `condition()` gives a true scalar. As a template, it yields to a program's own
/// function of the name.
template <std::invocable Condition, std::invocable Body>
void repeat_while(const Condition& condition, const Body& body, Here here = Here::current()) {
  detail::trace_while(condition, body, here);
}

}  // namespace kiln
