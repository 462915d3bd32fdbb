#include "compiler/graph/ranges/codes.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/jit/built_program.h"

namespace kiln::graph {
namespace {

/// A schedule serves up to this far from the work that it was chosen for.
constexpr double reach = 3;
/// More are needed only by a kernel that makes a constant of a size that varies.
constexpr std::size_t most_choices = 48;

std::vector<engine::Assumption> assumptions_of(std::span<const Argument> arguments) {
  return mapped(arguments, [](const Argument& argument) {
    const compiler::ArgumentClass kind = compiler::classify(argument);
    return engine::Assumption{kind.dense, kind.alignment, kind.whole, kind.mappable};
  });
}

int quality_of(std::span<const Argument> arguments) {
  return engine::Code{.assumptions = assumptions_of(arguments)}.quality();
}

/// What a call's tensors have in common at all sizes.
class Common {
 public:
  void add(std::span<const Argument> arguments) {
    bits_.resize(arguments.size());
    best_quality_ = std::max(best_quality_, quality_of(arguments));
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const compiler::ArgumentClass kind = compiler::classify(arguments[i]);
      const Tensor& tensor = arguments[i].tensor;
      bits_[i].address |= kind.alignment;
      if (kind.dense >= 0) bits_[i].row |= tensor.sizes[kind.dense] * size_of(tensor.dtype);
    }
  }

  [[nodiscard]] int best_quality() const { return best_quality_; }

  /// With pointers that promise no more than holds at all sizes.
  [[nodiscard]] std::vector<Argument> weakened(std::vector<Argument> arguments) const {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].kind != Argument::Kind::tensor) continue;
      const auto align = [&](std::int64_t bits) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        arguments[i].tensor.data = reinterpret_cast<void*>(engine::origin + (bits & -bits));
      };
      align(bits_[i].address);
      if (compiler::classify(arguments[i]).whole) align(bits_[i].address | bits_[i].row);
    }
    return arguments;
  }

 private:
  /// The lowest that is set is the alignment.
  struct Bits {
    std::int64_t address = 0;
    std::int64_t row = 0;
  };

  std::vector<Bits> bits_;
  int best_quality_ = 0;
};

/// The copies of `repack=on` become its first steps.
engine::Code code_of(const Compiled& compiled, const Declaration& declaration,
                     std::span<const Argument> arguments) {
  engine::Code code{{compiled.binary}, compiled.launch, {declaration.name}, assumptions_of(arguments)};
  for (const Declaration::Parameter& parameter : declaration.parameters) {
    code.interface.parameters.push_back(
        {parameter.name, parameter.access != Access::scalar,
         parameter.access == Access::out || parameter.access == Access::in_out,
         parameter.storage.value_or(-1)});
  }
  if (compiled.schedule.repack != true) return code;
  const detail::BuiltProgram program(compiled, declaration, arguments);
  code.launch = {.requirements = compiled.launch.requirements};
  for (const auto& tensor : program.tensors) code.launch.scratch.push_back(tensor.layout);
  for (const auto& launch : program.launches) {
    code.launch.steps.push_back({launch.entry, launch.description});
    if (launch.binary != 0) code.binaries.push_back(program.binaries[launch.binary]);
  }
  return code;
}

}  // namespace

int Codes::number_of(engine::Code code, const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = numbers_.try_emplace(key, codes_.size());
  if (is_new) codes_.push_back(std::move(code));
  return entry->second;
}

void Codes::add(engine::Call& call, const Kernel& kernel, std::span<const Shape> terms) {
  std::vector<engine::Code> own;
  Common common;
  for (const Shape& values : terms) common.add(call.arguments(values));
  for (const Shape& values : terms) {
    std::vector<Argument> arguments = call.arguments(values);
    const double work = engine::work_of(arguments);
    const bool is_best = quality_of(arguments) == common.best_quality();
    bool has_best = false, is_taken = false;
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (std::abs(call.choices[i].work - work) > reach) continue;
      has_best |= own[i].quality() == common.best_quality();
      is_taken = is_taken || own[i].takes(arguments);
    }
    // Each amount of work gets code for the best aligned sizes, and code for all.
    const bool wants_best = is_best && !has_best;
    if (is_taken && !wants_best) continue;
    if (!own.empty() && !wants_best) arguments = common.weakened(arguments);
    if (own.size() == most_choices)
      throw Unfit{fmt::format("the kernel {} is compiled anew for each value", kernel.declaration().name)};
    Compiled compiled = kernel.compile(target_, arguments);
    // The counts of loops would lie between its scratch tensors and its copies.
    if (!compiled.launch.loops.empty()) compiled = kernel.with("repack=off").compile(target_, arguments);
    own.push_back(code_of(compiled, kernel.declaration(), arguments));
    std::string key = fmt::format("{} {} {}", fmt::ptr(&kernel.declaration()), compiled.fingerprint,
                                  compiled.schedule.str());
    for (const auto [dense, alignment, whole, mappable] : own.back().assumptions)
      key += fmt::format(" {} {} {} {}", dense, alignment, whole, mappable);
    for (const Requirement& requirement : compiled.launch.requirements)
      for (const Formula::Step& step : requirement.right.steps) key += fmt::format(" {}", step.value);
    call.choices.push_back({number_of(own.back(), key), work});
  }
}

std::vector<engine::Code> Codes::take(std::span<engine::Program> programs) {
  std::vector<engine::Code> used;
  std::map<int, int> places;
  for (engine::Program& program : programs) {
    for (engine::Call& call : program.calls) {
      for (engine::Call::Choice& choice : call.choices) {
        const auto [place, is_new] = places.try_emplace(choice.code, used.size());
        if (is_new) used.push_back(std::move(codes_[choice.code]));
        choice.code = place->second;
      }
    }
  }
  return used;
}

void Codes::add(Family& family, std::span<const Shape> points, Library& library) {
  const auto terms =
      mapped(points, [&](const Shape& point) { return family.program.terms_at(point).value(); });
  const auto kernels =
      mapped(family.firsts, [&](std::size_t launch) { return library.kernel(*family.draft, launch); });
  compile_all(mapped(kernels, [](const auto& kernel) { return kernel.second; }),
              [&](std::size_t call) { add(family.program.calls[call], kernels[call].first, terms); });
}

}  // namespace kiln::graph
