// Channels as mbarriers and cursors, and launch control's answers.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void initialize_barriers(ThreadCode& t);
Int filling_barrier(ThreadCode& t, sched::ChannelOp channel);
void lower(ThreadCode& t, sched::AcquireOp acquire);
void lower_commit(ThreadCode& t, sched::ChannelOp channel, bool filled);
void lower(ThreadCode& t, sched::WaitOp wait);
void lower_release(ThreadCode& t, sched::ChannelOp channel);
void lower(ThreadCode& t, sched::RequestTileOp request);
void lower(ThreadCode& t, sched::NextTileOp next);

}  // namespace kiln::compiler
