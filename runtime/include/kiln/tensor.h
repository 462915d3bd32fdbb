#pragma once

#include <array>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln {

inline constexpr int max_rank = 6;

/// A strided view of memory that someone else owns. Strides count elements.
struct Tensor {
  void* data = nullptr;
  DType dtype = fp32;
  int rank = 0;
  std::array<std::int64_t, max_rank> sizes{};
  std::array<std::int64_t, max_rank> strides{};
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
