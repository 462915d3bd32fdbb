// The gathers that TMA's im2col mode can make.
#pragma once

#include <array>

#include "compiler/analysis/access.h"

namespace kiln::compiler {

/// A window's corner walks a box across, then down, then from image to image. The box is the image, with its
/// first pixel moved by `lower` and its last by `upper`.
struct Im2col {
  struct Side {
    int step = 1;
    int lower = 0;
    int upper = 0;
    Value places;  ///< Of the corner, along this side.
    Value offset;  ///< From the corner to the pixel that is read.
  };
  Value first;                ///< The place of the tile's first row.
  std::array<Side, 2> sides;  ///< Across, then down, as TMA counts them.

  static std::optional<Im2col> of(const TensorAccess& access);
};

}  // namespace kiln::compiler
