#include "compiler/layout/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <sstream>

#include "kiln/error.h"

namespace kiln::compiler {
namespace {

void append(std::vector<Digit>& digits, Digit digit) {
  if (digit.size == 1) return;
  if (digit.in_lanes() && digit.size * digit.thread_stride > warp_size) {
    const int lanes = warp_size / digit.thread_stride;
    append(digits, {lanes, digit.thread_stride});
    append(digits, {digit.size / lanes, warp_size});
    return;
  }
  if (!digits.empty()) {
    Digit& last = digits.back();
    if (last.thread_stride * last.size == digit.thread_stride && last.in_warps() == digit.in_warps()) {
      last.size *= digit.size;
      return;
    }
  }
  digits.push_back(digit);
}

}  // namespace

int AxisLayout::size() const {
  int product = 1;
  for (const Digit& digit : digits) product *= digit.size;
  return product;
}

int AxisLayout::registers() const {
  int product = 1;
  for (const Digit& digit : digits) product *= digit.in_registers() ? digit.size : 1;
  return product;
}

int AxisLayout::vector() const { return !digits.empty() && digits[0].in_registers() ? digits[0].size : 1; }

Layout::Layout(std::vector<AxisLayout> axes) : axes_(std::move(axes)) {
  for (AxisLayout& axis : axes_) {
    std::vector<Digit> canonical;
    for (const Digit& digit : axis.digits) append(canonical, digit);
    axis.digits = std::move(canonical);
  }
}

std::optional<Layout> Layout::parse(std::string_view text) {
  std::vector<AxisLayout> axes;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    std::istringstream in(word);
    AxisLayout& axis = axes.emplace_back();
    if (!std::getline(in, axis.axis, ':') || in.eof()) return std::nullopt;
    for (char source = 0; in >> source;) {
      Digit digit;
      if ((source != 'r' && source != 't') || !(in >> digit.size) || digit.size < 1) return std::nullopt;
      if (source == 't' && (in.get() != '/' || !(in >> digit.thread_stride) || digit.thread_stride < 1)) {
        return std::nullopt;
      }
      if (in.peek() == '.') in.get();
      axis.digits.push_back(digit);
    }
  }
  return Layout(std::move(axes));
}

std::string Layout::str() const {
  std::string text;
  for (const AxisLayout& axis : axes_) {
    text += (text.empty() ? "" : " ") + axis.axis + ":";
    for (const Digit& digit : axis.digits) {
      if (text.back() != ':') text += '.';
      text += digit.in_registers() ? fmt::format("r{}", digit.size)
                                   : fmt::format("t{}/{}", digit.size, digit.thread_stride);
    }
  }
  return text;
}

const AxisLayout* Layout::find(std::string_view axis) const {
  const auto found = std::ranges::find(axes_, axis, &AxisLayout::axis);
  return found == axes_.end() ? nullptr : &*found;
}

const AxisLayout& Layout::at(std::string_view axis) const {
  if (const AxisLayout* found = find(axis)) return *found;
  throw InternalError(fmt::format("the layout \"{}\" has no axis {}", str(), axis));
}

int Layout::registers() const {
  int product = 1;
  for (const AxisLayout& axis : axes_) product *= axis.registers();
  return product;
}

int Layout::owners() const {
  int product = 1;
  for (const AxisLayout& axis : axes_) product *= axis.size() / axis.registers();
  return product;
}

Layout Layout::restricted_to(const std::vector<std::string>& axes) const {
  Layout result = *this;
  std::erase_if(result.axes_,
                [&](const AxisLayout& axis) { return std::ranges::count(axes, axis.axis) == 0; });
  return result;
}

bool Layout::same_as(const Layout& other) const { return std::ranges::is_permutation(axes_, other.axes_); }

int shared_vector(int elements, int threads, int vector) {
  while (vector > 1 && elements < threads * vector) vector /= 2;
  const auto owners = [&](int length) { return std::gcd(elements / std::gcd(elements, length), threads); };
  return vector > 8 && owners(vector / 2) > owners(vector) ? vector / 2 : vector;
}

Layout blocked_layout(const std::vector<AxisSize>& shape, int threads, int vector) {
  int elements = 1;
  for (const AxisSize& axis : shape) elements *= axis.size;
  vector = shared_vector(elements, threads, vector);

  std::vector<AxisLayout> axes(shape.size());
  int stride = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    const int run = i + 1 == shape.size() ? std::gcd(vector, shape[i].size) : 1;
    int spread = std::gcd(shape[i].size / run, threads / stride);
    // A digit takes whole bits of the lane index before it takes any part of the warp index.
    if (stride * spread % warp_size != 0) spread &= -spread;
    axes[i] = {shape[i].axis, {{run}, {spread, stride}, {shape[i].size / run / spread}}};
    stride *= spread;
  }
  return Layout(std::move(axes));
}

Layout stencil_layout(const std::vector<AxisSize>& shape, int threads, int vector, int element_bytes,
                      const std::vector<std::string>& shifted, int taps) {
  const auto is_shifted = [&](const std::string& axis) { return std::ranges::count(shifted, axis) > 0; };
  if (!is_shifted(shape.back().axis) && shifted.size() > 1)
    vector = std::min(vector, std::max(taps > 9 ? 2 : 4, 4 / element_bytes));
  std::vector<AxisLayout> axes = blocked_layout(shape, threads, vector).axes();
  for (AxisLayout& axis : std::span(axes).first(axes.size() - 1))
    if (is_shifted(axis.axis)) std::ranges::stable_partition(axis.digits, &Digit::in_registers);
  return Layout(std::move(axes));
}

Layout crossed_layout(std::vector<AxisSize> shape, int threads, int vector, int crossing) {
  int elements = 1;
  for (const AxisSize& axis : shape) elements *= axis.size;
  const AxisSize last = shape.back();
  AxisSize& across = shape.end()[-2];
  vector = std::gcd(vector, last.size);
  crossing = std::gcd(crossing, across.size);
  const int whole = crossing;
  while (crossing > 1 && elements < threads * vector * crossing) crossing /= 2;
  // A warp's lanes stand 4 by 8, so that both sides fill whole sectors. The side of shorter vectors gets
  // the 8.
  shape.back().size = std::gcd(last.size, vector * (crossing < whole ? 4 : 8));
  across.size /= crossing;
  shape.insert(shape.end() - 2, {"", last.size / shape.back().size});

  std::vector<AxisLayout> axes = blocked_layout(shape, threads, vector).axes();
  const auto rest = axes.end() - 3;
  axes.back().digits.insert(axes.back().digits.end(), rest->digits.begin(), rest->digits.end());
  rest[1].digits.insert(rest[1].digits.begin(), {crossing});
  axes.erase(rest);
  return Layout(std::move(axes));
}

}  // namespace kiln::compiler
