#include "compiler/emit/expressions.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <array>
#include <limits>

#include "compiler/dialect/queries.h"
#include "kiln/error.h"

namespace kiln::compiler {
namespace {

using enum Precedence;

[[noreturn]] void unprintable(Operation* op) {
  throw InternalError(fmt::format("this {} has no spelling in CUDA", op->getName().getStringRef().str()));
}

std::string integer_type(unsigned bits, bool is_unsigned) {
  if (bits == 1) return "bool";
  if (bits == 8) return is_unsigned ? "unsigned char" : "signed char";
  if (bits == 32) return is_unsigned ? "unsigned" : "int";
  return std::string(is_unsigned ? "unsigned " : "") + (bits == 16 ? "short" : "long long");
}

Expression prefixed(const std::string& prefix, const Expression& operand) {
  const bool would_fuse = prefix == "-" && operand.text.starts_with('-');
  return {prefix + operand.at(would_fuse ? postfix : unary), unary};
}

Expression cast(const std::string& type, const Expression& operand) {
  return prefixed("(" + type + ")", operand);
}

Expression call(StringRef function, const Expression& a, const Expression& b) {
  return {fmt::format("{}({}, {})", function.str(), a.text, b.text)};
}

Expression binary(const Expression& left, StringRef symbol, const Expression& right) {
  const Precedence own = llvm::StringSwitch<Precedence>(symbol)
                             .Cases({"*", "/", "%"}, product)
                             .Cases({"+", "-"}, sum)
                             .Cases({"&", "|", "^", "<<", ">>"}, bitwise)
                             .Cases({"&&", "||"}, logical)
                             .Default(comparison);
  // Few readers know how bit operators rank, or && against ||, so a mix of them is always in parentheses.
  const Precedence tighter = own == bitwise ? unary : static_cast<Precedence>(static_cast<int>(own) + 1);
  const bool chains = own >= sum || (own != comparison && left.symbol == symbol);
  const bool associates = own == logical && right.symbol == symbol;
  return {left.at(chains ? own : tighter) + " " + symbol.str() + " " + right.at(associates ? own : tighter),
          own, Signedness::declared, symbol};
}

/// C++ computes in `int` at least.
Expression narrowed(Type type, const Expression& code) {
  if (type.isInteger(1)) return binary(binary(code, "&", {"1"}), "!=", {"0"});
  return type.getIntOrFloatBitWidth() < 32 ? cast(c_type(type), code) : code;
}

Expression literal(std::string text) {
  const Precedence precedence = text.starts_with('-') ? unary : postfix;
  return {std::move(text), precedence};
}

Expression integer_literal(std::int64_t number, bool wide) {
  constexpr std::int64_t large = 1 << 24;
  const char* suffix = wide ? "LL" : "";
  const std::int64_t lowest =
      wide ? std::numeric_limits<std::int64_t>::min() : std::numeric_limits<int>::min();
  if (number == lowest) return {fmt::format("({:#x}{} - 1)", number + 1, suffix)};
  if (number >= large || number <= -large) return literal(fmt::format("{:#x}{}", number, suffix));
  return literal(fmt::format("{}{}", number, suffix));
}

Expression float_literal(Type type, const llvm::APFloat& number) {
  if (type.isTF32() || type.isF32()) {
    const auto single = static_cast<float>(number.convertToDouble());
    if (!number.isFinite())
      return {fmt::format("__int_as_float({:#x})", llvm::bit_cast<std::uint32_t>(single))};
    const std::string digits = fmt::format("{}", single);
    return literal(digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f"));
  }
  const std::uint64_t bits = number.bitcastToAPInt().getZExtValue();
  if (!type.isF64()) return cast(c_type(type), {fmt::format("{:#x}", bits)});
  if (!number.isFinite()) return {fmt::format("__longlong_as_double({:#x}ULL)", bits)};
  const std::string digits = fmt::format("{}", number.convertToDouble());
  return literal(digits + (digits.find_first_of(".e") == std::string::npos ? ".0" : ""));
}

Expression constant(arith::ConstantOp op) {
  if (auto real = dyn_cast<mlir::FloatAttr>(op.getValue()))
    return float_literal(op.getType(), real.getValue());
  const auto number = constant_of(op);
  if (!number) unprintable(op);
  if (op.getType().isInteger(1)) return {*number != 0 ? "true" : "false"};
  return integer_literal(*number, op.getType().isInteger(64));
}

/// The length of `<...>` if `text` starts with the template arguments of a call, or else 0.
std::size_t template_arguments(StringRef text) {
  const std::size_t end = text.find(">(");
  return text.starts_with('<') && end != StringRef::npos && !text.take_front(end).contains('$') ? end + 1 : 0;
}

/// How tightly the text of a `thread.expression` binds. In doubt, it binds loosely.
Precedence precedence_of(StringRef text) {
  const StringRef operand = text.ltrim("-!~*&");
  int depth = 0;
  for (std::size_t i = 0; i < operand.size(); ++i) {
    const char c = operand[i];
    if (const std::size_t length = template_arguments(operand.substr(i)); length != 0 && depth == 0) {
      i += length - 1;
    } else if (StringRef("([{").contains(c)) {
      ++depth;
    } else if (StringRef(")]}").contains(c)) {
      --depth;
    } else if (c == '"' || (depth == 0 && !llvm::isAlnum(c) && !StringRef("_$.").contains(c))) {
      return any;
    }
  }
  return operand.size() < text.size() || text.starts_with('(') ? unary : postfix;
}

Signedness signedness_of(thread::ExpressionOp op) {
  const StringRef text = op.getText();
  const bool is_cast = text.starts_with("(int)") && precedence_of(text) == unary;
  if (is_cast || !op.getType().isSignlessInteger(32)) return Signedness::declared;
  const std::array<StringRef, 4> variables{"threadIdx", "blockIdx", "blockDim", "gridDim"};
  if (llvm::is_contained(variables, text.drop_back(std::min<std::size_t>(text.size(), 2))))
    return Signedness::natural;
  const std::array<StringRef, 5> signs{"Idx.", "Dim.", "uint", "unsigned", "__u"};
  return llvm::any_of(signs, [&](StringRef sign) { return text.contains(sign); }) ? Signedness::wrapped
                                                                                  : Signedness::declared;
}

bool is_natural(Value value, const Expression& code) {
  return code.signedness == Signedness::natural || constant_of(value).value_or(-1) >= 0;
}

}  // namespace

std::string c_type(Type type) {
  if (auto variable = dyn_cast<mlir::MemRefType>(type)) return c_type(variable.getElementType());
  if (auto opaque = dyn_cast<thread::OpaqueType>(type)) return opaque.getSpelling().str();
  if (auto integer = dyn_cast<mlir::IntegerType>(type))
    return integer_type(integer.getWidth(), integer.isUnsigned());
  const DType dtype = dtype_of(type);
  if (dtype == fp64) return "double";
  return dtype == fp32 || dtype == tf32 ? "float" : std::string(name_of(dtype));
}

Expression Expressions::code(Value value) const {
  const auto found = names_.find(value);
  return found != names_.end() ? Expression{found->second} : definition(value.getDefiningOp());
}

Expression Expressions::typed(Value value) const {
  const Expression own = code(value);
  return own.signedness == Signedness::declared ? own : cast("int", own);
}

Expression Expressions::as_signed(Value value) const {
  return value.getType().isInteger(1) ? prefixed("-", cast("int", code(value))) : typed(value);
}

Expression Expressions::as_unsigned(Value value) const {
  const Expression own = code(value);
  if (own.signedness != Signedness::declared || value.getType().isInteger(1)) return own;
  if (const auto number = constant_of(value); number >= 0 && value.getType().isInteger(32)) {
    return {fmt::format("{}u", *number)};
  }
  return cast(integer_type(value.getType().getIntOrFloatBitWidth(), true), own);
}

Expression Expressions::negation(Value condition) const {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (compare && !names_.contains(condition))
    return compared(compare, arith::invertPredicate(compare.getPredicate()));
  return prefixed("!", code(condition));
}

std::string Expressions::element(Value variable, ValueRange indices) const {
  std::string text = code(variable).at(postfix);
  for (const Value index : indices) text += "[" + code(index).text + "]";
  return text;
}

std::string Expressions::arguments(ValueRange values) const {
  SmallVector<std::string> texts;
  for (const Value value : values) {
    const Expression own = code(value);
    texts.push_back((own.signedness == Signedness::wrapped ? cast("int", own) : own).text);
  }
  return llvm::join(texts, ", ");
}

std::string Expressions::assignment(const std::string& target, Value value) const {
  const Expression whole = code(value);
  Operation* op = value.getDefiningOp();
  if ((whole.precedence == sum || whole.precedence == product || whole.precedence == bitwise) &&
      isa<arith::ArithDialect>(op->getDialect()) && op->getNumOperands() == 2 &&
      code(op->getOperand(0)).text == target) {
    const std::string symbol = whole.symbol.str();
    const std::string start = target + " " + symbol + " ";
    if (whole.text.starts_with(start))
      return target + " " + symbol + "= " + whole.text.substr(start.size()) + ";";
  }
  return target + " = " + whole.text + ";";
}

Expression Expressions::substituted(thread::ExpressionOp op) const {
  const StringRef text = op.getText();
  Expression result{.precedence = precedence_of(text), .signedness = signedness_of(op)};
  for (std::size_t i = 0; i < text.size(); ++i) {
    const StringRef digits = text.substr(i + 1).take_while(llvm::isDigit);
    unsigned index = 0;
    if (text[i] != '$' || digits.getAsInteger(10, index) || index >= op.getInputs().size()) {
      result.text += text[i];
      continue;
    }
    const StringRef before = text.take_front(i).rtrim().take_back();
    i += digits.size();
    const StringRef after = text.substr(i + 1).ltrim().take_front();
    const bool enclosed = !before.empty() && !after.empty() && StringRef("([{,").contains(before) &&
                          StringRef(")]},").contains(after);
    result.text += typed(op.getInputs()[index]).at(enclosed ? any : postfix);
  }
  return result;
}

/// An operation whose bits do not depend on the operands' signs.
Expression Expressions::modular(Operation* op, StringRef symbol) const {
  const Type type = op->getResult(0).getType();
  const Expression left = code(op->getOperand(0));
  Expression right = code(op->getOperand(1));
  const auto number = constant_of(op->getOperand(1));
  if (symbol == "+" && number && right.text.starts_with('-')) {
    symbol = "-";
    right = {right.text.substr(1)};
  }
  Expression result = binary(left, symbol, right);
  if (left.signedness != Signedness::declared || right.signedness != Signedness::declared) {
    result.signedness = symbol == "&" && number >= 0 ? Signedness::natural : Signedness::wrapped;
  }
  return narrowed(type, result);
}

Expression Expressions::with_signs(Operation* op, StringRef symbol) const {
  const Value a = op->getOperand(0);
  const Value b = op->getOperand(1);
  const Type type = op->getResult(0).getType();
  const bool compares = isa<arith::CmpIOp>(op);
  Expression left = code(a);
  Expression right = code(b);
  const bool natural = a.getType().isInteger(32) && is_natural(a, left) && is_natural(b, right);
  const auto signed_code = [&](Value value, const Expression& own) {
    return own.signedness == Signedness::declared && !value.getType().isInteger(1) ? own : as_signed(value);
  };
  if (!natural) {
    left = signed_code(a, left);
    right = signed_code(b, right);
  }
  Expression result = binary(left, symbol, right);
  if (compares) return result;
  result.signedness = std::max(left.signedness, right.signedness);
  return narrowed(type, result);
}

Expression Expressions::without_signs(Operation* op, StringRef symbol) const {
  const Expression left = as_unsigned(op->getOperand(0));
  const Expression right = symbol == ">>" ? code(op->getOperand(1)) : as_unsigned(op->getOperand(1));
  const Expression result =
      llvm::isAlpha(symbol[0]) ? call(symbol, left, right) : binary(left, symbol, right);
  return isa<arith::CmpIOp>(op) ? result : cast(c_type(op->getResult(0).getType()), result);
}

Expression Expressions::compared(arith::CmpIOp op, arith::CmpIPredicate predicate) const {
  // In the order of the predicates: two for equality, four signed, four unsigned.
  constexpr std::array<StringRef, 10> symbols{"==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">="};
  const StringRef symbol = symbols.at(static_cast<std::size_t>(predicate));
  if (predicate <= arith::CmpIPredicate::ne) return binary(code(op.getLhs()), symbol, code(op.getRhs()));
  return predicate <= arith::CmpIPredicate::sge ? with_signs(op, symbol) : without_signs(op, symbol);
}

Expression Expressions::compared(arith::CmpFOp op) const {
  using enum arith::CmpFPredicate;
  const Expression a = code(op.getLhs());
  const Expression b = code(op.getRhs());
  const auto ordered = [&](arith::CmpFPredicate predicate) -> Expression {
    switch (predicate) {
      case OEQ: return binary(a, "==", b);
      case OGT: return binary(a, ">", b);
      case OGE: return binary(a, ">=", b);
      case OLT: return binary(a, "<", b);
      case OLE: return binary(a, "<=", b);
      case ONE: return binary(binary(a, "<", b), "||", binary(a, ">", b));
      case ORD: return binary(binary(a, "==", a), "&&", binary(b, "==", b));
      default: return {"false"};
    }
  };
  // An unordered predicate denies the ordered one that lies opposite it in the list.
  const arith::CmpFPredicate predicate = op.getPredicate();
  if (predicate == UNE) return binary(a, "!=", b);
  if (predicate <= ORD) return ordered(predicate);
  constexpr std::array denied{ONE, OLE, OLT, OGE, OGT, OEQ, ORD, AlwaysFalse};
  return prefixed("!",
                  ordered(denied.at(static_cast<std::size_t>(predicate) - static_cast<std::size_t>(UEQ))));
}

Expression Expressions::definition(Operation* op) const {
  if (auto number = dyn_cast<arith::ConstantOp>(op)) return constant(number);
  if (auto get = dyn_cast<thread::GetOp>(op)) return {element(get.getVariable(), get.getIndices())};
  if (auto call = dyn_cast<thread::CallOp>(op))
    return {call.getCallee().str() + "(" + arguments(call.getInputs()) + ")"};
  if (auto expression = dyn_cast<thread::ExpressionOp>(op)) return substituted(expression);
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) return compared(compare, compare.getPredicate());
  if (op->getNumOperands() == 0 || op->getNumResults() != 1) unprintable(op);

  const Type type = op->getResult(0).getType();
  const Value a = op->getOperand(0);
  const Value b = op->getOperands().back();
  if (isa<arith::SelectOp>(op)) {
    return {code(a).at(logical) + " ? " + typed(op->getOperand(1)).at(logical) + " : " + typed(b).text, any};
  }
  // The narrow floats are stored as their bits, on which C++'s operators would be wrong.
  const auto is_narrow = [](Type own) {
    return isa<mlir::FloatType>(own) && own.getIntOrFloatBitWidth() <= 16;
  };
  if (is_narrow(type) || is_narrow(a.getType())) unprintable(op);
  if (auto compare = dyn_cast<arith::CmpFOp>(op)) return compared(compare);

  if (type.isInteger(1)) {
    if (isa<arith::AndIOp>(op)) return binary(code(a), "&&", code(b));
    if (isa<arith::OrIOp>(op)) return binary(code(a), "||", code(b));
    if (isa<arith::XOrIOp>(op)) return constant_of(b) == 1 ? negation(a) : binary(code(a), "!=", code(b));
    if (isa<arith::TruncIOp>(op)) return narrowed(type, code(a));
  }
  const StringRef name = op->getName().stripDialect();
  using Entry = std::pair<StringRef, StringRef>;
  const auto symbol_in = [&](std::initializer_list<Entry> table) {
    const auto* found = llvm::find_if(table, [&](const Entry& entry) { return entry.first == name; });
    return found == table.end() ? std::nullopt : std::optional(found->second);
  };
  if (const auto symbol = symbol_in({{"addi", "+"},
                                     {"subi", "-"},
                                     {"muli", "*"},
                                     {"andi", "&"},
                                     {"ori", "|"},
                                     {"xori", "^"},
                                     {"shli", "<<"}})) {
    return modular(op, *symbol);
  }
  if (const auto symbol = symbol_in({{"divsi", "/"}, {"remsi", "%"}, {"shrsi", ">>"}}))
    return with_signs(op, *symbol);
  if (const auto symbol =
          symbol_in({{"divui", "/"}, {"remui", "%"}, {"shrui", ">>"}, {"minui", "min"}, {"maxui", "max"}})) {
    return without_signs(op, *symbol);
  }
  if (const auto symbol = symbol_in({{"addf", "+"}, {"subf", "-"}, {"mulf", "*"}, {"divf", "/"}})) {
    return binary(code(a), *symbol, code(b));
  }
  if (const auto function = symbol_in({{"minsi", "min"}, {"maxsi", "max"}})) {
    return narrowed(type, call(*function, as_signed(a), as_signed(b)));
  }
  if (isa<arith::NegFOp>(op)) return prefixed("-", code(a));
  if (isa<arith::ExtSIOp, arith::SIToFPOp>(op)) return cast(c_type(type), as_signed(a));
  if (isa<arith::ExtUIOp, arith::UIToFPOp>(op)) return cast(c_type(type), as_unsigned(a));
  if (isa<arith::TruncIOp, arith::ExtFOp, arith::TruncFOp, arith::FPToSIOp>(op))
    return cast(c_type(type), code(a));
  unprintable(op);
}

}  // namespace kiln::compiler
