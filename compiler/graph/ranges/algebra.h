// Finds each number of a plan as a formula of the sizes, from its values at several samples of them.
//
// Such a number is a polynomial of the sizes and of the quotients, minima and maxima that the builder's trail
// records. The trail's operations become terms exactly. A polynomial is accepted if it matches more samples
// than it has coefficients, by at least three.
#pragma once

#include <map>
#include <set>

#include "runtime/engine/blueprint.h"

namespace kiln::graph {

using engine::Term;

/// A number's value at each sample.
using Samples = Shape;

template <class Range, class Function>
auto mapped(const Range& range, Function function) {
  std::vector<std::decay_t<decltype(function(*range.begin()))>> results;
  for (const auto& item : range) results.push_back(function(item));
  return results;
}

/// No one program serves these samples.
struct Unfit {
  std::string reason;
};

class Algebra {
 public:
  using Op = Formula::Op;

  /// `points` has the sizes of each sample.
  explicit Algebra(std::span<const Shape> points);

  /// The first terms are the sizes.
  [[nodiscard]] const Samples& operator[](Term term) const { return values_[term]; }
  Term constant(std::int64_t value);
  /// Throws `Unfit` on an overflow.
  Term apply(Op op, Term left, Term right);

  std::optional<Term> fit(const Samples& samples);
  /// Throws `Unfit`, which names `what`.
  Term require(const Samples& samples, std::string_view what);

  /// Later fits may use the term. If it matches a polynomial instead, it is guarded to go on doing so.
  void settle(Term term);
  void guard(Term left, Term right);
  void guard_at_least(Term term, std::int64_t least);

  /// It has only its steps and guards.
  engine::Program program;

 private:
  Term add(engine::Step step, Samples samples);
  Term scaled(Term term, std::int64_t factor);
  std::optional<Term> fit_line(const Samples& samples, std::initializer_list<Term> factors);
  std::optional<Term> fit_plane(const Samples& samples, Term first, Term second);
  std::optional<Term> search(const Samples& samples);

  std::size_t count_;
  std::vector<Samples> values_;
  std::map<engine::Step, Term> by_step_;
  std::map<Samples, Term> fitted_;
  std::vector<Term> atoms_;
  std::set<std::pair<Term, Term>> guards_;
};

}  // namespace kiln::graph
