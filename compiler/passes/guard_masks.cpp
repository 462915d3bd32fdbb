// A mask that compares coordinates holds everywhere in most tiles, which one scalar test can tell. Only the
// tiles at an edge or on a diagonal then pay for it.
//
//   %y = tile.map where(range(%n) < %length, %x, -inf)
//
//   %y = tile.mask %x keep range(%n) < %length else -inf unless %n + 127 < %length
#include "compiler/analysis/access.h"
#include "compiler/analysis/scalars.h"
#include "compiler/dialect/integer.h"
#include "compiler/dialect/launch.h"
#include "compiler/passes/passes.h"

namespace kiln::compiler {
namespace {

using Implications = llvm::DenseMap<Value, Int>;

/// Whether `start` counts whole steps of `count` up to `end`.
bool never_overhangs(Value start, int count, Value end) {
  scf::ForOp loop = scf::getForInductionVarOwner(start);
  if (!loop || constant_of(loop.getStep()) != count || constant_of(loop.getLowerBound()) != 0) return false;
  const auto extent = constant_of(end);
  return extent && extent == constant_of(loop.getUpperBound()) && *extent % count == 0;
}

/// A scalar that implies every element of `condition`. Conjunctions may share parts, which `known` holds.
std::optional<Int> holds_everywhere(Builder& builder, tile::KernelOp kernel, Value condition,
                                    Implications& known) {
  if (!is_tile(condition)) return Int(builder, condition);
  if (known.contains(condition)) return known.at(condition);
  auto map = condition.getDefiningOp<tile::MapOp>();
  if (!map || map.getInputs().size() != 2) return std::nullopt;
  const Value left = map.getInputs()[0];
  const Value right = map.getInputs()[1];
  if (map.getFunction() == MathFunction::bit_and) {
    const auto first = holds_everywhere(builder, kernel, left, known);
    const auto second = first ? holds_everywhere(builder, kernel, right, known) : std::nullopt;
    if (!first || !second) return std::nullopt;
    return known[condition] = *first && *second;
  }
  const bool strict = map.getFunction() == MathFunction::less;
  if ((!strict && map.getFunction() != MathFunction::less_equal) || dtype_of(left.getType()) != int32 ||
      !start_of(left) || !start_of(right)) {
    return std::nullopt;
  }
  if (strict && !is_tile(right) &&
      never_overhangs(start_of(left), element_count(kernel, left.getType()), right))
    return Int(1);
  const Int largest = Int(builder, start_of(left)) + (element_count(kernel, left.getType()) - 1);
  const Int smallest(builder, start_of(right));
  return strict ? largest < smallest : largest <= smallest;
}

/// Whether two numbers are the same, or every launch is checked for that.
bool are_equal(Operation* where, Value a, Value b) {
  if (a == b) return true;
  const std::optional<Formula> left = formula_of(a);
  const std::optional<Formula> right = formula_of(b);
  if (!left || !right) return false;
  const auto text = [&](const Formula& formula) { return encode(where->getContext(), formula); };
  const LaunchDescription launch = launch_of(kernel_of(where));
  return llvm::any_of(launch.requirements, [&](const Requirement& checked) {
    return text(checked.left) == text(*left) && text(checked.right) == text(*right);
  });
}

/// Whether `value` is +0 wherever `inside` fails, since it is a product of loads that end there.
bool is_zero_outside(Value value, tile::MapOp inside) {
  if (auto load = value.getDefiningOp<tile::LoadOp>()) {
    const auto ends_there = [&](const auto& own) {
      return std::get<0>(own) == inside.getInputs()[0] &&
             are_equal(load, std::get<1>(own), inside.getInputs()[1]);
    };
    return fills_with_zero(load) && llvm::any_of(llvm::zip(load.getIndices(), load.getLimits()), ends_there);
  }
  if (auto fetch = value.getDefiningOp<sched::FetchOp>())
    return fetch.getSource().getType() == value.getType() && is_zero_outside(fetch.getSource(), inside);
  auto map = value.getDefiningOp<tile::MapOp>();
  const auto is_factor = [&](Value input) {
    auto own = input.getDefiningOp<tile::MapOp>();
    return (!own || own.getFunction() == MathFunction::cast) && is_zero_outside(input, inside);
  };
  return map &&
         llvm::is_contained({MathFunction::cast, MathFunction::multiply, MathFunction::abs},
                            map.getFunction()) &&
         llvm::all_of(map.getInputs(), is_factor);
}

/// An operand is rounded before it is masked, two elements at a time. The wide tile then needs no masked
/// copy. False if `mask` is not such an operand.
bool round_first(tile::MaskOp mask) {
  auto rounding = mask->hasOneUse() ? dyn_cast<tile::MapOp>(*mask->user_begin()) : tile::MapOp();
  if (!rounding || rounding.getFunction() != MathFunction::cast || element_bytes(rounding.getType()) != 2 ||
      !is_float(dtype_of(rounding.getType())) || number_of(mask.getFill()) != 0.0 || !rounding->hasOneUse() ||
      !isa<tile::MmaOp>(*rounding->user_begin()) || mask.getValue().hasOneUse())
    return false;
  Builder builder(mask.getLoc(), rounding);
  const auto rounded = [&](Value value) -> Value {
    // At once, so that what the wide tile is made of need not outlive the MMAs in between.
    const mlir::OpBuilder::InsertionGuard guard(builder);
    if (is_tile(value) && value.getParentBlock() == mask->getBlock())
      builder.setInsertionPointAfterValue(value);
    const Type element = element_of(rounding.getType());
    return tile::MapOp::create(builder, is_tile(value) ? rounding.getType() : element, MathFunction::cast,
                               value, StringAttr());
  };
  rounding.replaceAllUsesWith(tile::MaskOp::create(builder, rounded(mask.getValue()), mask.getKeep(),
                                                   rounded(mask.getFill()), mask.getInterior())
                                  .getResult());
  return true;
}

}  // namespace

void guard_masks(tile::KernelOp kernel) {
  for (auto map : collect<tile::MapOp>(kernel)) {
    if (map.getFunction() != MathFunction::where || !is_tile(map) || !is_float(dtype_of(map.getType())))
      continue;
    const ValueRange inputs = map.getInputs();
    if (inputs[1].getType() != map.getType() || is_tile(inputs[2])) continue;
    auto inside = inputs[0].getDefiningOp<tile::MapOp>();
    const std::optional<double> fill = number_of(inputs[2]);
    if (inside && inside.getFunction() == MathFunction::less && fill == 0.0 && !std::signbit(*fill) &&
        is_zero_outside(inputs[1], inside)) {
      map.replaceAllUsesWith(inputs[1]);
      continue;
    }
    Builder builder(map.getLoc(), map);
    Implications known;
    if (const auto interior = holds_everywhere(builder, kernel, inputs[0], known)) {
      if (interior->is(1)) {
        map.replaceAllUsesWith(inputs[1]);
        continue;
      }
      const Value test = interior->value(builder, builder.getI1Type());
      map.replaceAllUsesWith(
          tile::MaskOp::create(builder, inputs[1], inputs[0], inputs[2], test).getResult());
    }
  }
  canonicalize(kernel);
  bool changed = false;
  for (auto mask : collect<tile::MaskOp>(kernel)) changed |= round_first(mask);
  if (changed) canonicalize(kernel);
}

}  // namespace kiln::compiler
