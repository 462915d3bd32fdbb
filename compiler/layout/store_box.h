#pragma once

#include "compiler/layout/layout.h"
#include "compiler/layout/shared_layout.h"

namespace kiln::compiler {

/// A TMA store goes out in boxes that each belong to one warp, so that warps never wait for each other.
struct StoreBox {
  static constexpr int max_bytes = 2048;
  static constexpr int buffers = 2;

  SharedLayout staging;
  int row_registers = 1;  ///< How many of a thread's registers along each axis fall in one box.
  int column_registers = 1;
};

/// Nothing if the elements that a warp holds form no box that TMA can store.
std::optional<StoreBox> store_box(const AxisLayout& rows, const AxisLayout& columns, int element_bytes);

}  // namespace kiln::compiler
