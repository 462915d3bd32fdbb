// Traces a kernel once per class of arguments, and compiles each trace once per schedule.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "compiler/compiler.h"
#include "compiler/jit/nvrtc.h"
#include "kiln/kernel.h"
#include "runtime/launcher.h"

namespace kiln::detail {

using ArgumentList = std::span<const Argument>;

/// One schedule of one trace, compiled.
struct Build {
  Schedule schedule;
  Target target = Target::sm_90a;
  LaunchDescription launch;
  std::shared_ptr<const nvrtc::Output> output;

  std::mutex mutex;
  std::map<const Device*, std::shared_ptr<const Launcher>> launchers;
};

struct Trace {
  /// Threads that want one schedule wait for the first.
  struct Slot {
    std::mutex compiling;
    std::shared_ptr<Build> build;  ///< Under the trace's mutex.
  };

  Trace(const compiler::Signature& signature, const std::function<void()>& body, ArgumentList arguments)
      : kernel(signature, body, arguments) {}

  compiler::TracedKernel kernel;
  std::string former_fingerprint;  ///< Empty until it is asked for.
  std::mutex mutex;
  std::map<std::pair<Target, std::string>, Slot> slots;
};

/// What a candidate of `plan` runs: itself, or with `repack=on` a schedule of the trace for the repacked
/// arguments.
struct Recipe {
  std::shared_ptr<Trace> trace;
  Schedule schedule;
};

/// May be called from several threads at once.
class Specializer {
 public:
  Specializer(Declaration declaration, const std::vector<Access>& accesses, std::function<void()> body);

  [[nodiscard]] const Declaration& declaration() const { return declaration_; }
  [[nodiscard]] const Interface& interface() const { return interface_; }
  [[nodiscard]] Statistics statistics() const;

  /// Checks the arguments first.
  std::shared_ptr<Trace> trace(ArgumentList arguments);

  /// The fingerprint that Kiln 0.1 gave this kernel. It differs where the kernel calls code of Kiln's that
  /// has changed since.
  std::string former_fingerprint(ArgumentList arguments);

  /// The trace that runs after `repack=on` has copied the arguments.
  std::shared_ptr<Trace> repacked_trace(ArgumentList arguments);

  std::vector<compiler::Candidate> plan(const Trace& trace, const Schedule& request,
                                        const compiler::Machine& machine, ArgumentList arguments);

  Recipe recipe(const std::shared_ptr<Trace>& trace, const Schedule& candidate,
                const compiler::Machine& machine, ArgumentList arguments);

  std::shared_ptr<Build> build(const Recipe& recipe, Target target);

  /// Null unless `build` has made it already.
  static std::shared_ptr<Build> built(const Recipe& recipe, Target target);

  std::shared_ptr<const Launcher> load(Build& build, const std::shared_ptr<Device>& device);

 private:
  void count(Statistics::Step Statistics::* step, double seconds);

  Declaration declaration_;
  Interface interface_;
  compiler::Signature signature_;
  std::function<void()> body_;

  std::mutex traces_mutex_;  ///< Also keeps the user's function from running twice at once.
  std::deque<std::shared_ptr<Trace>> traces_;

  mutable std::mutex statistics_mutex_;
  Statistics statistics_;
};

}  // namespace kiln::detail
