#pragma once

#include "compiler/plan/legality.h"

namespace kiln::compiler {

struct Found {
  std::vector<Candidate> candidates;  ///< Fastest first by the cost model.
  Refusal closest;                    ///< If there are none: why the plan that came closest was refused.
};

/// The legal completions of `request`. `repacked`, if not null, is the problem after `repack=on` has copied
/// its inputs. Throws `UserError` for a key that nothing could make legal.
Found search(const Schedule& request, const Problem& problem, const Problem* repacked);

}  // namespace kiln::compiler
