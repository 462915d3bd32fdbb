#include "kiln/array.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

namespace kiln {
namespace {

// A prime, so that no two rows of a matrix with fewer rows than this are alike.
constexpr std::int64_t random_period = 262147;

}  // namespace

HostArray::HostArray(Device& device, const Tensor& tensor)
    : memory_(new std::byte[tensor.extent()]), tensor_(tensor) {
  tensor_.data = memory_.get();
  if (tensor.extent() > 0) device.copy(tensor_.data, tensor.data, tensor.extent());
}

std::vector<double> HostArray::values() const {
  std::vector<double> all(tensor_.count());
  for (std::int64_t i = 0; i < std::ssize(all); ++i) all[i] = (*this)[tensor_.position(i)];
  return all;
}

void HostArray::refuse(const Coordinates& at, int count) const {
  throw UserError(
      fmt::format("{} has no element ({})", tensor_.str(), fmt::join(at.begin(), at.begin() + count, ", ")));
}

Array::Array(DType dtype, const Shape& sizes, const DevicePointer& device)
    : device_(device), tensor_(Tensor::row_major(nullptr, dtype, sizes)), bytes_(tensor_.extent()) {
  if (!device) throw UserError("an Array needs a device, and was given a null pointer");
  memory_ = std::shared_ptr<void>(device->allocate(std::max<std::size_t>(bytes_, 1)),
                                  [device](void* memory) { device->release(memory); });
  tensor_.data = memory_.get();
  device->fill(tensor_.data, 0xff, bytes_, nullptr);
  device->synchronize(nullptr);
}

Array Array::from(DType dtype, const Shape& sizes, const std::vector<double>& values,
                  const DevicePointer& device) {
  Array array(dtype, sizes, device);
  if (std::ssize(values) != array.tensor_.count())
    throw UserError(
        fmt::format("{} needs {} values, not {}", array.tensor_.str(), array.tensor_.count(), values.size()));
  array.repeat(std::ssize(values), [next = values.begin()]() mutable { return *next++; });
  return array;
}

Array Array::full(DType dtype, const Shape& sizes, double value, const DevicePointer& device) {
  Array array(dtype, sizes, device);
  array.repeat(4096, [=] { return value; });
  return array;
}

Array Array::random(DType dtype, const Shape& sizes, std::uint64_t seed, const DevicePointer& device) {
  Array array(dtype, sizes, device);
  std::mt19937_64 bits(seed);
  std::normal_distribution<double> normal;
  array.repeat(random_period, [&] { return normal(bits); });
  return array;
}

Array Array::integers(DType dtype, const Shape& sizes, int bound, std::uint64_t seed,
                      const DevicePointer& device) {
  if (bound < 0) throw UserError(fmt::format("the bound of random integers cannot be {}", bound));
  return between(dtype, sizes, -bound, bound, seed, device);
}

Array Array::between(DType dtype, const Shape& sizes, int least, int most, std::uint64_t seed,
                     const DevicePointer& device) {
  if (least > most) throw UserError(fmt::format("no whole number lies from {} to {}", least, most));
  Array array(dtype, sizes, device);
  std::mt19937_64 bits(seed);
  std::uniform_int_distribution<int> uniform(least, most);
  const bool is_wide = std::int64_t{most} - least >= random_period;
  array.repeat(is_wide ? array.tensor_.count() : random_period, [&] { return uniform(bits); });
  return array;
}

void Array::repeat(std::int64_t period, const std::function<double()>& next) const {
  const int element_bytes = size_of(tensor_.dtype);
  std::vector<std::byte> first(std::min(period, tensor_.count()) * element_bytes);
  if (first.empty()) return;
  for (std::size_t at = 0; at < first.size(); at += element_bytes)
    store_number(tensor_.dtype, &first[at], next());
  auto* memory = static_cast<std::byte*>(memory_.get());
  device_->copy(memory, first.data(), first.size());
  for (std::size_t done = first.size(); done < bytes_; done *= 2)
    device_->copy(memory + done, memory, std::min(done, bytes_ - done));
}

Array Array::view(const Tensor& tensor) const {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(tensor.data) - reinterpret_cast<std::uintptr_t>(memory_.get());
  bool inside = offset <= bytes_ && tensor.extent() <= bytes_ - offset;
  for (int i = 0; i < tensor.rank; ++i) inside = inside && (tensor.strides[i] >= 0 || tensor.sizes[i] <= 1);
  if (!inside && tensor.count() > 0)
    throw UserError(
        fmt::format("the view {} does not lie within its array of {} bytes", tensor.str(), bytes_));
  Array other = *this;
  other.tensor_ = tensor;
  return other;
}

void Array::upload(const std::function<double(const Coordinates&)>& value) const {
  if (tensor_.count() == 0) return;
  // The bytes between the elements of a view go back as they came.
  const HostArray staged = download();
  for (std::int64_t i = 0, count = tensor_.count(); i < count; ++i) {
    const Coordinates at = tensor_.position(i);
    store_number(tensor_.dtype, staged.tensor().address(at), value(at));
  }
  device_->copy(tensor_.data, staged.tensor().data, tensor_.extent());
}

}  // namespace kiln
