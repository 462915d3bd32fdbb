// Runs kernels on guarded tensors: on the GPU if there is one, and otherwise on simulators of several
// targets.
#pragma once

#include <fmt/format.h>

#include <vector>

#include "kiln/kiln.h"
#include "tests/fixtures.h"

namespace kiln::test {

bool on_gpu();
/// Whether sweeps run whole: with KILN_FULL=1, or on a GPU.
bool sweeps_whole();

/// Where a tensor lies in its allocation. By default it is row-major, and every row is aligned.
struct Placement {
  int dense = -1;  ///< The dimension whose stride is `step`; a negative one counts from the end.
  int shift = 0;   ///< Elements by which the base misses an aligned address.
  int skew = 0;    ///< Elements by which the pitch misses an aligned one.
  int step = 1;
  bool gapless = false;  ///< Its rows lie end to end.
};

/// A view with all bits set around it, and between its rows. In a float type that is NaN.
class Guarded : public Array {
 public:
  Guarded(DType dtype, const Shape& sizes, Placement placement, const std::shared_ptr<Device>& device);

  void poison() const;
  [[nodiscard]] bool guards_are_intact() const;

 private:
  Guarded(const Array& whole, const Tensor& view, std::int64_t offset);
  Array whole_;
};

using Expected = std::function<double(const Coordinates&)>;

struct Rig {
  /// A simulator, with so few SMs that small problems take several waves.
  explicit Rig(Target simulated, std::uint64_t interleaving = 0, int sms = 4);
  explicit Rig(std::shared_ptr<Device> existing);

  [[nodiscard]] bool has_tma() const { return device->info().major >= 9; }
  [[nodiscard]] bool has_tcgen05() const { return device->info().major == 10 || device->info().major == 11; }
  [[nodiscard]] bool has_clusters() const { return device->info().major == 9 || has_tcgen05(); }

  /// Whole numbers from -2 to 2, different in each tensor.
  Guarded input(DType dtype, const Shape& sizes, Placement placement = {});
  [[nodiscard]] Guarded output(DType dtype, const Shape& sizes, Placement placement = {}) const;

  std::shared_ptr<Device> device;
  Target target;
  std::uint64_t tensors = 0;
};

/// The GPU, or else a simulator of `target`.
Rig rig_for(Target target, std::uint64_t interleaving = 0);

/// Calls `test` with the GPU, or else with a simulator of each of `targets`.
void on_each(const std::vector<Target>& targets, const std::function<void(Rig&)>& test);

/// One target for each generation of tensor cores; with KILN_FULL=1, more.
std::vector<Target> generations();

/// Poisons `output` and calls `launch`. Returns what is thrown, the first wrong element, or word of a write
/// outside `output`; nothing if all is well.
std::string fault_of(const std::function<void()>& launch, const Guarded& output, const Expected& expected,
                     double tolerance = 0);

Expected product_of(const Array& a, const Array& b);

/// c = a b, and c = relu(a b + bias). They take any types.
const Kernel& plain_gemm();
const Kernel& fused_gemm();
/// Takes a, b, starts and c. The rows from starts[g] up to starts[g + 1] are multiplied by b[g].
const Kernel& grouped_gemm();

struct GemmCase {
  int m = 0;
  int n = 0;
  int k = 0;
  DType dtype = bf16;
  DType result = fp32;
  Placement a;
  Placement b{.dense = 0};
  Placement c;
  bool fused = false;
};

/// Compares exactly.
std::string gemm_fault(Rig& rig, const std::string& schedule, const GemmCase& problem);

/// Runs `count` cases on all cores. Each returns its fault, or nothing.
void check_in_parallel(std::size_t count, const std::function<std::string(std::size_t)>& run);

/// The same for `usual` numbered cases, or `full` with KILN_FULL=1. KILN_CASE=N runs case N alone, and
/// KILN_CASE=N-M those from N up to M.
void check_cases(std::size_t usual, std::size_t full, const std::function<std::string(std::size_t)>& run);

}  // namespace kiln::test
