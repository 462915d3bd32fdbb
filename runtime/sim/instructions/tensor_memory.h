#pragma once

#include "runtime/sim/decoder.h"
#include "runtime/sim/machine.h"

namespace kiln::sim {

/// Takes `.cta_group::N`, which must be the same throughout a kernel.
u32 cta_group(Decoder& decoder);

/// The other CTA of the pair.
Cta& peer_of(Warp& warp, int lane);

/// Reports columns that `cta` has not allocated.
void require_allocated(Warp& warp, int lane, const Cta& cta, u32 first_column, u32 columns);

}  // namespace kiln::sim
