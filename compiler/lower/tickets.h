// The device functions by which the workers of one launch draw tickets, signal and wait. The counters are
// 32-bit words, and all are zero between launches.
#pragma once

#include "compiler/lower/code.h"

namespace kiln::compiler::tickets {

/// Word 0 counts the workers that have left, and word 1 the tickets. Each phase then has a line of L2 for its
/// count of finished CTAs, so that polling one does not slow the others.
inline constexpr int line_words = 32;

extern const Wrapper worker_memory;
extern const Wrapper draw;
extern const Wrapper signal;
extern const Wrapper await;
extern const Wrapper leave;
extern const Wrapper fence_proxies;
extern const Wrapper complete_stores;
extern const Wrapper invalidate_barriers;

}  // namespace kiln::compiler::tickets
