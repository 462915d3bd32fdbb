// A compiled model as plain data: its launches, as formulas of its sizes, and their code. An engine's file
// holds one, so a change here needs a new version in file.cpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/device.h"
#include "kiln/launch_description.h"
#include "runtime/interface.h"

namespace kiln::engine {

/// The position of a term among those of its program.
using Term = int;

/// A constant `left`, size number `left` (as `integer`), or an operation on two earlier terms.
struct Step {
  Formula::Op op = Formula::Op::constant;
  std::int64_t left = 0;
  std::int64_t right = 0;

  auto operator<=>(const Step&) const = default;
};

struct Size {
  std::string name;
  std::int64_t least = 0;
  std::int64_t most = 0;
};

struct Port {
  std::string name;
  DType dtype = fp32;
  Shape shape;             ///< -1 where it varies.
  std::vector<int> sizes;  ///< Of an input, by dimension: which of the blueprint's, or -1.
  int home = -1;           ///< Of an output: the input that it overwrites or extends.
  /// The axis along which both grow. Their strides are those of a tensor with more room along it.
  int growth = -1;
};

/// What code assumes of a tensor, as in the compiler's `ArgumentClass`.
struct Assumption {
  int dense = -1;
  int alignment = 1;
  bool whole = false;
  bool mappable = false;
};

struct Code {
  std::vector<Binary> binaries;  ///< The kernel's, and then those of the copies that are its first steps.
  LaunchDescription launch;
  Interface interface;
  std::vector<Assumption> assumptions;  ///< By argument.

  /// Whether it can run on these arguments, whose pointers need only be aligned as the real ones.
  [[nodiscard]] bool takes(std::span<const Argument> arguments) const;
  /// How many tensors it may move by TMA.
  [[nodiscard]] int quality() const;
};

/// A tensor within a buffer, or a number.
struct Operand {
  Argument::Kind kind = Argument::Kind::tensor;
  DType dtype = fp32;
  Term value = 0;  ///< The offset in elements, or the integer.
  double real = 0;
  std::vector<Term> sizes;
  std::vector<Term> strides;

  auto operator<=>(const Operand&) const = default;
};

/// What the launches of equal layers have in common.
struct Call {
  struct Choice {
    int code = 0;
    double work = 0;  ///< That of the arguments for which it was scheduled.
  };

  std::vector<Operand> operands;
  std::vector<Choice> choices;

  /// Each tensor's pointer is its offset in bytes from `origin`.
  [[nodiscard]] std::vector<Argument> arguments(std::span<const std::int64_t> terms) const;
};

/// An address that is aligned as every buffer is.
inline constexpr std::uintptr_t origin = std::uintptr_t{1} << 40;

/// Grows with the logarithms of the elements of all tensors, and of the last, which is a result.
double work_of(std::span<const Argument> arguments);

struct Buffer {
  enum class Role : std::uint8_t { input, output, weight, scratch };
  Role role = Role::scratch;
  std::size_t position = 0;  ///< Among those of its role; of scratch, the offset in bytes.
  std::size_t bytes = 0;     ///< Of scratch.
};

struct Launch {
  int call = 0;
  std::vector<int> buffers;  ///< By operand; -1 for a number.
};

/// The launches for all sizes at which the guards hold.
struct Program {
  std::vector<Step> steps;
  std::vector<std::pair<Term, Term>> guards;  ///< The two must be equal.
  std::vector<std::vector<Term>> output_shapes;
  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  std::vector<Launch> launches;

  /// Nothing if a term overflows.
  [[nodiscard]] std::optional<Shape> terms_at(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] bool holds(std::span<const std::int64_t> terms) const;
};

struct Blueprint {
  std::string target;
  int major = 0;
  int minor = 0;
  bool specific = false;  ///< Its code runs on this compute capability alone.
  /// A program takes these, and then the room of the tensors that grow.
  std::vector<Size> sizes;
  std::string relation;  ///< Among the sizes, in words.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::size_t> weight_bytes;
  std::size_t scratch_bytes = 0;
  std::vector<Code> codes;
  std::vector<Program> programs;
};

}  // namespace kiln::engine
