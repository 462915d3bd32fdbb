// Python objects as the arguments of a launch. Nothing is copied.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <vector>

#include "kiln/device.h"
#include "kiln/tensor.h"

namespace kiln::python {

namespace nb = nanobind;

/// Reads an integer, or a stream of PyTorch or CuPy.
Stream to_stream(nb::handle stream);

/// The tensors of one call, which stay valid as long as this object and theirs do. Needs the GIL.
class Borrowed {
 public:
  /// Without `stream`, the call takes the current stream of its first tensor's framework.
  Borrowed(const std::string& callee, std::optional<Stream> stream) : callee_(callee), stream_(stream) {}

  Tensor take(nb::handle object, const std::string& name, bool written);

  /// The GPU that has the tensors, or the simulator if the host has them.
  [[nodiscard]] const std::shared_ptr<Device>& device() const;
  [[nodiscard]] Stream stream() const { return stream_.value_or(nullptr); }

 private:
  bool take_by_table(nb::handle object, nb::dlpack::dltensor& view);
  nb::dlpack::dltensor take_by_capsule(nb::handle given, const std::string& name, bool written);
  [[noreturn]] void refuse(const std::string& name, const std::string& fault) const;

  const std::string& callee_;
  std::optional<Stream> stream_;
  const std::string* first_ = nullptr;  ///< The name of the tensor that settled `ordinal_`.
  int ordinal_ = -1;                    ///< -1 for the host.
  std::vector<nb::ndarray<nb::ro>> capsules_;
};

}  // namespace kiln::python
