#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "runtime/sim/ptx/lexer.h"
#include "runtime/sim/ptx/syntax.h"

namespace kiln::sim {
namespace {

constexpr int max_nesting = 64;
constexpr u64 max_variable_bytes = u64{1} << 28;

class Parser {
 public:
  explicit Parser(std::string_view ptx) : tokens_(tokenize(ptx)) { module_.scopes.emplace_back(); }

  Module parse() {
    if (peek().text != ".version") expected("`.version`, with which PTX starts");
    while (peek().kind != Token::end) top_level();
    if (module_.target.empty()) expected("a `.target`");
    return std::move(module_);
  }

 private:
  [[nodiscard]] const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  bool accept(std::string_view text) {
    if (peek().text != text) return false;
    ++position_;
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string_view quote = peek().kind == Token::end ? "" : "`";
    refuse_ptx(peek().line,
               fmt::format("expected {}, but found {}{}{}", what, quote, peek().text.substr(0, 60), quote));
  }

  void expect(std::string_view text) {
    if (!accept(text)) expected(fmt::format("`{}`", text));
  }

  std::string_view take(Token::Kind kind, std::string_view what) {
    if (peek().kind != kind) expected(what);
    return tokens_[position_++].text;
  }

  void skip_through(std::string_view text) {
    while (!accept(text)) {
      if (peek().kind == Token::end) expect(text);
      ++position_;
    }
  }

  void skip_rest_of_line(u32 line) {
    while (peek().kind != Token::end && peek().line == line) ++position_;
  }

  void limit_nesting(int depth) const {
    if (depth > max_nesting) refuse_ptx(peek().line, "brackets are nested too deeply");
  }

  Operand literal() {
    if (peek().kind != Token::number) expected("an operand");
    std::string_view text = peek().text;
    Operand result{.kind = Operand::integer};
    std::from_chars_result parsed{};
    if (text.find('.') != std::string_view::npos) {
      double value = 0;
      parsed = std::from_chars(text.data(), text.data() + text.size(), value);
      result = {.kind = Operand::real, .value = std::bit_cast<u64>(value)};
    } else {
      if (text.ends_with('U')) text.remove_suffix(1);
      const char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '0';
      int base = text[0] == '0' ? 8 : 10;
      if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
        base = prefix == 'b' ? 2 : 16;
        text.remove_prefix(2);
      }
      if (prefix == 'f') result.kind = Operand::single;
      if (prefix == 'd') result.kind = Operand::real;
      parsed = std::from_chars(text.data(), text.data() + text.size(), result.value, base);
    }
    if (parsed.ec != std::errc{} || parsed.ptr != text.data() + text.size()) expected("a number");
    ++position_;
    return result;
  }

  u32 count() {
    const Operand number = literal();
    if (number.kind != Operand::integer || number.value > 0x7FFFFFFF) {
      --position_;
      expected("a whole number below 2^31");
    }
    return static_cast<u32>(number.value);
  }

  Operand factor(int depth) {
    limit_nesting(depth);
    if (accept("(")) {
      Operand inner = constant(depth + 1);
      expect(")");
      return inner;
    }
    const bool invert = accept("~");
    if (!invert && !accept("-")) return literal();
    Operand inner = factor(depth + 1);
    if (inner.kind == Operand::integer) {
      inner.value = invert ? ~inner.value : 0 - inner.value;
    } else {
      inner.value ^= inner.kind == Operand::single ? formats::f32.sign() : formats::f64.sign();
    }
    return inner;
  }

  Operand product(int depth) {
    Operand result = factor(depth);
    while (accept("*")) result.value *= factor(depth).value;
    return result;
  }

  Operand sum(int depth) {
    Operand result = product(depth);
    while (accept("+") || peek().text == "-") result.value += product(depth).value;
    return result;
  }

  Operand constant(int depth) {
    Operand result = sum(depth);
    while (accept("<<")) result.value <<= sum(depth).value & 63;
    return result;
  }

  std::vector<Operand> operands_until(std::string_view close, int depth, bool call = false) {
    std::vector<Operand> items;
    if (accept(close)) return items;
    do {
      items.push_back(operand(depth + 1, call));
    } while (accept(","));
    expect(close);
    return items;
  }

  Operand operand(int depth, bool call = false) {
    limit_nesting(depth);
    if (accept("{")) return {.kind = Operand::list, .items = operands_until("}", depth)};
    if (accept("[")) return {.kind = Operand::address, .items = operands_until("]", depth)};
    if (call && accept("(")) return {.kind = Operand::list, .items = operands_until(")", depth)};
    if (peek().kind == Token::number && peek(1).text == "(") {
      const u64 mask = literal().value;
      expect("(");
      Operand inner = operand(depth + 1);
      expect(")");
      inner.shift = static_cast<std::uint8_t>(std::countr_zero(mask) % 64);
      return inner;
    }
    const bool negated = accept("!");
    if (!negated && peek().kind != Token::word) return constant(depth);
    Operand result{.negated = negated, .text = take(Token::word, "a name")};
    if (result.text == "generic" && accept("(")) {
      result.text = take(Token::word, "a name");
      expect(")");
    }
    if (accept("|")) return {.kind = Operand::pair, .items = {result, operand(depth + 1)}};
    if (accept("+") || peek().text == "-") result.value = constant(depth).value;
    return result;
  }

  static void flatten(Operand& from, std::vector<Operand>& into) {
    if (from.kind != Operand::list) {
      into.push_back(std::move(from));
      return;
    }
    for (Operand& item : from.items) flatten(item, into);
  }

  std::optional<Space> accept_space() {
    if (accept(".global") || accept(".const")) return Space::global;
    if (accept(".shared")) return Space::shared;
    if (accept(".local")) return Space::local;
    if (accept(".param")) return Space::parameter;
    return std::nullopt;
  }

  Type type() {
    const auto named = peek().kind == Token::directive ? type_named(peek().text.substr(1)) : std::nullopt;
    if (!named) expected("a type");
    ++position_;
    return *named;
  }

  /// Everything of a declaration between its state space and its name.
  Variable variable_type(Space space) {
    Variable variable{.space = space, .line = peek().line};
    if (accept(".attribute")) skip_through(")");
    if (accept(".align")) variable.alignment = count();
    u64 elements = accept(".v2") ? 2 : 1;
    if (accept(".v4")) elements = 4;
    variable.type = type();
    variable.bytes = elements * std::max(variable.type.bytes(), 1);
    variable.alignment = std::max(variable.alignment, variable.bytes);
    if (!std::has_single_bit(variable.alignment) || variable.alignment > 65536) {
      refuse_ptx(variable.line, "an alignment is a power of two up to 65536");
    }
    // These describe what a pointer points to, not the parameter itself.
    if (accept(".ptr")) {
      accept_space();
      if (accept(".align")) count();
    }
    return variable;
  }

  u32 declare(Variable variable, u32 scope) {
    variable.name = take(Token::word, "a name");
    bool unsized = false;
    while (accept("[")) {
      unsized |= peek().text == "]";
      if (peek().text != "]") variable.bytes *= count();
      if (variable.bytes > max_variable_bytes) refuse_ptx(variable.line, "a variable exceeds 256 MiB");
      expect("]");
    }
    if (accept("=")) {
      Operand values = operand(0);
      flatten(values, variable.initial);
    }
    const u64 initial_bytes = variable.initial.size() * variable.type.bytes();
    if (unsized) variable.bytes = initial_bytes;
    if (initial_bytes > variable.bytes) refuse_ptx(variable.line, "a variable has too many initial values");
    const auto index = static_cast<u32>(module_.variables.size());
    module_.scopes[scope].variables[variable.name] = index;
    module_.variables.push_back(std::move(variable));
    return index;
  }

  void declarations(Space space, u32 scope, bool external) {
    if (accept(".texref") || accept(".surfref") || accept(".samplerref")) return skip_through(";");
    Variable variable = variable_type(space);
    variable.external = external;
    do {
      declare(variable, scope);
    } while (accept(","));
    expect(";");
  }

  u32 open_scope(u32 parent) {
    module_.scopes.push_back({.parent = parent});
    return static_cast<u32>(module_.scopes.size() - 1);
  }

  std::vector<u32> parameter_list(Space space, u32 scope) {
    std::vector<u32> parameters;
    if (!accept("(") || accept(")")) return parameters;
    do {
      expect(".param");
      parameters.push_back(declare(variable_type(space), scope));
    } while (accept(","));
    expect(")");
    return parameters;
  }

  std::array<u32, 3> dimensions() {
    std::array<u32, 3> sizes{count(), 1, 1};
    for (int axis = 1; axis < 3 && accept(","); ++axis) sizes[axis] = count();
    return sizes;
  }

  void launch_bounds(LaunchBounds& bounds) {
    while (peek().kind == Token::directive) {
      if (accept(".reqntid")) {
        bounds.required_block = dimensions();
      } else if (accept(".reqnctapercluster")) {
        bounds.required_cluster = dimensions();
      } else if (accept(".maxntid")) {
        const auto sizes = dimensions();
        bounds.max_threads = u64{sizes[0]} * sizes[1] * sizes[2];
      } else if (accept(".minnctapersm")) {
        bounds.min_ctas = count();
      } else if (accept(".maxnreg")) {
        bounds.max_registers = count();
      } else if (accept(".maxclusterrank")) {
        count();
      } else if (accept(".pragma")) {
        skip_through(";");
      } else if (!accept(".explicitcluster") && !accept(".noreturn")) {
        expected("a launch bound or `{`");
      }
    }
  }

  void location() {
    const u32 line = peek().line;
    const std::array<u32, 3> place{count(), count(), count()};
    source_ = {place[0], place[1]};
    while (peek().kind != Token::end && peek().line == line && !accept("inlined_at")) ++position_;
    if (peek().line == line && peek().kind == Token::number) {
      // The call site has had a `.loc` of its own, which says whether it too was inlined.
      const std::array<u32, 3> caller{count(), count(), count()};
      const auto known = outermost_.find(caller);
      source_ = known != outermost_.end() ? known->second : SourceLine{caller[0], caller[1]};
    }
    outermost_[place] = source_;
  }

  void registers(u32 scope) {
    const Type register_type = type();
    do {
      const std::string_view name = take(Token::word, "a register's name");
      u64 total = 0;
      if (accept("<")) {
        total = count();
        expect(">");
      }
      module_.scopes[scope].registers[name] = {register_type, total};
    } while (accept(","));
    expect(";");
  }

  void label(Routine& routine, u32 scope) {
    const u32 line = peek().line;
    const std::string_view name = take(Token::word, "a label");
    expect(":");
    if (accept(".branchtargets")) {
      module_.scopes[scope].branch_tables[name] = operands_until(";", 0);
    } else if (accept(".callprototype") || accept(".calltargets")) {
      skip_through(";");
    } else if (!module_.scopes[scope].labels.emplace(name, routine.body.size()).second) {
      refuse_ptx(line, fmt::format("the label `{}` is defined twice", name));
    }
  }

  Statement statement(u32 scope) {
    Statement result{.scope = scope, .line = peek().line, .source = source_};
    if (accept("@")) result.guard = Operand{.negated = accept("!"), .text = take(Token::word, "a predicate")};
    result.opcode = take(Token::word, "an instruction");
    while (peek().kind == Token::directive) result.opcode += take(Token::directive, "");
    result.operands = operands_until(";", 0, result.opcode.starts_with("call"));
    return result;
  }

  void block(Routine& routine, u32 scope, int depth) {
    limit_nesting(depth);
    while (!accept("}")) {
      if (accept("{")) {
        block(routine, open_scope(scope), depth + 1);
      } else if (accept(".reg")) {
        registers(scope);
      } else if (accept(".loc")) {
        location();
      } else if (accept(".pragma")) {
        skip_through(";");
      } else if (const auto space = accept_space()) {
        // The arguments of a call live in each thread's own memory.
        declarations(*space == Space::parameter ? Space::local : *space, scope, false);
      } else if (peek(1).text == ":") {
        label(routine, scope);
      } else if (!accept(";")) {
        routine.body.push_back(statement(scope));
      }
    }
  }

  void routine(bool is_kernel) {
    const u32 scope = open_scope(0);
    Routine result{.is_kernel = is_kernel};
    if (!is_kernel) result.results = parameter_list(Space::local, scope);
    const u32 line = peek().line;
    result.name = take(Token::word, "a function's name");
    result.parameters = parameter_list(is_kernel ? Space::parameter : Space::local, scope);
    launch_bounds(result.bounds);
    if (accept(";")) return;
    if (!defined_.insert(result.name).second) {
      refuse_ptx(line, fmt::format("the function `{}` is defined twice", result.name));
    }
    expect("{");
    source_ = {};
    block(result, scope, 0);
    result.body.push_back(
        {.opcode = "ret", .scope = scope, .line = tokens_[position_ - 1].line, .source = source_});
    module_.routines.push_back(std::move(result));
  }

  void top_level() {
    const u32 line = peek().line;
    if (accept(".version")) {
      take(Token::number, "a version");
    } else if (accept(".target")) {
      module_.target = take(Token::word, "a target");
      while (accept(",")) take(Token::word, "a target option");
    } else if (accept(".address_size")) {
      if (count() != 64) refuse_ptx(line, "the simulator runs only PTX with 64-bit addresses");
    } else if (accept(".file")) {
      const u32 index = count();
      const std::string_view name = take(Token::string, "a file name");
      module_.files[index] = name.substr(1, name.size() - 2);
      skip_rest_of_line(line);
    } else if (accept(".section")) {
      skip_through("}");
    } else if (accept(".pragma")) {
      skip_through(";");
    } else {
      definition();
    }
  }

  void definition() {
    const bool external = accept(".extern");
    if (!accept(".visible") && !accept(".weak")) accept(".common");
    if (accept(".entry")) {
      routine(true);
    } else if (accept(".func")) {
      routine(false);
    } else if (const auto space = accept_space(); space == Space::global || space == Space::shared) {
      declarations(*space, 0, external);
    } else {
      expected("a kernel, a function or a variable");
    }
  }

  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  Module module_;
  SourceLine source_;
  std::map<std::array<u32, 3>, SourceLine> outermost_;
  std::set<std::string_view> defined_;  ///< The functions and kernels that have a body.
};

}  // namespace

Module parse_ptx(std::string_view ptx) { return Parser(ptx).parse(); }

}  // namespace kiln::sim
