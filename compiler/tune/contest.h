// Checks and times several ways to compute one thing. The tuner and the benchmark share it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/jit/reference.h"
#include "kiln/kernel.h"

namespace kiln::detail {

struct Contestant {
  std::string name;
  std::function<void(std::span<const Argument>, Stream)> launch;
  std::string failure;  ///< One that has failed is neither run nor timed.
  bool wrong = false;   ///< The failure is a wrong result.
  double microseconds = 0;

  static Contestant of(std::string name, const Kernel& kernel);

  /// It has failed already if cuBLAS is missing or cannot take `arguments`.
  static Contestant cublas(const std::shared_ptr<Device>& device, std::span<const Argument> arguments,
                           int choice = 0);
};

/// Works on copies of the arguments, which have the same strides, alignment and aliasing.
class Contest {
 public:
  using Progress = std::function<void(std::size_t done, std::size_t total)>;

  /// `arguments` have passed a kernel's checks, and must outlive this.
  Contest(std::shared_ptr<Device> device, const Declaration& declaration,
          std::span<const Argument> arguments);

  /// Runs each `runs` times. A result is right if it agrees, in every element, with the largest group of
  /// results that also passes the declaration's reference, where there is one.
  void check(std::span<Contestant* const> contestants, const Progress& progress = {}, int runs = 1);

  struct Method {
    int replays = 0;
    std::size_t least_calls = 10;
    bool rests = false;  ///< The card idles as long as it works, so that its power limit slows nobody.
  };

  /// Each gets one graph of calls, over enough copies of the arguments to exceed the L2 cache. They take
  /// turns: one replay to warm up, and then `replays` more, of which the median counts.
  void time(std::span<Contestant* const> contestants, const Method& method);

  /// The bytes of all arguments.
  [[nodiscard]] std::size_t bytes() const;

 private:
  /// Memory that one argument covers, or several that overlap.
  struct Region {
    std::byte* begin = nullptr;
    std::size_t bytes = 0;
    bool read = false;
    bool written = false;
  };
  struct Copy {
    std::vector<Array> memory;
    std::vector<std::byte*> begins;  ///< By region.
    std::vector<Argument> arguments;
  };

  void add_copy();
  void reset_outputs(const Copy& copy);
  void attempt(Contestant& contestant, const std::function<void()>& action);

  std::shared_ptr<Device> device_;
  const Declaration& declaration_;
  std::span<const Argument> originals_;
  std::vector<Region> regions_;
  std::vector<int> region_of_;  ///< By argument; -1 for a scalar or an empty tensor.
  std::vector<Copy> copies_;
  std::optional<Reference> reference_;
};

}  // namespace kiln::detail
