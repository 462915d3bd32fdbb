#include "compiler/analysis/positions.h"

#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"

namespace kiln::compiler {
namespace {

using Fn = MathFunction;

std::optional<std::int64_t> fold(Fn function, std::int64_t a, std::int64_t b) {
  switch (function) {
    case Fn::broadcast: return a;
    case Fn::add: return a + b;
    case Fn::subtract: return a - b;
    case Fn::multiply: return a * b;
    case Fn::divide: return b > 0 ? std::optional(a / b) : std::nullopt;
    case Fn::remainder: return b > 0 ? std::optional(a % b) : std::nullopt;
    case Fn::minimum: return std::min(a, b);
    case Fn::maximum: return std::max(a, b);
    case Fn::bit_and: return a & b;
    case Fn::bit_or: return a | b;
    case Fn::bit_xor: return a ^ b;
    case Fn::shift_left: return b >= 0 && b < 32 ? std::optional(a << b) : std::nullopt;
    case Fn::shift_right: return b >= 0 && b < 32 ? std::optional(a >> b) : std::nullopt;
    default: return std::nullopt;
  }
}

/// One of a slice's new axes, and how far a step along it goes in the sliced axes, counted row-major.
struct Stride {
  StringAttr axis;
  int size = 1;
  int points = 1;  ///< Between neighbours along it, where all of the new axes' elements are listed.
  int step = 1;
};

/// The shortest first; none unless the positions are linear in the new axes.
std::optional<SmallVector<Stride>> strides_of(tile::SliceOp slice) {
  constexpr int most_points = 1 << 16;
  const tile::KernelOp kernel = kernel_of(slice);
  SmallVector<Stride> strides;
  int points = 1;
  for (const StringAttr axis : axes_of(slice.getType())) {
    const auto is_along = [&](Type type) { return has_axis(type, axis); };
    if (llvm::none_of(slice.getPositions().getTypes(), is_along)) continue;
    const int size = size_of_axis(kernel, axis);
    const bool is_kept = is_along(slice.getValue().getType()) && !llvm::is_contained(slice.getAxes(), axis);
    if (is_kept || size > most_points / points) return std::nullopt;
    strides.push_back({axis, size, points});
    points *= size;
  }
  Positions evaluate(points, [&](tile::RangeOp range) {
    const auto* own =
        llvm::find_if(strides, [&](const Stride& one) { return one.axis == range_axis(range); });
    return [own](int point) { return point / own->points % own->size; };
  });
  std::vector<int> flat(points);
  for (const auto [axis, positions] :
       llvm::zip(slice.getAxes().getAsRange<StringAttr>(), slice.getPositions())) {
    const std::vector<int> places = evaluate(positions);
    const int size = size_of_axis(kernel, axis);
    // A new axis may be padded, and so reach past the end.
    const int end = axis == slice.getAxes()[0] ? 2 * size : size;
    if (places.empty() || llvm::any_of(places, [&](int place) { return place < 0 || place >= end; }))
      return std::nullopt;
    for (auto [sum, place] : llvm::zip(flat, places)) sum = (sum * size) + place;
  }
  for (Stride& stride : strides) {
    if (stride.size == 1) continue;
    stride.step = flat[stride.points] - flat[0];
    for (int point = 0; point < points; ++point) {
      if (point / stride.points % stride.size > 0 && flat[point] - flat[point - stride.points] != stride.step)
        return std::nullopt;
    }
  }
  llvm::stable_sort(strides, [](const Stride& a, const Stride& b) { return a.step < b.step; });
  return strides;
}

/// Takes digits that count to `size` from the back of `digits`, and cuts or pads the last if need be.
std::optional<std::vector<Digit>> take_digits(std::vector<Digit>& digits, int size) {
  std::vector<Digit> taken;
  while (size > 1 && !digits.empty()) {
    Digit& next = digits.back();
    if (digits.size() == 1 && next.in_registers()) next.size = std::max(next.size, size);
    const int part = std::min(size, next.size);
    if (size % part != 0 || next.size % part != 0) break;
    taken.push_back({part, next.thread_stride});
    size /= part;
    next = {next.size / part, next.thread_stride * part};
    if (next.size == 1) digits.pop_back();
  }
  if (digits.empty()) taken.push_back({std::exchange(size, 1)});
  return size == 1 ? std::optional(taken) : std::nullopt;
}

}  // namespace

std::vector<int> Positions::operator()(Value tile) {
  if (const auto found = known_.find(tile); found != known_.end()) return found->second;
  if (dtype_of(tile.getType()) != int32) return {};
  std::vector<int> left(points_);
  std::vector<int> right(points_);
  Fn function = Fn::add;
  if (const auto number = constant_of(tile)) {
    llvm::fill(left, static_cast<int>(*number));
  } else if (auto range = tile.getDefiningOp<tile::RangeOp>()) {
    left = (*this)(range.getStart());
    llvm::transform(llvm::seq(points_), right.begin(), coordinates_(range));
  } else if (auto map = tile.getDefiningOp<tile::MapOp>()) {
    function = map.getFunction();
    left = (*this)(map.getInputs().front());
    right = left.empty() ? left : (*this)(map.getInputs().back());
  } else {
    return {};
  }
  if (left.empty() || right.empty()) return {};
  for (auto [a, b] : llvm::zip(left, right)) {
    const auto result = fold(function, a, b);
    if (!result || !std::in_range<int>(*result)) return {};
    a = static_cast<int>(*result);
  }
  return known_[tile] = left;
}

std::optional<Layout> layout_in_place(tile::SliceOp slice, const Layout& source) {
  const auto strides = strides_of(slice);
  if (!strides) return std::nullopt;
  // Of the sliced axes, the most significant first.
  std::vector<Digit> digits;
  std::vector<AxisLayout> axes = source.axes();
  for (const StringRef axis : slice.getAxes().getAsValueRange<StringAttr>()) {
    llvm::append_range(digits, llvm::reverse(source.at(axis).digits));
    std::erase(axes, source.at(axis));
  }
  // What the slice passes over must lie in registers, or some threads would hold nothing.
  const auto in_registers = [](ArrayRef<Digit> some) {
    return std::ranges::all_of(some, &Digit::in_registers);
  };
  const auto kept = std::ssize(axes);
  int reached = 1;
  for (const Stride& stride : *strides) {
    const int step = stride.size == 1 ? reached : stride.step;
    if (step < reached || step % reached != 0) return std::nullopt;
    const auto skipped = take_digits(digits, step / reached);
    const auto own = take_digits(digits, stride.size);
    if (!skipped || !own || !in_registers(*skipped)) return std::nullopt;
    axes.insert(axes.begin() + kept, {stride.axis.str(), *own});
    reached = step * stride.size;
  }
  return in_registers(digits) ? std::optional(Layout(axes)) : std::nullopt;
}

}  // namespace kiln::compiler
