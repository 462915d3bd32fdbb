#include "kiln/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <ostream>

#include "runtime/parallel.h"
#include "runtime/stopwatch.h"

namespace kiln {
namespace {

// A slow reference gives the fewer samples.
constexpr std::int64_t least_samples = 32;
constexpr std::int64_t usual_samples = 256;
constexpr double usual_seconds = 0.25;
constexpr std::int64_t most_samples = std::int64_t{1} << 24;
constexpr std::size_t most_suspects = 64;

bool close(DType type, double actual, double expected, double tolerance, double scale) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) && std::isnan(expected);
  if (std::isfinite(expected) && std::abs(actual - expected) <= tolerance * (std::abs(expected) + scale))
    return true;
  if (actual == round_to(type, expected)) return true;
  // fp16 has so few exponents that the values of a softmax are subnormal, where its steps stop shrinking.
  return type == fp16 && tolerance > 0 && std::abs(actual - expected) <= 0x1p-24;
}

/// Visits every ordinal below `count` once, such that each beginning of the visit is evenly spread.
class Spread {
 public:
  explicit Spread(std::int64_t count)
      : count_(count), step_(static_cast<std::int64_t>(static_cast<double>(count) * 0.6180339887)) {
    while (std::gcd(step_, count_) != 1) ++step_;
  }

  std::int64_t operator[](std::int64_t i) const {
    return static_cast<std::int64_t>(static_cast<__int128_t>(i) * step_ % count_);
  }

 private:
  std::int64_t count_;
  std::int64_t step_;
};

class RootMeanSquare {
 public:
  void add(double value) {
    if (!std::isfinite(value)) return;
    squares_ += value * value;
    ++count_;
  }

  [[nodiscard]] double value() const { return count_ > 0 ? std::sqrt(squares_ / count_) : 0; }

 private:
  double squares_ = 0;
  double count_ = 0;
};

/// Up to 64 elements in the row of `at`. A row's errors follow its own values, which may be far larger than
/// the others, as the first rows of causal attention are.
std::vector<Coordinates> row_of(const Tensor& tensor, const Coordinates& at) {
  if (tensor.rank < 2) return {};
  const std::int64_t length = tensor.sizes[tensor.rank - 1];
  std::vector<Coordinates> row(std::min<std::int64_t>(length, 64), at);
  for (std::int64_t i = 0; i < std::ssize(row); ++i) row[i][tensor.rank - 1] = i * length / std::ssize(row);
  return row;
}

std::vector<double> values_at(std::span<const Coordinates> places,
                              const std::function<double(const Coordinates&)>& value) {
  std::vector<double> values(places.size());
  parallel_for(places.size(), [&](std::size_t i) { values[i] = value(places[i]); });
  return values;
}

/// Calls `visit(first position, length)` on several threads, for runs along the last dimension that cover
/// `tensor`.
void for_each_run(const Tensor& tensor, const std::function<void(Coordinates, std::int64_t)>& visit) {
  constexpr std::int64_t block = 1 << 18;
  const std::int64_t count = tensor.count();
  const std::int64_t row = tensor.rank > 0 ? tensor.sizes[tensor.rank - 1] : 1;
  parallel_for((count + block - 1) / block, [&](std::size_t index) {
    const std::int64_t end = std::min(count, static_cast<std::int64_t>(index + 1) * block);
    for (auto at = static_cast<std::int64_t>(index) * block; at < end;) {
      const std::int64_t length = std::min(end - at, row - at % row);
      visit(tensor.position(at), length);
      at += length;
    }
  });
}

/// The corners, where masks go wrong, and some elements that are NaN.
std::vector<Coordinates> suspects_of(const HostArray& actual) {
  const Tensor& tensor = actual.tensor();
  const int last = std::max(tensor.rank - 1, 0);
  std::vector<Coordinates> suspects;
  std::mutex mutex;
  for_each_run(tensor, [&](Coordinates at, std::int64_t length) {
    for (; length > 0 && !std::isnan(actual[at]); --length) ++at[last];
    if (length == 0) return;
    const std::scoped_lock lock(mutex);
    if (suspects.size() < most_suspects) suspects.push_back(at);
  });
  for (int corner = 0; corner < 1 << tensor.rank; ++corner) {
    Coordinates& at = suspects.emplace_back();
    for (int i = 0; i < tensor.rank; ++i) at[i] = (corner >> i & 1) * (tensor.sizes[i] - 1);
  }
  return suspects;
}

}  // namespace

Comparison compare(const HostArray& actual, const std::function<double(const Coordinates&)>& expected,
                   double tolerance, double seconds) {
  const Tensor& tensor = actual.tensor();
  Comparison result{.count = tensor.count()};
  if (result.count == 0) return result;

  const Spread spread(result.count);
  const std::int64_t wanted = std::min(result.count, most_samples);
  const Stopwatch watch;
  std::vector<double> values;
  do {
    const std::int64_t begin = std::ssize(values);
    const std::int64_t group = begin < usual_samples ? 1 : 16;
    const std::int64_t end = std::min(wanted, begin + std::max(least_samples, begin / 2));
    values.resize(end);
    parallel_for((end - begin + group - 1) / group, [&](std::size_t index) {
      const std::int64_t first = begin + static_cast<std::int64_t>(index) * group;
      for (std::int64_t i = first; i < std::min(end, first + group); ++i)
        values[i] = expected(tensor.position(spread[i]));
    });
  } while (std::ssize(values) < wanted &&
           watch.seconds() < std::max(seconds, std::ssize(values) < usual_samples ? usual_seconds : 0));

  RootMeanSquare all;
  for (const double value : values) all.add(value);
  const double scale = all.value();
  const auto judge = [&](const Coordinates& at, double value) {
    result.largest_error = std::fmax(result.largest_error, std::abs(actual[at] - value));
    const auto fits = [&](double typical) {
      return close(tensor.dtype, actual[at], value, tolerance, typical);
    };
    if (fits(scale)) return;
    if (tolerance > 0 && result.wrong == 0) {
      RootMeanSquare row;
      for (const double other : values_at(row_of(tensor, at), expected)) row.add(other);
      if (fits(row.value())) return;
    }
    if (result.wrong++ > 0) return;
    result.first_wrong =
        fmt::format("({}) is {:.7g} and should be {:.7g}",
                    fmt::join(at.begin(), at.begin() + tensor.rank, ", "), actual[at], value);
  };
  result.checked = std::ssize(values);
  for (std::int64_t i = 0; i < result.checked; ++i) judge(tensor.position(spread[i]), values[i]);
  if (result.checked == result.count || result.wrong > 0) return result;
  const std::vector<Coordinates> suspects = suspects_of(actual);
  for (std::size_t i = 0; const double value : values_at(suspects, expected)) judge(suspects[i++], value);
  return result;
}

bool agree(const HostArray& a, const HostArray& b, double tolerance) {
  const Tensor& tensor = a.tensor();
  if (tensor.shape() != b.tensor().shape() || tensor.dtype != b.tensor().dtype) return false;
  if (tensor.count() == 0) return true;
  if (tensor.strides == b.tensor().strides && std::memcmp(tensor.data, b.tensor().data, tensor.extent()) == 0)
    return true;
  const Spread spread(tensor.count());
  RootMeanSquare all;
  for (std::int64_t i = 0; i < std::min<std::int64_t>(tensor.count(), 4096); ++i)
    all.add(b[tensor.position(spread[i])]);
  const double scale = all.value();
  const int last = std::max(tensor.rank - 1, 0);
  std::atomic<bool> same = true;
  for_each_run(tensor, [&](Coordinates at, std::int64_t length) {
    const auto fits = [&](double typical) { return close(tensor.dtype, a[at], b[at], tolerance, typical); };
    const auto* left = static_cast<const std::byte*>(tensor.address(at));
    const auto* right = static_cast<const std::byte*>(b.tensor().address(at));
    const int bytes = size_of(tensor.dtype);
    for (std::int64_t i = 0; i < length && same; ++i, ++at[last]) {
      // Most elements have the same bits even where the sums ran in another order.
      const std::byte* own = left + (i * tensor.strides[last] * bytes);
      if (std::equal(own, own + bytes, right + (i * b.tensor().strides[last] * bytes))) continue;
      if (fits(scale)) continue;
      RootMeanSquare row;
      for (const Coordinates& other : row_of(tensor, at)) row.add(b[other]);
      if (!fits(row.value())) same = false;
    }
  });
  return same;
}

double tolerance_of(DType type) {
  if (!is_float(type)) return 0;
  // An MMA truncates both of its tf32 operands. fp32 sums lose more than one rounding does.
  return std::max((type == tf32 ? 4 : 2) * epsilon_of(type), 0x1p-13);
}

std::string Comparison::str() const {
  const std::string scope = checked == count ? fmt::format("{} elements", count)
                                             : fmt::format("{} sampled elements of {}", checked, count);
  if (wrong > 0) return fmt::format("wrong in {} of {}: {}", wrong, scope, first_wrong);
  return fmt::format("right in all {}; the largest error is {:.3g}", scope, largest_error);
}

std::ostream& operator<<(std::ostream& out, const Comparison& comparison) { return out << comparison.str(); }

}  // namespace kiln
