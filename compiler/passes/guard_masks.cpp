// A mask that compares coordinates holds everywhere in most tiles, which one scalar test can tell. Only the
// tiles at an edge or on a diagonal then pay for it.
//
//   %y = tile.map where(range(%n) < %length, %x, -inf)
//
//   %y = tile.mask %x keep range(%n) < %length else -inf unless %n + 127 < %length
#include "compiler/analysis/access.h"
#include "compiler/dialect/integer.h"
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

}  // namespace

void guard_masks(tile::KernelOp kernel) {
  for (auto map : collect<tile::MapOp>(kernel)) {
    if (map.getFunction() != MathFunction::where || !is_tile(map) || !is_float(dtype_of(map.getType())))
      continue;
    const ValueRange inputs = map.getInputs();
    if (inputs[1].getType() != map.getType() || is_tile(inputs[2])) continue;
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
}

}  // namespace kiln::compiler
