#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/array.h"
#include "kiln/parameter.h"

namespace kiln {

/// The value of each named size.
using Sizes = std::map<std::string, std::int64_t>;

/// Asks a host reference for one element of one output.
struct Element {
  std::span<const HostArray> tensors;   ///< By parameter: the inputs, as they were before the launch.
  std::span<const Argument> arguments;  ///< By parameter: for the scalars.
  int output = 0;                       ///< The parameter that is asked for.
  Coordinates at{};
  double found =
      0;  ///< What the kernel gave. Where several values are right, return this if it is one of them.
};

/// What C++ cannot tell of a kernel: its names, its sizes and types, and what it should compute.
struct Declaration {
  struct Parameter {
    std::string name;
    Access access = Access::in;  ///< `jit` takes this from the function.
    /// Numbers, names, or quotients such as "k/128", which round up. Sizes of one name must be equal.
    std::optional<std::vector<std::string>> sizes;
    std::optional<DType> dtype;
    std::optional<double> value;  ///< A scalar's default on the command line.
    int dense = -1;  ///< The dimension of stride 1 in random data; a negative one counts from the end.
    /// Random data are whole numbers from the first to the second, instead of standard normal ones.
    std::optional<std::pair<int, int>> range;
    /// Gives each element of such data instead, where random numbers would make no sense.
    std::function<double(const Sizes&, const Coordinates&)> example;
    /// Parameters with the same number may overlap. A phase that writes one is then ordered against each
    /// phase that reads another. Within a phase, and among `Out` parameters, no element may be shared.
    std::optional<int> storage;
  };

  /// A declared size as its name and its divisor.
  static std::pair<std::string, std::int64_t> quotient(const std::string& size);

  std::string name = "kernel";
  std::vector<Parameter> parameters;

  /// Computes one element in float64. `check`, the tuner and the benchmark call it, from several threads.
  std::function<double(const Element&)> reference;
  /// As for `compare`. By default, that of the coarsest type among the arguments.
  std::optional<double> tolerance;
  /// Arithmetic operations in one launch, for the benchmark.
  std::function<double(const Sizes&)> flops;
  /// Sizes that follow from the others, for callers that allocate the arguments.
  std::function<Sizes(const Sizes&)> derived_sizes;
  /// The kernel computes just c = a b + bias from (a, b, optional bias, c), so cuBLAS can stand in for it.
  bool is_gemm = false;

  Declaration() = default;

  /// Reads text such as "linear(a[m,k], b[k,n], bias: fp32[n], c[m,n], scale=1.0)". All but the kernel's name
  /// may be left out: the list, and each type, list of sizes and default. Throws `UserError`.
  Declaration(std::string_view text);
  Declaration(const char* text) : Declaration(std::string_view(text)) {}
  Declaration(const std::string& text) : Declaration(std::string_view(text)) {}

  /// Throws `UserError` with the names if there is no such parameter.
  [[nodiscard]] int index_of(std::string_view parameter) const;
  Parameter& operator[](std::string_view parameter) { return parameters[index_of(parameter)]; }

  /// Gives every tensor this type. For tf32, the tensors that `outputs` names get fp32.
  void set_types(DType type, std::initializer_list<std::string_view> outputs = {});

  /// The sizes that `arguments` have. Throws `UserError` if a type, a rank or a size is not as declared.
  [[nodiscard]] Sizes match(std::span<const Argument> arguments) const;

  [[nodiscard]] std::string str() const;
};

}  // namespace kiln
