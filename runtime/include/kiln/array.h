// Tensors that own their memory, for programs that have no tensor library.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kiln/device.h"
#include "kiln/numbers.h"
#include "kiln/tensor.h"

namespace kiln {

/// A tensor's elements on the host, read as doubles.
class HostArray {
 public:
  HostArray() = default;

  /// Copies `tensor` from `device`, after the work on the default stream.
  HostArray(Device& device, const Tensor& tensor);

  /// `x(i, j)`. Throws `UserError` outside the tensor.
  template <class... Indices>
  double operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) <= max_rank);
    const Coordinates at{static_cast<std::int64_t>(indices)...};
    bool inside = sizeof...(Indices) == tensor_.rank;
    for (std::size_t i = 0; i < sizeof...(Indices); ++i)
      inside = inside && at[i] >= 0 && at[i] < tensor_.sizes[i];
    if (!inside) refuse(at, sizeof...(Indices));
    return (*this)[at];
  }

  /// Not checked.
  double operator[](const Coordinates& at) const { return load_number(tensor_.dtype, tensor_.address(at)); }

  [[nodiscard]] std::int64_t size(int dimension) const { return tensor_.sizes.at(dimension); }

  /// All elements, with the last dimension fastest.
  [[nodiscard]] std::vector<double> values() const;

  /// The copy. It has the original's strides.
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  [[noreturn]] void refuse(const Coordinates& at, int count) const;

  std::shared_ptr<std::byte[]> memory_;
  Tensor tensor_;
};

/// A tensor in a device's memory. Copies and views share the memory, which is freed with the last of them.
class Array {
 public:
  using DevicePointer = std::shared_ptr<Device>;

  /// Row-major, with every bit set. That is NaN in each float type, so an element that nobody wrote stands
  /// out.
  Array(DType dtype, const Shape& sizes, const DevicePointer& device = default_device());

  /// `values` has the last dimension fastest.
  static Array from(DType dtype, const Shape& sizes, const std::vector<double>& values,
                    const DevicePointer& device = default_device());
  static Array full(DType dtype, const Shape& sizes, double value,
                    const DevicePointer& device = default_device());

  /// Standard normal values. A large array repeats them with a prime period, so that it is quick to make.
  static Array random(DType dtype, const Shape& sizes, std::uint64_t seed,
                      const DevicePointer& device = default_device());

  /// Like `random`, with whole numbers from `least` to `most`. Those of a range wider than the period do not
  /// repeat, since as indices they would then reach only a part of their table, which a cache may hold.
  static Array between(DType dtype, const Shape& sizes, int least, int most, std::uint64_t seed,
                       const DevicePointer& device = default_device());

  /// Like `random`, with whole numbers from -`bound` to `bound`, on which a GEMM is exact.
  static Array integers(DType dtype, const Shape& sizes, int bound, std::uint64_t seed,
                        const DevicePointer& device = default_device());

  // Views, as for `Tensor`.
  [[nodiscard]] Array transposed(int first = -2, int second = -1) const {
    return view(tensor_.transposed(first, second));
  }
  [[nodiscard]] Array slice(int dimension, std::int64_t begin, std::int64_t end,
                            std::int64_t step = 1) const {
    return view(tensor_.slice(dimension, begin, end, step));
  }
  [[nodiscard]] Array select(int dimension, std::int64_t index) const {
    return view(tensor_.select(dimension, index));
  }
  [[nodiscard]] Array broadcast(int dimension, std::int64_t size) const {
    return view(tensor_.broadcast(dimension, size));
  }
  [[nodiscard]] Array as(DType type) const { return view(tensor_.as(type)); }
  /// Any tensor that lies within this array's allocation.
  [[nodiscard]] Array view(const Tensor& tensor) const;

  /// Sets each element of this view to `value` of its position.
  void upload(const std::function<double(const Coordinates&)>& value) const;
  [[nodiscard]] HostArray download() const { return {*device_, tensor_}; }

  [[nodiscard]] std::int64_t size(int dimension) const { return tensor_.sizes.at(dimension); }
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] const DevicePointer& device() const { return device_; }

 private:
  /// Fills the allocation with at most `period` values from `next`, repeated.
  void repeat(std::int64_t period, const std::function<double()>& next) const;

  DevicePointer device_;
  Tensor tensor_;
  std::size_t bytes_;
  std::shared_ptr<void> memory_;
};

}  // namespace kiln
