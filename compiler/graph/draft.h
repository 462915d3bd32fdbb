// A graph for inputs of certain sizes, rewritten and divided into launches. It has no kernels yet.
#pragma once

#include "compiler/graph/recipe.h"
#include "compiler/graph/rewrite.h"
#include "kiln/graph.h"

namespace kiln::graph {

struct Draft {
  /// `other` is a draft of the same graph for other sizes. Its launches are kept, where it has the same
  /// tasks.
  Draft(Listing listing, const Ends& ends, const Options& options, const Draft* other = nullptr);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  /// Makes each task a launch.
  void unjoin();

  Listing before;
  Listing after;
  Report report;
  double rewrite_seconds = 0;
  Layout layout;
  std::vector<Binding> bindings;  ///< By launch.

 private:
  void bind_launches();

  std::vector<Binding> apart_;  ///< By task.
};

/// For each launch, its tasks.
std::vector<std::vector<int>> join_tasks(const Layout& layout, std::span<const Binding> bindings, bool chain);

}  // namespace kiln::graph
