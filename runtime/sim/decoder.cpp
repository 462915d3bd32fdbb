#include "runtime/sim/decoder.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/sim/ptx/lexer.h"

namespace kiln::sim {
namespace {

const Opcodes& known_opcodes() {
  static const Opcodes opcodes = [] {
    Opcodes all;
    for (const auto add :
         {add_integer_opcodes, add_conversion_opcodes, add_control_opcodes, add_lane_exchange_opcodes,
          add_memory_opcodes, add_barrier_opcodes, add_mbarrier_opcodes, add_async_copy_opcodes,
          add_bulk_copy_opcodes, add_warp_matrix_opcodes, add_wgmma_opcodes, add_tensor_memory_opcodes,
          add_tcgen05_mma_opcodes, add_launch_control_opcodes, add_video_opcodes, add_wmma_opcodes}) {
      add(all);
    }
    return all;
  }();
  return opcodes;
}

const Opcodes& float_opcodes() {
  static const Opcodes opcodes = [] {
    Opcodes all;
    add_float_opcodes(all);
    return all;
  }();
  return opcodes;
}

bool names_float_type(std::string_view opcode) {
  return opcode.find(".f") != std::string_view::npos || opcode.find(".bf16") != std::string_view::npos;
}

}  // namespace

Decoder::Decoder(Linker& owner, const Statement& statement, Origin& origin)
    : linker(owner), statement_(statement), origin_(origin) {}

Instruction Decoder::decode() {
  const std::string_view opcode = statement_.opcode;
  name_ = opcode.substr(0, opcode.find('.'));
  std::string_view key = opcode;
  const Opcodes& opcodes =
      float_opcodes().contains(name_) && names_float_type(opcode) ? float_opcodes() : known_opcodes();
  while (!opcodes.contains(key)) {
    const std::size_t dot = key.rfind('.');
    if (dot == std::string_view::npos) unsupported();
    modifiers_.push_back(key.substr(dot + 1));
    key = key.substr(0, dot);
  }
  std::ranges::reverse(modifiers_);
  if (statement_.guard) instruction.guard = predicate(*statement_.guard);
  opcodes.at(key)(*this);
  if (!modifiers_.empty()) refuse(fmt::format("the simulator does not know `.{}` here", modifiers_[0]));
  if (operands_left() != 0) refuse("there are too many operands");
  return std::move(instruction);
}

void Decoder::refuse(std::string_view reason) const {
  refuse_ptx(statement_.line, fmt::format("`{}`: {}", statement_.opcode, reason));
}

void Decoder::unsupported() const {
  refuse_ptx(statement_.line,
             fmt::format("the simulator does not know the instruction `{}`", statement_.opcode));
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Decoder::take_any(Names modifiers) {
  for (const std::string_view modifier : modifiers) {
    if (take(modifier)) return modifier;
  }
  return {};
}

std::string_view Decoder::require(Names modifiers) {
  const std::string_view found = take_any(modifiers);
  if (found.empty()) unsupported();
  return found;
}

std::string_view Decoder::take_numbered(std::string_view prefix) {
  for (const std::string_view modifier : modifiers_) {
    if (!modifier.starts_with(prefix) ||
        modifier.find_first_of("0123456789", prefix.size()) != prefix.size()) {
      continue;
    }
    take(modifier);
    return modifier.substr(prefix.size());
  }
  return {};
}

std::optional<Type> Decoder::optional_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const auto named = type_named(modifier)) {
      take(modifier);
      return named;
    }
  }
  return std::nullopt;
}

Type Decoder::type() {
  const auto named = optional_type();
  if (!named || named->bits > 64) unsupported();
  return *named;
}

Space Decoder::space() {
  static const std::map<std::string_view, Space> spaces = {
      {"global", Space::global},           {"const", Space::global},
      {"shared", Space::shared},           {"shared::cta", Space::shared},
      {"shared::cluster", Space::cluster}, {"local", Space::local},
      {"param", Space::parameter},         {"param::entry", Space::parameter},
      {"param::func", Space::parameter}};
  for (const std::string_view modifier : modifiers_) {
    if (const auto found = spaces.find(modifier); found != spaces.end()) {
      take(modifier);
      return found->second;
    }
  }
  return Space::generic;
}

std::optional<Rounding> Decoder::rounding() {
  if (take("rn")) return Rounding::nearest_even;
  if (take("rz")) return Rounding::zero;
  if (take("rm")) return Rounding::down;
  if (take("rp")) return Rounding::up;
  return std::nullopt;
}

bool Decoder::cache_hints() {
  const bool policy = take("L2::cache_hint");
  take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  std::erase_if(modifiers_,
                [](std::string_view m) { return m.starts_with("L1::") || m.starts_with("L2::"); });
  return policy;
}

const Operand& Decoder::peek(std::size_t ahead) const {
  if (operands_left() <= ahead) refuse("an operand is missing");
  return statement_.operands[next_ + ahead];
}

const Operand& Decoder::next() {
  const Operand& operand = peek();
  ++next_;
  return operand;
}

Row Decoder::destination(const Operand& operand) {
  if (operand.kind == Operand::list && operand.items.size() == 1) return destination(operand.items[0]);
  if (operand.kind != Operand::name || operand.negated) refuse("the result must go to a register");
  if (operand.text == "_") return origin_.writes.emplace_back(linker.new_register());
  const auto found = linker.find_register(scope(), operand.text);
  if (!found) refuse(fmt::format("the register `{}` is not declared", operand.text));
  return origin_.writes.emplace_back(found->row);
}

std::pair<Row, Row> Decoder::destination_pair() {
  const Operand& operand = next();
  if (operand.kind != Operand::pair) return {destination(operand), linker.new_register()};
  return {destination(operand.items[0]), destination(operand.items[1])};
}

Row Decoder::source(const Operand& operand, Type type) {
  if (operand.kind == Operand::list && operand.items.size() == 1) return source(operand.items[0], type);
  if (operand.kind > Operand::real || operand.negated) refuse("expected a register or a number");
  if (operand.kind != Operand::name) return linker.constant(literal_bits(operand, type));
  if (const auto found = linker.find_register(scope(), operand.text)) {
    if (operand.value != 0) refuse("only an address may add an offset to a register");
    return origin_.reads.emplace_back(found->row);
  }
  if (const auto function = linker.function_address(operand.text)) return linker.constant(*function);
  const auto symbol = linker.find_variable(scope(), operand.text);
  if (!symbol) refuse(fmt::format("`{}` is not declared, or the simulator does not know it", operand.text));
  return linker.address_row(*symbol, operand.value);
}

std::optional<Row> Decoder::wide_register(const Operand& operand) {
  if (operand.kind == Operand::list && operand.items.size() == 1) return wide_register(operand.items[0]);
  const auto found =
      operand.kind == Operand::name ? linker.find_register(scope(), operand.text) : std::nullopt;
  return found && found->type.bits == 128 ? std::optional(found->row) : std::nullopt;
}

void Decoder::check_count(std::size_t found, std::size_t wanted) const {
  if (found == 0) refuse("a list of operands is empty");
  if (wanted != 0 && found != wanted) refuse(fmt::format("expected {} values, but found {}", wanted, found));
}

std::vector<Row> Decoder::destinations(std::size_t count) {
  const Operand& operand = next();
  std::vector<Row> rows;
  if (const auto wide = wide_register(operand)) {
    rows = {*wide, *wide + 1};
  } else if (operand.kind == Operand::list) {
    for (const Operand& item : operand.items) rows.push_back(destination(item));
  } else {
    rows = {destination(operand)};
  }
  check_count(rows.size(), count);
  return rows;
}

std::vector<Row> Decoder::sources(std::size_t count, Type type) {
  const Operand& operand = next();
  std::vector<Row> rows;
  if (const auto wide = wide_register(operand)) {
    rows = {*wide, *wide + 1};
  } else if (operand.kind == Operand::list) {
    for (const Operand& item : operand.items) rows.push_back(source(item, type));
  } else {
    rows = {source(operand, type)};
  }
  check_count(rows.size(), count);
  return rows;
}

Predicate Decoder::predicate(const Operand& operand) {
  Operand plain = operand;
  plain.negated = false;
  return {source(plain, types::pred), operand.negated};
}

bool Decoder::is_predicate(const Operand& operand) {
  const auto found =
      operand.kind == Operand::name ? linker.find_register(scope(), operand.text) : std::nullopt;
  return found && found->type.kind == Type::predicate;
}

u64 Decoder::immediate() {
  const Operand& operand = next();
  if (operand.kind != Operand::integer) refuse("expected a whole number");
  return operand.value;
}

Address Decoder::address_of(const Operand& base, Space space) {
  if (base.kind != Operand::name) return {space, source(base, types::b64), 0};
  if (const auto found = linker.find_register(scope(), base.text)) return {space, found->row, base.value};
  const auto symbol = linker.find_variable(scope(), base.text);
  if (!symbol) refuse(fmt::format("`{}` is not declared", base.text));
  return {symbol->space, linker.address_row(*symbol, 0), base.value};
}

Address Decoder::address(Space space) {
  const Operand& operand = next();
  if (operand.kind != Operand::address || operand.items.size() != 1)
    refuse("expected an address in brackets");
  return address_of(operand.items[0], space);
}

std::pair<Address, std::vector<Row>> Decoder::tensor_address() {
  const Operand& operand = next();
  if (operand.kind != Operand::address || operand.items.size() != 2 ||
      operand.items[1].kind != Operand::list) {
    refuse("expected a tensor map and its coordinates, as in `[map, {x, y}]`");
  }
  std::vector<Row> coordinates;
  for (const Operand& item : operand.items[1].items) coordinates.push_back(source(item, types::b32));
  return {address_of(operand.items[0], Space::generic), coordinates};
}

u32 Decoder::label(const Operand& operand) {
  const auto pc = linker.find_label(scope(), operand.text);
  if (!pc) refuse(fmt::format("the label `{}` is not defined", operand.text));
  return *pc;
}

void Decoder::note(Term term) {
  if (linker.program().seed == 0) return;
  term.result = origin_.writes.at(0);
  const std::size_t reads = origin_.reads.size();
  for (std::size_t i = 1; i < next_; ++i) term.sources.at(i - 1) = source(statement_.operands[i], term.type);
  origin_.reads.resize(reads);
  linker.note(std::move(term));
}

void Decoder::claim(const std::vector<Row>& rows) {
  for (const Row row : rows) {
    if (row < constant_row) origin_.writes.push_back(row);
  }
}

}  // namespace kiln::sim
