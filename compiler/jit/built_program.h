// What a built kernel does in one call under one schedule: the copies of `repack=on`, and then its launches.
#pragma once

#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "kiln/kernel.h"

namespace kiln::detail {

struct BuiltProgram {
  struct Launch {
    std::size_t binary = 0;
    std::string entry;
    LaunchDescription description;
  };
  /// A scratch tensor or a copy.
  struct OwnTensor {
    int argument = 0;
    LaunchDescription::Scratch layout;
    compiler::ArgumentClass kind;
  };

  /// `compiled` is for `example`. Compiles the copies that its schedule needs.
  BuiltProgram(const Compiled& compiled, const Declaration& declaration, std::span<const Argument> example);

  std::vector<Binary> binaries;  ///< The kernel's, and then one for each copy.
  std::vector<Launch> launches;
  std::vector<LaunchDescription::Loop> loops;
  std::vector<Requirement> requirements;  ///< Beyond those of the launches.
  std::vector<OwnTensor> tensors;
  int arguments = 0;  ///< The caller's, the scratch tensors, the loops' counts and the copies.
};

}  // namespace kiln::detail
