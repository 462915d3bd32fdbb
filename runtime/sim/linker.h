// Gives each name that a kernel uses its row, its address or its place in the code.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/sim/contraction.h"
#include "runtime/sim/program.h"

namespace kiln::sim {

class Linker {
 public:
  struct Register {
    Row row = 0;  ///< A 128-bit register also has the next row.
    Type type;
  };
  struct Symbol {
    Space space = Space::global;
    u64 address = 0;
    u64 bytes = 0;
    bool dynamic = false;  ///< Dynamic shared memory starts after the last static variable, wherever that is.
  };
  struct Callee {
    const Routine* routine = nullptr;
    u32 begin = 0;
    Row return_address = 0;
  };

  /// What a call needs of a function.
  struct Target {
    u32 begin = 0;
    Row return_address = 0;
    std::vector<Symbol> results;
    std::vector<Symbol> parameters;
  };
  using Targets = std::map<u64, Target>;

  Linker(const Module& module, Program& program) : module_(module), program_(program) {}

  void link(const Routine& kernel);

  Row new_register() { return program_.registers++; }
  Row constant(u64 value);
  /// The carry flag of `add.cc` and the like.
  Row carry() { return carry_; }
  std::optional<Register> find_register(u32 scope, std::string_view name);
  std::optional<Symbol> find_variable(u32 scope, std::string_view name);
  Symbol place(u32 variable);
  /// A row that holds the symbol's address in its own state space, plus `offset`.
  Row address_row(const Symbol& symbol, u64 offset);
  [[nodiscard]] std::optional<u32> find_label(u32 scope, std::string_view name) const;
  [[nodiscard]] const std::vector<Operand>* find_branch_table(u32 scope, std::string_view name) const;
  std::optional<Target> find_function(std::string_view name);
  /// The value of a pointer to the function, which becomes one of `indirect_targets`.
  std::optional<u64> function_address(std::string_view name);
  /// By address. It is complete only once the kernel is linked.
  [[nodiscard]] std::shared_ptr<const Targets> indirect_targets() const { return indirect_targets_; }

  /// Says what the instruction being decoded has to do with contraction.
  void note(Term term) { terms_.emplace(program_.code.size(), std::move(term)); }

  /// The routine being decoded.
  [[nodiscard]] const Callee& current() const { return routines_[current_]; }
  [[nodiscard]] const Program& program() const { return program_; }

  /// Every tcgen05 instruction of a kernel must name the same CTA group; 0 until the first does.
  int cta_group = 0;

 private:
  Callee enqueue(const Routine& routine);
  void initialize(const Variable& variable, std::byte* data);
  u64 add_global(std::string_view name, u64 bytes, u64 alignment);
  std::optional<u64> driver_register(std::string_view name);
  void watch_wgmma_registers();

  const Module& module_;
  Program& program_;
  Row carry_ = new_register();
  std::vector<Callee> routines_;
  std::size_t current_ = 0;
  u32 code_size_ = 0;
  u64 shared_end_ = shared_begin;
  u64 dynamic_alignment_ = 16;
  u64 global_bytes_ = 0;
  int initializer_depth_ = 0;
  std::map<u64, Row> constants_;
  std::map<std::pair<u32, std::string_view>, Register> registers_;
  std::map<std::pair<bool, u64>, Row> shared_rows_;
  std::map<u32, Symbol> symbols_;
  std::map<u32, Term> terms_;
  std::shared_ptr<Targets> indirect_targets_ = std::make_shared<Targets>();
  u64 grid_workspace_ = 0;
};

/// A literal's bits when an instruction reads it as `type`.
u64 literal_bits(const Operand& literal, Type type);

/// How to compute a special register such as `%tid.x`; empty if there is none of that name.
std::function<u64(const Warp&, int lane)> special_register(std::string_view name);

}  // namespace kiln::sim
