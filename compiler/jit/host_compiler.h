// The C++ compiler that builds a user's file.
#pragma once

#include <string>
#include <vector>

#include "runtime/process.h"

namespace kiln::detail {

/// The path of KILN_CXX, or else of c++, g++ or clang++. Throws `UserError` if there is none.
std::string host_compiler();

/// Runs the compiler in a temporary folder of its own.
class HostCompilation {
 public:
  /// `source` is the user's file, as messages name it.
  explicit HostCompilation(std::string source);

  /// The compiler and its flags.
  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }

  /// The file after <kiln/kiln.h>, preprocessed.
  [[nodiscard]] std::string preprocess() const;

  /// The bytes of a shared library that is linked to this libkiln.
  [[nodiscard]] std::string link(const std::string& preprocessed, std::string_view linker_script) const;

 private:
  std::string run(const std::vector<std::string>& arguments) const;

  std::string source_;
  std::vector<std::string> command_;
  TemporaryFolder folder_;
};

}  // namespace kiln::detail
