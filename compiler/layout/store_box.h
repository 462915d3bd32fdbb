#pragma once

#include "compiler/layout/layout.h"
#include "compiler/layout/shared_layout.h"

namespace kiln::compiler {

/// A store through shared memory goes out in boxes that each belong to one warp, so that warps never wait for
/// each other.
struct StoreBox {
  static constexpr int max_bytes = 2048;
  static constexpr int buffers = 2;
  static constexpr int staged_bytes = 8 * (512 + 16);  ///< Of the one buffer of `store=staged`.

  SharedLayout staging;
  int row_registers = 1;  ///< How many of a thread's registers along each axis fall in one box.
  int column_registers = 1;
};

/// Nothing if the elements that a warp holds form no box that TMA can store.
std::optional<StoreBox> store_box(const AxisLayout& rows, const AxisLayout& columns, int element_bytes);
/// The same for shifted rows, which the warp stores itself.
std::optional<StoreBox> staged_box(const AxisLayout& rows, const AxisLayout& columns, int element_bytes);

}  // namespace kiln::compiler
