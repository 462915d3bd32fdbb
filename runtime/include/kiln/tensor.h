#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kiln/dtype.h"

namespace kiln {

inline constexpr int max_rank = 6;

using Shape = std::vector<std::int64_t>;

/// A position in a tensor. Entries beyond its rank are zero.
using Coordinates = std::array<std::int64_t, max_rank>;

/// A strided view of memory that someone else owns. Strides count elements.
struct Tensor {
  void* data = nullptr;
  DType dtype = fp32;
  int rank = 0;
  std::array<std::int64_t, max_rank> sizes{};
  std::array<std::int64_t, max_rank> strides{};

  /// The last dimension has stride 1, as in C.
  static Tensor row_major(const void* data, DType dtype, const Shape& sizes);
  /// The first dimension has stride 1, as in Fortran.
  static Tensor column_major(const void* data, DType dtype, const Shape& sizes);
  static Tensor strided(const void* data, DType dtype, const Shape& sizes, const Shape& strides);

  // Other views of the same memory. A negative dimension counts from the end. These throw `UserError`.
  [[nodiscard]] Tensor transposed(int first = -2, int second = -1) const;
  [[nodiscard]] Tensor slice(int dimension, std::int64_t begin, std::int64_t end,
                             std::int64_t step = 1) const;
  /// Drops `dimension`.
  [[nodiscard]] Tensor select(int dimension, std::int64_t index) const;
  /// Adds a dimension of stride 0 before `dimension`.
  [[nodiscard]] Tensor broadcast(int dimension, std::int64_t size) const;
  /// The same bits as a type of the same size, such as fp32 as tf32.
  [[nodiscard]] Tensor as(DType type) const;

  [[nodiscard]] std::int64_t count() const {
    std::int64_t product = 1;
    for (int i = 0; i < rank; ++i) product *= sizes[i];
    return product;
  }

  /// The bytes from the first element to the end of the last; 0 if there is none.
  [[nodiscard]] std::size_t extent() const {
    std::int64_t last = 0;
    for (int i = 0; i < rank; ++i) {
      if (sizes[i] == 0) return 0;
      last += (sizes[i] - 1) * strides[i];
    }
    return static_cast<std::size_t>(last + 1) * size_of(dtype);
  }

  [[nodiscard]] std::byte* address(const Coordinates& at) const {
    std::int64_t offset = 0;
    for (int i = 0; i < rank; ++i) offset += at[i] * strides[i];
    return static_cast<std::byte*>(data) + offset * size_of(dtype);
  }

  /// The position of element number `ordinal`, counting with the last dimension fastest.
  [[nodiscard]] Coordinates position(std::int64_t ordinal) const;

  [[nodiscard]] Shape shape() const { return {sizes.begin(), sizes.begin() + rank}; }

  /// Such as "bf16[128,64]".
  [[nodiscard]] std::string str() const;
};

/// One argument of a launch: a tensor, or a number that is passed by value.
struct Argument {
  enum class Kind : std::uint8_t { tensor, integer, real };
  Kind kind = Kind::tensor;
  Tensor tensor;
  std::int64_t integer = 0;
  double real = 0;
};

}  // namespace kiln
