// Values that only the thread which saved them reads back, or its like in another CTA: kept loads, and the
// pieces of a split tile. They lie in the order of the registers, which makes every access a coalesced one.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

using RunVisitor = llvm::function_ref<void(const Registers&, const Runs&, const Int&)>;
/// Calls `body` with each run of registers and its offset in bytes. A warp's runs lie side by side.
void in_register_order(ThreadCode& t, Type type, RunVisitor body);
void lower(ThreadCode& t, sched::KeepOp keep);
void lower(ThreadCode& t, sched::RecallOp recall);
void lower(ThreadCode& t, sched::SavePartialOp save);
void lower(ThreadCode& t, sched::LoadPartialOp load);
void lower(ThreadCode& t, sched::StackPartialsOp stack);
void lower(ThreadCode& t, sched::ArriveOp arrive);

}  // namespace kiln::compiler
