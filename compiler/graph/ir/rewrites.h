// The rewrites of a graph, and what they are built from. Each file opens with a before and after.
#pragma once

#include "compiler/graph/ir/dialect.h"

namespace kiln::graph::ir {

using Patterns = mlir::RewritePatternSet;

// Each adds its patterns. `batch_dots` also reads the module, and reorders it.
void simplify(Patterns& patterns, ModuleOp module);
void fold_norms(Patterns& patterns, ModuleOp module);
void narrow_dots(Patterns& patterns, ModuleOp module);
void fuse_pointwise(Patterns& patterns, ModuleOp module);
void widen_dots(Patterns& patterns, ModuleOp module);
void batch_dots(Patterns& patterns, ModuleOp module);
void repeat_casts(Patterns& patterns, ModuleOp module);
void fuse_bags(Patterns& patterns, ModuleOp module);
void hoist(Patterns& patterns, ModuleOp module);
void batch_siblings(Patterns& patterns, ModuleOp module);
void fuse_gates(Patterns& patterns, ModuleOp module);
void fuse_epilogues(Patterns& patterns, ModuleOp module);
/// The part of `fuse_epilogues` for convolutions.
void fuse_conv_epilogues(Patterns& patterns, ModuleOp module);
/// The part of it that brings a product's rows into the order of the chain behind it.
void reorder_rows(Patterns& patterns, ModuleOp module);
void fuse_rows(Patterns& patterns, ModuleOp module);
void fuse_halves(Patterns& patterns, ModuleOp module);
void fuse_attention(Patterns& patterns, ModuleOp module);
void absorb_casts(Patterns& patterns, ModuleOp module);

struct Rewrite {
  const char* name;
  void (*add)(Patterns&, ModuleOp);
};

inline constexpr std::array<Rewrite, 16> all_rewrites{{{"simplify", simplify},
                                                       {"fold-norms", fold_norms},
                                                       {"narrow-dots", narrow_dots},
                                                       {"repeat-casts", repeat_casts},
                                                       {"fuse-bags", fuse_bags},
                                                       {"fuse-pointwise", fuse_pointwise},
                                                       {"widen-dots", widen_dots},
                                                       {"batch-dots", batch_dots},
                                                       {"hoist", hoist},
                                                       {"batch-siblings", batch_siblings},
                                                       {"fuse-epilogues", fuse_epilogues},
                                                       {"fuse-rows", fuse_rows},
                                                       {"absorb-casts", absorb_casts},
                                                       {"fuse-halves", fuse_halves},
                                                       {"fuse-attention", fuse_attention},
                                                       {"fuse-gates", fuse_gates}}};

/// Applies these rewrites, and `simplify`, until none fires. With `explain`, it then records the near misses.
void apply(ModuleOp module, ArrayRef<void (*)(Patterns&, ModuleOp)> rewrites, bool explain = false);

/// All rewrites that the session's options ask for.
void apply_all(ModuleOp module);

using Text = llvm::function_ref<std::string()>;

/// Counts a rewrite. `event` is called only for the first few.
void fired(Operation* op, std::string_view rewrite, Text event = nullptr);
/// Records why a rewrite did not fire, once that is final, and returns `failure()`.
LogicalResult missed(Operation* op, std::string_view rewrite, Text reason);

/// The user's names for an operation, in quotes.
std::string title(Operation* op);
std::string title(ArrayRef<Operation*> ops);
Location joint_location(ArrayRef<Operation*> ops);

/// The operation that has all uses of `value`, if there is one.
Operation* only_user(Value value);

/// A slice with step 1.
struct Piece {
  Value source;
  std::int64_t axis = 0;
  std::int64_t start = 0;
  std::int64_t length = 0;
  bool dropped = false;  ///< The result lacks the axis.

  static std::optional<Piece> of(Value value);

  [[nodiscard]] std::int64_t end() const { return start + length; }
  [[nodiscard]] bool follows(const Piece& before) const {
    return source == before.source && axis == before.axis && dropped == before.dropped &&
           start == before.end();
  }
};

/// Makes views and concatenations. It leaves out those that would change nothing, and folds constants.
struct Mover {
  mlir::OpBuilder& builder;
  Location location;

  [[nodiscard]] Value slice(const Piece& piece) const;
  [[nodiscard]] Value reshape(Value value, const Shape& shape) const;
  [[nodiscard]] Value broadcast(Value value, const Shape& shape) const;
  [[nodiscard]] Value concat(ValueRange parts, std::int64_t axis) const;
  [[nodiscard]] Value constant(const ConstantPointer& constant) const;
  /// With dimension `from` at the position `to`.
  [[nodiscard]] Value moved(Value value, std::int64_t from, std::int64_t to) const;

  /// `count` pieces like `first`, each following the last, as one view with a new axis that counts them.
  [[nodiscard]] Value stack(const Piece& first, std::int64_t count, std::int64_t axis) const;

  /// An operand of a pointwise operation on `piece`, aligned to the dimensions of the piece's source.
  [[nodiscard]] Value aligned(Value operand, const Piece& piece) const;

  /// One operand for a range, from the constant that each piece of it has. Between the pieces it holds ones.
  [[nodiscard]] Value spread(ValueRange constants, ArrayRef<Piece> pieces, const Piece& range) const;
};

/// A piece, seen through reshapes and transposes.
struct Lineage {
  Piece piece;
  SmallVector<Operation*> views;  ///< From the piece outward.

  static std::optional<Lineage> of(Value value);

  /// Whether it is the same view of the next piece, which has the same length.
  [[nodiscard]] bool follows(const Lineage& before) const;
  /// This and those that follow it, as one view with a leading axis that counts them.
  [[nodiscard]] Value stack(std::int64_t count, const Mover& mover) const;
};

/// Whether an operand of a pointwise operation on `piece` has one value along the piece's axis.
bool is_uniform(Value operand, const Piece& piece);

// Bounds on what one kernel holds. They also keep the fusing of a long chain linear in its length.
inline constexpr std::size_t most_steps = 96;
inline constexpr std::size_t most_operands = 32;

/// Joins chains. A term is an input or a step.
class Splice {
 public:
  using Term = int;

  Term input(Value value);
  Term step(Function function, DType dtype, ArrayRef<Term> arguments);
  Term append(const Chain& chain, ArrayRef<Term> inputs);
  /// The chain of `op` on its operands, with `replacement` for one of them.
  Term append(Operation* op, Value replaced = {}, Term replacement = 0);
  /// The result of `op`, which has an epilogue, in terms of `sum`. `extra` stands in for `input`.
  Term append_epilogue(Operation* op, Term sum, llvm::function_ref<Term(Value)> extra = nullptr);

  /// Puts what `result` needs into `node` and `operands`, in an order that depends only on what it computes.
  /// `firsts` become the first inputs, and are no operands. Fails if that is more than one kernel should
  /// hold.
  LogicalResult finish(Term result, Node& node, SmallVector<Value>& operands,
                       ArrayRef<Term> firsts = {}) const;

 private:
  struct Entry {
    Value input;
    Step step;
  };
  std::vector<Entry> entries_;
};

}  // namespace kiln::graph::ir
