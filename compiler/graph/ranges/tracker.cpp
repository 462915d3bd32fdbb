#include "compiler/graph/ranges/tracker.h"

#include <algorithm>
#include <cstring>

namespace kiln::graph {
namespace {

using Op = Formula::Op;

bool agree(const Versions& versions, const auto& property) {
  return std::ranges::all_of(versions,
                             [&](const auto& one) { return property(*one) == property(*versions[0]); });
}

}  // namespace

bool have_same_bits(const Constant& a, const Constant& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  const HostTensor first = a.value().packed(), second = b.value().packed();
  return std::memcmp(first.memory.get(), second.memory.get(), first.bytes()) == 0;
}

Versions operand_of(const Versions& versions, std::size_t i) {
  return mapped(versions, [i](const ConstantPointer& one) { return one->origin().operands()[i]; });
}

const std::optional<Elements>& Tracker::terms_of(const Versions& versions) {
  if (const auto known = terms_.find(versions); known != terms_.end()) return known->second;
  return terms_.emplace(versions, follow(versions)).first->second;
}

bool Tracker::is_fixed(const Versions& versions) {
  if (std::ranges::count(versions, versions[0]) == std::ssize(versions)) return true;
  if (!agree(versions, std::mem_fn(&Constant::key))) return false;
  if (const auto known = fixed_.find(versions); known != fixed_.end()) return known->second;
  bool fixed = true;
  if (const std::optional<Elements>& terms = terms_of(versions)) {
    for (const Term term : *terms) algebra_.settle(term);
  } else {
    fixed = has_fixed_steps(versions);
  }
  return fixed_[versions] = fixed;
}

bool Tracker::has_fixed_steps(const Versions& versions) {
  bool fixed = agree(versions, [](const Constant& one) { return one.origin().node().numbers; });
  for (std::size_t i = 0; i < versions[0]->origin().operands().size(); ++i)
    fixed = fixed && is_fixed(operand_of(versions, i));
  return fixed;
}

std::optional<Elements> Tracker::follow(const Versions& versions) {
  const Constant& first = versions[0]->origin();
  if (is_float(first.dtype()) || !versions[0]->is_literal() ||
      !agree(versions, std::mem_fn(&Constant::shape)))
    return std::nullopt;
  if (first.operands().empty() || (agree(versions, std::mem_fn(&Constant::key)) && has_fixed_steps(versions)))
    return fitted(versions);
  if (!agree(versions, [](const Constant& one) { return one.origin().node().numbers; })) return std::nullopt;
  Node node = first.node();
  // Elements are moved and broadcast as any integers are.
  std::vector<HostTensor> operands;
  for (std::size_t i = 0; i < first.operands().size(); ++i) {
    const Versions operand = operand_of(versions, i);
    if (node.kind == Kind::gather && i == 1) {
      if (!is_fixed(operand)) return std::nullopt;
      operands.push_back(operand[0]->value());
      continue;
    }
    const std::optional<Elements>& terms = terms_of(operand);
    if (!terms) return std::nullopt;
    operands.push_back(
        HostTensor::from(int32, operand[0]->shape(), std::vector<Number>(terms->begin(), terms->end())));
  }
  if (node.kind == Kind::pointwise) return computed(node, operands);
  if (node.kind == Kind::reduce && count_of(node.shape) == 1) return reduced(node, operands[0]);
  if (!is_view(node.kind) && node.kind != Kind::gather && node.kind != Kind::concat) return std::nullopt;
  node.dtype = int32;
  const std::vector<Number> moved = evaluate(node, operands).values();
  return Elements(moved.begin(), moved.end());
}

std::optional<Elements> Tracker::fitted(const Versions& versions) {
  const auto values = mapped(versions, [](const ConstantPointer& one) { return one->value().values(); });
  Elements terms;
  for (std::size_t i = 0; i < values[0].size(); ++i) {
    const auto term =
        algebra_.fit(mapped(values, [i](const auto& all) { return static_cast<std::int64_t>(all[i]); }));
    if (!term) return std::nullopt;
    terms.push_back(*term);
  }
  return terms;
}

std::optional<Elements> Tracker::reduced(const Node& node, const HostTensor& operand) {
  const std::vector<Number> all = operand.values();
  std::optional<Term> total = static_cast<Term>(all[0]);
  for (std::size_t i = 1; total && i < all.size(); ++i)
    total = apply({node.chain[0].function, node.dtype}, {*total, static_cast<Term>(all[i])});
  return total ? std::optional(Elements{*total}) : std::nullopt;
}

std::optional<Elements> Tracker::computed(const Node& node, std::vector<HostTensor> operands) {
  for (HostTensor& operand : operands) operand.view = operand.view.broadcast_to(node.shape);
  const auto values = mapped(operands, std::mem_fn(&HostTensor::values));
  Elements terms;
  for (std::int64_t i = 0; i < count_of(node.shape); ++i) {
    const Step& step = node.chain[0];
    const auto term =
        apply(step, mapped(step.arguments, [&](int at) { return static_cast<Term>(values[at][i]); }));
    if (!term) return std::nullopt;
    terms.push_back(*term);
  }
  return terms;
}

std::optional<Term> Tracker::apply(const Step& step, const Elements& arguments) {
  const Term a = arguments.front(), b = arguments.back(), zero = algebra_.constant(0),
             one = algebra_.constant(1);
  const auto of = [&](Op op, Term left, Term right) { return algebra_.apply(op, left, right); };
  const auto less = [&](Term x, Term y) {
    return of(Op::minimum, of(Op::subtract, of(Op::maximum, x, y), x), one);
  };
  const auto differ = [&](Term x, Term y) { return less(of(Op::minimum, x, y), of(Op::maximum, x, y)); };
  const bool logical = step.dtype == boolean;
  // A narrower integer could wrap.
  if (!logical && size_of(step.dtype) < 4) return std::nullopt;
  switch (step.function) {
    case Function::sum:
    case Function::add: return of(Op::add, a, b);
    case Function::subtract: return of(Op::subtract, a, b);
    case Function::product:
    case Function::multiply: return of(Op::multiply, a, b);
    case Function::divide: return of(Op::divide, a, b);
    case Function::remainder: return of(Op::remainder, a, b);
    case Function::smallest:
    case Function::minimum: return of(Op::minimum, a, b);
    case Function::largest:
    case Function::maximum: return of(Op::maximum, a, b);
    case Function::less: return less(a, b);
    case Function::less_equal: return of(Op::subtract, one, less(b, a));
    case Function::equal: return of(Op::subtract, one, differ(a, b));
    case Function::where:
      return of(Op::add, of(Op::multiply, a, arguments[1]), of(Op::multiply, of(Op::subtract, one, a), b));
    case Function::cast: return logical ? differ(a, zero) : a;
    case Function::negate: return of(Op::subtract, zero, a);
    case Function::abs: return of(Op::maximum, a, of(Op::subtract, zero, a));
    case Function::bit_and: return logical ? std::optional(of(Op::minimum, a, b)) : std::nullopt;
    case Function::bit_or: return logical ? std::optional(of(Op::maximum, a, b)) : std::nullopt;
    case Function::bit_xor: return logical ? std::optional(differ(a, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace kiln::graph
