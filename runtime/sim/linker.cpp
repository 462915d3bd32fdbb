#include "runtime/sim/linker.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "kiln/error.h"
#include "runtime/sim/cpp_names.h"
#include "runtime/sim/decoder.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/ptx/lexer.h"

namespace kiln::sim {
namespace {

constexpr u64 max_parameter_bytes = 32764;
constexpr u64 max_global_bytes = u64{1} << 28;
constexpr u64 max_local_bytes = u64{512} * 1024;
constexpr u64 max_static_shared_end = u64{256} * 1024;
constexpr u32 group_scratch_begin = 256;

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
  std::vector<std::string_view> kernels;
  for (const Routine& routine : module.routines) {
    // Including CUB or Thrust adds this kernel to any file.
    if (routine.is_kernel &&
        !(routine.name.starts_with("_ZN3cub") && routine.name.find("EmptyKernel") != std::string_view::npos))
      kernels.push_back(routine.name);
  }
  if (kernels.empty()) {
    throw UserError(
        "the code defines no kernel; a template that nothing launches needs its arguments in its name, "
        "as in `scale<float, 4>`");
  }
  const std::vector<std::string_view> named = entry.empty() ? kernels : symbols_named(entry, kernels);
  if (named.empty())
    throw UserError(fmt::format("the code has no kernel named `{}`; it has {}", entry, list_names(kernels)));
  if (named.size() > 1)
    throw UserError(fmt::format("the code has several kernels, so name one of {}", list_names(named)));
  return *std::ranges::find(module.routines, named[0], &Routine::name);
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
  if (const auto fixed = driver_register(name)) value = [bits = *fixed](const Warp&, int) { return bits; };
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
    symbol.address = add_global(variable.name, variable.bytes, variable.alignment);
    initialize(variable, program_.globals.back().data);
  }
  return symbol;
}

u64 Linker::add_global(std::string_view name, u64 bytes, u64 alignment) {
  auto storage = std::make_unique<std::byte[]>(bytes + alignment);
  const auto begin = std::bit_cast<u64>(storage.get());
  const u64 address = round_up(begin, alignment);
  std::byte* data = storage.get() + (address - begin);
  program_.globals.push_back({cpp_name(name), std::move(storage), data, bytes});
  return address;
}

// Cooperative groups find a grid's barrier through two registers that a cooperative launch sets, and keep the
// scratch of tiles wider than a warp in reserved shared memory.
std::optional<u64> Linker::driver_register(std::string_view name) {
  if (name == "%reserved_smem_offset_1") return program_.first_shared = group_scratch_begin;
  if (name != "%envreg1" && name != "%envreg2") return std::nullopt;
  if (!std::exchange(program_.cooperative, true)) grid_workspace_ = add_global("the grid's barrier", 8, 8);
  return name == "%envreg1" ? grid_workspace_ >> 32 : grid_workspace_;
}

void Linker::initialize(const Variable& variable, std::byte* data) {
  if (++initializer_depth_ > 64) refuse_ptx(variable.line, "initial values refer to each other too deeply");
  for (const Operand& item : variable.initial) {
    u64 bits = literal_bits(item, variable.type);
    if (item.kind == Operand::name) {
      if (const auto function = function_address(item.text)) {
        bits = *function;
      } else if (const auto target = find_variable(0, item.text); target && target->space == Space::global) {
        bits = target->address + item.value;
      } else {
        refuse_ptx(variable.line, fmt::format("`{}` is not a global variable", item.text));
      }
      bits >>= item.shift;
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

std::optional<Linker::Target> Linker::find_function(std::string_view name) {
  const auto routine = std::ranges::find(module_.routines, name, &Routine::name);
  if (routine == module_.routines.end() || routine->is_kernel) return std::nullopt;
  const auto known = std::ranges::find(routines_, &*routine, &Callee::routine);
  const Callee callee = known != routines_.end() ? *known : enqueue(*routine);
  Target target{callee.begin, callee.return_address};
  for (const u32 result : routine->results) target.results.push_back(place(result));
  for (const u32 parameter : routine->parameters) target.parameters.push_back(place(parameter));
  return target;
}

std::optional<u64> Linker::function_address(std::string_view name) {
  std::optional<Target> target = find_function(name);
  if (!target) return std::nullopt;
  // A pointer to a member function keeps a flag in its lowest bit.
  const u64 address = u64{target->begin} * 16;
  indirect_targets_->emplace(address, std::move(*target));
  return address;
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
  program_.is_read.resize(program_.registers);
  for (const Origin& origin : program_.origins) {
    for (const Row row : origin.reads) program_.is_read[row] = true;
  }
  contract(program_, terms_);
}

Program load_program(const Binary& binary, u64 seed) {
  const Module module = parse_ptx(binary.ptx);
  const Routine& kernel = select_kernel(module, binary.entry);
  Program program{.name = cpp_name(kernel.name),
                  .target = std::string(module.target),
                  .seed = seed,
                  .bounds = kernel.bounds};
  Linker(module, program).link(kernel);
  for (const auto& [index, name] : module.files) program.files[index].name = name;
  for (std::string_view rest = binary.source; !rest.empty();) {
    const std::size_t length = std::min(rest.find('\n'), rest.size());
    program.source.emplace_back(rest.substr(0, length));
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return program;
}

}  // namespace kiln::sim
