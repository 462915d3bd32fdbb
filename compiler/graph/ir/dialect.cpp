#include "compiler/graph/ir/dialect.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

#include "compiler/graph/callee.h"
#include "kiln/error.h"

namespace kiln::graph::ir {
namespace {

mlir::Type element_type(mlir::MLIRContext* context, DType dtype) {
  mlir::Builder builder(context);
  switch (dtype) {
    case boolean: return builder.getI1Type();
    case uint8: return builder.getIntegerType(8, false);
    case e4m3: return mlir::Float8E4M3FNType::get(context);
    case e5m2: return mlir::Float8E5M2Type::get(context);
    case fp16: return builder.getF16Type();
    case bf16: return builder.getBF16Type();
    case fp32: return builder.getF32Type();
    case fp64: return builder.getF64Type();
    default: return builder.getIntegerType(8 * size_of(dtype));
  }
}

std::optional<DType> find_dtype(mlir::Type type) {
  for (const DType dtype : {fp32, fp16, bf16, int64, int32, boolean, int8, uint8, e4m3, e5m2, fp64})
    if (element_type(type.getContext(), dtype) == type) return dtype;
  return std::nullopt;
}

mlir::RankedTensorType type_of(Value value) { return llvm::cast<mlir::RankedTensorType>(value.getType()); }

mlir::FailureOr<Function> parse_function(mlir::AsmParser& parser) {
  llvm::StringRef name;
  if (parser.parseKeyword(&name)) return failure();
  if (const auto function = find_function(name)) return *function;
  return LogicalResult(parser.emitError(parser.getNameLoc(), "unknown function ") << name);
}

LogicalResult verify_node(Operation* op) {
  const auto is_known = [](Value value) { return find_dtype(type_of(value).getElementType()).has_value(); };
  bool known = llvm::all_of(op->getOperands(), is_known) && is_known(op->getResult(0));
  for (const mlir::NamedAttribute attribute : op->getAttrs()) {
    if (const auto chain = llvm::dyn_cast<ChainAttr>(attribute.getValue()))
      for (const StepAttr step : chain) known = known && find_dtype(step.getElement());
  }
  if (!known) return op->emitOpError("a graph cannot hold this element type");
  if (op->getNumOperands() == 0 && llvm::isa<InputOp, WeightOp>(op)) return success();
  std::vector<Node> operands;
  for (const Value operand : op->getOperands())
    operands.push_back({.dtype = dtype_of(operand), .shape = shape_of(operand)});
  const std::string fault = fault_of(node_of(op), operands);
  return fault.empty() ? success() : op->emitOpError(fault);
}

Chain chain_of(ChainAttr attribute) {
  Chain chain;
  if (!attribute) return chain;
  for (const StepAttr step : attribute)
    chain.push_back({step.getFunction(), *find_dtype(step.getElement()), step.getArguments().vec()});
  return chain;
}

ChainAttr attribute_of(mlir::MLIRContext* context, const Chain& chain) {
  SmallVector<StepAttr> steps;
  for (const Step& step : chain)
    steps.push_back(StepAttr::get(context, step.function, step.arguments, element_type(context, step.dtype)));
  return steps.empty() ? ChainAttr() : ChainAttr::get(context, steps);
}

Value make_constant(mlir::OpBuilder& builder, Location location, mlir::RankedTensorType type,
                    const ConstantPointer& constant) {
  Session& session = session_of(builder.getContext());
  if (!constant->is_literal()) {
    session.weights[constant->key()] = constant;
    return WeightOp::create(builder, location, type, constant->key());
  }
  SmallVector<mlir::Attribute> elements;
  for (const Number number : constant->value().values()) {
    if (is_float(constant->dtype())) {
      elements.push_back(builder.getFloatAttr(type.getElementType(), static_cast<double>(number)));
    } else {
      elements.push_back(builder.getIntegerAttr(type.getElementType(), static_cast<std::int64_t>(number)));
    }
  }
  const auto value = mlir::DenseElementsAttr::get(type, elements);
  session.literals[value] = constant;
  return ConstantOp::create(builder, location, type, value);
}

}  // namespace
}  // namespace kiln::graph::ir

// clang-format off
#include "generated/graph_dialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "generated/graph_attrs.cpp.inc"
#define GET_OP_CLASSES
#include "generated/graph_ops.cpp.inc"
// clang-format on

namespace kiln::graph::ir {

void GraphDialect::initialize() {
  addAttributes<StepAttr, ChainAttr, JoinAttr>();
  addOperations<
#define GET_OP_LIST
#include "generated/graph_ops.cpp.inc"
      >();
}

Session& session_of(mlir::MLIRContext* context) { return context->getOrLoadDialect<GraphDialect>()->session; }

Shape shape_of(Value value) { return type_of(value).getShape().vec(); }

DType dtype_of(Value value) { return find_dtype(type_of(value).getElementType()).value(); }

bool is_constant(Value value) { return llvm::isa_and_present<ConstantOp, WeightOp>(value.getDefiningOp()); }

ConstantPointer constant_of(Value value) {
  Session& session = session_of(value.getContext());
  if (auto weight = value.getDefiningOp<WeightOp>()) {
    // Text holds no weight's elements. Any will do for the rewrites, as long as the keys differ.
    ConstantPointer& constant = session.weights[weight.getKey()];
    if (!constant) constant = Constant::of(HostTensor::make(dtype_of(value), shape_of(value)));
    return constant;
  }
  const mlir::ElementsAttr elements = value.getDefiningOp<ConstantOp>().getValue();
  ConstantPointer& constant = session.literals[elements];
  if (constant) return constant;
  const DType dtype = dtype_of(value);
  std::vector<Number> numbers;
  for (const mlir::Attribute element : elements.getValues<mlir::Attribute>()) {
    if (const auto real = llvm::dyn_cast<mlir::FloatAttr>(element)) {
      numbers.push_back(real.getValueAsDouble());
    } else {
      numbers.push_back(
          static_cast<Number>(llvm::cast<mlir::IntegerAttr>(element).getValue().getSExtValue()));
    }
  }
  return constant = Constant::of(HostTensor::from(dtype, shape_of(value), numbers));
}

Node node_of(Operation* op) {
  const Value result = op->getResult(0);
  Node node{.dtype = dtype_of(result), .shape = shape_of(result)};
  const auto set = [&](Kind kind, std::initializer_list<std::uint64_t> numbers = {}, ChainAttr chain = {}) {
    node.kind = kind;
    node.numbers.insert(node.numbers.end(), numbers.begin(), numbers.end());
    node.chain = chain_of(chain);
  };
  const auto set_window = [&](Kind kind, auto window) {
    set(kind, {}, window.getChainAttr());
    node.numbers = Geometry{window.getSize().vec(), window.getStride().vec(), window.getDilation().vec(),
                            window.getPadding().vec()}
                       .numbers();
  };
  const auto set_axes = [&](Kind kind, auto along) {
    set(kind, {}, along.getChainAttr());
    node.numbers = along.getAxes().vec();
  };
  if (const auto join = op->getAttrOfType<JoinAttr>("join")) node.join = join.getFunction();
  llvm::TypeSwitch<Operation*>(op)
      .Case([&](InputOp input) { set(Kind::input, {input.getPosition()}); })
      .Case([&](PointwiseOp pointwise) { set(Kind::pointwise, {}, pointwise.getChainAttr()); })
      .Case([&](ReduceOp reduce) { set_axes(Kind::reduce, reduce); })
      .Case([&](DotOp dot) {
        set(Kind::dot, {}, dot.getChainAttr());
        if (dot.getParts() != 1) node.numbers = {static_cast<std::int64_t>(dot.getParts())};
      })
      .Case([&](AttentionOp attention) {
        set(Kind::attention, {attention.getOwn(), attention.getUndefined()}, attention.getChainAttr());
        node.scores = chain_of(attention.getScoresAttr());
      })
      .Case([&](ConvOp conv) { set_window(Kind::conv, conv); })
      .Case([&](PoolOp pool) { set_window(Kind::pool, pool); })
      .Case([&](TakeOp take) { set_axes(Kind::take, take); })
      .Case([&](BagOp bag) { set_axes(Kind::bag, bag); })
      .Case([&](ScatterOp scatter) { set_axes(Kind::scatter, scatter); })
      .Case([&](ScanOp scan) { set_axes(Kind::scan, scan); })
      .Case([&](SortOp sort) { set_axes(Kind::sort, sort); })
      .Case([&](GatherOp gather) { set(Kind::gather, {gather.getAxis()}); })
      .Case([&](ConcatOp concat) { set(Kind::concat, {concat.getAxis()}); })
      .Case([&](SliceOp slice) { set(Kind::slice, {slice.getAxis(), slice.getStart(), slice.getStep()}); })
      .Case([&](CallOp call) {
        set(Kind::call);
        node.callee = session_of(op->getContext()).callees.lookup(call.getCallee());
      })
      .Case([&](ResultOp part) { set(Kind::result, {part.getNumber(), part.getRow()}); })
      .Case([&](ReshapeOp) { set(Kind::reshape); })
      .Case([&](TransposeOp transpose) {
        set(Kind::transpose);
        node.numbers = transpose.getPermutation().vec();
      })
      .Case([&](BroadcastOp) { set(Kind::broadcast); })
      .Default([&](Operation*) {
        set(Kind::constant);
        node.constant = constant_of(result);
      });
  return node;
}

std::vector<std::string> names_of(Location location) {
  std::vector<std::string> names;
  location->walk([&](Location part) {
    if (const auto name = llvm::dyn_cast<mlir::NameLoc>(part)) names.push_back(name.getName().str());
    if (const auto line = llvm::dyn_cast<mlir::FileLineColLoc>(part))
      names.push_back(fmt::format("line {}", line.getLine()));
    return mlir::WalkResult::advance();
  });
  return names;
}

Value make(mlir::OpBuilder& builder, Location location, const Node& node, ValueRange operands) {
  const auto type = mlir::RankedTensorType::get(node.shape, element_type(builder.getContext(), node.dtype));
  if (!operands.empty() && llvm::all_of(operands, is_constant) && is_single(node)) {
    std::vector<ConstantPointer> constants;
    for (const Value operand : operands) constants.push_back(constant_of(operand));
    return make_constant(builder, builder.getUnknownLoc(), type,
                         Constant::folded(node, std::move(constants)));
  }
  const ChainAttr chain = attribute_of(builder.getContext(), node.chain);
  const Shape& numbers = node.numbers;
  const JoinAttr join = node.join ? JoinAttr::get(builder.getContext(), *node.join) : JoinAttr();
  const auto [size, stride, dilation, padding] = is_window(node.kind) ? Geometry::of(numbers) : Geometry();
  switch (node.kind) {
    case Kind::input: return InputOp::create(builder, location, type, numbers[0]);
    case Kind::constant: return make_constant(builder, builder.getUnknownLoc(), type, node.constant);
    case Kind::pointwise: return PointwiseOp::create(builder, location, type, operands, chain);
    case Kind::reduce: return ReduceOp::create(builder, location, type, operands, numbers, chain);
    case Kind::dot:
      return DotOp::create(builder, location, type, operands[0], operands[1], operands.drop_front(2),
                           node.parts(), chain);
    case Kind::attention:
      return AttentionOp::create(builder, location, type, operands, numbers[0], numbers[1],
                                 attribute_of(builder.getContext(), node.scores), chain);
    case Kind::conv:
      return ConvOp::create(builder, location, type, operands, size, stride, dilation, padding, join, chain);
    case Kind::pool:
      return PoolOp::create(builder, location, type, operands, size, stride, dilation, padding, join, chain);
    case Kind::take: return TakeOp::create(builder, location, type, operands, numbers, join, chain);
    case Kind::bag: return BagOp::create(builder, location, type, operands, numbers, join, chain);
    case Kind::scatter: return ScatterOp::create(builder, location, type, operands, numbers, join, chain);
    case Kind::scan: return ScanOp::create(builder, location, type, operands, numbers, join, chain);
    case Kind::sort: return SortOp::create(builder, location, type, operands, numbers, join, chain);
    case Kind::gather: return GatherOp::create(builder, location, type, operands[0], operands[1], numbers[0]);
    case Kind::concat: return ConcatOp::create(builder, location, type, operands, numbers[0]);
    case Kind::call:
      session_of(builder.getContext()).callees[node.callee->key] = node.callee;
      return CallOp::create(builder, location, type, node.callee->key, operands);
    case Kind::result: return ResultOp::create(builder, location, type, operands[0], numbers[0], numbers[1]);
    case Kind::slice:
      return SliceOp::create(builder, location, type, operands[0], numbers[0], numbers[1], numbers[2]);
    case Kind::reshape: return ReshapeOp::create(builder, location, type, operands[0]);
    case Kind::transpose: return TransposeOp::create(builder, location, type, operands[0], numbers);
    case Kind::broadcast: return BroadcastOp::create(builder, location, type, operands[0]);
  }
  throw InternalError("a graph holds an unknown operation");
}

mlir::OwningOpRef<ModuleOp> module_of(mlir::MLIRContext* context, const Listing& listing) {
  context->getOrLoadDialect<GraphDialect>();
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(mlir::UnknownLoc::get(context));
  auto builder = mlir::OpBuilder::atBlockEnd(module->getBody());
  const std::vector<bool> needed = listing.needed_by(listing.outputs);
  std::vector<Value> values(listing.nodes.size());
  const auto values_of = [&](ArrayRef<int> nodes) {
    return llvm::map_to_vector(nodes, [&](int node) { return values[node]; });
  };
  for (const auto& [i, node] : llvm::enumerate(listing.nodes)) {
    if (!needed[i]) continue;
    SmallVector<Location> names;
    for (const std::string& name : node.names)
      names.push_back(mlir::NameLoc::get(builder.getStringAttr(name)));
    values[i] = make(builder, builder.getFusedLoc(names), node, values_of(node.operands));
  }
  OutputOp::create(builder, builder.getUnknownLoc(), values_of(listing.outputs));
  return module;
}

Listing listing_of(ModuleOp module) {
  Listing listing;
  llvm::DenseMap<Value, int> positions;
  for (Operation& op : module) {
    std::vector<int> operands;
    for (const Value operand : op.getOperands()) operands.push_back(positions.at(operand));
    if (llvm::isa<OutputOp>(op)) {
      listing.outputs = std::move(operands);
      continue;
    }
    positions[op.getResult(0)] = static_cast<int>(listing.nodes.size());
    Node& node = listing.nodes.emplace_back(node_of(&op));
    node.operands = std::move(operands);
    node.names = names_of(op.getLoc());
  }
  return listing;
}

void put_in_order(ModuleOp module) {
  mlir::Block* body = module.getBody();
  llvm::DenseMap<Operation*, bool> placed;
  SmallVector<std::pair<Operation*, unsigned>> path;
  for (Operation* root : llvm::to_vector(llvm::make_pointer_range(*body))) {
    if (placed.try_emplace(root).second) path.emplace_back(root, 0);
    while (!path.empty()) {
      Operation* op = path.back().first;
      if (path.back().second == op->getNumOperands()) {
        op->moveBefore(body, body->end());
        placed[op] = true;
        path.pop_back();
        continue;
      }
      Operation* operand = op->getOperand(path.back().second++).getDefiningOp();
      const auto [entry, is_new] = placed.try_emplace(operand);
      if (is_new) path.emplace_back(operand, 0);
      if (!is_new && !entry->second) throw InternalError("the graph has a cycle");
    }
  }
}

}  // namespace kiln::graph::ir
