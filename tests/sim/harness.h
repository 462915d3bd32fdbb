// Compiles and launches small kernels for the simulator's tests.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"
#include "kiln/simulator.h"

namespace kiln::test {

/// Memory on a device that starts as a copy of `values`.
class Buffer {
 public:
  template <class T>
  Buffer(Device& device, const std::vector<T>& values)
      : device_(device), bytes_(values.size() * sizeof(T)), data_(device.allocate(bytes_)) {
    device.copy(data_, values.data(), bytes_);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { device_.release(data_); }

  template <class T>
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(bytes_ / sizeof(T));
    device_.copy(values.data(), data_, bytes_);
    return values;
  }
  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] MemoryRange range(std::string_view name, bool writable) const {
    return {name, data_, bytes_, writable};
  }

 private:
  Device& device_;
  std::size_t bytes_;
  void* data_;
};

/// A kernel's parameters, and the memory that it may touch.
class Arguments {
 public:
  template <class T>
  Arguments& add(const T& value) {
    std::memcpy(&values_.emplace_back(), &value, sizeof value);
    return *this;
  }
  Arguments& add(const MemoryRange& range) { return allow(range).add(range.begin); }
  Arguments& allow(const MemoryRange& range);
  void launch(Device& device, const Binary& binary, const LaunchShape& shape);

 private:
  std::vector<TensorMap> values_;
  std::vector<MemoryRange> memory_;
};

/// The file of that name under kernels/, compiled with each of `macros` defined. Each variant compiles once.
const Binary& kernel_file(const std::string& name, const std::string& architecture,
                          const std::vector<std::string>& macros = {});

/// A kernel whose body is `body`, with the parameter `out` in `%out` and the thread's index in `%t`.
Binary ptx_kernel(std::string_view body, std::string_view declarations = "");

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// What `action` throws as an `E`; empty if it returns.
template <class E, class Action>
std::string thrown(Action action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return {};
}

/// C = A B in fp32, on small integers so that every order of summation is exact.
class GemmProblem {
 public:
  enum class Order : std::uint8_t { k_major, n_major };

  GemmProblem(Device& device, DType operand_type, int rows, int columns, int depth,
              Order order = Order::k_major);

  /// A map of the matrix with boxes of `box_rows` rows and `box_columns` contiguous elements.
  [[nodiscard]] TensorMap map(char matrix, int box_rows, int box_columns, int swizzle_bytes) const;
  /// Lets the kernel read A and B and write C, without passing them.
  [[nodiscard]] Arguments arguments() const;
  [[nodiscard]] int wrong_elements() const;

  int m, n, k;

 private:
  Device& device_;
  DType type_;
  Order b_order_;
  std::vector<float> a_values_, b_values_;

 public:
  Buffer a, b, c;
};

}  // namespace kiln::test
