// The layouts that a kernel's MMAs and memory accesses ask for, in the order of their claims. A tile prefers
// the first that has its axes.
#pragma once

#include "compiler/analysis/access.h"
#include "compiler/analysis/stencils.h"

namespace kiln::compiler {

/// `layout` for exactly the axes of `type`. Those that it lacks have size 1.
Layout fitted(const Layout& layout, Type type);

class Anchors {
 public:
  /// The `free` tiles cost the same in any layout.
  Anchors(tile::KernelOp kernel, const llvm::DenseSet<Value>& free);

  /// Where nothing else dictates the layout of a slice, it stays in the threads that hold its `source`. It
  /// ranks after the MMAs.
  void add(tile::SliceOp slice, const Layout& source);

  [[nodiscard]] Layout preferred(Type type) const;
  [[nodiscard]] const Layout& accumulator(tile::MmaOp mma) const { return accumulators_.at(mma); }
  [[nodiscard]] AxisSize sized(StringRef axis) const;
  /// By default, over all threads that compute.
  [[nodiscard]] Layout blocked(Type type, StringAttr dense, int vector, int threads = 0) const;
  /// In which threads copy an MMA's operand to shared memory.
  [[nodiscard]] Layout copied(Value load, StringRef mn, StringRef k) const;
  /// The same for a load that the math fetches. An MMA's operand is copied only once.
  [[nodiscard]] Layout fetched(Value load, bool is_operand) const;
  /// For a small load into a ring: `cp.async` moves no less than four bytes, so some threads rather idle.
  [[nodiscard]] Layout in_vectors(Value load, int most_bytes) const;

 private:
  void find_anchors(ArrayRef<Operation*> all);
  void add_operand_anchor(tile::MmaOp mma);
  void add_row_major_anchors(SmallVector<TensorAccess> accesses);
  void add_broadcast_anchor(Type type);
  [[nodiscard]] const Layout* anchor_of(Type type) const;
  [[nodiscard]] std::vector<AxisSize> shape_of(Type type, StringAttr last) const;
  [[nodiscard]] int loading_threads() const;
  [[nodiscard]] int longest_vector(const TensorAccess& access, ArrayRef<TensorAccess> all) const;
  [[nodiscard]] Layout planned_accumulator(tile::MmaOp mma) const;
  [[nodiscard]] Layout coalesced(const TensorAccess& access, int threads, int longest = 16) const;
  [[nodiscard]] Layout shared_by(const TensorAccess& access, ArrayRef<TensorAccess> all) const;
  [[nodiscard]] std::optional<Layout> for_stencil(const TensorAccess& access) const;
  [[nodiscard]] std::optional<Layout> for_flat(const TensorAccess& access, ArrayRef<Operation*> all) const;

  tile::KernelOp kernel_;
  int threads_;
  const llvm::DenseSet<Value>& free_;
  std::vector<Stencil> stencils_;
  std::vector<Layout> anchors_;
  llvm::DenseMap<Operation*, Layout> accumulators_;
};

}  // namespace kiln::compiler
