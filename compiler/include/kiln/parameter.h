#pragma once

#include <cstdint>

namespace kiln {

/// How a kernel uses a parameter.
enum class Access : std::uint8_t { in, out, in_out, scalar };

namespace detail {

/// A parameter's place in the kernel's signature. `In`, `Out`, `InOut` and `Scalar` are each made from one
/// while the kernel is traced, and each has a `static constexpr Access access`.
struct Position {
  int index;
};

}  // namespace detail
}  // namespace kiln
