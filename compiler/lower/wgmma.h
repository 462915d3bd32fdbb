// Hopper's warpgroup MMA. Each operation becomes one commit group.
#pragma once

#include "compiler/lower/thread_code.h"

namespace kiln::compiler {

/// The descriptor of the slice at (`mn`, K step `step`) of a buffer.
Value descriptor(ThreadCode& t, Value buffer, StringRef k, std::uint64_t fields, const Int& mn,
                 const Int& step);
void pin(ThreadCode& t, Value array);

/// The wgmmas of one role.
class Wgmmas {
 public:
  explicit Wgmmas(ThreadCode& t) : t_(t) {}
  void issue(tile::MmaOp mma);
  void await(sched::MmaWaitOp wait);

 private:
  ThreadCode& t_;
  SmallVector<Value> unrounded_operands_;  ///< Of those in flight.
};

}  // namespace kiln::compiler
