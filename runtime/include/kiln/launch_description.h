#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

/// An integer that the host computes for each launch, as a postfix program.
struct Formula {
  enum class Op : std::uint8_t {
    constant,  ///< Pushes `value`.
    size,      ///< Pushes size `dimension` of argument `value`.
    stride,    ///< Pushes stride `dimension` of argument `value`, in elements.
    integer,   ///< Pushes integer argument `value`.
    resident,  ///< Pushes how many clusters may run at once.
    add,
    subtract,
    multiply,
    divide,  ///< As in C++, except that a divisor of zero gives zero. So does `remainder`.
    remainder,
    minimum,
    maximum,
    again,  ///< Pushes the result of the step that is `value` places before this one.
  };
  struct Step {
    Op op = Op::constant;
    std::int64_t value = 0;
    int dimension = 0;
  };
  std::vector<Step> steps;

  /// An empty formula is zero.
  [[nodiscard]] std::int64_t evaluate(std::span<const Argument> arguments, int resident = 0) const;
  /// One operation of two operands. Throws `UserError` if it overflows.
  static std::int64_t combine(Op op, std::int64_t left, std::int64_t right);
};

/// A tensor map over one argument, innermost dimension first.
///
/// A size below 1 is encoded as 1 over valid memory; the kernel then never uses the map. The stride of a
/// dimension of size 1 may be anything, and is replaced by a legal one.
struct TensorMapDescription {
  struct Dimension {
    Formula size;
    Formula stride;  ///< In elements.
    int box = 1;
    int step = 1;  ///< With `lower` and `upper`, as in `PixelWalk`.
    int lower = 0;
    int upper = 0;
  };
  int argument = 0;
  std::vector<Dimension> dimensions;
  int swizzle_bytes = 0;
  int pixels = 0;  ///< As in `TensorMapFields`.
};

struct KernelParameter {
  enum class Kind : std::uint8_t {
    pointer,     ///< The data of argument `index`.
    int32,       ///< `formula`. A launch is refused if it does not fit.
    int64,       ///< `formula`.
    real,        ///< Real argument `index`, as a float.
    tensor_map,  ///< `tensor_maps[index]`, by value.
    partials,    ///< `partial_bytes` of workspace with any contents.
    counters,    ///< `counter_count` 32-bit words of workspace. They are zero before and after each launch.
  };
  Kind kind = Kind::pointer;
  int index = 0;
  Formula formula;
};

/// A launch is refused unless both sides are equal. `message` has a `{}` for each.
struct Requirement {
  Formula left;
  Formula right;
  std::string message;
};

/// All that the runtime needs, beside a binary, to launch a kernel.
struct LaunchDescription {
  int threads = 0;
  int cluster = 1;  ///< CTAs per cluster, along x.
  int shared_bytes = 0;
  bool dependent = false;
  int sms = 0;       ///< If not 0, `resident` counts one CTA for each of at most this many SMs.
  Formula clusters;  ///< The grid is `clusters * cluster` CTAs along x. Nothing is launched if it is 0.
  Formula partial_bytes;
  Formula counter_count;
  std::vector<KernelParameter> parameters;
  std::vector<TensorMapDescription> tensor_maps;
  std::vector<Requirement> requirements;
  /// Pairs of (output, input) that may be the very same view. Any other overlap with an output is refused.
  std::vector<std::pair<int, int>> in_place;
  std::vector<int> unchanging;  ///< Arguments that may be used before the previous launch has ended.
  int ctas_per_sm = 0;  ///< If not 0, `resident` counts no more. The driver's count ignores tensor memory.

  /// A tensor of the kernel's own, which lies in the workspace. Its sizes may use the arguments before it.
  struct Scratch {
    std::string name;
    std::string line;  ///< The user's.
    DType dtype = fp32;
    std::vector<Formula> sizes;
    int dense = 0;  ///< The dimension of stride 1.
  };
  struct Step;
  /// Repeats the steps from `first` to just before `end`, with its count as the integer `argument`.
  struct Loop {
    int first = 0;
    int end = 0;
    Formula from;
    Formula to;
    int stride = 1;
    int argument = 0;
  };

  /// To formulas and parameters, these are further arguments after the caller's. The loops' counts follow.
  std::vector<Scratch> scratch;
  /// If there are any, they are launched in order. Of the fields above, only `requirements`, `in_place` and
  /// `scratch` then count, and `cluster` is the steps' largest.
  std::vector<Step> steps;
  std::vector<Loop> loops;  ///< Outer ones first.
};

/// One of several kernels in a binary.
struct LaunchDescription::Step {
  std::string entry;
  LaunchDescription launch;
};

}  // namespace kiln
