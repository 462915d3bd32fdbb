// Joins a product, a softmax of its rows and a second product. It runs last, when the other rewrites have
// gathered scales, masks and biases into these three, whatever their spelling was.
//
//   %s = graph.dot %q, %k, %mask then [add]        %y = graph.attention %q, %k, %v, %mask scores [add]
//   %p = graph.reduce %s along [1] [softmax]
//   %y = graph.dot %p, %v
#include <cmath>

#include "compiler/graph/ir/attention.h"

namespace kiln::graph::ir {
namespace {

using Term = Splice::Term;

/// The steps of masks that one kernel computes in place of loading them.
constexpr int most_unfolded = 8;

struct Softmax {
  int scores;  ///< A term of the chain.
  Undefined undefined;
};

/// Reads a reduction's chain from its end.
class Matcher {
 public:
  explicit Matcher(ReduceOp op) : inputs_(op.getInputs()), chain_(node_of(op).chain) {}

  /// The weights may be rounded to `rounded`, as the kernel rounds them.
  [[nodiscard]] std::optional<Softmax> softmax(DType rounded) const {
    Undefined undefined = Undefined::nan;
    int weights = uncast(static_cast<int>(inputs_.size() + chain_.size()) - 1, rounded);
    if (const auto guarded = without_nan(weights)) {
      undefined = Undefined::zero;
      weights = uncast(*guarded, rounded);
    }
    const int powers = argument(weights, Function::divide, 0);
    const int difference = argument(powers, Function::exp, 0);
    const int scores = argument(difference, Function::subtract, 0);
    int total = argument(weights, Function::divide, 1);
    int top = argument(difference, Function::subtract, 1);
    // exp(x - (top == -infinity ? 0 : top)) / max(total, 1)
    const int hidden = argument(top, Function::where, 0);
    if (holds(argument(total, Function::maximum, 1), 1) && holds(argument(top, Function::where, 1), 0) &&
        holds(argument(hidden, Function::equal, 1), -HUGE_VALL) &&
        argument(hidden, Function::equal, 0) == argument(top, Function::where, 2)) {
      undefined = std::max(undefined, Undefined::zero_if_hidden);
      total = argument(total, Function::maximum, 0);
      top = argument(top, Function::where, 2);
    }
    if (scores == none || argument(total, Function::sum, 0) != powers ||
        argument(top, Function::largest, 0) != scores)
      return std::nullopt;
    return Softmax{scores, undefined};
  }

 private:
  static constexpr int none = -1;

  [[nodiscard]] const Step* step(int term, Function function) const {
    const auto index = term - std::ssize(inputs_);
    return index >= 0 && chain_[index].function == function ? &chain_[index] : nullptr;
  }

  [[nodiscard]] int argument(int term, Function function, int position) const {
    const Step* found = step(term, function);
    return found ? found->arguments[position] : none;
  }

  [[nodiscard]] bool holds(int term, Number value) const {
    if (term == none || term >= std::ssize(inputs_) || !is_constant(inputs_[term])) return false;
    const ConstantPointer constant = constant_of(inputs_[term]);
    return count_of(constant->shape()) == 1 && constant->value().values()[0] == value;
  }

  [[nodiscard]] int uncast(int term, DType rounded) const {
    for (const Step* cast;
         (cast = step(term, Function::cast)) && (cast->dtype == rounded || cast->dtype == fp32);)
      term = cast->arguments[0];
    return term;
  }

  /// The x of `x != x ? 0 : x`.
  [[nodiscard]] std::optional<int> without_nan(int term) const {
    const int x = argument(term, Function::where, 2);
    const int differs = argument(term, Function::where, 0);
    const int same = argument(differs, Function::bit_xor, 0);
    const bool fits = holds(argument(term, Function::where, 1), 0) &&
                      holds(argument(differs, Function::bit_xor, 1), 1) &&
                      argument(same, Function::equal, 0) == x && argument(same, Function::equal, 1) == x;
    return fits ? std::optional(x) : std::nullopt;
  }

  ValueRange inputs_;
  Chain chain_;
};

/// Whether it is a list of int64 that int32 would hold, in half the registers.
bool is_narrow(const ConstantPointer& constant) {
  const Shape matrix = matrix_of(constant->shape());
  const auto fits = [](Number number) { return number >= INT32_MIN && number <= INT32_MAX; };
  return constant->dtype() == int64 && std::min(matrix[0], matrix[1]) == 1 &&
         llvm::all_of(constant->value().values(), fits);
}

/// A constant with an element for each query and key, as the steps that made it. So a causal mask is a
/// comparison of two lists, and takes no memory.
Term unfolded(Splice& splice, const Mover& mover, const ConstantPointer& constant, int& budget) {
  const Node& node = constant->node();
  const auto operands = constant->operands();
  const Shape matrix = matrix_of(node.shape);
  const auto is_double = [](const ConstantPointer& operand) { return operand->dtype() == fp64; };
  if (matrix[0] > 1 && matrix[1] > 1 && !operands.empty() && llvm::none_of(operands, is_double)) {
    const Shape& source = operands[0]->shape();
    if (node.kind == Kind::broadcast || (node.kind == Kind::reshape && source.size() <= node.shape.size() &&
                                         padded(source, node.shape.size()) == node.shape))
      return unfolded(splice, mover, operands[0], budget);
    if (node.kind == Kind::pointwise && budget-- > 0) {
      SmallVector<Term> inputs;
      const Function function = node.chain[0].function;
      const bool narrows =
          function >= Function::less && function <= Function::equal && llvm::all_of(operands, is_narrow);
      for (ConstantPointer operand : operands) {
        if (narrows)
          operand = Constant::folded(
              {Kind::pointwise, int32, operand->shape(), {}, {{Function::cast, int32, {0}}}}, {operand});
        inputs.push_back(unfolded(splice, mover, operand, budget));
      }
      return splice.append(node.chain, inputs);
    }
  }
  return splice.input(mover.constant(constant));
}

/// The three operations.
struct Attention {
  DotOp first;
  ReduceOp rows;
  DotOp second;
  Value product;  ///< `first`, as `rows` takes it.

  /// Why they cannot become one kernel, or an empty string.
  [[nodiscard]] std::string obstacle(const Softmax& softmax) {
    const Shape domain = shape_of(rows);
    if (!source_of(product).second) return "the scores are wanted elsewhere too";
    if (!source_of(second.getA()).second) return "the softmax is wanted elsewhere too";
    if (rows.getAxes() != ArrayRef<std::int64_t>{std::ssize(domain) - 1})
      return "the softmax is not along the keys";
    const auto lines_up = [&](DotOp dot) {
      return count_of(batch_of(shape_of(dot))) == count_of(batch_of(domain)) &&
             llvm::all_of(dot->getOperands(),
                          [&](Value v) { return rebatched(v, dot, batch_of(domain)).has_value(); });
    };
    if (domain.size() < 2 || matrix_of(shape_of(first)) != matrix_of(domain) ||
        matrix_of(shape_of(product)) != matrix_of(domain) ||
        matrix_of(shape_of(second.getA())) != matrix_of(domain) || !lines_up(first) || !lines_up(second))
      return "the scores are reshaped or repeated between the products";
    const Chain chain = node_of(rows).chain;
    const auto reduces = [](const Step& step) { return is_reduction(step.function); };
    if (llvm::count_if(chain, reduces) != 2) return "the scores are reduced before the softmax";
    const auto score_steps = std::max<std::int64_t>(softmax.scores + 1 - std::ssize(rows.getInputs()), 0);
    if (node_of(first).chain.size() + score_steps + most_unfolded >= most_steps ||
        first->getNumOperands() + rows->getNumOperands() + 2 * most_unfolded > most_operands)
      return "one kernel would hold too many steps or operands";
    int bytes = 0;
    for (const Value operand : {first.getB(), second.getB()}) {
      const DType dtype = dtype_of(operand);
      if (dtype != fp16 && dtype != bf16 && dtype != fp32)
        return "its products are not of fp16, bf16 or fp32";
      bytes = std::max(bytes, static_cast<int>(size_of(dtype)));
    }
    // A tile holds whole heads, and has many more rows than a sum along K does.
    constexpr std::int64_t longest_head = 512;
    const std::int64_t head = std::max(shape_of(first.getA()).back(), shape_of(second).back());
    if (head * bytes > longest_head)
      return fmt::format("a head has {} elements, and the limit is {}", head, longest_head / bytes);
    const RewriteOptions& options = session_of(rows.getContext()).options;
    if (bytes == 4 && options.dtype != tf32 && matrix_of(domain)[0] <= options.vector_rows)
      return "so few queries in fp32 are sums along K";
    return {};
  }

  void fuse(const Softmax& softmax, PatternRewriter& rewriter) {
    const Mover mover{rewriter, joint_location({first, rows, second})};
    const Shape batch = batch_of(shape_of(rows));
    const auto of = [&](DotOp dot, Value operand) {
      return mover.reshape(operand, *rebatched(operand, dot, batch));
    };
    Splice splice;
    int budget = most_unfolded;
    const auto term = [&](Value value) {
      return is_constant(value) ? unfolded(splice, mover, constant_of(value), budget) : splice.input(value);
    };
    const Term sum = splice.input(first);
    const Term rounded =
        splice.append_epilogue(first, sum, [&](Value extra) { return term(of(first, extra)); });
    SmallVector<Term> inputs;
    for (const Value input : rows.getInputs()) inputs.push_back(input == product ? rounded : term(input));
    Chain chain = node_of(rows).chain;
    chain.resize(std::max<std::int64_t>(softmax.scores + 1 - std::ssize(inputs), 0));
    const Term scores = chain.empty() ? inputs[softmax.scores] : splice.append(chain, inputs);

    Node node{Kind::attention, dtype_of(second), batch};
    llvm::append_range(node.shape, matrix_of(shape_of(second)));
    SmallVector<Value> operands{of(first, first.getA()), of(first, first.getB()), of(second, second.getB())};
    static_cast<void>(splice.finish(scores, node, operands, sum));
    node.scores = std::exchange(node.chain, node_of(second).chain);
    node.numbers = {std::ssize(operands), static_cast<std::int64_t>(softmax.undefined)};
    for (const Value extra : second.getExtras()) operands.push_back(of(second, extra));
    fired(second, "fuse-attention", [&] { return title({first, rows, second}); });
    rewriter.replaceOp(second,
                       mover.reshape(make(rewriter, mover.location, node, operands), shape_of(second)));
  }
};

/// Where heads are split from the batch only to be masked, moves the softmax to before they are merged again.
LogicalResult join_mask(ReduceOp rows, PatternRewriter& rewriter) {
  const auto is_list = [](Value input) { return !shape_of(input).empty(); };
  const auto lists = llvm::to_vector(llvm::make_filter_range(rows.getInputs(), is_list));
  if (lists.size() != 1) return failure();
  const auto [source, is_private] = source_of(lists[0]);
  auto masked = source.getDefiningOp<PointwiseOp>();
  Node node = node_of(rows);
  if (!masked || !is_private || matrix_of(shape_of(masked)) != matrix_of(node.shape) ||
      node.numbers != Shape{std::ssize(node.shape) - 1})
    return failure();
  Splice splice;
  const Term weights = splice.append(rows, lists[0], splice.append(masked));
  SmallVector<Value> operands;
  if (mlir::failed(splice.finish(weights, node, operands))) return failure();
  node.shape = shape_of(masked);
  node.numbers = {std::ssize(node.shape) - 1};
  const Mover mover{rewriter, joint_location({masked, rows})};
  rewriter.replaceOp(rows, mover.reshape(make(rewriter, mover.location, node, operands), shape_of(rows)));
  return success();
}

LogicalResult join(DotOp second, PatternRewriter& rewriter) {
  auto rows = source_of(second.getA()).first.getDefiningOp<ReduceOp>();
  const auto softmax = rows ? Matcher(rows).softmax(dtype_of(second.getB())) : std::nullopt;
  if (!softmax) return failure();
  if (mlir::succeeded(join_mask(rows, rewriter))) return success();
  // Where several products add up to the scores, the first that nothing else uses is taken.
  std::string reason;
  for (const Value input : rows.getInputs()) {
    auto first = source_of(input).first.getDefiningOp<DotOp>();
    if (!first || count_of(shape_of(input)) != count_of(shape_of(rows))) continue;
    Attention attention{first, rows, second, input};
    reason = attention.obstacle(*softmax);
    if (!reason.empty()) continue;
    attention.fuse(*softmax, rewriter);
    return success();
  }
  return missed(second, "fuse-attention", [&] {
    return fmt::format("{} stays apart from {}: {}", title(rows), title(second),
                       reason.empty() ? "its scores do not come straight from a product" : reason);
  });
}

}  // namespace

void fuse_attention(Patterns& patterns, ModuleOp /*module*/) {
  patterns.add(join);
  refine_attention(patterns);
}

}  // namespace kiln::graph::ir
