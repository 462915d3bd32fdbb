// The mailboxes through which the CTAs that share a tile send each other their parts of a reduction.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

void open_mailboxes(ThreadCode& t);
void lower(ThreadCode& t, sched::SendOp send);
void lower(ThreadCode& t, sched::ReceiveOp receive);

}  // namespace kiln::compiler
