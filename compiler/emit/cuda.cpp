#include "compiler/emit/cuda.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

#include <utility>

#include "compiler/dialect/queries.h"
#include "compiler/emit/expressions.h"
#include "compiler/emit/inlining.h"
#include "compiler/emit/names.h"

namespace kiln::compiler {
namespace {

using Lines = std::vector<std::string>;

constexpr std::size_t page_width = 116;

/// Breaks an indented statement after commas and operators, in as few brackets as it can.
std::string wrapped(std::string line) {
  const std::size_t indent = line.find_first_not_of(' ');
  if (line.size() <= page_width || line[indent] == '#' || StringRef(line).contains("//")) return line + '\n';
  std::string text;
  while (line.size() > page_width) {
    std::size_t best = 0;
    int best_cost = 0;
    int depth = 0;
    // Nothing after a quote is touched, so that no string is broken.
    for (std::size_t i = 1; i < std::min(page_width, line.find('"')); ++i) {
      depth += static_cast<int>(StringRef("([").contains(line[i])) - StringRef(")]").contains(line[i]);
      if (line[i] != ' ' || i < indent + 24 || !StringRef(",+-&|?:").contains(line[i - 1])) continue;
      const int cost = (2 * depth) + static_cast<int>(line[i - 1] != ',');
      if (best == 0 || cost <= best_cost) std::tie(best, best_cost) = std::pair(i, cost);
    }
    if (best == 0) break;
    text += line.substr(0, best) + '\n';
    line = std::string(indent + 4, ' ') + line.substr(best + 1);
  }
  return text + line + '\n';
}

bool is_zero(Value value) {
  return mlir::matchPattern(value, mlir::m_Zero()) || mlir::matchPattern(value, mlir::m_PosZeroFloat());
}

/// Prints the kernel's statements.
class Printer {
 public:
  explicit Printer(thread::KernelOp kernel) : kernel_(kernel), inlined_(find_inlined(kernel)) {
    kernel.walk([&](Operation* op) {
      if (auto call = dyn_cast<thread::CallOp>(op)) names_.reserve(call.getCallee());
      if (auto expression = dyn_cast<thread::ExpressionOp>(op)) names_.reserve(expression.getText());
      for (Type type : op->getResultTypes()) {
        if (auto variable = dyn_cast<mlir::MemRefType>(type)) type = variable.getElementType();
        if (auto opaque = dyn_cast<thread::OpaqueType>(type)) names_.reserve(opaque.getSpelling());
      }
    });
  }

  [[nodiscard]] const Names& names() const { return names_; }

  std::string function(const std::string& entry) {
    const auto ctas = kernel_.getCtasAttr();
    std::string text = fmt::format("extern \"C\" __global__ void __launch_bounds__({}{})",
                                   kernel_.getThreads(), ctas ? fmt::format(", {}", ctas.getInt()) : "");
    if (kernel_.getCluster() > 1) text += fmt::format(" __cluster_dims__({}, 1, 1)", kernel_.getCluster());
    Lines parameters;
    for (auto parameter : kernel_.getBody()->getOps<thread::ParameterOp>()) {
      const std::string type = c_type(parameter.getType());
      const std::string name = names_.declare(parameter.getTitle(), "argument");
      values_.bind(parameter, name);
      parameters.push_back((type == "TensorMap" ? "const __grid_constant__ TensorMap" : type) + " " + name);
    }
    text += "\n" + wrapped(entry + "(" + llvm::join(parameters, ", ") + ") {");
    for (const std::string& line : scope(*kernel_.getBody()))
      text += line.empty() ? "\n" : wrapped("  " + line);
    return text + "}\n";
  }

 private:
  std::string declare(Value value, StringRef fallback, Value namesake = {}) {
    StringRef hint = name_hint(value.getLoc());
    if (hint.empty() && namesake) hint = name_hint(namesake.getLoc());
    const std::string name = names_.declare(hint, fallback);
    values_.bind(value, name);
    return name;
  }

  void define(Value value, const std::string& text) {
    const std::string type = c_type(value.getType());
    // Before a pointer type, `const` would mean something else.
    const bool plain = type.find_first_of("*&") == std::string::npos && !type.starts_with("const ");
    lines_.push_back(fmt::format("{}{} {} = {};", plain ? "const " : "", type, declare(value, "t"), text));
  }

  /// The lines of a block, and of whatever `finish` adds to it.
  Lines scope(Block& block, llvm::function_ref<void()> finish = {}) {
    Lines outer = std::exchange(lines_, {});
    names_.open_scope();
    for (Operation& op : block) {
      if (is_statement(&op)) statement(&op);
    }
    if (finish) finish();
    names_.close_scope();
    return std::exchange(lines_, std::move(outer));
  }

  void indent(const Lines& body) {
    for (const std::string& line : body) lines_.push_back(line.empty() ? line : "  " + line);
  }

  /// `head` and its body, on one line if that is a single short statement.
  void compound(const std::string& head, const Lines& body) {
    constexpr std::size_t short_line = 96;
    if (body.size() == 1 && head.size() + body[0].size() < short_line && body[0].ends_with(';') &&
        !body[0].starts_with("//") && !body[0].starts_with("if ") && !body[0].starts_with("for ")) {
      lines_.push_back(head + " " + body[0]);
      return;
    }
    lines_.push_back(head + " {");
    indent(body);
    lines_.emplace_back("}");
  }

  [[nodiscard]] bool is_statement(Operation* op) const {
    return !inlined_.contains(op) && !isa<thread::ParameterOp>(op) &&
           !op->hasTrait<mlir::OpTrait::IsTerminator>();
  }

  void statement(Operation* op) {
    if (auto comment = dyn_cast<thread::CommentOp>(op)) {
      if (!lines_.empty() && !lines_.back().starts_with("//")) lines_.emplace_back();
      lines_.push_back(comment_line(comment.getText()));
      return;
    }
    if (std::string line = line_of(op->getLoc()); !line.empty() && line != user_line_) {
      lines_.push_back(comment_line(line));
      user_line_ = std::move(line);
    }
    llvm::TypeSwitch<Operation*>(op)
        .Case<thread::VariableOp, thread::SetOp, thread::CallOp, scf::ForOp, scf::IfOp, scf::WhileOp>(
            [&](auto known) { print(known); })
        .Default([&](Operation*) {
          const std::string text = values_.definition(op).text;
          define(op->getResult(0), text);
        });
  }

  void print(thread::VariableOp op) {
    const ArrayRef<std::int64_t> shape = op.getType().getShape();
    const std::string name = declare(op, "v");
    std::string text = c_type(op.getType()) + " " + name;
    for (const std::int64_t size : shape) text += fmt::format("[{}]", size);
    const Value initial = op.getInitial();
    if (initial && shape.empty()) text += " = " + values_.code(initial).text;
    if (initial && !shape.empty() && is_zero(initial)) text += " = {}";
    lines_.push_back(text + ";");
    if (!initial || shape.empty() || is_zero(initial)) return;
    names_.open_scope();
    std::string element = name;
    for (std::size_t depth = 0; depth < shape.size(); ++depth) {
      const std::string index = names_.declare("", "i");
      const std::string margin(2 * depth, ' ');
      lines_.push_back(margin + "#pragma unroll");
      lines_.push_back(fmt::format("{0}for (int {1} = 0; {1} < {2}; ++{1})", margin, index, shape[depth]));
      element += "[" + index + "]";
    }
    lines_.back() += " " + values_.assignment(element, initial);
    names_.close_scope();
  }

  void print(thread::SetOp op) {
    lines_.push_back(values_.assignment(values_.element(op.getVariable(), op.getIndices()), op.getValue()));
  }

  void print(thread::CallOp op) {
    const std::string text = values_.definition(op).text;
    if (op->use_empty()) {
      lines_.push_back(text + ";");
    } else {
      define(op.getResult(), text);
    }
  }

  /// Declares the variable of a value that a region hands on.
  std::string carry(Value value, Value initial = {}, Value namesake = {}) {
    const std::string start = initial ? " = " + values_.code(initial).text : "";
    const std::string name = declare(value, "v", namesake);
    lines_.push_back(c_type(value.getType()) + " " + name + start + ";");
    return name;
  }

  /// Gives all `targets` their `values` at once.
  void assign(const Lines& targets, ValueRange values) {
    Lines assignments;
    Lines changed;
    for (const auto [target, value] : llvm::zip(targets, values)) {
      const std::string text = values_.code(value).text;
      if (text == target) continue;
      if (llvm::any_of(changed, [&](const std::string& name) { return mentions(text, name); })) {
        const std::string next = names_.declare("next_" + target, "next");
        lines_.push_back(fmt::format("{} {} = {};", c_type(value.getType()), next, text));
        assignments.push_back(fmt::format("{} = {};", target, next));
      } else {
        assignments.push_back(values_.assignment(target, value));
      }
      changed.push_back(target);
    }
    llvm::append_range(lines_, assignments);
  }

  Lines yielding(Block& block, const Lines& targets) {
    return scope(block, [&] { assign(targets, block.getTerminator()->getOperands()); });
  }

  void print(scf::ForOp op) {
    Lines carried;
    for (const auto [argument, initial, result] :
         llvm::zip(op.getRegionIterArgs(), op.getInitArgs(), op.getResults())) {
      carried.push_back(carry(argument, initial));
      values_.bind(result, carried.back());
    }
    if (const auto unroll = op->getAttrOfType<mlir::IntegerAttr>("unroll")) {
      lines_.push_back(unroll.getInt() == 0 ? "#pragma unroll"
                                            : fmt::format("#pragma unroll {}", unroll.getInt()));
    }
    names_.open_scope();
    const std::string index =
        declare(op.getInductionVar(), names_.is_free("i") || !names_.is_free("j") ? "i" : "j");
    const std::string step =
        constant_of(op.getStep()) == 1 ? "++" + index : index + " += " + values_.code(op.getStep()).text;
    const std::string head = fmt::format(
        "for ({0} {1} = {2}; {1} < {3}; {4})", c_type(op.getStep().getType()), index,
        values_.code(op.getLowerBound()).text, values_.typed(op.getUpperBound()).at(Precedence::sum), step);
    compound(head, yielding(*op.getBody(), carried));
    names_.close_scope();
  }

  /// The `if` that is all of the else branch of `op`, if there is one.
  scf::IfOp else_if(scf::IfOp op) {
    if (op.elseBlock() == nullptr) return {};
    auto inner = llvm::dyn_cast_if_present<scf::IfOp>(op.elseYield()->getPrevNode());
    const auto is_other = [&](Operation& other) { return &other != inner && is_statement(&other); };
    if (!inner || llvm::any_of(*op.elseBlock(), is_other)) return {};
    return llvm::equal(inner.getResults(), op.elseYield().getOperands()) ? inner : scf::IfOp();
  }

  void print(scf::IfOp op) {
    Lines results;
    for (const Value result : op.getResults()) results.push_back(carry(result));
    std::vector<std::pair<std::string, Lines>> branches;
    for (scf::IfOp link = op; link; link = else_if(link)) {
      branches.emplace_back("if (" + values_.code(link.getCondition()).text + ")",
                            yielding(*link.thenBlock(), results));
      if (const auto space = link->getAttrOfType<StringAttr>(prelude_namespace)) {
        Lines& body = branches.back().second;
        body.insert(body.begin(), "using namespace " + space.str() + ";");
      }
      if (link.elseBlock() == nullptr || else_if(link)) continue;
      if (Lines rest = yielding(*link.elseBlock(), results); !rest.empty())
        branches.emplace_back("", std::move(rest));
    }
    if (branches.size() == 1) return compound(branches[0].first, branches[0].second);
    std::string joint;
    for (const auto& [head, body] : branches) {
      lines_.push_back(joint + head + (head.empty() ? "{" : " {"));
      indent(body);
      joint = "} else ";
    }
    lines_.emplace_back("}");
  }

  void print(scf::WhileOp op) {
    Lines carried;
    for (const auto [argument, initial, later] :
         llvm::zip_longest(op.getBeforeArguments(), op.getInits(), op.getAfterArguments())) {
      if (argument) carried.push_back(carry(*argument, *initial, later.value_or(BlockArgument())));
    }
    scf::ConditionOp condition = op.getConditionOp();
    Lines passed;
    for (const auto [value, argument, result] :
         llvm::zip(condition.getArgs(), op.getAfterArguments(), op.getResults())) {
      const bool is_carried = llvm::is_contained(op.getBeforeArguments(), value);
      passed.push_back(is_carried ? values_.code(value).text : carry(argument));
      values_.bind(argument, passed.back());
      values_.bind(result, passed.back());
    }
    std::string test = "true";
    const Lines body = scope(*op.getBeforeBody(), [&] {
      assign(passed, condition.getArgs());
      if (lines_.empty()) {
        test = values_.code(condition.getCondition()).text;
      } else {
        lines_.push_back("if (" + values_.negation(condition.getCondition()).text + ") break;");
      }
      const Lines after = yielding(*op.getAfterBody(), carried);
      llvm::append_range(lines_, after);
    });
    compound("while (" + test + ")", body);
  }

  thread::KernelOp kernel_;
  llvm::DenseSet<Operation*> inlined_;
  Names names_;
  Expressions values_;
  Lines lines_;
  std::string user_line_;
};

std::string head_comment(thread::KernelOp kernel) {
  std::string text = comment_line("Kernel " + kernel.getTitle().str() + ", compiled by Kiln.") + '\n';
  for (const StringRef line : llvm::split(kernel.getSummary(), '\n')) {
    if (!line.empty()) text += comment_line(line) + '\n';
  }
  return text;
}

std::string architecture_guards(thread::KernelOp kernel) {
  std::string text;
  for (const int number : kernel.getFeatures()) {
    const auto feature = static_cast<Feature>(number);
    text += fmt::format(
        "#if defined(__CUDA_ARCH__) && !({})\n#error \"This kernel uses {}, which needs {}.\"\n#endif\n",
        preprocessor_test(feature), name_of(feature), targets_with(feature));
  }
  return text;
}

/// The narrow floats are held as their bits, so that no header is needed.
std::string type_aliases(StringRef code) {
  std::string text;
  for (const DType dtype : {bf16, fp16, e4m3, e5m2}) {
    if (mentions(code, name_of(dtype))) {
      text +=
          fmt::format("using {} = unsigned {};\n", name_of(dtype), size_of(dtype) == 2 ? "short" : "char");
    }
  }
  return text;
}

}  // namespace

CudaText print_cuda(thread::KernelOp kernel) {
  std::string code;
  for (const StringRef definition : kernel.getPrelude().getAsValueRange<StringAttr>()) {
    code += definition.trim('\n').str() + "\n\n";
  }
  Printer printer(kernel);
  CudaText cuda{.entry = printer.names().entry(kernel.getTitle(), code)};
  code += printer.function(cuda.entry);
  for (const std::string& part : {head_comment(kernel), architecture_guards(kernel), type_aliases(code)}) {
    if (!part.empty()) cuda.source += part + '\n';
  }
  cuda.source += code;
  return cuda;
}

}  // namespace kiln::compiler
