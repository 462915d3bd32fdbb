#include "runtime/sim/linker.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "kiln/error.h"
#include "runtime/sim/decoder.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/ptx/lexer.h"

namespace kiln::sim {
namespace {

constexpr u64 max_parameter_bytes = 32764;
constexpr u64 max_global_bytes = u64{1} << 28;
constexpr u64 max_local_bytes = u64{512} * 1024;
constexpr u64 max_static_shared_end = u64{256} * 1024;

u64 round_up(u64 value, u64 multiple) { return (value + multiple - 1) / multiple * multiple; }

/// Appends `variable` to a region that ends at `end`, and returns its offset.
template <class Size>
u64 append(Size& end, const Variable& variable, u64 limit, std::string_view region) {
  const u64 offset = round_up(end, variable.alignment);
  if (offset + variable.bytes > limit) {
    refuse_ptx(variable.line, fmt::format("`{}` takes {} past {} bytes", variable.name, region, limit));
  }
  end = static_cast<Size>(offset + variable.bytes);
  return offset;
}

/// The entry for `name` in the nearest enclosing scope that has one.
template <class Value>
const Value* look_up(const Module& module, std::map<std::string_view, Value> Scope::* table, u32 scope,
                     std::string_view name) {
  for (;; scope = module.scopes[scope].parent) {
    const auto& entries = module.scopes[scope].*table;
    if (const auto found = entries.find(name); found != entries.end()) return &found->second;
    if (scope == 0) return nullptr;
  }
}

std::optional<Type> declared_register(const Scope& scope, std::string_view name) {
  if (const auto single = scope.registers.find(name);
      single != scope.registers.end() && single->second.count == 0) {
    return single->second.type;
  }
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto range = scope.registers.find(name.substr(0, digits));
  u64 index = 0;
  if (range == scope.registers.end() ||
      std::from_chars(name.data() + digits, name.data() + name.size(), index).ec != std::errc{} ||
      index >= range->second.count) {
    return std::nullopt;
  }
  return range->second.type;
}

const Routine& select_kernel(const Module& module, std::string_view entry) {
  // A C++ kernel's name stands in its symbol after its length.
  const std::string mangled = fmt::format("_Z{}{}", entry.size(), entry);
  std::vector<const Routine*> overloads;
  std::vector<const Routine*> kernels;
  std::string names;
  for (const Routine& routine : module.routines) {
    if (!routine.is_kernel) continue;
    if (routine.name == entry) return routine;
    if (routine.name.starts_with(mangled)) overloads.push_back(&routine);
    names += fmt::format("{}{}", kernels.empty() ? "" : ", ", routine.name);
    kernels.push_back(&routine);
  }
  if (overloads.size() == 1) return *overloads[0];
  if (kernels.empty()) throw UserError("the PTX defines no kernel");
  if (!entry.empty())
    throw UserError(fmt::format("the PTX has no kernel named `{}`; it has {}", entry, names));
  if (kernels.size() > 1)
    throw UserError(fmt::format("the PTX has several kernels, so name one of {}", names));
  return *kernels[0];
}

}  // namespace

u64 literal_bits(const Operand& literal, Type type) {
  if (type.kind == Type::predicate) return literal.value != 0 ? 1 : 0;
  if (literal.kind == Operand::integer) {
    const bool converts = type.is_float() && type.bits >= 32 && type.count == 1;
    const FloatFormat format = type.bits == 64 ? formats::f64 : formats::f32;
    return converts ? encode(static_cast<double>(static_cast<i64>(literal.value)), format) : literal.value;
  }
  const FloatFormat from = literal.kind == Operand::single ? formats::f32 : formats::f64;
  FloatFormat to = type.bits == 64 ? formats::f64 : formats::f32;
  if (type.is_float() && type.bits < 32) to = type.format;
  return from == to ? literal.value : encode(decode(literal.value, from), to);
}

Row Linker::constant(u64 value) {
  const auto [entry, added] = constants_.emplace(value, constant_row | program_.constants.size());
  if (added) program_.constants.emplace_back().fill(value);
  return entry->second;
}

std::optional<Linker::Register> Linker::find_register(u32 scope, std::string_view name) {
  for (;; scope = module_.scopes[scope].parent) {
    if (const auto known = registers_.find({scope, name}); known != registers_.end()) return known->second;
    if (const auto type = declared_register(module_.scopes[scope], name)) {
      const Register added{new_register(), *type};
      if (type->bits == 128) new_register();
      return registers_[{scope, name}] = added;
    }
    if (scope == 0) break;
  }
  auto value = special_register(name);
  if (!value) return std::nullopt;
  program_.presets.push_back({new_register(), std::move(value)});
  return registers_[{0, name}] = {program_.presets.back().row, types::b32};
}

std::optional<Linker::Symbol> Linker::find_variable(u32 scope, std::string_view name) {
  const u32* index = look_up(module_, &Scope::variables, scope, name);
  return index != nullptr ? std::optional(place(*index)) : std::nullopt;
}

Linker::Symbol Linker::place(u32 index) {
  if (const auto known = symbols_.find(index); known != symbols_.end()) return known->second;
  const Variable& variable = module_.variables[index];
  Symbol& symbol = symbols_[index] = {.space = variable.space, .bytes = variable.bytes};
  if (variable.space == Space::parameter) {
    symbol.address = append(program_.parameter_bytes, variable, max_parameter_bytes, "the parameters");
  } else if (variable.space == Space::local) {
    symbol.address = append(program_.local_bytes, variable, max_local_bytes, "local memory");
  } else if (variable.space == Space::shared && variable.external) {
    symbol.dynamic = true;
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
  } else if (variable.space == Space::shared) {
    symbol.address = append(shared_end_, variable, max_static_shared_end, "shared memory");
  } else {
    if (variable.external) refuse_ptx(variable.line, fmt::format("`{}` is not defined", variable.name));
    append(global_bytes_, variable, max_global_bytes, "the global variables");
    auto storage = std::make_unique<std::byte[]>(variable.bytes + variable.alignment);
    const auto begin = std::bit_cast<u64>(storage.get());
    symbol.address = round_up(begin, variable.alignment);
    std::byte* data = storage.get() + (symbol.address - begin);
    program_.globals.push_back({std::string(variable.name), std::move(storage), data, variable.bytes});
    initialize(variable, data);
  }
  return symbol;
}

void Linker::initialize(const Variable& variable, std::byte* data) {
  if (++initializer_depth_ > 64) refuse_ptx(variable.line, "initial values refer to each other too deeply");
  for (const Operand& item : variable.initial) {
    u64 bits = literal_bits(item, variable.type);
    if (item.kind == Operand::name) {
      const auto target = find_variable(0, item.text);
      if (!target || target->space != Space::global) {
        refuse_ptx(variable.line, fmt::format("`{}` is not a global variable", item.text));
      }
      bits = target->address + item.value;
    }
    std::memcpy(data, &bits, std::min(variable.type.bytes(), 8));
    data += variable.type.bytes();
  }
  --initializer_depth_;
}

Row Linker::address_row(const Symbol& symbol, u64 offset) {
  const u64 address = symbol.address + offset;
  if (symbol.space != Space::shared) return constant(address);
  const auto [entry, added] = shared_rows_.emplace(std::pair(symbol.dynamic, address), program_.registers);
  if (added) {
    program_.presets.push_back({new_register(), [address, dynamic = symbol.dynamic](const Warp& warp, int) {
                                  return (u64{warp.cta.rank} << shared_rank_shift) + address +
                                         (dynamic ? warp.launch.program.dynamic_shared_begin : 0);
                                }});
  }
  return entry->second;
}

std::optional<u32> Linker::find_label(u32 scope, std::string_view name) const {
  const u32* index = look_up(module_, &Scope::labels, scope, name);
  return index != nullptr ? std::optional(current().begin + *index) : std::nullopt;
}

const std::vector<Operand>* Linker::find_branch_table(u32 scope, std::string_view name) const {
  return look_up(module_, &Scope::branch_tables, scope, name);
}

Linker::Callee Linker::enqueue(const Routine& routine) {
  routines_.push_back({&routine, code_size_, new_register()});
  program_.presets.push_back({routines_.back().return_address, [](const Warp&, int) { return u64{0}; }});
  code_size_ += static_cast<u32>(routine.body.size());
  return routines_.back();
}

std::optional<Linker::Callee> Linker::find_function(std::string_view name) {
  for (const Callee& callee : routines_) {
    if (callee.routine->name == name && !callee.routine->is_kernel) return callee;
  }
  for (const Routine& routine : module_.routines) {
    if (routine.name == name && !routine.is_kernel) return enqueue(routine);
  }
  return std::nullopt;
}

// Compilers copy accumulators between virtual registers, so ownership follows each `mov`.
void Linker::watch_wgmma_registers() {
  std::vector<bool> watched(program_.registers);
  const auto is_watched = [&](Row row) { return row < constant_row && watched[row]; };
  for (bool grew = true; grew;) {
    grew = false;
    for (const Origin& origin : program_.origins) {
      const bool copies = origin.opcode.starts_with("mov.") && std::ranges::any_of(origin.reads, is_watched);
      if (!copies && !origin.opcode.starts_with("wgmma.mma")) continue;
      for (const Row row : origin.writes) {
        grew |= !watched[row];
        watched[row] = true;
      }
    }
  }
  for (std::size_t pc = 0; pc < program_.code.size(); ++pc) {
    const Origin& origin = program_.origins[pc];
    program_.code[pc].watched =
        !origin.opcode.starts_with("wgmma.") &&
        (std::ranges::any_of(origin.reads, is_watched) || std::ranges::any_of(origin.writes, is_watched));
  }
}

void Linker::link(const Routine& kernel) {
  for (const u32 parameter : kernel.parameters) {
    const Symbol symbol = place(parameter);
    program_.parameters.push_back({static_cast<u32>(symbol.address), static_cast<u32>(symbol.bytes),
                                   module_.variables[parameter].type});
  }
  enqueue(kernel);
  for (current_ = 0; current_ < routines_.size(); ++current_) {
    for (const Statement& statement : current().routine->body) {
      Origin origin{statement.opcode, statement.line, statement.source};
      program_.code.push_back(Decoder(*this, statement, origin).decode());
      program_.origins.push_back(std::move(origin));
    }
  }
  program_.dynamic_shared_begin = static_cast<u32>(round_up(shared_end_, dynamic_alignment_));
  watch_wgmma_registers();
  contract(program_, terms_);
}

Program load_program(const Binary& binary, u64 seed) {
  const Module module = parse_ptx(binary.ptx);
  const Routine& kernel = select_kernel(module, binary.entry);
  Program program{.name = std::string(kernel.name),
                  .target = std::string(module.target),
                  .seed = seed,
                  .bounds = kernel.bounds};
  Linker(module, program).link(kernel);
  for (const auto& [index, name] : module.files) program.files[index] = name;
  for (std::string_view rest = binary.source; !rest.empty();) {
    const std::size_t length = std::min(rest.find('\n'), rest.size());
    program.source.emplace_back(rest.substr(0, length));
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return program;
}

}  // namespace kiln::sim
