// Tensor maps, and the loads and stores that go through them.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void lower_tma_prefetch(ThreadCode& t, sched::PrefetchOp prefetch);
void lower_tma_copy(ThreadCode& t, sched::CopyOp copy, sched::ChannelOp channel);
void lower_tma_store(ThreadCode& t, tile::StoreOp store);
void finish_tma_stores(ThreadCode& t);

}  // namespace kiln::compiler
