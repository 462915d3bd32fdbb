#include "compiler/graph/ranges/algebra.h"

#include <fmt/core.h>

#include <algorithm>

namespace kiln::graph {
namespace {

using Wide = __int128_t;

/// No size, stride or offset is larger, so three of them multiply without an overflow.
constexpr std::int64_t largest = std::int64_t{1} << 41;

bool is_uniform(const Samples& samples) {
  return std::ranges::count(samples, samples[0]) == std::ssize(samples);
}

bool is_modest(Wide value) { return value > -largest && value < largest; }

}  // namespace

Algebra::Algebra(std::span<const Shape> points) : count_(points.size()) {
  for (std::int64_t size = 0; size < std::ssize(points[0]); ++size) {
    Samples samples;
    for (const Shape& point : points) samples.push_back(point[size]);
    const Term term = add({Op::integer, size}, samples);
    if (is_uniform(samples)) continue;
    atoms_.push_back(term);
    fitted_.emplace(samples, term);
  }
}

Term Algebra::add(engine::Step step, Samples samples) {
  const auto [entry, is_new] = by_step_.try_emplace(step, values_.size());
  if (is_new) {
    program.steps.push_back(step);
    values_.push_back(std::move(samples));
  }
  return entry->second;
}

Term Algebra::constant(std::int64_t value) { return add({Op::constant, value}, Samples(count_, value)); }

Term Algebra::apply(Op op, Term left, Term right) {
  if (const auto known = by_step_.find({op, left, right}); known != by_step_.end()) return known->second;
  Samples samples(count_);
  try {
    for (std::size_t i = 0; i < count_; ++i)
      samples[i] = Formula::combine(op, values_[left][i], values_[right][i]);
  } catch (const UserError& error) {
    throw Unfit{error.what()};
  }
  if (program.steps[left].op == Op::constant && program.steps[right].op == Op::constant)
    return constant(samples[0]);
  return add({op, left, right}, std::move(samples));
}

Term Algebra::scaled(Term term, std::int64_t factor) {
  return factor == 1 ? term : apply(Op::multiply, term, constant(factor));
}

std::optional<Term> Algebra::fit_line(const Samples& samples, std::initializer_list<Term> factors) {
  const auto product = [&](std::size_t i) {
    Wide all = 1;
    for (const Term factor : factors) all *= values_[factor][i];
    return all;
  };
  const std::size_t other =
      std::ranges::find_if(samples, [&](auto v) { return v != samples[0]; }) - samples.begin();
  const Wide first = product(0), run = product(other) - first, rise = Wide{samples[other]} - samples[0];
  if (!is_modest(first) || !is_modest(run) || run == 0 || rise % run != 0) return std::nullopt;
  const Wide slope = rise / run, start = samples[0] - slope * first;
  if (!is_modest(slope) || !is_modest(start)) return std::nullopt;
  for (std::size_t i = 1; i < count_; ++i)
    if (!is_modest(product(i)) || start + slope * product(i) != samples[i]) return std::nullopt;
  Term term = *factors.begin();
  for (const Term factor : std::span(factors).subspan(1)) term = apply(Op::multiply, term, factor);
  term = scaled(term, static_cast<std::int64_t>(slope));
  return start == 0 ? term : apply(Op::add, term, constant(static_cast<std::int64_t>(start)));
}

std::optional<Term> Algebra::fit_plane(const Samples& samples, Term first, Term second) {
  const auto rise = [](const Samples& of, std::size_t i) { return Wide{of[i]} - of[0]; };
  const Samples &x = values_[first], &y = values_[second];
  for (std::size_t i = 2; i < count_; ++i) {
    const Wide area = rise(x, 1) * rise(y, i) - rise(x, i) * rise(y, 1);
    if (area == 0) continue;
    const Wide a = (rise(samples, 1) * rise(y, i) - rise(samples, i) * rise(y, 1)) / area;
    const Wide b = (rise(x, 1) * rise(samples, i) - rise(x, i) * rise(samples, 1)) / area;
    if (!is_modest(a) || !is_modest(b)) break;
    const Wide start = samples[0] - a * x[0] - b * y[0];
    for (std::size_t j = 1; j < count_; ++j)
      if (!is_modest(start) || start + a * x[j] + b * y[j] != samples[j]) return std::nullopt;
    const Term left = scaled(first, static_cast<std::int64_t>(a));
    const Term sum = apply(Op::add, left, scaled(second, static_cast<std::int64_t>(b)));
    return start == 0 ? sum : apply(Op::add, sum, constant(static_cast<std::int64_t>(start)));
  }
  return std::nullopt;
}

std::optional<Term> Algebra::search(const Samples& samples) {
  const std::size_t count = atoms_.size();
  std::optional<Term> found;
  for (std::size_t i = 0; !found && i < count; ++i) found = fit_line(samples, {atoms_[i]});
  for (std::size_t i = 0; !found && i < count; ++i)
    for (std::size_t j = 0; !found && j <= i; ++j) found = fit_line(samples, {atoms_[i], atoms_[j]});
  for (std::size_t i = 0; !found && i < count; ++i)
    for (std::size_t j = 0; !found && j < i; ++j) found = fit_plane(samples, atoms_[i], atoms_[j]);
  for (std::size_t i = 0; !found && i < count; ++i)
    for (std::size_t j = 0; !found && j <= i; ++j)
      for (std::size_t k = 0; !found && k <= j; ++k)
        found = fit_line(samples, {atoms_[i], atoms_[j], atoms_[k]});
  return found;
}

std::optional<Term> Algebra::fit(const Samples& samples) {
  if (is_uniform(samples)) return constant(samples[0]);
  if (const auto known = fitted_.find(samples); known != fitted_.end()) return known->second;
  if (!std::ranges::all_of(samples, is_modest)) return std::nullopt;
  const std::optional<Term> found = search(samples);
  if (!found) return std::nullopt;
  fitted_.emplace(samples, *found);
  // A multiple of an atom adds nothing.
  const engine::Step step = program.steps[*found];
  if (step.op != Op::multiply || program.steps[step.right].op != Op::constant) {
    atoms_.push_back(*found);
  } else if (std::ranges::count(atoms_, step.left) == 0) {
    atoms_.push_back(static_cast<Term>(step.left));
  }
  return found;
}

Term Algebra::require(const Samples& samples, std::string_view what) {
  if (const std::optional<Term> term = fit(samples)) return *term;
  throw Unfit{fmt::format("{} is no simple formula of the sizes", what)};
}

void Algebra::settle(Term term) {
  const Samples samples = values_[term];
  if (const std::optional<Term> simple = fit(samples)) return guard(term, *simple);
  if (!std::ranges::all_of(samples, is_modest))
    throw Unfit{"a number that follows from the sizes is too large"};
  fitted_.emplace(samples, term);
  atoms_.push_back(term);
}

void Algebra::guard(Term left, Term right) {
  if (left != right && guards_.emplace(left, right).second) program.guards.emplace_back(left, right);
}

void Algebra::guard_at_least(Term term, std::int64_t least) {
  const Term bound = constant(least);
  guard(apply(Op::minimum, term, bound), bound);
}

}  // namespace kiln::graph
