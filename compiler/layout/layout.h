// Which thread holds which element of a tile, and in which register.
//
// A coordinate along an axis is a mixed-radix number. Each digit comes either from the thread's index in its
// team or from the register's index along that axis, so a thread holds a product of one index set per axis.
// Threads that differ only in a part of their index that no digit reads hold copies.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::compiler {

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_warps = 4;

struct Digit {
  int size = 1;
  int thread_stride = 0;  ///< The digit is `thread / thread_stride % size`; 0 for a register digit.

  [[nodiscard]] bool in_registers() const { return thread_stride == 0; }
  [[nodiscard]] bool in_lanes() const { return thread_stride > 0 && thread_stride < warp_size; }
  [[nodiscard]] bool in_warps() const { return thread_stride >= warp_size; }
  bool operator==(const Digit&) const = default;
};

struct AxisLayout {
  std::string axis;
  std::vector<Digit> digits;  ///< Least significant first. None spans both lanes and warps.

  [[nodiscard]] int size() const;
  [[nodiscard]] int registers() const;
  /// How many neighbouring elements a thread holds in a row.
  [[nodiscard]] int vector() const;
  bool operator==(const AxisLayout&) const = default;

  /// A coordinate is the sum of these two parts. `Integer` is a number or an expression.
  template <class Integer>
  [[nodiscard]] Integer thread_part(const Integer& thread) const {
    Integer sum = 0;
    int weight = 1;
    for (const Digit& digit : digits) {
      if (!digit.in_registers()) sum = sum + thread / digit.thread_stride % digit.size * weight;
      weight *= digit.size;
    }
    return sum;
  }

  template <class Integer>
  [[nodiscard]] Integer register_part(const Integer& index) const {
    Integer sum = 0;
    int weight = 1;
    int below = 1;
    for (const Digit& digit : digits) {
      if (digit.in_registers()) {
        const bool top = below * digit.size == registers();
        sum = sum + (top ? index / below : index / below % digit.size) * weight;
        below *= digit.size;
      }
      weight *= digit.size;
    }
    return sum;
  }
};

struct AxisSize {
  std::string axis;
  int size = 1;
};

class Layout {
 public:
  Layout() = default;
  /// Brings the digits into a canonical form, so that equal maps compare equal.
  explicit Layout(std::vector<AxisLayout> axes);

  /// Reads what `str` writes, such as "m:t8/4.r2.t4/32 n:r2.t4/1.r32".
  static std::optional<Layout> parse(std::string_view text);
  [[nodiscard]] std::string str() const;

  /// In the order of the register array's dimensions.
  [[nodiscard]] const std::vector<AxisLayout>& axes() const { return axes_; }
  [[nodiscard]] bool empty() const { return axes_.empty(); }
  [[nodiscard]] const AxisLayout* find(std::string_view axis) const;
  [[nodiscard]] const AxisLayout& at(std::string_view axis) const;
  [[nodiscard]] int registers() const;
  /// How many threads hold distinct parts.
  [[nodiscard]] int owners() const;

  /// The layout of a tile that is broadcast into this one, or reduced from it.
  [[nodiscard]] Layout restricted_to(const std::vector<std::string>& axes) const;
  /// Whether both put each element in the same threads and registers, whatever the order of their axes.
  [[nodiscard]] bool same_as(const Layout& other) const;
  bool operator==(const Layout&) const = default;

  /// The lowest thread that holds the same elements as `thread`.
  template <class Integer>
  [[nodiscard]] Integer first_copy(const Integer& thread) const {
    Integer first = 0;
    for (const AxisLayout& axis : axes_) {
      for (const Digit& digit : axis.digits) {
        if (!digit.in_registers())
          first = first + thread / digit.thread_stride % digit.size * digit.thread_stride;
      }
    }
    return first;
  }

 private:
  std::vector<AxisLayout> axes_;
};

/// How long a vector of up to `vector` elements may be, since a shorter one is better than idle threads.
int shared_vector(int elements, int threads, int vector);

/// A layout for coalesced access, in which the last axis is contiguous in memory and a thread holds up to
/// `vector` neighbours along it.
Layout blocked_layout(const std::vector<AxisSize>& shape, int threads, int vector);

inline constexpr int longest_window = 32;
/// How many neighbours a thread holds to fill a vector of that many `elements`, if their index rises by
/// `step` or `share` of them have one.
inline int window_vector(int elements, int step, int share) {
  return std::clamp(elements * std::min(share, longest_window) / (step % 2 == 0 ? step : 1), 1,
                    longest_window);
}

/// As `blocked_layout`, for a stencil of that many `taps`. What a thread holds along the `shifted` axes lies
/// side by side, so that its taps share elements. Unless the last axis is one of those, many taps get shorter
/// vectors, which leave it registers for a larger block.
Layout stencil_layout(const std::vector<AxisSize>& shape, int threads, int vector, int element_bytes,
                      const std::vector<std::string>& shifted, int taps);

/// As `blocked_layout`, where other accesses are contiguous along the last axis but one. A thread then holds
/// a block, with up to `crossing` neighbours along that axis too.
Layout crossed_layout(std::vector<AxisSize> shape, int threads, int vector, int crossing);

}  // namespace kiln::compiler
