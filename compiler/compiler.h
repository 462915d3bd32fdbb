// The compiler as the JIT sees it: trace once per class of arguments, plan per shape, lower per schedule.
// No MLIR type appears here. All of it may be called from several threads at once.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/explanation.h"
#include "kiln/launch_description.h"
#include "kiln/parameter.h"
#include "kiln/schedule.h"
#include "kiln/target.h"

namespace kiln::compiler {

/// What generated code may assume of an argument.
struct ArgumentClass {
  Argument::Kind kind = Argument::Kind::tensor;
  DType dtype = fp32;
  int rank = 0;
  int dense = -1;         ///< The dimension that may be taken to have stride 1, if any.
  int alignment = 1;      ///< Bytes, up to 16, that divide the base and every other stride that matters.
  bool whole = false;     ///< The dense dimension's bytes are a multiple of `alignment`.
  bool mappable = false;  ///< A tensor map can describe it.

  bool operator==(const ArgumentClass&) const = default;
};

/// Allocates nothing.
ArgumentClass classify(const Argument& argument);

struct Parameter {
  std::string name;  ///< Any text.
  Access access = Access::in;
  std::vector<std::string> sizes;  ///< Declared names, or none. Sizes of one name are equal at every launch.
  std::optional<int> storage;      ///< As in `Declaration`.
};

struct Signature {
  std::string name;  ///< Any text.
  std::vector<Parameter> parameters;
};

/// A schedule with every key set, and the cost model's estimate for it.
struct Candidate {
  Schedule schedule;
  double microseconds = 0;
  int spare_registers = 0;          ///< In each thread that computes, by the planner's estimate.
  std::vector<int> spare_by_phase;  ///< The same for each phase, if they are launches of their own.
};

struct Machine {
  Machine(Target of, const DeviceInfo& device)
      : target(of),
        sms(device.sms),
        gigabytes_per_second(device.gigabytes_per_second),
        largest_cluster(device.largest_cluster) {}

  Target target;
  int sms;
  double gigabytes_per_second;
  int largest_cluster;  ///< 0 for any.
};

struct Program {
  std::string entry;
  std::string source;
  LaunchDescription launch;
  std::vector<std::string> files;  ///< The paths of the C++ files that the kernel is written in.
};

/// A program with one more argument: an int64 tensor [CTAs, roles, entries] of zeros. A role's first two
/// entries take the nanoseconds at its start and end. Each further one is a clock count times 256, plus the
/// activity that then begins.
struct MarkedProgram {
  Program program;
  std::vector<std::string> roles;
  std::vector<std::string> activities;
};

/// Receives the IR after tracing (as pass "trace") and after each pass.
using IrObserver = std::function<void(std::string_view pass, std::string_view ir)>;

/// The names of the passes, in order.
std::vector<std::string> pass_names();

class TracedKernel {
 public:
  /// Runs `body`, which calls the user's function with a `detail::Position` for each parameter.
  TracedKernel(const Signature& signature, const std::function<void()>& body,
               std::span<const Argument> arguments);
  ~TracedKernel();
  TracedKernel(const TracedKernel&) = delete;
  TracedKernel& operator=(const TracedKernel&) = delete;

  /// Whether this trace serves `arguments`: the same classes, and the same value for each size that the
  /// kernel made a constant. Allocates nothing.
  [[nodiscard]] bool accepts(std::span<const Argument> arguments) const;

  /// Whether two launches state about the same usual extents, so that one plan serves both.
  [[nodiscard]] bool expects_alike(std::span<const Argument> one, std::span<const Argument> other) const;

  /// Names what the kernel computes for this class of arguments, whatever file and line it stands on.
  [[nodiscard]] const std::string& fingerprint() const;

  /// The legal completions of `request`, fastest first by the cost model. Throws `UserError`, with the legal
  /// values, if there is none.
  [[nodiscard]] std::vector<Candidate> plan(const Schedule& request, const Machine& machine,
                                            std::span<const Argument> arguments) const;

  [[nodiscard]] Explanation explain(const Schedule& schedule, const Machine& machine,
                                    std::span<const Argument> arguments) const;

  /// `schedule` is one that `plan` returned. The program serves all arguments that `accepts` does.
  [[nodiscard]] Program lower(const Schedule& schedule, Target target, const IrObserver& observer = {}) const;
  [[nodiscard]] MarkedProgram lower_marked(const Schedule& schedule, Target target) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::compiler
