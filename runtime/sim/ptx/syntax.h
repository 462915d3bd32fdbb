// PTX as it is written: names are not yet resolved, and an instruction is an opcode with operands.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sim/number_format.h"

namespace kiln::sim {

/// `shared` is the CTA's own shared memory, and `cluster` that of any CTA in its cluster.
enum class Space : std::uint8_t { generic, global, shared, cluster, local, parameter };

struct Operand {
  enum Kind : std::uint8_t {
    name,     ///< `%r1`, `!%p1`, `table+8`
    integer,  ///< `-4`
    single,   ///< `0f3F800000`
    real,     ///< `0d3FF0000000000000`, `1.0`
    list,     ///< `{a, b}`, or the `(a, b)` of a call
    pair,     ///< `a|b`
    address,  ///< `[a+4]`, `[map, {x, y}]`
  };
  Kind kind = name;
  bool negated = false;
  std::uint8_t shift = 0;  ///< 8 for `0xFF00(table)`, which is one byte of an address.
  std::string_view text;
  u64 value = 0;  ///< A literal's bits, or the offset from a name.
  std::vector<Operand> items;
};

struct SourceLine {
  u32 file = 0;
  u32 line = 0;
};

struct Statement {
  std::string opcode;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  u32 scope = 0;
  u32 line = 0;
  SourceLine source;  ///< Where the outermost inlined call stands.
};

struct Variable {
  std::string_view name;
  Space space = Space::global;
  Type type;
  u64 bytes = 0;
  u64 alignment = 1;
  bool external = false;
  std::vector<Operand> initial;
  u32 line = 0;
};

/// The names declared between one pair of braces. Scope 0 is the module.
struct Scope {
  struct Registers {
    Type type;
    u64 count = 0;  ///< Of `%r<count>`; 0 for a single register.
  };
  u32 parent = 0;
  std::map<std::string_view, Registers> registers;
  std::map<std::string_view, u32> variables;  ///< Indices into `Module::variables`.
  std::map<std::string_view, u32> labels;     ///< Indices into `Routine::body`.
  std::map<std::string_view, std::vector<Operand>> branch_tables;
};

struct LaunchBounds {
  std::array<u32, 3> required_block{};
  std::array<u32, 3> required_cluster{};
  u64 max_threads = 0;
  u32 min_ctas = 0;
  u32 max_registers = 0;
};

/// A kernel or a device function.
struct Routine {
  std::string_view name;
  bool is_kernel = false;
  std::vector<u32> results;  ///< Indices into `Module::variables`.
  std::vector<u32> parameters;
  LaunchBounds bounds;
  std::vector<Statement> body;  ///< Ends with a `ret`.
};

struct Module {
  std::string_view target;
  std::vector<Scope> scopes;
  std::vector<Variable> variables;
  std::vector<Routine> routines;
  std::map<u32, std::string_view> files;
};

/// The result points into `ptx`. Throws `UserError` with the line of the first mistake.
Module parse_ptx(std::string_view ptx);

}  // namespace kiln::sim
