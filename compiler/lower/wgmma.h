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
  /// If `map` adds up an MMA that is made in parts, makes and adds them all.
  bool promotes(tile::MapOp map);

 private:
  /// One of `count` parts of a result, along its rows if it has several blocks of them.
  struct Part {
    Int index = 0;
    int count = 1;
    Value left;  ///< The first steps of the left operand, if threads have loaded them from its buffer.
  };
  using AddPart = llvm::function_ref<void(Value part, int index)>;

  void issue(tile::MmaOp mma, Value acc, Part own);
  void take_parts_in_turn(tile::MmaOp mma, int count, Type part_type, AddPart add);
  void stream_parts(tile::MmaOp mma, int count, Type part_type, Value sum, AddPart add);

  tile::MmaOp in_parts_;  ///< It is issued by the math that adds it up.
  ThreadCode& t_;
  SmallVector<Value> unrounded_operands_;  ///< Of those in flight.
};

}  // namespace kiln::compiler
