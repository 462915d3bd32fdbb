// Fuses an operation into the only one that uses it: pointwise work into pointwise work, into a reduction, or
// into the epilogue of a product, a window or a take. A diamond needs no rule, since its branches fuse first.
//
//   %d = graph.dot %x, %w                          %y = graph.dot %x, %w then [<sigmoid(0) : f32>,
//   %s = graph.pointwise %d [<sigmoid(0) : f32>]                               <multiply(0, 1) : f32>]
//   %y = graph.pointwise %d, %s [<multiply(0, 1) : f32>]
#include "compiler/graph/ir/rewrites.h"
#include "compiler/graph/view.h"

namespace kiln::graph::ir {
namespace {

using Term = Splice::Term;

Shape domain_of(Operation* op) {
  Shape domain;
  for (const Value operand : op->getOperands()) domain = broadcast_shape(domain, shape_of(operand)).value();
  return domain;
}

/// Fails, and says why, unless `user` has all uses of `producer`.
LogicalResult check_only_user(Operation* producer, Operation* user, std::string_view rewrite) {
  if (only_user(producer->getResult(0)) == user) return success();
  return missed(user, rewrite, [&] {
    const auto users = producer->getUsers();
    Operation* other = *llvm::find_if(users, [&](Operation* op) { return op != user; });
    return fmt::format("{} stays apart from {}: {}", title(producer), title(user),
                       llvm::isa<OutputOp>(other) ? "it is an output" : title(other) + " uses it too");
  });
}

LogicalResult too_long(Operation* producer, Operation* user, std::string_view rewrite) {
  return missed(user, rewrite, [&] {
    return fmt::format("{} stays apart from {}: one kernel would hold too many steps or operands",
                       title(producer), title(user));
  });
}

LogicalResult replace(Operation* producer, Operation* user, const Node& node, ValueRange operands,
                      PatternRewriter& rewriter) {
  rewriter.replaceOp(user, make(rewriter, joint_location({producer, user}), node, operands));
  rewriter.eraseOp(producer);
  return success();
}

/// `node` is the result, but for its chain.
LogicalResult fuse(Operation* producer, Operation* user, Node node, std::string_view rewrite,
                   PatternRewriter& rewriter) {
  Splice splice;
  SmallVector<Value> operands;
  const Term result = splice.append(user, producer->getResult(0), splice.append(producer));
  if (mlir::failed(splice.finish(result, node, operands))) return too_long(producer, user, rewrite);
  fired(user, rewrite);
  return replace(producer, user, node, operands, rewriter);
}

/// Calls `attempt` on each `Producer` among the operands that `user` alone uses, until it succeeds.
template <class Producer>
LogicalResult for_producers(Operation* user, std::string_view rewrite,
                            llvm::function_ref<LogicalResult(Producer)> attempt) {
  llvm::SmallPtrSet<Operation*, 4> seen;
  for (const Value operand : user->getOperands()) {
    auto producer = operand.getDefiningOp<Producer>();
    if (producer && seen.insert(producer).second &&
        mlir::succeeded(check_only_user(producer, user, rewrite)) && mlir::succeeded(attempt(producer)))
      return success();
  }
  return failure();
}

LogicalResult pointwise_into_pointwise(PointwiseOp user, PatternRewriter& rewriter) {
  return for_producers<PointwiseOp>(user, "fuse-pointwise", [&](PointwiseOp producer) {
    return fuse(producer, user, node_of(user), "fuse-pointwise", rewriter);
  });
}

/// An operand of a pointwise operation of shape `from`, as one of the same operation in shape `to`.
std::optional<Shape> operand_shape(Value operand, const Shape& from, const Shape& to) {
  Shape shape = shape_of(operand);
  if (count_of(shape) == count_of(from)) return to;
  shape.erase(shape.begin(), llvm::find_if(shape, [](std::int64_t size) { return size != 1; }));
  const bool same_tail = shape.size() <= to.size() &&
                         std::equal(to.end() - std::ssize(shape), to.end(), from.end() - std::ssize(shape));
  return same_tail ? shape : reshaped_operand(shape, from, to);
}

/// Moves a reshape from between two operations that could fuse to after the second.
template <class Producer>
LogicalResult sink_reshape(PointwiseOp user, PatternRewriter& rewriter) {
  const Shape shape = shape_of(user);
  for (const Value operand : user.getInputs()) {
    auto reshape = operand.getDefiningOp<ReshapeOp>();
    if (!reshape || !reshape.getSource().getDefiningOp<Producer>() || !reshape.getSource().hasOneUse() ||
        only_user(reshape) != user || shape_of(reshape) != shape)
      continue;
    Node node = node_of(user);
    node.shape = shape_of(reshape.getSource());
    // Reshaping another computed operand would only invite the way back, unless that is stored anyway, as a
    // residual is.
    const auto fits = [&](Value input) {
      auto view = input.getDefiningOp<ReshapeOp>();
      const bool views_stored =
          view && (!only_user(view.getSource()) || view.getSource().getDefiningOp<InputOp>());
      const bool is_residual = std::is_same_v<Producer, DotOp> && (!only_user(input) || views_stored);
      return input == operand ||
             (operand_shape(input, shape, node.shape) &&
              (is_residual || !llvm::isa<DotOp, ReduceOp, PointwiseOp, ReshapeOp>(input.getDefiningOp())));
    };
    if (!llvm::all_of(user.getInputs(), fits)) continue;
    const Mover mover{rewriter, reshape.getLoc()};
    const auto moved = [&](Value input) -> Value {
      return input == operand ? reshape.getSource()
                              : mover.reshape(input, *operand_shape(input, shape, node.shape));
    };
    const Value result = make(rewriter, user.getLoc(), node, llvm::map_to_vector(user.getInputs(), moved));
    rewriter.replaceOp(user, mover.reshape(result, shape));
    rewriter.eraseOp(reshape);
    return success();
  }
  return failure();
}

LogicalResult pointwise_into_rows(ReduceOp user, PatternRewriter& rewriter) {
  return for_producers<PointwiseOp>(user, "fuse-rows", [&](PointwiseOp producer) {
    return fuse(producer, user, node_of(user), "fuse-rows", rewriter);
  });
}

template <class User>
LogicalResult rows_into(User user, PatternRewriter& rewriter) {
  return for_producers<ReduceOp>(user, "fuse-rows", [&](ReduceOp producer) {
    Node node = node_of(user);
    const Shape domain = domain_of(producer);
    Shape reduced = domain;
    for (const std::int64_t axis : producer.getAxes()) reduced[axis] = 1;
    const bool same_rows = node.kind == Kind::pointwise
                               ? node.shape == domain || node.shape == reduced
                               : domain_of(user) == domain && producer.getAxes() == ArrayRef(node.numbers);
    if (!same_rows) {
      return missed(user, "fuse-rows", [&] {
        return fmt::format("{} stays apart from {}: their rows differ", title(producer), title(user));
      });
    }
    // One cluster makes all passes over a row, while a lone reduction can be split among all SMs.
    // Columns are worse off, since a tile needs many neighbours to read whole lines of memory.
    const bool are_columns = !reduced.empty() && reduced.back() > 1;
    const std::int64_t few_rows = are_columns ? 256 : 8, long_row = are_columns ? 1 << 15 : 1 << 20;
    const bool passes_again = node.kind == Kind::reduce || node.shape != reduced;
    if (passes_again && count_of(reduced) <= few_rows && count_of(domain) >= long_row * count_of(reduced)) {
      return missed(user, "fuse-rows", [&] {
        return fmt::format("{} stays apart from {}: so few long rows would leave most SMs idle",
                           title(producer), title(user));
      });
    }
    node.kind = Kind::reduce;
    node.numbers = producer.getAxes().vec();
    return fuse(producer, user, node, "fuse-rows", rewriter);
  });
}

template <class Producer>
LogicalResult pointwise_into_epilogue(PointwiseOp user, PatternRewriter& rewriter) {
  return for_producers<Producer>(user, "fuse-epilogues", [&](Operation* producer) {
    const Value own = producer->getResult(0);
    if (shape_of(own) != shape_of(user)) {
      return missed(user, "fuse-epilogues", [&] {
        return fmt::format("{} stays apart from {}: it broadcasts the product", title(user), title(producer));
      });
    }
    Splice splice;
    const Term sum = splice.input(own);
    const Term result = splice.append(user, own, splice.append_epilogue(producer, sum));
    Node node = node_of(producer);
    node.dtype = dtype_of(user);
    SmallVector<Value> operands(producer->getOperands().take_front(node.own_operands()));
    if (mlir::failed(splice.finish(result, node, operands, sum)))
      return too_long(producer, user, "fuse-epilogues");
    fired(user, "fuse-epilogues",
          [&] { return fmt::format("{} went into {}", title(user), title(producer)); });
    return replace(producer, user, node, operands, rewriter);
  });
}

/// A wide or batched product whose slices have different chains, or of which only some have one. Its epilogue
/// chooses among them by a constant mask, so that each slice keeps its own.
class RangedEpilogue {
 public:
  /// Fails unless the product is used only in slices that do not overlap.
  LogicalResult survey(DotOp dot) {
    dot_ = dot;
    for (Operation* user : dot->getUsers()) {
      const auto piece = user->getNumResults() == 1 ? Piece::of(user->getResult(0)) : std::nullopt;
      if (!piece || (!parts_.empty() && piece->axis != parts_[0].piece.axis)) return failure();
      parts_.push_back({*piece, user->getResult(0), chain_after(user->getResult(0))});
    }
    llvm::sort(parts_, [](const Part& a, const Part& b) { return a.piece.start < b.piece.start; });
    for (const auto& [i, part] : llvm::enumerate(parts_)) {
      if (i > 0 && part.piece.start < parts_[i - 1].piece.end()) return failure();
      if (part.chain) branch_for(part).push_back(&part);
    }
    const auto type = [](const Part& part) {
      return dtype_of(part.chain ? part.chain->getResult(0) : part.slice);
    };
    if (branches_.empty()) return failure();
    if (llvm::all_equal(llvm::map_range(parts_, type))) return success();
    return missed(dot, "fuse-epilogues",
                  [&] { return fmt::format("the slices of {} end in different types", title(dot)); });
  }

  LogicalResult fuse(PatternRewriter& rewriter) {
    if (!fits()) return too_long(dot_, branches_[0][0]->chain, "fuse-epilogues");
    SmallVector<Operation*> ops{dot_};
    for (const Part& part : parts_)
      if (part.chain) ops.push_back(part.chain);
    const bool all_have_chains = ops.size() > parts_.size();
    const Mover mover{rewriter, joint_location(ops)};
    Node node{Kind::dot, dtype_of(ops[1]->getResult(0)), shape_of(dot_)};
    const std::int64_t axis = parts_[0].piece.axis;
    const Piece whole{dot_, axis, 0, node.shape[axis]};

    Splice splice;
    const Term sum = splice.input(dot_);
    const Term product = splice.append_epilogue(dot_, sum);
    Term result = product;
    for (const Branch& branch : branches_) {
      const auto pieces = llvm::map_to_vector(branch, [](const Part* part) { return part->piece; });
      SmallVector<Term> inputs;
      for (const auto& [i, input] : llvm::enumerate(branch[0]->chain->getOperands())) {
        const auto operands =
            llvm::map_to_vector(branch, [i](const Part* part) { return part->chain->getOperand(i); });
        inputs.push_back(input == branch[0]->slice ? product
                                                   : splice.input(mover.spread(operands, pieces, whole)));
      }
      const Term own = splice.append(node_of(branch[0]->chain).chain, inputs);
      result = all_have_chains && &branch == branches_.begin()
                   ? own
                   : splice.step(Function::where, node.dtype,
                                 {splice.input(mover.constant(mask(pieces))), own, result});
    }
    SmallVector<Value> operands{dot_.getA(), dot_.getB()};
    static_cast<void>(splice.finish(result, node, operands, sum));
    const Value fused = make(rewriter, mover.location, node, operands);
    fired(dot_, "fuse-epilogues", [&] {
      return fmt::format("{} went into {}, each for its own slice", title(ArrayRef(ops).drop_front()),
                         title(dot_));
    });
    for (Part& part : parts_) {
      Operation* slice = part.slice.getDefiningOp();
      part.piece.source = fused;
      rewriter.replaceOp(part.chain ? part.chain : slice, Mover{rewriter, slice->getLoc()}.slice(part.piece));
      if (part.chain) rewriter.eraseOp(slice);
    }
    rewriter.eraseOp(dot_);
    return success();
  }

 private:
  struct Part {
    Piece piece;
    Value slice;
    Operation* chain;
  };
  using Branch = SmallVector<const Part*>;

  /// The only user of `slice`, if that is pointwise and has otherwise only constants.
  static Operation* chain_after(Value slice) {
    auto user = llvm::dyn_cast_if_present<PointwiseOp>(only_user(slice));
    const auto fits = [&](Value input) { return input == slice || is_constant(input); };
    return user && shape_of(user) == shape_of(slice) && llvm::all_of(user.getInputs(), fits) ? user : nullptr;
  }

  Branch& branch_for(const Part& part) {
    const auto alike = [&](const Branch& branch) {
      const Part& first = *branch[0];
      const auto same_role = [&](Value a, Value b) {
        return (a == part.slice) == (b == first.slice) && dtype_of(a) == dtype_of(b);
      };
      return part.chain->getAttr("chain") == first.chain->getAttr("chain") &&
             std::ranges::equal(llvm::to_vector(part.chain->getOperands()),
                                llvm::to_vector(first.chain->getOperands()), same_role);
    };
    const auto* found = llvm::find_if(branches_, alike);
    return found == branches_.end() ? branches_.emplace_back() : branches_[found - branches_.begin()];
  }

  /// Asked before anything is made, since a pattern that fails must leave the IR as it was.
  [[nodiscard]] bool fits() {
    const Node own = node_of(dot_);
    std::size_t steps = own.chain.size() + 1;
    std::size_t operands = dot_.getExtras().size() + 1;
    for (const Branch& branch : branches_) {
      steps += node_of(branch[0]->chain).chain.size() + 1;
      operands += branch[0]->chain->getNumOperands();
    }
    return steps <= most_steps && operands <= most_operands;
  }

  [[nodiscard]] ConstantPointer mask(ArrayRef<Piece> pieces) {
    const Shape product = shape_of(dot_);
    const std::int64_t axis = pieces[0].axis;
    Shape shape(product.size() - axis, 1);
    std::vector<Number> flags(shape[0] = product[axis]);
    for (const Piece& piece : pieces) std::fill_n(flags.begin() + piece.start, piece.length, 1);
    return Constant::of(HostTensor::from(boolean, shape, flags));
  }

  DotOp dot_;
  SmallVector<Part> parts_;
  SmallVector<Branch> branches_;
};

LogicalResult slices_into_epilogue(DotOp dot, PatternRewriter& rewriter) {
  RangedEpilogue epilogue;
  return mlir::succeeded(epilogue.survey(dot)) ? epilogue.fuse(rewriter) : failure();
}

}  // namespace

void fuse_pointwise(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add(pointwise_into_pointwise, 2).add(sink_reshape<PointwiseOp>);
}

void fuse_conv_epilogues(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add(pointwise_into_epilogue<ConvOp>);
}

void fuse_epilogues(Patterns& patterns, ModuleOp module) {
  fuse_conv_epilogues(patterns, module);
  reorder_rows(patterns, module);
  patterns.add(pointwise_into_epilogue<DotOp>).add(slices_into_epilogue).add(sink_reshape<DotOp>);
  patterns.add(pointwise_into_epilogue<PoolOp>);
  patterns.add(pointwise_into_epilogue<TakeOp>).add(pointwise_into_epilogue<BagOp>);
}

void fuse_rows(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add(pointwise_into_rows)
      .add(rows_into<PointwiseOp>)
      .add(rows_into<ReduceOp>)
      .add(sink_reshape<ReduceOp>);
}

}  // namespace kiln::graph::ir
