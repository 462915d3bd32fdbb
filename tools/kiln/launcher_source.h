// Prints the plain C launcher of `kiln build`, around the fixed parts in runtime/c.
#pragma once

#include <string>
#include <vector>

#include "compiler/jit/built_program.h"
#include "kiln/kernel.h"

namespace kiln::cli {

using detail::BuiltProgram;

struct BuiltKernel {
  struct Code {
    std::string stem;  ///< Of its files.
    Compiled compiled;
    BuiltProgram program;
  };
  struct Record {
    std::string device;
    std::string shape;
    std::size_t code = 0;
  };

  std::string name;  ///< A C identifier.
  Declaration declaration;
  std::vector<Argument> example;  ///< The code serves arguments of this class.
  std::size_t targets = 0;        ///< The first codes are the model's: one for each target, oldest first.
  std::vector<Code> codes;
  std::vector<Record> records;
};

std::string launcher_header(const BuiltKernel& kernel);
std::string launcher_source(const BuiltKernel& kernel);

}  // namespace kiln::cli
