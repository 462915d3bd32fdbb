// A kernel as its caller sees it.
#pragma once

#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "kiln/array.h"
#include "kiln/compare.h"
#include "kiln/declaration.h"
#include "kiln/explanation.h"
#include "kiln/launch_description.h"
#include "kiln/schedule.h"
#include "kiln/target.h"
#include "kiln/tuning.h"

namespace kiln {
namespace detail {

class Definition;
struct Request;

/// A call's arguments, and the device of the `Array`s among them.
struct Call {
  std::span<const Argument> arguments;
  const std::shared_ptr<Device>* home = nullptr;

  static Argument convert(const Argument& argument) { return argument; }
  static Argument convert(const Tensor& tensor) { return {.tensor = tensor}; }
  static Argument convert(std::integral auto value) {
    return {.kind = Argument::Kind::integer, .integer = static_cast<std::int64_t>(value)};
  }
  static Argument convert(std::floating_point auto value) {
    return {.kind = Argument::Kind::real, .real = static_cast<double>(value)};
  }
  Argument convert(const Array& array);
};

template <std::size_t Count>
struct Packed : Call {
  template <class... Values>
  explicit Packed(const Values&... values) : storage{convert(values)...} {
    arguments = storage;
  }
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;

  std::array<Argument, Count> storage;
};

template <class... Values>
Packed<sizeof...(Values)> pack(const Values&... values) {
  return Packed<sizeof...(Values)>(values...);
}

template <std::convertible_to<std::span<const Argument>> List>
Call pack(const List& list) {
  return {list};
}

}  // namespace detail

/// One schedule of a kernel, compiled for one target.
struct Compiled {
  Schedule schedule;  ///< With every key set.
  Target target = Target::sm_90a;
  Binary binary;  ///< The CUDA source, the PTX and the cubin.
  LaunchDescription launch;
  int registers = 0;
  std::string faults;       ///< Spills, a stack frame and ptxas's C75xx lines; empty if there are none.
  std::string fingerprint;  ///< As in tuning records.
};

/// The work that a kernel and its copies have done.
struct Statistics {
  struct Step {
    int count = 0;
    double seconds = 0;
  };
  Step traces;
  Step plans;
  Step lowerings;   ///< Runs of the passes.
  Step compiles;    ///< Runs of NVRTC.
  Step cache_hits;  ///< Runs of NVRTC that the cache saved.
  Step loads;
};

/// A function in Kiln's language, which is traced, compiled and loaded as its calls need. Copies are cheap
/// and share all that, and any number of threads may use them at once.
///
/// Wherever arguments are taken, each is an `Array`, a `Tensor`, a number or an `Argument`; or all are given
/// as one vector or span of `Argument`s.
class Kernel {
 public:
  /// For `jit`. `body` calls the user's function.
  Kernel(Declaration declaration, const std::vector<Access>& accesses, std::function<void()> body);

  /// Launches the kernel, and on a GPU returns before it has run. Throws `UserError` before anything is
  /// written.
  template <class... Values>
  void operator()(const Values&... values) const {
    launch(detail::pack(values...));
  }

  /// This kernel with these schedule keys pinned.
  [[nodiscard]] Kernel with(std::string_view schedule) const { return with(Schedule::parse(schedule)); }
  [[nodiscard]] Kernel with(const Schedule& schedule) const;

  /// This kernel on a stream. Allocates nothing.
  [[nodiscard]] Kernel on(Stream stream) const;

  /// This kernel on a device. Without one it runs where its `Array` arguments are, or else on
  /// `default_device()`.
  [[nodiscard]] Kernel on(const std::shared_ptr<Device>& device) const;

  /// This kernel with the caller's scratch memory: aligned to 256 bytes, holding anything, and used by one
  /// stream at a time. Allocates nothing.
  [[nodiscard]] Kernel with_workspace(void* memory, std::size_t bytes) const;

  /// This kernel with another file of tuning records, or with none if `path` is empty.
  [[nodiscard]] Kernel with_records(const std::string& path) const;

  /// The scratch memory that a launch on these arguments uses.
  template <class... Values>
  [[nodiscard]] std::size_t workspace_bytes(const Values&... values) const {
    return workspace_bytes_for(detail::pack(values...));
  }

  /// The schedule that a launch on these arguments uses, or "cublas". Compiles and loads it.
  template <class... Values>
  std::string schedule(
      const Values&... values) const {  // NOLINT(modernize-use-nodiscard): also called to warm up.
    return schedule_for(detail::pack(values...));
  }

  /// The legal schedules for these arguments on this kernel's device, fastest first by the cost model.
  template <class... Values>
  [[nodiscard]] std::vector<Estimate> candidates(const Values&... values) const {
    return candidates_for(detail::pack(values...));
  }

  /// Needs no GPU, and never touches the tensors' memory. Nor do `source`, `explain` and `ir`.
  template <class... Values>
  [[nodiscard]] Compiled compile(Target target, const Values&... values) const {
    return compile_for(target, detail::pack(values...));
  }

  /// The CUDA that the kernel becomes.
  template <class... Values>
  [[nodiscard]] std::string source(Target target, const Values&... values) const {
    return source_for(target, detail::pack(values...));
  }

  /// The plan in words, what limits it, and which lines keep it from a faster path.
  template <class... Values>
  [[nodiscard]] Explanation explain(Target target, const Values&... values) const {
    return explain_for(target, detail::pack(values...));
  }

  /// The IR after a pass, after "trace", or after "all" of them in turn.
  template <class... Values>
  [[nodiscard]] std::string ir(std::string_view pass, Target target, const Values&... values) const {
    return ir_for(pass, target, detail::pack(values...));
  }

  /// The hash of what the kernel computes on such arguments, as in tuning records. It only traces.
  template <class... Values>
  [[nodiscard]] std::string fingerprint(const Values&... values) const {
    return fingerprint_for(detail::pack(values...));
  }

  /// Launches the kernel, waits, and compares each output with the declaration's reference.
  template <class... Values>
  [[nodiscard]] Comparison check(const Values&... values) const {
    return check_for(detail::pack(values...));
  }

  /// Launches a build that records when each role waits and works, and waits for it. Returns a trace in
  /// Chrome's JSON format, which Perfetto opens.
  template <class... Values>
  [[nodiscard]] std::string timeline(const Values&... values) const {
    return timeline_for(detail::pack(values...));
  }

  /// Checks and times schedules on copies of the arguments. Later launches of this shape use the fastest.
  template <class... Values>
  Tuning tune(const TuneOptions& options, const Values&... values) const {  // NOLINT(modernize-use-nodiscard)
    return tune_for(options, detail::pack(values...));
  }
  template <class... Values>
  Tuning tune(const Values&... values) const {  // NOLINT(modernize-use-nodiscard)
    return tune_for({}, detail::pack(values...));
  }

  [[nodiscard]] const Declaration& declaration() const;
  [[nodiscard]] Statistics statistics() const;

 private:
  [[nodiscard]] const std::shared_ptr<Device>& device_for(const detail::Call& call) const;
  [[nodiscard]] DeviceInfo machine_for(Target target) const;
  void launch(const detail::Call& call) const;
  [[nodiscard]] std::size_t workspace_bytes_for(const detail::Call& call) const;
  [[nodiscard]] std::string schedule_for(const detail::Call& call) const;
  [[nodiscard]] std::vector<Estimate> candidates_for(const detail::Call& call) const;
  [[nodiscard]] Compiled compile_for(Target target, const detail::Call& call) const;
  [[nodiscard]] std::string fingerprint_for(const detail::Call& call) const;
  [[nodiscard]] std::string source_for(Target target, const detail::Call& call) const;
  [[nodiscard]] Explanation explain_for(Target target, const detail::Call& call) const;
  [[nodiscard]] std::string ir_for(std::string_view pass, Target target, const detail::Call& call) const;
  [[nodiscard]] Comparison check_for(const detail::Call& call) const;
  [[nodiscard]] std::string timeline_for(const detail::Call& call) const;
  [[nodiscard]] Tuning tune_for(const TuneOptions& options, const detail::Call& call) const;

  std::shared_ptr<detail::Definition> definition_;
  const detail::Request* request_;  ///< Owned by the definition.
  std::shared_ptr<Device> device_;
  Stream stream_ = nullptr;
  std::span<std::byte> workspace_;
};

namespace detail {

template <class Result, class... Parameters>
Kernel make_kernel(std::function<Result(Parameters...)> function, Declaration declaration) {
  static_assert(std::is_void_v<Result>, "a kernel returns nothing: it stores into its Out parameters");
  static_assert((requires { std::remove_cvref_t<Parameters>::access; } && ...),
                "a kernel's parameters are In, Out, InOut or Scalar");
  auto body = [function = std::move(function)] {
    [[maybe_unused]] int index = 0;
    std::tuple<std::remove_cvref_t<Parameters>...> parameters{
        std::remove_cvref_t<Parameters>(Position{index++})...};
    std::apply(function, parameters);
  };
  return Kernel(std::move(declaration), {std::remove_cvref_t<Parameters>::access...}, std::move(body));
}

}  // namespace detail

/// Makes a kernel of a function or a lambda. Nothing is traced or compiled until it is used.
template <class Function>
Kernel jit(Function function, Declaration declaration = {}) {
  return detail::make_kernel(std::function(std::move(function)), std::move(declaration));
}

}  // namespace kiln
