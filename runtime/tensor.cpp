#include "kiln/tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "kiln/error.h"

namespace kiln {
namespace {

void check_rank(std::size_t rank) {
  if (rank > max_rank)
    throw UserError(fmt::format("a tensor has at most {} dimensions, not {}", max_rank, rank));
}

int resolve(const Tensor& tensor, int dimension, int count) {
  if (dimension < -count || dimension >= count)
    throw UserError(fmt::format("{} has no dimension {}", tensor.str(), dimension));
  return dimension < 0 ? dimension + count : dimension;
}

Tensor packed(const void* data, DType dtype, const Shape& sizes, bool first_is_dense) {
  Shape strides(sizes.size());
  std::int64_t bytes = size_of(dtype);
  for (std::size_t step = 0; step < sizes.size(); ++step) {
    const std::size_t i = first_is_dense ? step : sizes.size() - 1 - step;
    strides[i] = bytes / size_of(dtype);
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(sizes[i], 1), &bytes))
      throw UserError(
          fmt::format("a tensor of {} elements is larger than any memory", fmt::join(sizes, "x")));
  }
  return Tensor::strided(data, dtype, sizes, strides);
}

}  // namespace

Tensor Tensor::row_major(const void* data, DType dtype, const Shape& sizes) {
  return packed(data, dtype, sizes, false);
}

Tensor Tensor::column_major(const void* data, DType dtype, const Shape& sizes) {
  return packed(data, dtype, sizes, true);
}

Tensor Tensor::strided(const void* data, DType dtype, const Shape& sizes, const Shape& strides) {
  check_rank(sizes.size());
  if (strides.size() != sizes.size())
    throw UserError(
        fmt::format("a tensor of {} sizes needs as many strides, not {}", sizes.size(), strides.size()));
  Tensor tensor{.data = const_cast<void*>(data), .dtype = dtype, .rank = static_cast<int>(sizes.size())};
  std::ranges::copy(sizes, tensor.sizes.begin());
  std::ranges::copy(strides, tensor.strides.begin());
  if (std::ranges::min(tensor.sizes) < 0)
    throw UserError(fmt::format("{} has a negative size", tensor.str()));
  return tensor;
}

Tensor Tensor::transposed(int first, int second) const {
  first = resolve(*this, first, rank);
  second = resolve(*this, second, rank);
  Tensor view = *this;
  std::swap(view.sizes[first], view.sizes[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

Tensor Tensor::slice(int dimension, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  dimension = resolve(*this, dimension, rank);
  if (begin < 0 || begin > end || end > sizes[dimension] || step < 1)
    throw UserError(
        fmt::format("dimension {} of {} has no slice {}:{}:{}", dimension, str(), begin, end, step));
  Tensor view = *this;
  view.sizes[dimension] = begin == end ? 0 : (end - begin - 1) / step + 1;
  if (view.sizes[dimension] > 1) view.strides[dimension] *= step;
  Coordinates first{};
  first[dimension] = begin;
  if (view.count() > 0) view.data = address(first);
  return view;
}

Tensor Tensor::select(int dimension, std::int64_t index) const {
  dimension = resolve(*this, dimension, rank);
  Tensor view = slice(dimension, index, index + 1);
  --view.rank;
  for (Coordinates* values : {&view.sizes, &view.strides}) {
    std::shift_left(values->begin() + dimension, values->end(), 1);
    values->back() = 0;
  }
  return view;
}

Tensor Tensor::broadcast(int dimension, std::int64_t size) const {
  dimension = resolve(*this, dimension, rank + 1);
  Shape new_sizes = shape();
  Shape new_strides(strides.begin(), strides.begin() + rank);
  new_sizes.insert(new_sizes.begin() + dimension, size);
  new_strides.insert(new_strides.begin() + dimension, 0);
  return strided(data, dtype, new_sizes, new_strides);
}

Tensor Tensor::as(DType type) const {
  if (size_of(type) != size_of(dtype))
    throw UserError(fmt::format("{} cannot be viewed as {}, whose size differs", str(), name_of(type)));
  Tensor view = *this;
  view.dtype = type;
  return view;
}

Coordinates Tensor::position(std::int64_t ordinal) const {
  Coordinates at{};
  for (int i = rank - 1; i >= 0 && ordinal > 0; --i) {
    at[i] = ordinal % sizes[i];
    ordinal /= sizes[i];
  }
  return at;
}

std::string Tensor::str() const { return fmt::format("{}[{}]", name_of(dtype), fmt::join(shape(), ",")); }

}  // namespace kiln
