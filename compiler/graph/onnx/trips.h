// The body of a loop, built once on tensors that hold all trips. A reduction of a slice whose bounds differ
// from trip to trip becomes a bag.
#pragma once

#include "compiler/graph/onnx/body.h"

namespace kiln::graph {

/// A value of the body, in all trips.
struct Term {
  enum class Sort : std::uint8_t {
    same,  ///< `value` is every trip's.
    each,  ///< The first axis of `value` counts the trips.
    rows,  ///< Each trip has the rows of `value` from its `begin` up to its `end`.
  };

  Sort sort = Sort::same;
  Value value;
  Value begin;
  Value end;
};
using Terms = std::vector<Term>;

inline Shape without_first(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

inline Shape with_first(std::int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  return shape;
}

/// The values of a body's names in all trips. Each is built when it is first asked for.
class Trips {
 public:
  using Outer = std::function<Term(std::string_view)>;

  Trips(Import& import, const Body& body, std::int64_t count, Outer outer)
      : import_(import), builder_(import.builder), body_(body), count_(count), outer_(std::move(outer)) {}

  void set(std::string_view name, const Term& term) { terms_[name] = term; }
  Term operator[](std::string_view name);
  /// With a first axis that counts the trips.
  [[nodiscard]] Value stacked(const Term& term) const;

 private:
  using Entry = Body::Entry;

  Term known(std::string_view name);
  void build(const Entry& entry);
  Terms branch(const Entry& entry, const Site& site, const Terms& terms);
  Term map(const Entry& entry, Site& site, const Terms& terms);
  Term move_or_reduce(const Entry& entry, Site& site, const Terms& terms);

  Import& import_;
  Builder& builder_;
  const Body& body_;
  std::int64_t count_;
  Outer outer_;
  std::unordered_map<std::string_view, Term> terms_;
};

}  // namespace kiln::graph
