#include "compiler/lower/code.h"

namespace kiln::compiler {

Wrapper one_line(const std::string& name, std::string_view result, std::string_view parameters,
                 std::string_view body) {
  return {name, fmt::format("__device__ __forceinline__ {} {}({}) {{ return {}; }}", result, name, parameters,
                            body)};
}

Wrapper statement(const std::string& name, std::string_view parameters, std::string_view ptx,
                  std::string_view operands, std::optional<Feature> feature) {
  return {
      name,
      fmt::format("__device__ __forceinline__ void {}({}) {{\n  asm volatile(\"{}\" ::{}: \"memory\");\n}}",
                  name, parameters, ptx, operands),
      feature};
}

Value named(Value value, const llvm::Twine& name) {
  if (name_hint(value.getLoc()).empty() && !value.getDefiningOp<arith::ConstantOp>()) {
    value.setLoc(named(value.getLoc(), name));
  }
  return value;
}

std::string Code::use(const Wrapper& wrapper) {
  const auto same = [&](const Wrapper& other) { return other.definition == wrapper.definition; };
  if (llvm::none_of(prelude_, same)) prelude_.push_back(wrapper);
  return wrapper.name;
}

SmallVector<Value> Code::values_of(const Inputs& inputs) {
  return llvm::map_to_vector(inputs, [&](const Input& input) { return value_of(input); });
}

Value Code::expression(Type type, StringRef text, const Inputs& inputs) {
  return thread::ExpressionOp::create(builder, type, text, values_of(inputs));
}

Value Code::apply(Type type, StringRef function, const Inputs& inputs) {
  std::string text = function.str() + "(";
  for (std::size_t i = 0; i < inputs.size(); ++i) text += fmt::format("{}${}", i == 0 ? "" : ", ", i);
  return expression(type, text + ")", inputs);
}

Value Code::call(StringRef function, const Inputs& inputs, Type result) {
  return thread::CallOp::create(builder, result, function, values_of(inputs)).getResult();
}

Value Code::variable(const llvm::Twine& name, Type element, ArrayRef<std::int64_t> shape, Value initial) {
  return named(thread::VariableOp::create(builder, mlir::MemRefType::get(shape, element), initial), name);
}

Value Code::get(Value variable, ArrayRef<Int> indices, bool reference) {
  const auto positions = llvm::map_to_vector(indices, [&](const Int& index) { return index.value(builder); });
  const Type element = llvm::cast<mlir::MemRefType>(variable.getType()).getElementType();
  return thread::GetOp::create(builder, element, variable, positions, reference);
}

void Code::set(Value variable, ArrayRef<Int> indices, Value value) {
  const auto positions = llvm::map_to_vector(indices, [&](const Int& index) { return index.value(builder); });
  thread::SetOp::create(builder, variable, positions, value);
}

void Code::repeat(int count, const llvm::Twine& name, llvm::function_ref<void(Int)> body, int unroll) {
  if (count == 1) return body(0);
  auto loop = scf::ForOp::create(builder, value_of(0), value_of(count), value_of(1));
  loop->setAttr("unroll", builder.getI32IntegerAttr(unroll));
  const mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  body(integer(named(loop.getInductionVar(), name)));
}

void Code::when(const Int& condition, llvm::function_ref<void()> body, llvm::function_ref<void()> otherwise) {
  if (condition.number()) {
    if (!condition.is(0)) return body();
    if (otherwise) otherwise();
    return;
  }
  auto branch = scf::IfOp::create(builder, truth(condition), static_cast<bool>(otherwise));
  const mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  body();
  if (!otherwise) return;
  builder.setInsertionPointToStart(branch.elseBlock());
  otherwise();
}

std::string_view c_name(Type type) {
  switch (const DType dtype = dtype_of(type)) {
    case int8: return "signed char";
    case uint8: return "unsigned char";
    case int32: return "int";
    case uint32: return "unsigned";
    case int64: return "long long";
    case tf32:
    case fp32: return "float";
    case fp64: return "double";
    default: return name_of(dtype);
  }
}

}  // namespace kiln::compiler
