#include "compiler/jit/built_program.h"

#include <fmt/core.h>

#include <functional>

#include "compiler/jit/repack.h"
#include "runtime/all_arguments.h"

namespace kiln::detail {
namespace {

using Op = Formula::Op;

/// Makes a launch take other tensors. `rename` is given an argument, and a dimension or else -1.
void redirect(LaunchDescription& launch, const std::function<void(int&, int&)>& rename) {
  const auto rename_whole = [&](int& argument) {
    int none = -1;
    rename(argument, none);
  };
  const auto rewrite = [&](Formula& formula) {
    for (Formula::Step& step : formula.steps) {
      if (step.op != Op::size && step.op != Op::stride) continue;
      auto argument = static_cast<int>(step.value);
      rename(argument, step.dimension);
      step.value = argument;
    }
  };
  for (Formula* formula : {&launch.clusters, &launch.partial_bytes, &launch.counter_count}) rewrite(*formula);
  for (KernelParameter& parameter : launch.parameters) {
    rewrite(parameter.formula);
    if (parameter.kind == KernelParameter::Kind::pointer) rename_whole(parameter.index);
  }
  for (TensorMapDescription& map : launch.tensor_maps) {
    rename_whole(map.argument);
    for (TensorMapDescription::Dimension& dimension : map.dimensions) {
      rewrite(dimension.size);
      rewrite(dimension.stride);
    }
  }
  for (Requirement& requirement : launch.requirements) {
    rewrite(requirement.left);
    rewrite(requirement.right);
  }
  for (int& argument : launch.unchanging) rename_whole(argument);
}

/// Puts the copy of argument `input` before all launches, and gives them the copy instead.
void add_copy(BuiltProgram& program, Target target, const std::string& name, int input, const Tensor& from,
              const Tensor& to, int dense) {
  const int copy = program.arguments++;
  if (program.arguments > max_arguments)
    throw UserError(
        fmt::format("with its copies, the kernel has more than {} arguments; use repack=off", max_arguments));
  BuiltProgram::OwnTensor tensor{
      copy, {"the copy of " + name, "repack", to.dtype, {}, dense}, compiler::classify({.tensor = to})};
  for (int i = 0; i < to.rank; ++i) tensor.layout.sizes.push_back({{{Op::size, input, i}}});
  program.tensors.push_back(std::move(tensor));
  for (BuiltProgram::Launch& launch : program.launches) {
    redirect(launch.description, [&](int& argument, int&) {
      if (argument == input) argument = copy;
    });
  }

  Compiled compiled =
      copy_kernel(to.rank).compile(target, from.transposed(dense, -1), to.transposed(dense, -1));
  redirect(compiled.launch, [&](int& argument, int& dimension) {
    argument = argument == 0 ? input : copy;
    if (dimension == dense || dimension == to.rank - 1) dimension = dense + to.rank - 1 - dimension;
  });
  program.launches.insert(program.launches.begin(),
                          {program.binaries.size(), compiled.binary.entry, std::move(compiled.launch)});
  program.binaries.push_back(std::move(compiled.binary));
  for (LaunchDescription::Loop& loop : program.loops) {
    ++loop.first;
    ++loop.end;
  }
}

}  // namespace

BuiltProgram::BuiltProgram(const Compiled& compiled, const Declaration& declaration,
                           std::span<const Argument> example)
    : binaries{compiled.binary}, loops(compiled.launch.loops) {
  const LaunchDescription& whole = compiled.launch;
  for (const LaunchDescription::Step& step : whole.steps) launches.push_back({0, step.entry, step.launch});
  if (whole.steps.empty()) {
    launches.push_back({0, compiled.binary.entry, whole});
  } else {
    requirements = whole.requirements;
  }

  const AllArguments all(whole, example);
  arguments = static_cast<int>(all.view().size());
  for (const LaunchDescription::Scratch& scratch : whole.scratch) {
    const std::size_t argument = example.size() + tensors.size();
    // The code assumes no more of its last size than follows from the caller's tensors.
    compiler::ArgumentClass kind = compiler::classify(all.view()[argument]);
    kind.whole = false;
    kind.dense = scratch.dense;
    tensors.push_back({static_cast<int>(argument), scratch, kind});
  }

  if (compiled.schedule.repack != true) return;
  const Repacking repacking(declaration, example);
  for (int i = 0; i < std::ssize(example); ++i) {
    if (repacking.dense_of_copy(i) < 0) continue;
    add_copy(*this, compiled.target, declaration.parameters[i].name, i, example[i].tensor,
             repacking.arguments()[i].tensor, repacking.dense_of_copy(i));
  }
}

}  // namespace kiln::detail
