// What `kiln build` takes, for a kernel or for a model.
#pragma once

#include <set>

#include "tools/kiln/kernel_options.h"

namespace kiln::cli {

struct BuildOptions : KernelOptions {
  std::vector<std::string> targets;
  std::string folder;
  std::string symbol;
  std::string depfile;
  bool in_place = false;

  [[nodiscard]] std::set<Target> target_list() const;
  /// Does nothing unless one was asked for.
  void write_depfile(const std::filesystem::path& product, const Paths& sources) const;
};

/// Writes an engine of an ONNX model for each target.
Status build_engines(const BuildOptions& options);

}  // namespace kiln::cli
