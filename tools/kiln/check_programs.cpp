// Random kernels of the operations that round correctly, on extreme values. The host follows the rules of
// docs/language.md in its own floats, and every bit must agree.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "tools/kiln/check.h"

namespace kiln::cli {
namespace {

using Limits = std::numeric_limits<float>;

/// An fp32 on the host. A product remembers its factors, since an addition takes it unrounded.
struct Real {
  float value = 0;
  std::optional<std::pair<float, float>> factors;

  friend Real operator+(const Real& a, const Real& b) {
    if (b.factors) return {std::fma(b.factors->first, b.factors->second, a.value)};
    return {a.factors ? std::fma(a.factors->first, a.factors->second, b.value) : a.value + b.value};
  }
  friend Real operator-(const Real& a, const Real& b) { return {a.value - b.value}; }
  // Through double, which holds the product exactly, so that the host's compiler fuses nothing itself.
  friend Real operator*(const Real& a, const Real& b) {
    return {static_cast<float>(static_cast<double>(a.value) * b.value), std::pair(a.value, b.value)};
  }
  friend Real operator/(const Real& a, const Real& b) { return {a.value / b.value}; }
  friend Real operator-(const Real& x) { return {-x.value}; }
  friend bool operator<(const Real& a, const Real& b) { return a.value < b.value; }
  friend Real abs(const Real& x) { return {std::abs(x.value)}; }
  friend Real floor(const Real& x) { return {std::floor(x.value)}; }
  friend Real sqrt(const Real& x) { return {std::sqrt(x.value)}; }
  friend Real where(bool condition, const Real& yes, const Real& no) {
    return {(condition ? yes : no).value};
  }
  friend Real max(const Real& a, const Real& b) {
    if (std::isnan(a.value) || std::isnan(b.value)) return {Limits::quiet_NaN()};
    return where(a < b || (a.value == b.value && std::signbit(a.value)), b, a);
  }
  friend Real min(const Real& a, const Real& b) { return -max(-a, -b); }
  friend Real rounded(const Real& x, DType dtype) { return {static_cast<float>(round_to(dtype, x.value))}; }
};

Tile rounded(const Tile& x, DType dtype) { return cast(cast(x, dtype), fp32); }

/// Steps that each take earlier values, and that run on tiles and on the host alike.
class Program {
 public:
  explicit Program(std::mt19937_64& bits) {
    for (std::size_t known = inputs, count = inputs + 2 + (bits() % 6); known < count; ++known) {
      // One operand is the latest value, so that every step counts.
      Step step{static_cast<int>(bits() % kinds), known - 1, bits() % known, bits() % known};
      if (bits() % 2 == 0) std::swap(step.a, step.b);
      steps_.push_back(step);
    }
  }

  template <class Value>
  Value operator()(std::vector<Value> values) const {
    values.reserve(values.size() + steps_.size());
    for (const Step& step : steps_)
      values.push_back(apply(step.kind, values[step.a], values[step.b], values[step.c]));
    return values.back();
  }

 private:
  static constexpr std::size_t inputs = 3;
  static constexpr int kinds = 14;

  struct Step {
    int kind;
    std::size_t a, b, c;
  };

  template <class Value>
  static Value apply(int kind, const Value& a, const Value& b, const Value& c) {
    switch (kind) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b;
      case 3: return a / b;
      case 4: return (a * b) + c;
      case 5: return (a * b) - c;
      case 6: return (a * c) - (max(a, b) * c);
      case 7: return (a * c) + (b * b);
      case 8: return floor(a / b);
      case 9: return sqrt(abs(a)) - b;
      case 10: return min(a, -b);
      case 11: return where(a < b, c, -a);
      case 12: return rounded(a, bf16) + b;
      default: return rounded(a, fp16) * b;
    }
  }

  std::vector<Step> steps_;
};

/// Where the program stands in its kernel.
enum class Form : std::uint8_t { elementwise, epilogue, row_maximum };

constexpr int depth = 64;

Kernel kernel_of(const Program& program, Form form) {
  return jit([=](In x, In y, In z, In left, In right, Out out) {
    if (form == Form::row_maximum) {
      for (auto m : tiles(x.size(0))) {
        Tile top = full({m}, -infinity, fp32);
        for (auto n : reduction(x.size(1))) {
          const Tile value = program(std::vector<Tile>{x(m, n), y(m, n), z(m, n)});
          top = max(top, max(where(value < 2, value, -infinity), n));
        }
        out(m, 0) = top;
      }
      return;
    }
    for (auto [m, n] : tiles(out)) {
      Tile first = form == Form::epilogue ? zeros({m, n}, fp32) : x(m, n);
      if (form == Form::epilogue) {
        for (auto k : reduction(left.size(1))) first = mma(left(m, k), right(k, n), first);
      }
      out(m, n) = program(std::vector<Tile>{first, y(m, n), z(m, n)});
    }
  });
}

std::string first_difference(const Program& program, Form form, const std::vector<HostArray>& tensors) {
  const auto real = [&](int tensor, std::int64_t m, std::int64_t n) {
    return Real{static_cast<float>(tensors[tensor](m, n))};
  };
  const auto expected = [&](std::int64_t m, std::int64_t n) {
    Real first = form == Form::epilogue ? Real{} : real(0, m, n);
    for (int k = 0; form == Form::epilogue && k < depth; ++k) first = first + real(3, m, k) * real(4, k, n);
    return program(std::vector{first, real(1, m, n), real(2, m, n)});
  };
  const HostArray& out = tensors.back();
  for (std::int64_t m = 0; m < out.size(0); ++m) {
    for (std::int64_t n = 0; n < out.size(1); ++n) {
      Real right = form == Form::row_maximum ? Real{-Limits::infinity()} : expected(m, n);
      for (std::int64_t i = 0; form == Form::row_maximum && i < tensors[0].size(1); ++i)
        if (const Real value = expected(m, i); value.value < 2) right = max(right, value);
      const float got = real(5, m, n).value;
      const bool same = std::bit_cast<std::uint32_t>(got) == std::bit_cast<std::uint32_t>(right.value);
      if (!same && !(std::isnan(got) && std::isnan(right.value)))
        return fmt::format("({}, {}) is {} and should be {}", m, n, got, right.value);
    }
  }
  return "";
}

Trial trial_of(const Checkup& checkup, std::uint64_t number) {
  std::mt19937_64 bits((checkup.seed << 32) + number);
  const Program program(bits);
  const auto form = static_cast<Form>(number % 3);
  const auto size = [&] { return static_cast<std::int64_t>(9 + (bits() % (checkup.is_small() ? 40 : 200))); };
  const std::int64_t rows = size();
  const std::int64_t columns = size();
  std::vector<Array> arrays;
  arrays.reserve(6);
  for (int i = 0; i < 3; ++i)
    arrays.push_back(
        Array::from(fp32, {rows, columns}, extreme_values(rows * columns, bits()), checkup.device));
  arrays.push_back(Array::between(bf16, {rows, depth}, 1, 3, bits(), checkup.device));
  arrays.push_back(Array::integers(bf16, {depth, columns}, 3, bits(), checkup.device));
  arrays.emplace_back(fp32, Shape{rows, form == Form::row_maximum ? 1 : columns}, checkup.device);
  std::vector<Argument> arguments;
  arguments.reserve(arrays.size());
  for (const Array& array : arrays) arguments.push_back({.tensor = array.tensor()});

  const Kernel unscheduled = checkup.placed(kernel_of(program, form));
  const std::vector<Estimate> listed = unscheduled.candidates(arguments);
  const Schedule schedule = listed[bits() % listed.size()].schedule;
  const Kernel kernel = unscheduled.with(schedule);
  const auto run = [=] {
    kernel(arguments);
    std::vector<HostArray> tensors;
    tensors.reserve(arrays.size());
    for (const Array& array : arrays) tensors.push_back(array.download());
    return first_difference(program, form, tensors);
  };
  return {fmt::format("random kernel {} with \"{}\"", number, schedule.str()), run, {[=] {
            static_cast<void>(kernel.schedule(arguments));
          }}};
}

}  // namespace

std::vector<double> extreme_values(std::size_t count, std::uint64_t seed) {
  constexpr std::array landmarks{0.0F,     1.0F,    Limits::denorm_min(), Limits::min(),      Limits::max(),
                                 65504.0F, 0x1p24F, Limits::infinity(),   Limits::quiet_NaN()};
  std::mt19937_64 bits(seed);
  std::vector<double> values(count);
  for (double& value : values) {
    const std::uint64_t kind = bits() % 8;
    const auto word = static_cast<std::uint32_t>(bits() >> 33);
    const float mantissa = 1 + (static_cast<float>(word >> 8) * 0x1p-23F);
    const float magnitude = kind == 0   ? landmarks.at(word % landmarks.size())
                            : kind == 1 ? static_cast<float>(word % 257)
                            : kind <= 3 ? std::bit_cast<float>(word)
                                        : std::ldexp(mantissa, static_cast<int>(word % 12) - 4);
    value = bits() % 2 == 0 ? magnitude : -magnitude;
  }
  return values;
}

std::vector<Trial> program_trials(const Checkup& checkup) {
  std::vector<Trial> trials;
  for (std::uint64_t number = 0; number < 10 * checkup.samples; ++number)
    trials.push_back(trial_of(checkup, number));
  return trials;
}

}  // namespace kiln::cli
