// NumPy's .npy files, versions 1 to 3.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/dtype.h"

namespace kiln {

/// An array in the type that its file has, in the host's byte order.
struct Npy {
  char kind = 'f';  ///< NumPy's code: b(ool), i(nteger), u(nsigned), f(loat) or c(omplex).
  int item_bytes = 4;
  std::vector<std::int64_t> shape;
  bool fortran_order = false;
  std::vector<std::byte> data;

  /// Types that NumPy lacks become float32.
  static Npy from(DType type, std::vector<std::int64_t> shape, bool fortran_order,
                  std::span<const std::byte> elements);

  /// The elements as `type`, in the same order. Throws `UserError` for complex numbers, and for a value that
  /// an integer type cannot hold.
  [[nodiscard]] std::vector<std::byte> to(DType type) const;
};

/// These throw `UserError` with the cause.
Npy parse_npy(std::string_view bytes);
Npy read_npy(const std::filesystem::path& path);
std::string format_npy(const Npy& array);
void write_npy(const std::filesystem::path& path, const Npy& array);

}  // namespace kiln
