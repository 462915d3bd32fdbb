// Compiles a model for all sizes within its ranges.
#pragma once

#include "compiler/graph/library.h"
#include "compiler/graph/source.h"
#include "runtime/engine/blueprint.h"

namespace kiln::graph {

struct CompiledModel {
  engine::Blueprint blueprint;
  std::vector<Buffer> weights;
};

/// A size with no range takes its value from `fixed`. Throws `UserError`.
CompiledModel compile_model(const Source& source, Library& library, Target target, const Sizes& fixed);

}  // namespace kiln::graph
