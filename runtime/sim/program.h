// One kernel and the functions that it calls, decoded once so that running an instruction is one call.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kiln/device.h"
#include "runtime/sim/ptx/syntax.h"

namespace kiln::sim {

class Warp;

inline constexpr int warp_size = 32;

/// One bit for each lane of a warp.
using Mask = u32;
inline constexpr Mask all_lanes = ~Mask{0};

/// A register or a constant: one 64-bit value for each lane. Readers ignore the bits above their type.
using Row = u32;
using Lanes = std::array<u64, warp_size>;
inline constexpr Row constant_row = Row{1} << 31;

struct Predicate {
  Row row = 0;
  bool negated = false;
};

struct Address {
  Space space = Space::generic;
  Row base = 0;
  u64 offset = 0;
};

/// What happens to the lanes that ran an instruction.
enum class Flow : std::uint8_t {
  next,     ///< They go on to the next one.
  moved,    ///< The instruction has set their place itself.
  blocked,  ///< They run it again when something has changed.
  polling,  ///< They go on, but seem to be spinning: others should run first.
};

/// Barriers that the lanes of a warp may reach through different instructions.
enum class Rendezvous : std::uint8_t { none, warp, cta };

struct Instruction {
  std::function<Flow(Warp&, Mask)> run;
  std::optional<Predicate> guard;
  Rendezvous rendezvous = Rendezvous::none;
  bool watched = false;  ///< It touches a register that a wgmma may own.
};

/// What only reports and checks need to know of an instruction.
struct Origin {
  std::string opcode;
  u32 ptx_line = 0;
  SourceLine source;
  std::vector<Row> reads;
  std::vector<Row> writes;
};

/// A row that is filled when a warp starts: a special register, or the address of a shared variable.
struct Preset {
  Row row = 0;
  std::function<u64(const Warp&, int lane)> value;
};

/// Hardware keeps the first kilobyte of shared memory, and puts the CTA's rank in the cluster above the
/// offset.
inline constexpr u32 shared_begin = 1024;
inline constexpr int shared_rank_shift = 24;

struct Program {
  struct Parameter {
    u32 offset = 0;
    u32 bytes = 0;
    Type type;
  };
  struct Global {
    std::string name;
    std::unique_ptr<std::byte[]> storage;
    std::byte* data = nullptr;
    u64 bytes = 0;
  };
  /// A file that `.loc` lines point into. Unless it is a header, `source` has its lines.
  struct File {
    std::string name;
    bool is_header = false;
    std::string text;  ///< Of a header.
  };

  std::string name;
  std::string target;
  u64 seed = 0;  ///< Chooses the contractions, and the errors of approximate instructions.
  LaunchBounds bounds;
  std::vector<Instruction> code;
  std::vector<Origin> origins;
  std::vector<Lanes> constants;
  std::vector<Preset> presets;
  std::vector<Parameter> parameters;
  std::vector<Global> globals;
  std::vector<bool> is_read;  ///< For each register, whether any instruction reads it.
  bool cooperative = false;   ///< It synchronizes its grid, so all its CTAs must be resident at once.
  u32 registers = 0;
  u32 first_shared = shared_begin;  ///< Lower if it uses the reserved kilobyte, as cooperative groups do.
  u32 parameter_bytes = 0;
  u32 local_bytes = 0;
  u32 dynamic_shared_begin = shared_begin;
  std::map<u32, File> files;
  std::vector<std::string> source;  ///< The lines of the CUDA text, if there is one.
};

/// An empty `binary.entry` selects the only kernel. Throws `UserError` with the PTX line that it cannot run.
Program load_program(const Binary& binary, u64 seed = 0);

}  // namespace kiln::sim
