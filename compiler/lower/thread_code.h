// Builds the `thread.kernel` beside a scheduled one: its parameters, the thread that runs a role, and the
// variables that stand for scalars and tiles. It knows no family of instructions.
#pragma once

#include <map>

#include "compiler/lower/code.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// One of a thread's elements: its register's index along each axis. An axis that is left out has index 0.
using Registers = std::map<std::string, Int, std::less<>>;
Registers shifted(Registers at, StringRef axis, const Int& by);
/// Where the array of a tile holds that element.
SmallVector<Int> position(Type type, const Registers& at);

/// Along `axis`, each visit covers `run` registers.
struct Runs {
  std::string axis;
  int run = 1;
};

/// A tile that stays in vectors, which are taken apart only where an element is used.
struct PackedTile {
  Value vectors;
  Runs runs;      ///< The registers that one vector stands for.
  int share = 1;  ///< How many of those have the same element.
};

inline sched::BufferType buffer_of(Value buffer) { return llvm::cast<sched::BufferType>(buffer.getType()); }

class ThreadCode : public Code {
 public:
  explicit ThreadCode(tile::KernelOp source);
  /// Sorts the parameters and adds the prelude.
  thread::KernelOp finish();
  int cta_group() { return phase.getPair() ? 2 : 1; }

  // Each parameter is declared when it is first asked for.
  Value parameter(StringRef name, Type type, mlir::DictionaryAttr source, int order);
  Value pointer(Value view);
  Int stride(Value view, int dimension);
  Value workspace(KernelParameter::Kind kind);

  /// Calls `body` to write what the threads of `next` run.
  void in_role(sched::RoleOp next, llvm::function_ref<void()> body);
  /// Calls `body` to write one trip of a loop, which may have a `counter`.
  void in_trip(llvm::function_ref<void()> body, Value counter = {});
  /// `address`, or with `hoist=off` that plus 0 or 1, so that ptxas derives nothing from it ahead of the
  /// trip.
  Int blurred(const Int& address);
  /// Makes a value once for this role, at its top.
  Value once(const std::string& key, llvm::function_ref<Value()> make);
  [[nodiscard]] bool has_made(const std::string& key) const { return once_.contains(key); }
  Int lane();
  /// True in one lane of a whole warp, and always the same. ptxas then needs no loop over lanes to issue TMA.
  Int is_elected();
  Int warp_in_role();
  Int cluster_rank();
  /// Whether this is the thread that issues for its role.
  Int is_leader();
  /// Whether this thread acts for `agent`, on either side of a channel.
  Int acts_for(sched::Agent agent);
  void team_barrier();
  /// The shared memory through which values cross the role's threads.
  Int scratch() { return shared + static_cast<int>(role.getScratch()); }

  Value scalar(Value value);
  Int index(Value value) { return integer(scalar(value)); }
  Value new_array(Type type, const llvm::Twine& name);
  /// Lets `array` stand for a tile, or what it holds now for a scalar.
  void bind(Value value, Value array);
  Int thread_part(const AxisLayout& axis);
  Int warp_part(const AxisLayout& axis);
  Int coordinate(const AxisLayout& axis, const Registers& at);
  Int is_owner(const Layout& layout);
  void for_each(const Layout& layout, llvm::function_ref<void(const Registers&)> body, const Runs& runs = {});

  tile::KernelOp kernel;
  tile::PhaseAttr phase;
  tile::MemoryAttr memory;
  const Chip& chip;
  SmallVector<sched::RoleOp> roles;
  int threads = 0;
  Int shared;  ///< The address at which shared memory starts.
  Int tensor_memory;
  Operation* setup = nullptr;  ///< The last of what one thread does as the kernel starts, if anything.

  sched::RoleOp role;
  int team = 0;  ///< The role's threads.
  Int thread;    ///< Within the role.
  Int warp;      ///< Within the CTA.

  llvm::DenseMap<Value, Value> scalars;
  llvm::DenseMap<Value, Value> arrays;   ///< Also the variables of scalars that control flow assigns.
  llvm::DenseMap<Value, Value> fetched;  ///< Arrays that hold each repeated element once.
  llvm::DenseMap<Value, PackedTile> packed;

 private:
  /// A trip that derives the thread's coordinates itself.
  struct Trip {
    Operation* top = nullptr;
    Value counter;
    std::map<std::string, Value> coordinates;
  };

  Value size(tile::SizeOp op);
  /// Makes a value from the thread's index, once for the role or else for the trip.
  Int from_thread(const std::string& key, llvm::function_ref<Int(const Int&)> make);
  Value scalar_argument(BlockArgument argument);

  thread::KernelOp target_;
  std::vector<std::pair<int, thread::ParameterOp>> parameters_;  ///< Each after its place in the order.
  Operation* role_top_ = nullptr;
  std::map<std::string, Value> once_;
  Trip* trip_ = nullptr;
};

}  // namespace kiln::compiler
