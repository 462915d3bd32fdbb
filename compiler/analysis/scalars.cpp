#include "compiler/analysis/scalars.h"

#include <numeric>

namespace kiln::compiler {
namespace {

constexpr int largest_divisor = 1024;
/// A shorter formula repeats what its parts share. That text is part of a flattened loop's fingerprint.
constexpr std::size_t longest_unshared = 1024;

int argument_of(Value parameter) {
  return static_cast<int>(llvm::cast<BlockArgument>(parameter).getArgNumber());
}

/// What decides how often the body of a loop or a branch runs.
SmallVector<Value> control_of(Operation* op) {
  SmallVector<Value> control = isa<scf::ForOp>(op) ? op->getOperands().take_front(3) : op->getOperands();
  if (const Value condition = condition_of(op)) control.push_back(condition);
  return control;
}

/// The values that `value` is directly computed from.
SmallVector<Value> sources_of(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation* op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (value == loop.getInductionVar()) return {loop.getLowerBound(), loop.getStep()};
    const unsigned index =
        argument ? argument.getArgNumber() - 1 : llvm::cast<mlir::OpResult>(value).getResultNumber();
    SmallVector<Value> sources = control_of(loop);
    sources.append({loop.getInitArgs()[index], loop.getYieldedValues()[index]});
    return sources;
  }
  if (auto combine = dyn_cast<tile::CombineOp>(op); combine && !argument) {
    SmallVector<Value> sources = combine.getValues();
    llvm::append_range(sources, combine.getBody()->getTerminator()->getOperands());
    return sources;
  }
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    const unsigned index = llvm::cast<mlir::OpResult>(value).getResultNumber();
    return {branch.getCondition(), branch.thenYield().getOperand(index),
            branch.elseYield().getOperand(index)};
  }
  return op->getOperands();
}

/// The last step in computing `value` on the host, if there is one. Its operands are the operation's.
std::optional<Formula::Step> step_of(Value value) {
  using Op = Formula::Op;
  using Step = Formula::Step;
  if (!value.getType().isInteger(32)) return std::nullopt;
  if (const auto number = constant_of(value)) return Step{Op::constant, *number};
  Operation* op = value.getDefiningOp();
  if (op == nullptr) {
    if (!isa<tile::KernelOp>(value.getParentBlock()->getParentOp())) return std::nullopt;
    return Step{Op::integer, argument_of(value)};
  }
  return llvm::TypeSwitch<Operation*, std::optional<Step>>(op)
      .Case([](tile::SizeOp size) {
        return Step{Op::size, argument_of(size.getView()), static_cast<int>(size.getDimension())};
      })
      .Case([](arith::AddIOp) { return Step{Op::add}; })
      .Case([](arith::SubIOp) { return Step{Op::subtract}; })
      .Case([](arith::MulIOp) { return Step{Op::multiply}; })
      .Case([](arith::DivSIOp) { return Step{Op::divide}; })
      .Case([](arith::RemSIOp) { return Step{Op::remainder}; })
      .Case([](arith::MinSIOp) { return Step{Op::minimum}; })
      .Case([](arith::MaxSIOp) { return Step{Op::maximum}; })
      .Default(std::nullopt);
}

/// The operands of integer arithmetic, or the start and the step of a loop's counter.
SmallVector<Value> terms_of(Value value) {
  if (scf::ForOp loop = scf::getForInductionVarOwner(value)) return {loop.getLowerBound(), loop.getStep()};
  Operation* op = value.getDefiningOp();
  if (op == nullptr || !isa<arith::ArithDialect>(op->getDialect())) return {};
  return op->getOperands();
}

template <class Fact>
using Facts = llvm::SmallDenseMap<Value, Fact, 16>;

/// Finds a fact of `root` from those of its terms. Each value is visited once, however many others share it.
template <class Fact>
Fact derive(Value root, llvm::function_ref<Fact(Value, ArrayRef<Fact>)> rule) {
  Facts<Fact> facts;
  for (SmallVector<Value> pending{root}; !pending.empty();) {
    const Value value = pending.back();
    const std::size_t waiting = pending.size();
    SmallVector<Fact> known;
    for (const Value term : terms_of(value)) {
      const auto found = facts.find(term);
      found == facts.end() ? pending.push_back(term) : known.push_back(found->second);
    }
    if (pending.size() > waiting) continue;
    facts.try_emplace(value, rule(value, known));
    pending.pop_back();
  }
  return facts.lookup(root);
}

/// What the host knows of a value.
struct HostView {
  std::size_t steps =
      0;  ///< Of its formula if nothing is shared, up to `longest_unshared`. 0 if it has none.
  Value bound;
};

HostView host_view_of(Value root) {
  return derive<HostView>(root, [](Value value, ArrayRef<HostView> terms) -> HostView {
    if (step_of(value) && llvm::all_of(terms, [](const HostView& term) { return term.steps > 0; })) {
      const std::size_t steps = terms.empty() ? 1 : terms[0].steps + terms[1].steps + 1;
      return {std::min(steps, longest_unshared), value};
    }
    if (!value.getDefiningOp<arith::MinSIOp>()) return {};
    return {0, terms[0].bound ? terms[0].bound : terms[1].bound};
  });
}

}  // namespace

Formula formula(Formula::Op op, Formula left, const Formula& right) {
  llvm::append_range(left.steps, right.steps);
  left.steps.push_back({op});
  return left;
}

std::optional<Formula> formula_of(Value value) {
  const std::size_t steps = host_view_of(value).steps;
  if (steps == 0) return std::nullopt;
  Formula result;
  Facts<std::int64_t> positions;
  // Each value is met before its terms, and again after them.
  for (SmallVector<std::pair<Value, bool>> pending{{value, false}}; !pending.empty();) {
    const auto [next, after] = pending.pop_back_val();
    if (after) {
      if (steps == longest_unshared) positions[next] = std::ssize(result.steps);
      result.steps.push_back(step_of(next).value_or(Formula::Step()));
    } else if (const auto found = positions.find(next); found != positions.end()) {
      result.steps.push_back({Formula::Op::again, std::ssize(result.steps) - found->second});
    } else {
      pending.emplace_back(next, true);
      const SmallVector<Value> terms = terms_of(next);
      for (const Value term : llvm::reverse(terms)) pending.emplace_back(term, false);
    }
  }
  return result;
}

Value bound_on_host(Value value) { return host_view_of(value).bound; }

int known_divisor(Value value) {
  return derive<int>(value, [](Value next, ArrayRef<int> terms) {
    if (const auto number = constant_of(next)) return static_cast<int>(std::gcd(*number, largest_divisor));
    if (auto argument = dyn_cast<BlockArgument>(next)) {
      auto domain = dyn_cast<tile::TilesOp>(argument.getOwner()->getParentOp());
      if (!domain) return terms.empty() ? 1 : std::min(terms[0], terms[1]);
      const int size =
          size_of_axis(kernel_of(domain), llvm::cast<StringAttr>(domain.getAxes()[argument.getArgNumber()]));
      return size == 0 ? 16 : std::gcd(size, largest_divisor);
    }
    Operation* op = next.getDefiningOp();
    if (isa<tile::StepOp>(op)) return 16;
    if (auto size = dyn_cast<tile::SizeOp>(op)) {
      const tile::ViewType view = size.getView().getType();
      const bool is_whole = view.getWhole() && std::cmp_equal(size.getDimension(), view.getDense());
      return is_whole ? std::max(view.getAlignment() / element_bytes(view), 1) : 1;
    }
    if (isa<arith::MulIOp>(op)) return std::min(terms[0] * terms[1], largest_divisor);
    if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp>(op))
      return std::min(terms[0], terms[1]);
    if (isa<arith::DivSIOp>(op)) {
      const std::int64_t divisor = constant_of(op->getOperand(1)).value_or(0);
      return divisor > 0 && terms[0] % divisor == 0 ? static_cast<int>(terms[0] / divisor) : 1;
    }
    return isa<arith::SelectOp>(op) ? std::min(terms[1], terms[2]) : 1;
  });
}

bool known_not_negative(Value value) {
  return derive<bool>(value, [](Value next, ArrayRef<bool> terms) {
    if (const auto number = constant_of(next)) return *number >= 0;
    Operation* op = next.getDefiningOp();
    if (op == nullptr)
      return terms.empty() ? isa<tile::TilesOp>(next.getParentBlock()->getParentOp()) : terms[0];
    if (isa<arith::MaxSIOp>(op)) return terms[0] || terms[1];
    if (isa<arith::AddIOp, arith::MulIOp, arith::DivSIOp, arith::RemSIOp, arith::MinSIOp>(op))
      return terms[0] && terms[1];
    return isa<tile::SizeOp, tile::StepOp>(op);
  });
}

bool depends_on(Value value, llvm::function_ref<bool(Value)> test) {
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (test(seen[i])) return true;
    seen.insert_range(sources_of(seen[i]));
  }
  return false;
}

bool controlled_by(Operation* op, llvm::function_ref<bool(Value)> test) {
  for (Operation* parent = op->getParentOp(); !isa<tile::KernelOp>(parent); parent = parent->getParentOp()) {
    if (llvm::any_of(control_of(parent), [&](Value value) { return depends_on(value, test); })) return true;
  }
  return false;
}

bool is_computed(Value value) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || isa<scf::SCFDialect>(op->getDialect()) || isa<tile::MergeOp>(op))
    return is_tile(value);
  if (auto load = dyn_cast<tile::LoadOp>(op)) return load.getView().getType().getWritable();
  return op->hasTrait<tile::Computed>();
}

}  // namespace kiln::compiler
