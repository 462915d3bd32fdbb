// The launches of a model for many sizes at once. It is planned at several of them, and where those plans
// differ only in their numbers, each number becomes a formula.
#pragma once

#include "compiler/graph/draft.h"
#include "compiler/graph/ranges/algebra.h"
#include "compiler/graph/ranges/domain.h"

namespace kiln::graph {

struct Family {
  /// Its buffers are those of the draft, with no places for weights and scratch yet. Its calls have no code.
  engine::Program program;
  std::unique_ptr<Draft> draft;     ///< Of one sample.
  std::vector<std::size_t> firsts;  ///< For each call, its first launch.

  [[nodiscard]] bool covers(const Shape& point) const {
    const std::optional<Shape> terms = program.terms_at(point);
    return terms && program.holds(*terms);
  }
};

/// The samples differ only in the sizes of `free`, and in their room. The first is the most usual. Throws
/// `Unfit`, and `UserError` if the model takes none of them.
Family family_of(const Domain& domain, std::vector<Shape> samples, unsigned free, const Options& options);

}  // namespace kiln::graph
