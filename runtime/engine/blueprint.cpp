#include "runtime/engine/blueprint.h"

#include <algorithm>
#include <cmath>

#include "runtime/all_arguments.h"

namespace kiln::engine {
namespace {

bool fits(const Assumption& assumed, const Tensor& tensor) {
  const int unit = std::max(assumed.alignment / size_of(tensor.dtype), 1);
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % assumed.alignment != 0) return false;
  for (int i = 0; i < tensor.rank; ++i) {
    const std::int64_t size = tensor.sizes[i], stride = tensor.strides[i];
    if ((i == assumed.dense && assumed.whole && size % unit != 0) || (assumed.mappable && size == 0))
      return false;
    if (size <= 1) continue;
    if (i == assumed.dense ? stride != 1 : stride % unit != 0) return false;
    if (assumed.mappable && (stride == 0 || stride >= (std::int64_t{1} << 40) / size_of(tensor.dtype)))
      return false;
  }
  return true;
}

}  // namespace

bool Code::takes(std::span<const Argument> arguments) const {
  for (std::size_t i = 0; i < arguments.size(); ++i)
    if (arguments[i].kind == Argument::Kind::tensor && !fits(assumptions.at(i), arguments[i].tensor))
      return false;
  const auto hold = [&](std::span<const Argument> all) {
    return std::ranges::all_of(launch.requirements, [&](const Requirement& requirement) {
      return requirement.left.evaluate(all, 1) == requirement.right.evaluate(all, 1);
    });
  };
  return launch.scratch.empty() && launch.loops.empty() ? hold(arguments)
                                                        : hold(AllArguments(launch, arguments).view());
}

int Code::quality() const {
  return static_cast<int>(std::ranges::count(assumptions, true, &Assumption::mappable));
}

std::vector<Argument> Call::arguments(std::span<const std::int64_t> terms) const {
  std::vector<Argument> all(operands.size());
  for (auto argument = all.begin(); const Operand& operand : operands) {
    *argument = {.kind = operand.kind, .integer = terms[operand.value], .real = operand.real};
    Tensor& tensor = (argument++)->tensor;
    if (operand.kind != Argument::Kind::tensor) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    tensor = {reinterpret_cast<void*>(origin + terms[operand.value] * size_of(operand.dtype)), operand.dtype,
              static_cast<int>(operand.sizes.size())};
    for (int i = 0; i < tensor.rank; ++i) {
      tensor.sizes.at(i) = terms[operand.sizes[i]];
      tensor.strides.at(i) = terms[operand.strides[i]];
    }
  }
  return all;
}

double work_of(std::span<const Argument> arguments) {
  constexpr double few = 4096;
  double all = few, last = few;
  for (const Argument& argument : arguments) {
    if (argument.kind != Argument::Kind::tensor) continue;
    last = std::max(static_cast<double>(argument.tensor.count()), few);
    all += last;
  }
  return std::log2(all * last);
}

std::optional<Shape> Program::terms_at(std::span<const std::int64_t> sizes) const {
  Shape terms;
  terms.reserve(steps.size());
  try {
    for (const auto& [op, left, right] : steps) {
      terms.push_back(op == Formula::Op::constant  ? left
                      : op == Formula::Op::integer ? sizes[left]
                                                   : Formula::combine(op, terms.at(left), terms.at(right)));
    }
  } catch (const UserError&) {
    return std::nullopt;
  }
  return terms;
}

bool Program::holds(std::span<const std::int64_t> terms) const {
  return std::ranges::all_of(guards,
                             [&](const auto& guard) { return terms[guard.first] == terms[guard.second]; });
}

}  // namespace kiln::engine
