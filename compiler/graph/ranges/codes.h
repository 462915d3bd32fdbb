// Compiles each call of a family for a few sizes, so that at any size one of its codes fits and is nearly the
// best.
#pragma once

#include "compiler/graph/library.h"
#include "compiler/graph/ranges/family.h"

namespace kiln::graph {

class Codes {
 public:
  explicit Codes(Target target) : target_(target) {}

  /// Gives the family's calls their choices. The first point is the most usual. Throws `Unfit`.
  void add(Family& family, std::span<const Shape> points, Library& library);
  /// Numbers them in the order of their use, so that an engine does not depend on the timing of threads.
  std::vector<engine::Code> take(std::span<engine::Program> programs);

 private:
  void add(engine::Call& call, const Kernel& kernel, std::span<const Shape> terms);
  int number_of(engine::Code code, const std::string& key);

  Target target_;
  std::mutex mutex_;
  std::vector<engine::Code> codes_;
  std::map<std::string, int> numbers_;
};

}  // namespace kiln::graph
