// Follows the arithmetic by which a model made short lists of integers from its sizes.
#pragma once

#include "compiler/graph/constant.h"
#include "compiler/graph/ranges/algebra.h"

namespace kiln::graph {

/// One constant, as each sample has it.
using Versions = std::vector<ConstantPointer>;
using Elements = std::vector<Term>;

bool have_same_bits(const Constant& a, const Constant& b);
Versions operand_of(const Versions& versions, std::size_t i);

class Tracker {
 public:
  explicit Tracker(Algebra& algebra) : algebra_(algebra) {}

  /// Each element as a term.
  const std::optional<Elements>& terms_of(const Versions& versions);
  /// Whether it is the same at all sizes that pass the guards.
  bool is_fixed(const Versions& versions);

 private:
  bool has_fixed_steps(const Versions& versions);
  std::optional<Elements> follow(const Versions& versions);
  std::optional<Elements> fitted(const Versions& versions);
  std::optional<Elements> reduced(const Node& node, const HostTensor& operand);
  std::optional<Elements> computed(const Node& node, std::vector<HostTensor> operands);
  std::optional<Term> apply(const Step& step, const Elements& arguments);

  Algebra& algebra_;
  std::map<Versions, std::optional<Elements>> terms_;
  std::map<Versions, bool> fixed_;
};

}  // namespace kiln::graph
