// A kernel with its arguments, as the command line describes them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/stock.h"
#include "runtime/npy.h"

namespace kiln::cli {

/// Arguments, and the memory that they point to.
struct Operands {
  std::vector<Array> arrays;
  std::vector<Argument> arguments;
};

class Problem {
 public:
  /// `kernel` is as for `find_family`. `settings` has options, sizes, scalars and layouts: "dtype=fp16 m=512
  /// eps=1e-5 b.dense=n", or "512x256x64". `files` gives a .npy file for some of the inputs. Throws
  /// `UserError`.
  Problem(std::string_view kernel, std::string_view settings,
          const std::map<std::string, std::string>& files = {});
  Problem(const Family& family, std::string_view settings,
          const std::map<std::string, std::string>& files = {});

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }

  /// The arguments with pointers that are aligned but not valid: enough to compile for.
  [[nodiscard]] const std::vector<Argument>& layout() const { return layout_; }

  /// Inputs hold their files' values or random ones, and outputs are NaN.
  [[nodiscard]] Operands allocate(const std::shared_ptr<Device>& device, std::uint64_t seed) const;

  /// Such as "gemm(a: bf16[512,64], ...)".
  [[nodiscard]] std::string str() const;

 private:
  Kernel choose_kernel(const Family& family, const std::map<std::string, std::string>& files);
  void take_sizes(const Family& family);
  void take_sizes_of_file(const Declaration::Parameter& parameter, const Npy& file);
  Argument make_scalar(const Declaration::Parameter& parameter);
  void choose_scalar_types();
  DType type_of(const Declaration::Parameter& parameter);
  Shape undeclared_shape(const Declaration::Parameter& parameter);
  Argument make_tensor(const Family& family, const Declaration::Parameter& parameter);
  void refuse_leftovers(const Family& family) const;

  std::map<std::string, std::string> given_;  ///< The settings that nothing has taken yet.
  std::map<std::string, Npy> files_;
  Sizes sizes_;
  std::optional<DType> usual_type_;  ///< Of the tensors that declare none.
  Kernel kernel_;
  std::vector<Argument> layout_;
  std::vector<std::size_t>
      untyped_integers_;  ///< The scalars that declare no type, and were given an integer.
};

/// Reads items of the form NAME=FILE, which were given to `option`.
std::map<std::string, std::string> parse_files(std::string_view option,
                                               const std::vector<std::string>& items);

}  // namespace kiln::cli
