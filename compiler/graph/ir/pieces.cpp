// What the rewrites are built from: pieces of tensors, and pieces of chains.
#include "compiler/graph/ir/rewrites.h"

namespace kiln::graph::ir {
namespace {

/// The shape that an operand of a pointwise operation on `piece` has among the dimensions of the source.
Shape aligned_shape(Value operand, const Piece& piece) {
  Shape shape = padded(shape_of(operand), shape_of(piece.source).size() - (piece.dropped ? 1 : 0));
  if (piece.dropped) shape.insert(shape.begin() + piece.axis, 1);
  return shape;
}

}  // namespace

std::optional<Piece> Piece::of(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice || slice.getStep() != 1) return std::nullopt;
  const bool dropped = slice.getType().getRank() < slice.getSource().getType().getRank();
  const auto axis = static_cast<std::int64_t>(slice.getAxis());
  return Piece{slice.getSource(), axis, static_cast<std::int64_t>(slice.getStart()),
               dropped ? 1 : slice.getType().getDimSize(axis), dropped};
}

std::optional<Lineage> Lineage::of(Value value) {
  SmallVector<Operation*> views;
  for (; llvm::isa<ReshapeOp, TransposeOp>(value.getDefiningOp()); value = views.front()->getOperand(0))
    views.insert(views.begin(), value.getDefiningOp());
  const auto piece = Piece::of(value);
  return piece ? std::optional(Lineage{*piece, views}) : std::nullopt;
}

bool Lineage::follows(const Lineage& before) const {
  const auto same = [](Operation* a, Operation* b) {
    return a->getName() == b->getName() && a->getAttrDictionary() == b->getAttrDictionary() &&
           a->getResultTypes() == b->getResultTypes();
  };
  return piece.follows(before.piece) && piece.length == before.piece.length &&
         std::ranges::equal(views, before.views, same);
}

Value Lineage::stack(std::int64_t count, const Mover& mover) const {
  Value all = mover.stack(piece, count, 0);
  for (Operation* view : views) {
    Node node = node_of(view);
    node.shape.insert(node.shape.begin(), count);
    for (std::int64_t& axis : node.numbers) ++axis;
    if (node.kind == Kind::transpose) node.numbers.insert(node.numbers.begin(), 0);
    all = make(mover.builder, mover.location, node, all);
  }
  return all;
}

bool is_uniform(Value operand, const Piece& piece) { return aligned_shape(operand, piece)[piece.axis] == 1; }

Value Mover::slice(const Piece& piece) const {
  Shape shape = shape_of(piece.source);
  if (!piece.dropped && piece.length == shape[piece.axis]) return piece.source;
  shape[piece.axis] = piece.length;
  if (piece.dropped) shape.erase(shape.begin() + piece.axis);
  return make(builder, location, {Kind::slice, dtype_of(piece.source), shape, {piece.axis, piece.start, 1}},
              piece.source);
}

Value Mover::reshape(Value value, const Shape& shape) const {
  return shape == shape_of(value) ? value
                                  : make(builder, location, {Kind::reshape, dtype_of(value), shape}, value);
}

Value Mover::broadcast(Value value, const Shape& shape) const {
  return shape == shape_of(value) ? value
                                  : make(builder, location, {Kind::broadcast, dtype_of(value), shape}, value);
}

Value Mover::concat(ValueRange parts, std::int64_t axis) const {
  if (parts.size() == 1) return parts[0];
  Shape shape = shape_of(parts[0]);
  for (const Value part : parts.drop_front()) shape[axis] += shape_of(part)[axis];
  return make(builder, location, {Kind::concat, dtype_of(parts[0]), shape, {axis}}, parts);
}

Value Mover::constant(const ConstantPointer& constant) const {
  return make(builder, location, {Kind::constant, constant->dtype(), constant->shape(), {}, {}, constant},
              {});
}

Value Mover::stack(const Piece& first, std::int64_t count, std::int64_t axis) const {
  Shape shape = shape_of(first.source);
  shape[first.axis] = count;
  if (!first.dropped) shape.insert(shape.begin() + first.axis + 1, first.length);
  const Value counted = reshape(slice({first.source, first.axis, first.start, count * first.length}), shape);
  return moved(counted, first.axis, axis);
}

Value Mover::moved(Value value, std::int64_t from, std::int64_t to) const {
  if (from == to) return value;
  const Shape shape = shape_of(value);
  Node node{Kind::transpose, dtype_of(value), {}, range(0, std::ssize(shape))};
  node.numbers.erase(node.numbers.begin() + from);
  node.numbers.insert(node.numbers.begin() + to, from);
  for (const std::int64_t axis : node.numbers) node.shape.push_back(shape[axis]);
  return make(builder, location, node, value);
}

Value Mover::aligned(Value operand, const Piece& piece) const {
  return !piece.dropped || shape_of(operand).empty() ? operand
                                                     : reshape(operand, aligned_shape(operand, piece));
}

Value Mover::spread(ValueRange constants, ArrayRef<Piece> pieces, const Piece& range) const {
  if (llvm::all_equal(constants) && is_uniform(constants[0], pieces[0]))
    return aligned(constants[0], pieces[0]);
  Shape shape;
  for (const auto& [constant, piece] : llvm::zip(constants, pieces)) {
    Shape own = aligned_shape(constant, piece);
    own[range.axis] = 1;
    shape = broadcast_shape(shape, own).value();
  }
  SmallVector<Value> parts;
  std::int64_t end = range.start;
  const auto fill_up_to = [&](std::int64_t start) {
    shape[range.axis] = start - end;
    if (start > end) parts.push_back(constant(Constant::filled(dtype_of(constants[0]), shape, 1)));
  };
  for (const auto& [constant, piece] : llvm::zip(constants, pieces)) {
    fill_up_to(piece.start);
    shape[range.axis] = piece.length;
    parts.push_back(broadcast(aligned(constant, piece), shape));
    end = piece.end();
  }
  fill_up_to(range.end());
  return concat(parts, range.axis);
}

Splice::Term Splice::input(Value value) {
  // Equal constants stay apart, or siblings whose constants happen to agree would get chains of their own.
  const auto found = is_constant(value) ? entries_.end() : std::ranges::find(entries_, value, &Entry::input);
  if (found != entries_.end()) return static_cast<Term>(found - entries_.begin());
  entries_.push_back({value});
  return static_cast<Term>(entries_.size()) - 1;
}

Splice::Term Splice::step(Function function, DType dtype, ArrayRef<Term> arguments) {
  const auto found = llvm::find_if(entries_, [&](const Entry& entry) {
    return !entry.input && entry.step.function == function && entry.step.dtype == dtype &&
           ArrayRef(entry.step.arguments) == arguments;
  });
  if (found != entries_.end()) return static_cast<Term>(found - entries_.begin());
  entries_.push_back({{}, {function, dtype, arguments.vec()}});
  return static_cast<Term>(entries_.size()) - 1;
}

Splice::Term Splice::append(const Chain& chain, ArrayRef<Term> inputs) {
  SmallVector<Term> terms(inputs);
  for (const Step& next : chain)
    terms.push_back(step(next.function, next.dtype,
                         llvm::map_to_vector(next.arguments, [&](int at) { return terms[at]; })));
  return terms.back();
}

Splice::Term Splice::append(Operation* op, Value replaced, Term replacement) {
  const auto term = [&](Value operand) { return operand == replaced ? replacement : input(operand); };
  return append(node_of(op).chain, llvm::map_to_vector(op->getOperands(), term));
}

Splice::Term Splice::append_epilogue(Operation* op, Term sum, llvm::function_ref<Term(Value)> extra) {
  const Node node = node_of(op);
  if (node.chain.empty()) return size_of(node.dtype) < 4 ? step(Function::cast, node.dtype, sum) : sum;
  SmallVector<Term> inputs{sum};
  for (const Value operand : op->getOperands().drop_front(node.own_operands()))
    inputs.push_back(extra ? extra(operand) : input(operand));
  return append(node.chain, inputs);
}

LogicalResult Splice::finish(Term result, Node& node, SmallVector<Value>& operands,
                             ArrayRef<Term> firsts) const {
  std::vector<Term> inputs;
  std::vector<Term> steps;
  std::vector<bool> seen(entries_.size());
  const auto visit = [&](Term term, const auto& again) -> void {
    if (seen[term]) return;
    seen[term] = true;
    for (const Term argument : entries_[term].step.arguments) again(argument, again);
    (entries_[term].input ? inputs : steps).push_back(term);
  };
  for (const Term first : firsts) visit(first, visit);
  visit(result, visit);
  if (steps.size() > most_steps || inputs.size() > most_operands) return failure();

  std::vector<int> numbers(entries_.size());
  int next = 0;
  for (const Term term : inputs) {
    numbers[term] = next++;
    if (!llvm::is_contained(firsts, term)) operands.push_back(entries_[term].input);
  }
  node.chain.clear();
  for (const Term term : steps) {
    numbers[term] = next++;
    for (int& argument : node.chain.emplace_back(entries_[term].step).arguments) argument = numbers[argument];
  }
  return success();
}

}  // namespace kiln::graph::ir
